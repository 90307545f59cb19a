//! `egressd audit`: reading and checking the log.

mod archive;
mod echo;
mod formats;
mod log;
mod report;
mod selection;
mod source;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::context::Context;
use crate::terminal::{print_json, print_line};
use egressd_runtime::sandbox::summary::quoted;

pub(crate) use echo::Echo;
pub(crate) use selection::Selection;
pub(crate) use source::Source;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show recorded events
    Log(log::Flags),
    /// Check that the log has not been tampered with
    ///
    /// Exits 0 if it is intact, 1 if it was tampered with, and 3 if it is intact but some run
    /// has stopped without signing its end, and no later run has recorded that.
    Verify(verify::Flags),
    /// Sum up one run
    Report(report::Flags),
    /// Set the log's file aside, even a corrupt one, and go on in a new one
    Rotate,
    /// Copy to a fleet's archive what it lacks of this log, such as a stopped replica's
    Ship(crate::stores::PostgresFlags),
    /// Remove old events from a fleet's archive
    Prune(archive::PruneFlags),
}

pub(crate) fn main(command: Command, context: &Context) -> Result<ExitCode> {
    match command {
        Command::Log(flags) => log::main(flags, context),
        Command::Verify(flags) => verify::main(&flags, context),
        Command::Report(flags) => report::main(&flags, context),
        Command::Rotate => rotate(context),
        Command::Ship(flags) => archive::ship(&flags, context),
        Command::Prune(flags) => archive::prune(&flags, context),
    }
}

fn rotate(context: &Context) -> Result<ExitCode> {
    let old = egressd_audit::rotate(&context.state_dir()?)?;
    let old = old.to_string_lossy();
    match context.json {
        true => print_json(&serde_json::json!({"old": old}))?,
        false => print_line(format_args!(
            "started a new log; to read the old one: egressd audit log --state {}",
            quoted(&old)
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}
