//! The `network` section: which hosts may be reached, and at which addresses.

mod decide;
mod guard;
mod index;
mod list_file;
mod path;
mod pattern;
mod ranges;
mod review;
mod rule;
mod section;
mod verdict;

pub use guard::{ClearedAddr, OwnAddresses};
pub use index::HostSet;
pub(crate) use rule::List;
pub use section::Network;
pub use verdict::{Denial, Inspection, Permit, Refusal, Verdict};
