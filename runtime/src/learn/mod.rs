//! Policies from what was recorded: `run --learn`, `policy suggest` and `policy replay`.

pub mod draft;
mod events;
mod file;
mod judge;
pub mod needs;
pub mod replay;

pub use file::Learning;

pub use events::Events;
