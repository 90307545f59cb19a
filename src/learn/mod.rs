//! Policies from what was recorded: `run --learn`, `policy suggest` and `policy replay`.

mod draft;
mod file;
mod judge;
mod needs;
pub(crate) mod replay;
pub(crate) mod suggest;

pub(crate) use file::Learning;
