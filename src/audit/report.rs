//! `egressd audit report`: what one run did.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use egressd_audit::{Filter, Kind, Reader, Record, Value, Verdict};
use serde::Serialize;

use super::selection::find_run;
use crate::context::Context;
use crate::terminal::{print_json, print_line};
use egressd_runtime::events::{decisions, destination};
use egressd_runtime::units::{counted, exact_moment, size};

/// With this many lines, further ones are summed up under [`OTHERS`].
const MAX_LINES: usize = 10_000;
const OTHERS: &str = "(others)";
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
}

/// What like decisions share.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
struct Subject {
    kind: &'static str,
    verdict: &'static str,
    target: String,
    rule: String,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Sum {
    count: u64,
    bytes_up: u64,
    bytes_down: u64,
}

impl Sum {
    fn add(&mut self, record: &Record<'_>) {
        self.count += decisions(&record.event);
        self.bytes_up = self.bytes_up.saturating_add(record.event.bytes_up);
        self.bytes_down = self.bytes_down.saturating_add(record.event.bytes_down);
    }
}

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    subject: Subject,
    #[serde(flatten)]
    sum: Sum,
}

#[derive(Default, Serialize)]
struct Report {
    run: String,
    command: Option<String>,
    policy: Option<String>,
    layers: Option<String>,
    started: Option<String>,
    ended: Option<String>,
    seconds: f64,
    exit: Option<u64>,
    events: u64,
    /// The run's first events, which retention has taken.
    removed: i64,
    lost: u64,
    bytes_up: u64,
    bytes_down: u64,
    verdicts: BTreeMap<&'static str, u64>,
    decisions: Vec<Line>,
}

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let reader = Reader::open(&context.state_dir()?)?;
    let name = flags.id.as_ref().or(flags.run.as_ref());
    let run = find_run(&reader, name.map_or("last", String::as_str))?;
    let mut filter = Filter::default();
    filter.run = Some(run);

    let mut report = Report {
        run: run.to_string(),
        ..Report::default()
    };
    let (mut lines, mut first_time) = (HashMap::new(), None);
    reader.scan(&filter, 0, |record| {
        let start = *first_time.get_or_insert(record.time);
        report.seconds = record.time.saturating_sub(start) as f64 / 1e6;
        report.add(record, &mut lines);
        anyhow::Ok(())
    })?;
    ensure!(report.events > 0, "run {run} has no events");
    report.finish(lines);
    if context.json {
        print_json(&report)?;
    } else {
        report.print()?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Report {
    fn add(&mut self, record: &Record<'_>, lines: &mut HashMap<Subject, Sum>) {
        let event = &record.event;
        let detail = |name| {
            Some(event.detail(name))
                .filter(|value| *value != Value::Absent)
                .map(|value| value.to_string())
        };
        if self.events == 0 {
            self.removed = record.seq.saturating_sub(1);
        }
        self.events += 1;
        match event.kind {
            // With a client, they are those of a session's command.
            Kind::Start if event.client.is_empty() => {
                self.started = Some(exact_moment(record.time));
                self.command = Some(event.target.to_owned());
                (self.policy, self.layers) = (detail("policy"), detail("layers"));
            }
            Kind::End if !event.client.is_empty() => {}
            Kind::End => {
                self.ended = Some(exact_moment(record.time));
                self.exit = detail("exit").and_then(|code| code.parse().ok());
            }
            Kind::Lost => self.lost += u64::from(event.count),
            _ => {
                let mut subject = Subject {
                    kind: event.kind.as_str(),
                    verdict: event.verdict.as_str(),
                    target: if event.host.is_empty() {
                        event.target.to_owned()
                    } else {
                        destination(event)
                    },
                    rule: event.rule.to_owned(),
                };
                if lines.len() >= MAX_LINES && !lines.contains_key(&subject) {
                    (subject.target, subject.rule) = (OTHERS.to_owned(), String::new());
                }
                lines.entry(subject).or_default().add(record);
            }
        }
    }

    fn finish(&mut self, lines: HashMap<Subject, Sum>) {
        for (subject, sum) in lines {
            *self.verdicts.entry(subject.verdict).or_default() += sum.count;
            self.bytes_up = self.bytes_up.saturating_add(sum.bytes_up);
            self.bytes_down = self.bytes_down.saturating_add(sum.bytes_down);
            self.decisions.push(Line { subject, sum });
        }
        self.decisions.sort_by(|a, b| {
            (Reverse(a.sum.count), &a.subject).cmp(&(Reverse(b.sum.count), &b.subject))
        });
    }

    fn print(&self) -> Result<()> {
        let ended = match (&self.ended, self.exit) {
            (None, _) => "not recorded: it is still going, or was killed".to_owned(),
            (Some(_), None) => format!("after {:.1} s", self.seconds),
            (Some(_), Some(code)) => {
                format!("after {:.1} s, with exit status {code}", self.seconds)
            }
        };
        let events =
            |count: u64, fate| (count > 0).then(|| format!("{} {fate}", counted(count, "event")));
        print_line(format_args!("run {}", self.run))?;
        for (name, value) in [
            ("command", self.command.clone()),
            ("started", self.started.clone()),
            ("ended", Some(ended)),
            ("policy", self.policy.clone()),
            ("layers", self.layers.clone()),
            (
                "traffic",
                Some(format!(
                    "{} up, {} down",
                    size(self.bytes_up),
                    size(self.bytes_down)
                )),
            ),
            (
                "missing",
                events(self.removed.unsigned_abs(), "that retention removed"),
            ),
            ("lost", events(self.lost, "that could not be written")),
        ] {
            if let Some(value) = value {
                print_line(format_args!("  {name:8} {value}"))?;
            }
        }
        // What was merely allowed comes last.
        for verdict in Verdict::ALL
            .iter()
            .filter(|verdict| **verdict != Verdict::Allow)
            .chain(&[Verdict::Allow])
        {
            self.print_section(verdict.as_str())?;
        }
        Ok(())
    }

    fn print_section(&self, verdict: &str) -> Result<()> {
        let Some(total) = self.verdicts.get(verdict) else {
            return Ok(());
        };
        print_line("")?;
        print_line(format_args!("{verdict}: {total}"))?;
        let mut lines = self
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
}
