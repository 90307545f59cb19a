//! `egressd policy replay`: which recorded network decisions a policy would change.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_runtime::learn::replay::{Line, changes};
use egressd_runtime::units::counted;

use crate::audit::{Selection, Source};
use crate::context::{Context, PolicyFlags};
use crate::stores::PostgresFlags;
use crate::terminal::{notice, print_json, print_line};

#[derive(Args)]
pub(crate) struct Flags {
    /// The new policy [default: the one in force]
    file: Option<PathBuf>,
    #[command(flatten)]
    additions: PolicyFlags,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    postgres: PostgresFlags,
}

pub(crate) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let context = &context.preferring(flags.file);
    let policy = context.load_policy(&flags.additions.to_additions())?;
    let mut source = Source::open(&flags.postgres, context)?;
    let filter = flags.selection.filter(&source)?;
    let (lines, replayed) = changes(&mut source, filter, &policy)?;
    for line in &lines {
        match context.json {
            true => print_json(line)?,
            false => print_line(row(line).trim_end())?,
        }
    }
    let changed: u64 = lines.iter().map(|line| line.count).sum();
    notice(format_args!(
        "{changed} of {} would or may change",
        counted(replayed, "network decision")
    ));
    Ok(ExitCode::SUCCESS)
}

fn row(line: &Line) -> String {
    let (was, now, count, rule) = (line.was, line.now, line.count, &line.rule);
    let note = (line.depends_on).map_or(line.example.clone(), |what| format!("depends on {what}"));
    let destination = match &line.client {
        Some(client) => format!("{client} to {}", line.destination),
        None => line.destination.clone(),
    };
    format!("{was:5} -> {now:7} {count:>7}  {destination:36} {rule:22} {note}")
}
