//! `egressd policy suggest`: the smallest policy under which recorded traffic passes.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::audit::{Selection, Source};
use crate::context::Context;
use crate::stores::PostgresFlags;
use crate::terminal::print_json;
use egressd_runtime::learn::draft;
use egressd_runtime::learn::needs::Needs;
use egressd_runtime::locations::Additions;

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    selection: Selection,
    /// Also allow the hosts that were refused for being unlisted
    #[arg(long)]
    refused: bool,
    #[command(flatten)]
    postgres: PostgresFlags,
}

pub(crate) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let base = context.load_policy(&Additions::default())?;
    let mut source = Source::open(&flags.postgres, context)?;
    let filter = flags.selection.filter(&source)?;
    let mut needs = Needs::gather(&mut source, &filter, base)?;
    if flags.refused {
        needs.passed.append(&mut needs.refused);
    }
    if context.json {
        for (list, allow) in [(&needs.passed, true), (&needs.refused, false)] {
            for (entry, need) in list {
                print_json(
                    &json!({"entry": entry, "allow": allow, "count": need.uses, "caution": need.caution}),
                )?;
            }
        }
    } else {
        let extends = context.policy_file().map(std::path::absolute).transpose()?;
        let policy = draft::new_policy(&needs, extends.as_deref(), &Additions::default())?;
        io::stdout().write_all(policy.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}
