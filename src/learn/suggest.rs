//! `egressd policy suggest`: the smallest policy under which recorded traffic passes.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_audit::Reader;
use serde_json::json;

use super::draft;
use super::needs::Needs;
use crate::audit::Selection;
use crate::context::{Context, PolicyFlags};
use crate::terminal::print_json;

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    selection: Selection,
    /// Also allow the hosts that were refused for being unlisted
    #[arg(long)]
    refused: bool,
}

pub(crate) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let base = context.load_policy(&PolicyFlags::default())?;
    let reader = Reader::open(&context.state_dir()?)?;
    let mut needs = Needs::gather(&reader, &flags.selection.filter(&reader)?, base)?;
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
        let policy = draft::new_policy(&needs, extends.as_deref(), &PolicyFlags::default())?;
        io::stdout().write_all(policy.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}
