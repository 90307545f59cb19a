//! `egressd policy check`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_policy::Mistakes;
use serde_json::json;

use crate::context::{Context, PolicyFlags};
use crate::terminal::{print_json, print_line};

#[derive(Args)]
pub(crate) struct Flags {
    /// The policy to check [default: the one in force]
    file: Option<PathBuf>,
    #[command(flatten)]
    additions: PolicyFlags,
}

pub(super) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let mut context = context.clone();
    context.policy = flags.file.or(context.policy);
    let policy = match context.load_policy(&flags.additions) {
        Ok(policy) => policy,
        Err(error) => {
            if let Some(mistakes) = error.downcast_ref::<Mistakes>().filter(|_| context.json) {
                mistakes.iter().try_for_each(print_json)?;
            }
            return Err(error);
        }
    };
    let file = context.policy_file().map(|file| file.display().to_string());
    let (allow, deny) = policy.network().rule_counts();
    if context.json {
        let hash = policy.hash();
        print_json(&json!({"file": file, "ok": true, "hash": hash, "allow": allow, "deny": deny}))?;
    } else {
        let name = file.as_deref().unwrap_or("the built-in policy");
        print_line(format_args!(
            "{name}: ok ({allow} allow and {deny} deny rules)"
        ))?;
    }
    // Freeing a large policy entry by entry would only delay the exit.
    std::mem::forget(policy);
    Ok(ExitCode::SUCCESS)
}
