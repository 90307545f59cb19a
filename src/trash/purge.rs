//! `egressd trash purge`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_history::Store;

use super::list::totals;
use super::names::{Names, describe};
use super::selection::{Selection, is_chosen};
use crate::terminal::notice;
use egressd_runtime::units::{counted, size};

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    selection: Selection,
    /// Show what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn main(flags: &Flags, store: &Store, json: bool) -> Result<ExitCode> {
    let selection = &flags.selection;
    let runs = selection.runs(store)?;
    let wanted = selection.wanted(&runs)?;
    let takes_whole_runs = wanted.is_empty() && selection.since.or(selection.until).is_none();
    let (names, mut out) = (Names::new(), BufWriter::new(io::stdout().lock()));
    let (mut files, mut folders, mut bytes) = (0, 0, 0u64);
    for run in &runs {
        let mut items = match selection.items(run) {
            Err(_) if takes_whole_runs => Vec::new(),
            items => items?,
        };
        items.retain(|item| is_chosen(&wanted, item));
        items.sort_by(|one, other| one.entry.path.cmp(&other.entry.path));
        let purged = match (flags.dry_run, takes_whole_runs) {
            (false, true) => run.purge(),
            (false, false) if !items.is_empty() => run.discard(items.iter().map(|one| &one.entry)),
            _ => Ok(()),
        };
        purged.with_context(|| format!("cannot purge {:?}", run.folder()))?;
        for item in &items {
            if json {
                writeln!(out, "{}", describe(item))?;
            } else if flags.dry_run {
                writeln!(out, "{}", names.of(item))?;
            }
        }
        let more = totals(&items);
        (files, folders, bytes) = (
            files + more.0,
            folders + more.1,
            bytes.saturating_add(more.2),
        );
    }
    out.flush()?;
    if !flags.dry_run && takes_whole_runs && selection.run.is_none() {
        store.purge_damaged().context("cannot purge the trash")?;
    }
    notice(format_args!(
        "{} {} ({}) and {}",
        if flags.dry_run {
            "would purge"
        } else {
            "purged"
        },
        counted(files, "file"),
        size(bytes),
        counted(folders, "folder"),
    ));
    Ok(ExitCode::SUCCESS)
}
