//! `egressd audit report`: what one run did.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_audit::Verdict;

use super::Source;
use crate::context::Context;
use crate::stores::PostgresFlags;
use crate::terminal::{print_json, print_line};
use egressd_runtime::report::{Line, Report};
use egressd_runtime::units::{counted, size};

/// Of each section, the lines that people see. JSON has all.
const LINES_SHOWN: usize = 20;

#[derive(Args)]
pub(crate) struct Flags {
    /// The start of a run's id [default: the run that began last]
    #[arg(value_name = "RUN")]
    id: Option<String>,
    /// The same, as a flag
    #[arg(long, value_name = "ID", conflicts_with = "id")]
    run: Option<String>,
    #[command(flatten)]
    postgres: PostgresFlags,
}

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let mut source = Source::open(&flags.postgres, context)?;
    let name = flags.id.as_ref().or(flags.run.as_ref());
    let run = source.find_run(name.map_or("last", String::as_str))?;
    let report = Report::of(&mut source, run)?;
    if context.json {
        print_json(&report)?;
    } else {
        print(&report)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print(report: &Report) -> Result<()> {
    let ended = match (&report.ended, report.exit) {
        (None, _) => "not recorded: it is still going, or was killed".to_owned(),
        (Some(_), None) => format!("after {:.1} s", report.seconds),
        (Some(_), Some(code)) => {
            format!("after {:.1} s, with exit status {code}", report.seconds)
        }
    };
    let events =
        |count: u64, fate| (count > 0).then(|| format!("{} {fate}", counted(count, "event")));
    print_line(format_args!("run {}", report.run))?;
    for (name, value) in [
        ("command", report.command.clone()),
        ("started", report.started.clone()),
        ("ended", Some(ended)),
        ("policy", report.policy.clone()),
        ("layers", report.layers.clone()),
        (
            "traffic",
            Some(format!(
                "{} up, {} down",
                size(report.bytes_up),
                size(report.bytes_down)
            )),
        ),
        (
            "missing",
            events(report.removed.unsigned_abs(), "that retention removed"),
        ),
        ("lost", events(report.lost, "that could not be written")),
    ] {
        if let Some(value) = value {
            print_line(format_args!("  {name:8} {value}"))?;
        }
    }
    print_models(report)?;
    // What was merely allowed comes last.
    for verdict in Verdict::ALL
        .iter()
        .filter(|verdict| **verdict != Verdict::Allow)
        .chain(&[Verdict::Allow])
    {
        print_section(report, *verdict)?;
    }
    Ok(())
}

fn print_models(report: &Report) -> Result<()> {
    if report.models.is_empty() {
        return Ok(());
    }
    print_line("")?;
    print_line("model tokens:")?;
    for sum in &report.models {
        let model = Some(&*sum.model).filter(|name| !name.is_empty());
        let estimated = match sum.estimated {
            0 => String::new(),
            count => format!("; estimated for {}", counted(count, "request")),
        };
        print_line(format_args!(
            "{:>7}  {:36} {} in ({} cached), {} out{estimated}",
            sum.requests,
            model.unwrap_or("(not named)"),
            sum.input_tokens,
            sum.cached_tokens,
            sum.output_tokens
        ))?;
    }
    Ok(())
}

fn print_section(report: &Report, verdict: Verdict) -> Result<()> {
    let Some(total) = report.verdicts.get(&verdict) else {
        return Ok(());
    };
    print_line("")?;
    print_line(format_args!("{verdict}: {total}"))?;
    let mut lines = report
        .decisions
        .iter()
        .filter(|line| line.subject.verdict == verdict);
    for Line { subject, sum } in lines.by_ref().take(LINES_SHOWN) {
        let mut line = format!(
            "{:>7}  {:10} {:36} {}",
            sum.count, subject.kind, subject.target, subject.rule
        );
        if sum.bytes_up > 0 || sum.bytes_down > 0 {
            line += &format!(
                "  ({} up, {} down)",
                size(sum.bytes_up),
                size(sum.bytes_down)
            );
        }
        print_line(line.trim_end())?;
    }
    match lines.count() {
        0 => Ok(()),
        more => Ok(print_line(format_args!(
            "         and {more} more; --json lists them"
        ))?),
    }
}
