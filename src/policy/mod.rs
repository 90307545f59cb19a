//! `egressd policy`: working with a policy without enforcing it.

mod check;
mod explain;
mod trust;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::context::Context;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show every mistake in a policy
    Check(check::Flags),
    /// Say what the policy decides for a URL or host:port, without opening a socket
    Explain(explain::Flags),
    /// Approve ./egressd.yaml as it stands, so that it is used without --policy
    Trust(trust::Flags),
}

pub(crate) fn main(command: Command, context: &Context) -> Result<ExitCode> {
    match command {
        Command::Check(flags) => check::main(flags, context),
        Command::Explain(flags) => explain::main(&flags, context),
        Command::Trust(flags) => trust::main(flags, context),
    }
}
