//! `egressd undo`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use egressd_runtime::units::counted;
use egressd_workspace::UndoRow;
use serde_json::json;

use super::{Period, Place, new_id, review, state_flag};
use crate::EXIT_NEGATIVE;
use crate::context::Context;
use crate::terminal::{inert, notice};
use crate::trash::names::{Names, set_path};

/// Of the paths that need a word; `--json` has them all.
const MAX_REMARKS: usize = 20;

#[derive(Args)]
#[command(
    after_help = "Exits 0 if all of it is taken back, and 1 if a file that you have changed since is left alone."
)]
pub(crate) struct Flags {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    period: Period,
    /// Show what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let review = review(&flags.place, &flags.period, context)?;
    ensure!(
        flags.place.paths.is_empty() || review.run.is_some() || flags.period.since.is_some(),
        "no run has changed anything there; see `egressd diff --stat`"
    );
    let (id, state) = (new_id()?, state_flag(context));
    let undone = review
        .undo((!flags.dry_run).then_some(&id))
        .context("cannot finish the undo")?;
    let rows = undone.rows();
    let (names, mut out) = (Names::new(), BufWriter::new(io::stdout().lock()));
    for UndoRow {
        path,
        outcome,
        remark,
    } in &rows
    {
        if context.json {
            let mut object = json!({"run": review.run, "undo": (!flags.dry_run).then_some(&id), "outcome": outcome, "reason": remark});
            set_path(
                &mut object,
                "path",
                path.strip_prefix(&review.workspace).unwrap_or(path),
            );
            writeln!(out, "{object}")?;
        } else if flags.dry_run {
            writeln!(out, "{outcome:9}  {}", names.path(path))?;
        }
    }
    out.flush()?;
    let mut remarks = rows
        .iter()
        .filter_map(|row| Some((row.path, row.remark.as_ref()?)));
    for (path, remark) in remarks.by_ref().take(MAX_REMARKS) {
        notice(format_args!("{}: {remark}", names.path(path)));
    }
    if let more @ 1.. = remarks.count() {
        notice(format_args!("and {more} more; --json names each"));
    }

    let count = |word| rows.iter().filter(|row| row.outcome == word).count() as u64;
    let of_run = review
        .run
        .as_ref()
        .map(|run| format!(" of run {}", inert(run)))
        .unwrap_or_default();
    let mut done = format!(
        "{} restored, {} removed",
        counted(count("restored"), "file"),
        count("removed")
    );
    for (outcome, what) in [("discarded", "discarded"), ("held", "held again")] {
        done.extend(
            (count(outcome) > 0)
                .then(|| format!(", {} {what}", counted(count(outcome), "guarded change"))),
        );
    }
    let left = count("conflict") + count("failed");
    let has_acted =
        rows.len() as u64 > left || undone.steps.0.iter().any(|step| step.goal().is_some());
    match (has_acted, flags.dry_run, review.last_undo()) {
        (false, _, Some(last)) => notice(format_args!(
            "nothing is left to take back{of_run}; to take back the undo: egressd undo --run {last}{state}"
        )),
        (false, ..) => notice(format_args!("there is nothing to take back{of_run}")),
        (true, true, _) => notice(format_args!(
            "this would take back the changes{of_run}: {done}"
        )),
        (true, false, _) => notice(format_args!(
            "took back the changes{of_run}: {done}; to bring them back: egressd undo --run {id}{state}"
        )),
    }
    super::refs::tell(&review);
    Ok(ExitCode::from(if left == 0 { 0 } else { EXIT_NEGATIVE }))
}
