//! `egressd policy trust`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::context::Context;
use crate::terminal;
use egressd_runtime::locations;
use egressd_runtime::locations::PROJECT_POLICY;
use egressd_runtime::trust;

#[derive(Args)]
pub(crate) struct Flags {
    /// The policy to trust [default: the project's egressd.yaml]
    file: Option<PathBuf>,
}

pub(super) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let file = flags
        .file
        .or_else(|| context.policy.clone())
        .or_else(|| context.project_policy())
        .unwrap_or(PROJECT_POLICY.into());
    let content = locations::read_policy_file(&file)?;
    let policy = trust::grant(context, &file, &content)?;
    terminal::notice(format_args!(
        "{} is trusted until it changes",
        file.display()
    ));
    for included in policy
        .included_files()
        .iter()
        .chain(policy.network().extra_ca())
    {
        terminal::notice(format_args!(
            "so is {}, which it includes",
            included.display()
        ));
    }
    Ok(ExitCode::SUCCESS)
}
