//! Makes a sandbox's changes to the host's files.
//!
//! The sandbox has no right to change those files itself. The [`Mediator`] receives each system call
//! that would, and a watched workspace's server each such request. Both call the [`Workspace`], which
//! has the change recorded in the history, or, for a guarded file, keeps it in the [`HeldStore`].

mod actor;
mod calls;
mod covers;
mod guard;
mod host;
mod report;
mod review;
mod settler;
mod workspace;

pub use actor::Process;
pub use calls::{Mediator, Refusals, RefusedWrite};
pub use covers::Translation;
pub use guard::{Accepted, Held, HeldFile, HeldStore};
pub use host::{Creation, New, Spot, at};
pub use report::{FileChange, UndoRow};
pub use review::{Choice, Review, Undone, Unmatched};
pub use workspace::{Observer, Outcome, Workspace};
