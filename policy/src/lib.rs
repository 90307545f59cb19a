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
mod conversion;
mod dlp;
mod env;
mod expectations;
mod filesystem;
mod host;
mod limits;
mod loader;
mod network;
mod policy;
mod presets;
mod provenance;
mod reading;
mod schema;
mod target;

pub use audit::{AuditSettings, OnFull};
pub use conversion::Conversion;
pub use dlp::{DlpAction, DlpRule, DlpSettings, Exemption, RequestAction};
pub use env::EnvSettings;
pub use expectations::Expectation;
pub use filesystem::FilesystemSettings;
pub use host::{DnsName, Host, HostError};
pub use limits::LimitSettings;
pub use loader::Loader;
pub use network::{
    ClearedAddr, Denial, HostSet, Inspection, Network, OwnAddresses, Permit, Refusal, Verdict,
};
pub use policy::Policy;
pub use presets::{Preset, Registries};
pub use reading::{Located, MAX_POLICY_BYTES, Mistake, Mistakes, Objection};
pub use schema::json_schema;
pub use target::{Target, TargetError};
