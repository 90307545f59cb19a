//! `egressd exempt`.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_runtime::exempt::{self, Entry};

use crate::context::Context;
use crate::terminal;

#[derive(Args)]
pub(crate) struct Flags {
    /// As a refusal, `egressd scan` or the audit log gives it
    #[arg(required = true, value_name = "FINGERPRINT")]
    fingerprints: Vec<String>,
    /// Let it go to this host only, and keep masking it elsewhere
    #[arg(long, value_name = "HOST")]
    host: Vec<String>,
    /// Why, as a comment beside the entry
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let today = jiff::Timestamp::now().strftime("%F");
    let comment = (flags.reason.clone()).unwrap_or_else(|| format!("exempted on {today}"));
    let entry = |(number, text): (usize, &String)| {
        // The argument is not quoted, since it may be the secret itself.
        let fingerprint = text.parse().with_context(|| format!("argument {number}"))?;
        Ok(Entry {
            fingerprint,
            hosts: flags.host.clone(),
            repositories: None,
            comment: comment.clone(),
        })
    };
    let entries: Vec<_> = ((1..).zip(&flags.fingerprints).map(entry)).collect::<Result<_>>()?;
    let added = exempt::add(context, &entries)?;
    let file = added.file.display();
    if context.json {
        let done = serde_json::json!({"policy": file.to_string(), "added": added.count});
        terminal::print_json(&done)?;
    } else if added.count == 0 {
        terminal::notice(format_args!("{file} exempts that already"));
    } else {
        terminal::notice(format_args!(
            "added {} to dlp.exempt in {file}",
            added.count
        ));
    }
    Ok(ExitCode::SUCCESS)
}
