//! The `network` section: which hosts may be reached, and at which addresses.

mod decide;
mod domains;
mod forges;
mod guard;
mod index;
mod list_file;
mod localhost;
mod path;
mod pattern;
mod ranges;
mod refs;
mod review;
mod rule;
mod section;
mod upstream_proxy;
mod verdict;

pub use guard::{ClearedAddr, OwnAddresses};
pub(crate) use index::HostIndex;
pub use index::HostSet;
pub use localhost::LOCALHOST;
pub(crate) use pattern::{HostPattern, Pattern};
pub use refs::{PushRules, RefChange, RefUpdate};
pub use section::{Network, WebFetch, WebSearch};
pub use upstream_proxy::{ProxyDns, ProxyUrl, UpstreamProxy};
pub use verdict::{Inspection, PendingPermit, Permit, Verdict};
