//! Keeps deleted files where they can be restored from.
//!
//! The trash never deletes or moves a sandbox's file. It gives the file a second name in the
//! [`Store`], and then lets the kernel carry out the program's own call, with the program's own
//! rights. If the file is still in place afterwards, the second name is taken back.

mod calls;
mod copy;
mod exclusions;
mod format;
mod keeper;
mod places;
mod restore;
mod run;
mod stat;
mod store;
#[cfg(test)]
mod tests;
mod trash;
mod writer;

pub use format::{Cause, Entry, Kind, Noise};
pub use keeper::{Event, Report};
pub use restore::{Outcome, Restorer};
pub use run::{Item, Run};
pub use rustix::fs::RenameFlags;
pub use store::Store;
pub use trash::{Settings, Trash};
