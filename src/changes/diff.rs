//! `egressd diff`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_history::LineCounts;
use egressd_runtime::units::counted;
use serde_json::json;

use super::{Period, Place, review};
use crate::context::Context;
use crate::terminal::{inert, notice};
use crate::trash::names::{Names, set_path};

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    period: Period,
    /// One line for each file, in place of a patch
    #[arg(long)]
    stat: bool,
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let review = review(&flags.place, &flags.period, context)?;
    let files = review.files(flags.period.run.is_none() && flags.period.since.is_none())?;
    if files.is_empty() {
        notice("there is no change to show");
        super::refs::tell(&review);
        return Ok(ExitCode::SUCCESS);
    }

    let (names, mut out) = (Names::new(), BufWriter::new(io::stdout().lock()));
    let (is_terminal, mut total) = (io::stdout().is_terminal(), LineCounts::default());
    for file in &files {
        let (path, held, what) = (file.path, file.held, file.word());
        let name = path.strip_prefix(&review.workspace).unwrap_or(path);
        let (patch, counts) = file.patch(name)?;
        total = total + counts.unwrap_or_default();
        if context.json {
            let (added, removed) = (counts.map(|it| it.added), counts.map(|it| it.removed));
            let patch = (!flags.stat).then(|| String::from_utf8_lossy(&patch));
            let mut object = json!({"run": review.run, "change": what, "held": held.is_some(), "added": added, "removed": removed, "patch": patch});
            set_path(&mut object, "path", name);
            writeln!(out, "{object}")?;
        } else if flags.stat {
            let lines = counts.map_or("not text".into(), |it| {
                format!("+{} -{}", it.added, it.removed)
            });
            let held = held.map(|why| format!("  ({why})")).unwrap_or_default();
            writeln!(out, "{what}  {lines:>13}  {}{held}", names.path(path))?;
        } else {
            if let Some(why) = held {
                writeln!(out, "# {why}: egressd accept {}", names.path(path))?;
            }
            write_lines(&mut out, &patch, is_terminal)?;
        }
    }
    if flags.stat && !context.json {
        let run = review
            .run
            .as_ref()
            .map(|id| format!(", by run {}", inert(id)))
            .unwrap_or_default();
        writeln!(
            out,
            "{}, +{} -{}{run}",
            counted(files.len() as u64, "file"),
            total.added,
            total.removed
        )?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// A file's content is an agent's text, so on a terminal it is shown and not obeyed.
fn write_lines(out: &mut impl Write, patch: &[u8], is_terminal: bool) -> io::Result<()> {
    if !is_terminal {
        return out.write_all(patch);
    }
    String::from_utf8_lossy(patch)
        .split_terminator('\n')
        .try_for_each(|line| {
            let pieces: Vec<_> = line.split('\t').map(inert).collect();
            writeln!(out, "{}", pieces.join("\t"))
        })
}
