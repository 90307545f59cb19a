//! The egressd policy: reading it, compiling it and deciding by it. No sockets, no clock.
//!
//! ```
//! use egressd_policy::{Loader, Target, Verdict};
//!
//! let policy = Loader::new().allow("*.example.org").load()?;
//! let target = Target::parse("API.Example.org:443", None)?;
//! assert!(matches!(policy.network().decide(&target), Verdict::Allow(_)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod audit;
mod dlp;
mod host;
mod loader;
mod network;
mod reading;
mod target;

pub use audit::{AuditSettings, OnFull};
pub use dlp::{DlpAction, DlpRule, DlpSettings, Exemption, RequestAction};
pub use host::{DnsName, Host, HostError};
pub use loader::{Loader, MAX_POLICY_BYTES, Policy};
pub use network::{
    ClearedAddr, Denial, HostSet, Inspection, Network, OwnAddresses, Permit, Refusal, Verdict,
};
pub use reading::{Located, Mistake, Mistakes, Objection};
pub use target::{Target, TargetError};
