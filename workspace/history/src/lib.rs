//! Records changes to files, keeps what they destroy, and takes them back.
//!
//! Whoever changes a file does so through a [`Recorder`]. It writes the change to the run's journal
//! first, so a kill at any moment loses nothing. [`Changes`] reads journals back, for a patch or an
//! undo. The *trash* is the part of the same [`Store`] that holds destroyed files: its [`Entry`]s.

mod changes;
mod copy;
mod editor;
mod exclusions;
mod format;
mod keeper;
mod noise;
mod open_files;
mod patch;
mod recorder;
mod refs;
mod renaming;
mod restore;
mod run;
mod stat;
mod store;
#[cfg(test)]
mod tests;
mod undo;
mod version;
mod writer;

pub use changes::{Changes, Counts, Edit, Timeline};
pub use editor::Editor;
pub use exclusions::is_build_output;
pub use format::{Cause, Entry, Kind, Noise, Origin, spelling};
pub use keeper::{Event, Report};
pub use patch::{LineCounts, write_patch};
pub use recorder::{Actor, Recorder, Settings};
pub use refs::RefChange;
pub use restore::{Outcome, Restorer};
pub use run::{Item, Run};
pub use stat::{Identity, Stat, Time, open_folder, open_parent, open_to_read};
pub use store::{Store, tag};
pub use undo::{Step, Undo, Verdict};
pub use version::Version;
