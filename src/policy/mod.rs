//! `egressd policy`: working with a policy without enforcing it.

mod check;
mod explain;
mod import;
mod init;
mod presets;
mod replay;
mod schema;
mod suggest;
mod trust;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::context::Context;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a first ./egressd.yaml for this project, and trust it
    Init(init::Flags),
    /// Show every mistake in a policy, warn of doubtful rules, and run its tests
    Check(check::Flags),
    /// Say what the policy decides for a URL or host:port, without opening a socket
    Explain(explain::Flags),
    /// Approve ./egressd.yaml as it stands, so that it is used without --policy
    Trust(trust::Flags),
    /// Print the smallest policy under which the traffic in the audit log passes
    Suggest(suggest::Flags),
    /// Show which decisions in the audit log a policy would change
    Replay(replay::Flags),
    /// Convert another tool's policy, and print the result
    Import(import::Flags),
    /// List the built-in presets, or print one
    Presets(presets::Flags),
    /// Print a JSON Schema of the policy file, for editors
    Schema,
}

pub(crate) fn main(command: Command, context: &Context) -> Result<ExitCode> {
    match command {
        Command::Import(flags) => import::main(&flags, context),
        Command::Init(flags) => init::main(&flags, context),
        Command::Presets(flags) => presets::main(&flags, context),
        Command::Suggest(flags) => suggest::main(flags, context),
        Command::Replay(flags) => replay::main(flags, context),
        Command::Schema => schema::main(context),
        Command::Check(flags) => check::main(flags, context),
        Command::Explain(flags) => explain::main(&flags, context),
        Command::Trust(flags) => trust::main(flags, context),
    }
}
