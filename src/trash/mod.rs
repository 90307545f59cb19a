//! `egressd trash`: what sandboxes have deleted, and getting it back.

mod list;
pub(crate) mod names;
mod purge;
mod restore;
pub(crate) mod selection;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use egressd_history::Store;

use crate::context::Context;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show what is in the trash
    List(list::Flags),
    /// Put back a file, a tree or all that a run deleted
    ///
    /// Exits 0 if all of it is back, and 1 if some stays in the trash, as when its path is taken.
    Restore(restore::Flags),
    /// Remove things from the trash for good; with no path or filter, everything
    Purge(purge::Flags),
}

pub(crate) fn main(command: &Command, context: &Context) -> Result<ExitCode> {
    let store = Store::new(&context.state_dir()?);
    match command {
        Command::List(flags) => list::main(flags, &store, context.json),
        Command::Restore(flags) => restore::main(flags, &store, context.json),
        Command::Purge(flags) => purge::main(flags, &store, context.json),
    }
}
