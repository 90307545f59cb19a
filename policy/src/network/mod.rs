//! The `network` section: which hosts may be reached, and at which addresses.

mod decide;
mod domains;
mod guard;
mod index;
mod list_file;
mod parent;
mod path;
mod pattern;
mod ranges;
mod review;
mod rule;
mod section;
mod verdict;

pub use guard::{ClearedAddr, OwnAddresses};
pub(crate) use index::HostIndex;
pub use index::HostSet;
pub use parent::{ProxyDns, ProxyUrl, UpstreamProxy};
pub(crate) use pattern::{HostPattern, Pattern};
pub(crate) use rule::List;
pub use section::Network;
pub use section::{WebFetch, WebSearch};
pub use verdict::{Denial, Held, Inspection, Permit, Refusal, Verdict};
