//! Policies from what was recorded: `run --learn`, `policy suggest` and `policy replay`.

pub mod draft;
mod file;
pub mod judge;
pub mod needs;

pub use file::Learning;
