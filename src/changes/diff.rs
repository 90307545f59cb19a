//! `egressd diff`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_history::{Kind, LineCounts, Version, write_patch};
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

/// One file's changes, each with what it had before and after.
struct File<'a> {
    path: &'a Path,
    versions: Vec<[Option<Version>; 2]>,
    /// Why the host does not have them.
    held: Option<&'static str>,
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let review = review(&flags.place, &flags.period, context)?;
    let is_file =
        |version: &Option<Version>| version.as_ref().is_some_and(|it| it.kind != Kind::Folder);
    let shown = review
        .paths()
        .filter(|(_, timeline)| timeline.noise.is_some() || !timeline.is_gits_own());
    let mut files = Vec::from_iter(shown.map(|(path, timeline)| {
        let versions = timeline
            .net()
            .into_iter()
            .map(|edit| [edit.before, edit.after]);
        let versions = versions.filter(|sides| sides.iter().any(is_file)).collect();
        File {
            path,
            versions,
            held: None,
        }
    }));
    files.retain(|file| !file.versions.is_empty());
    let others = review
        .held_by_others
        .iter()
        .filter(|_| flags.period.run.is_none() && flags.period.since.is_none());
    for file in review.held.iter().chain(others) {
        let held = match file.is_outdated() {
            true => "held, and you have changed the file since",
            false => "held",
        };
        files.push(File {
            path: &file.path,
            versions: vec![file.versions()?],
            held: Some(held),
        });
    }
    // Where the host has the file too, its own change is listed already.
    for file in &review.held_before {
        if files.iter().all(|listed| listed.path != file.path) {
            let [_, content] = file.versions()?;
            files.push(File {
                path: &file.path,
                versions: vec![[content, Version::at(&file.path)?]],
                held: None,
            });
        }
    }
    if files.is_empty() {
        notice("there is no change to show");
        super::refs::tell(&review);
        return Ok(ExitCode::SUCCESS);
    }

    let (names, mut out) = (Names::new(), BufWriter::new(io::stdout().lock()));
    let (is_terminal, mut total) = (io::stdout().is_terminal(), LineCounts::default());
    for File {
        path,
        versions,
        held,
    } in &files
    {
        let (name, mut patch) = (
            path.strip_prefix(&review.workspace).unwrap_or(path),
            Vec::new(),
        );
        let mut counts = Some(LineCounts::default());
        for [before, after] in versions {
            let more = write_patch(&mut patch, name, before.as_ref(), after.as_ref())?;
            counts = counts.zip(more).map(|(counts, more)| counts + more);
        }
        total = total + counts.unwrap_or_default();
        let what = match (versions.first(), versions.last()) {
            (_, Some([_, after])) if !is_file(after) => "deleted",
            (Some([before, _]), _) if !is_file(before) => "created",
            _ => "changed",
        };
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
