//! `egressd trash list`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_history::{Item, Kind, Run, Store};
use serde_json::json;

use super::names::{Names, describe, set_path};
use super::selection::{Selection, is_chosen};
use crate::terminal::{inert, notice};
use egressd_runtime::units::{counted, exact_moment, moment, size};

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    selection: Selection,
    /// One line for each run
    #[arg(long)]
    runs: bool,
    /// Also what git tidied away, and what may be a run's own files
    #[arg(long)]
    all: bool,
}

pub(super) fn main(flags: &Flags, store: &Store, json: bool) -> Result<ExitCode> {
    let runs = flags.selection.runs(store)?;
    let wanted = flags.selection.wanted(&runs)?;
    let (names, mut out) = (Names::new(), BufWriter::new(io::stdout().lock()));
    let (mut shown, mut left_out) = (0, 0);
    for run in &runs {
        let mut items = flags.selection.items(run)?;
        items.retain(|item| is_chosen(&wanted, item));
        left_out += items.len();
        items.retain(|item| {
            flags.all || item.entry.noise.is_none() || wanted.iter().any(|one| one.names(item))
        });
        left_out -= items.len();
        shown += items.len();
        if flags.runs {
            if !items.is_empty() {
                writeln!(out, "{}", run_line(run, &items, &names, json))?;
            }
            continue;
        }
        items.sort_by(|one, other| one.entry.path.cmp(&other.entry.path));
        for item in &items {
            match json {
                true => writeln!(out, "{}", describe(item))?,
                false => writeln!(out, "{}", item_line(item, &names))?,
            }
        }
    }
    out.flush()?;
    match (json, shown, left_out) {
        (false, 0, 0) if runs.is_empty() => notice("the trash is empty"),
        (false, 0, 0) => notice("nothing in the trash matches"),
        (false, _, 1..) => notice(format_args!("--all shows {left_out} more")),
        _ => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn item_line(item: &Item, names: &Names) -> String {
    let entry = &item.entry;
    let moved_to = item.run.workspace().join(&entry.moved_to);
    let has_moved = !entry.moved_to.as_os_str().is_empty();
    let notes = [
        has_moved.then(|| format!("  (as {})", names.path(&moved_to))),
        (entry.noise).map(|noise| format!("  ({})", noise.as_str())),
        (item.is_changed).then(|| "  (written to since)".into()),
    ];
    format!(
        "{}  {}  {:9} {:>10}  {}{}",
        moment(entry.time),
        inert(item.run.id()),
        entry.cause.as_str(),
        match entry.kind {
            Kind::File => size(entry.size),
            other => other.as_str().into(),
        },
        names.of(item),
        notes.into_iter().flatten().collect::<String>(),
    )
}

fn run_line(run: &Run, items: &[Item], names: &Names, json: bool) -> String {
    let (files, folders, bytes) = totals(items);
    if json {
        let mut object = json!({
            "run": run.id(),
            "time": exact_moment(run.started()),
            "files": files,
            "folders": folders,
            "bytes": bytes,
            "live": run.is_live(),
        });
        set_path(&mut object, "workspace", run.workspace());
        return object.to_string();
    }
    format!(
        "{}  {}  {:>12} {:>10}  {}{}",
        moment(run.started()),
        inert(run.id()),
        counted(files, "file"),
        size(bytes),
        names.path(run.workspace()),
        if run.is_live() { "  (running)" } else { "" },
    )
}

/// Files, folders and bytes.
pub(super) fn totals<'a>(items: impl IntoIterator<Item = &'a Item>) -> (u64, u64, u64) {
    let add = |(files, folders, bytes): (u64, u64, u64), item: &Item| match item.entry.kind {
        Kind::Folder => (files, folders + 1, bytes),
        _ => (files + 1, folders, bytes.saturating_add(item.entry.size)),
    };
    items.into_iter().fold((0, 0, 0), add)
}
