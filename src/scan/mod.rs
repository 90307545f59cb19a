//! `egressd scan`: finds secrets in files, folders, standard input and git repositories.

pub(crate) mod baseline;
mod content;
mod git;
mod inputs;
mod report;
mod sarif;
mod search;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_policy::Policy;
use egressd_runtime::engine;
use egressd_runtime::locations::Additions;

use self::inputs::Input;
pub(crate) use self::report::Description;
use self::report::{Format, Report};
use self::search::Search;
use crate::context::Context;
use crate::terminal;

#[derive(Args)]
#[command(
    after_help = "Exits with 1 if there are findings, and with 2 if something could not be read."
)]
pub(crate) struct Flags {
    /// Files and folders; `-` is standard input [default: standard input if it is a pipe or a
    /// file, else the current folder]. With --staged or --history, the paths to keep to
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Scan what the next commit would add
    #[arg(long, conflicts_with = "history")]
    staged: bool,
    /// Scan what commits have added: those of every ref, or a range such as --history=main..HEAD
    #[arg(long, value_name = "RANGE", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    history: Option<String>,
    /// Print one SARIF 2.1.0 document
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
    /// Leave archives and compressed files unopened
    #[arg(long)]
    raw: bool,
    /// Exit with 2 also if an archive cannot be opened, or the history is shallow
    #[arg(long)]
    strict: bool,
    /// How many files to scan at once [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

pub(crate) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let policy = load_policy(&flags, context)?;
    let format = match (flags.sarif, context.json) {
        (true, _) => Format::Sarif,
        (false, true) => Format::Json,
        (false, false) => Format::Text,
    };
    let report = Report::new(format, baseline::fingerprints(&policy, &[]));
    let inputs = match &flags.history {
        Some(range) => history(range, &flags.paths, &report)?,
        None if flags.staged => (git::staged(&flags.paths)?.into_iter().map(Input::Git)).collect(),
        None => inputs::list(flags.paths, |path, error| report.unreadable(path, error)),
    };
    let search = Search {
        engine: &engine::from_policy(&policy)?,
        inputs: &inputs,
        report: &report,
        unpacks: !flags.raw,
    };
    search.run(flags.threads);
    report.conclude(flags.strict)
}

/// A hook also runs where nobody has trusted the project's policy, as in a sandbox or a fresh clone. There
/// the policy grants nothing, and says only what counts as a secret.
fn load_policy(flags: &Flags, context: &Context) -> Result<Policy> {
    let load = |context: &Context| context.load_policy(&Additions::default());
    match load(context) {
        Err(_) if flags.staged => load(&context.preferring(context.policy_file())),
        loaded => loaded,
    }
}

fn history(range: &str, paths: &[PathBuf], report: &Report) -> Result<Vec<Input>> {
    let revisions: Vec<_> = range.split_whitespace().collect();
    let objects = git::history(&revisions, paths)?;
    if git::is_shallow()? {
        terminal::notice(
            "this clone is shallow; `git fetch --unshallow` gets the rest of the history",
        );
        report.note_gap("the clone is shallow".into());
    }
    Ok(objects.into_iter().map(Input::Git).collect())
}
