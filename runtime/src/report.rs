//! What one run did, summed up from the audit log.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use egressd_audit::{Event, Filter, Kind, Record, RunId, Value, Verdict};
use serde::Serialize;

use crate::events::{decisions, destination};
use crate::learn::Events;
use crate::units::exact_moment;

/// With this many lines, further ones are summed up under [`OTHERS`].
const MAX_LINES: usize = 10_000;
const MAX_MODELS: usize = 100;
const OTHERS: &str = "(others)";

/// What like decisions share.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Subject {
    pub kind: &'static str,
    pub verdict: Verdict,
    pub target: String,
    pub rule: String,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Sum {
    pub count: u64,
    pub bytes_up: u64,
    pub bytes_down: u64,
}

impl Sum {
    fn add(&mut self, record: &Record<'_>) {
        self.count += decisions(&record.event);
        self.bytes_up = self.bytes_up.saturating_add(record.event.bytes_up);
        self.bytes_down = self.bytes_down.saturating_add(record.event.bytes_down);
    }
}

#[derive(Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub sum: Sum,
}

/// The tokens of one model.
#[derive(Default, Serialize)]
pub struct ModelSum {
    /// Empty if the replies named none.
    pub model: String,
    /// A WebSocket counts as one.
    pub requests: u64,
    /// Those of the requests whose tokens are partly estimated.
    pub estimated: u64,
    pub input_tokens: u64,
    /// The part of the input that came from the provider's cache.
    pub cached_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub run: String,
    pub command: Option<String>,
    pub policy: Option<String>,
    pub layers: Option<String>,
    pub started: Option<String>,
    pub ended: Option<String>,
    pub seconds: f64,
    pub exit: Option<u64>,
    pub events: u64,
    /// The run's first events, which retention has taken.
    pub removed: i64,
    pub lost: u64,
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub verdicts: BTreeMap<Verdict, u64>,
    pub decisions: Vec<Line>,
    pub models: Vec<ModelSum>,
}

impl Report {
    pub fn of(events: impl Events, run: RunId) -> Result<Self> {
        let mut filter = Filter::default();
        filter.run = Some(run);

        let mut report = Report {
            run: run.to_string(),
            ..Report::default()
        };
        let (mut lines, mut first_time) = (HashMap::new(), None);
        events.each(&filter, |record| {
            let start = *first_time.get_or_insert(record.time);
            report.seconds = record.time.saturating_sub(start) as f64 / 1e6;
            report.add(record, &mut lines);
            anyhow::Ok(())
        })?;
        ensure!(report.events > 0, "run {run} has no events");
        report.finish(lines);
        Ok(report)
    }

    fn add(&mut self, record: &Record<'_>, lines: &mut HashMap<Subject, Sum>) {
        let event = &record.event;
        if self.events == 0 {
            self.removed = record.seq.saturating_sub(1);
        }
        self.events += 1;
        self.add_usage(event);
        match event.kind {
            // With a client, they are those of a session's command.
            Kind::Start if event.client.is_empty() => {
                self.started = Some(exact_moment(record.time));
                self.command = Some(event.target.to_owned());
                (self.policy, self.layers) = (
                    event.policy().map(Into::into),
                    event.layers().map(Into::into),
                );
            }
            Kind::End if !event.client.is_empty() => {}
            Kind::End => {
                self.ended = Some(exact_moment(record.time));
                self.exit = event.exit();
            }
            Kind::Lost => self.lost += u64::from(event.count),
            _ => {
                let mut subject = Subject {
                    kind: event.kind.as_str(),
                    verdict: event.verdict,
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

    fn add_usage(&mut self, event: &Event<'_>) {
        let number = |name| match event.detail(name) {
            Value::Number(number) => Some(number),
            _ => None,
        };
        let Some(input) = number("input_tokens") else {
            return;
        };
        let position = |name: &str| self.models.iter().position(|sum| sum.model == name);
        let model = match event.detail("model") {
            Value::Text(name) if self.models.len() < MAX_MODELS || position(name).is_some() => name,
            Value::Text(_) => OTHERS,
            _ => "",
        };
        let at = position(model).unwrap_or(self.models.len());
        if at == self.models.len() {
            self.models.push(ModelSum {
                model: model.to_owned(),
                ..ModelSum::default()
            });
        }
        let sum = &mut self.models[at];
        sum.requests += 1;
        sum.estimated += u64::from(event.detail("estimated") == Value::Flag(true));
        for (total, more) in [
            (&mut sum.input_tokens, Some(input)),
            (&mut sum.cached_tokens, number("cached_tokens")),
            (&mut sum.output_tokens, number("output_tokens")),
        ] {
            *total = total.saturating_add(more.unwrap_or(0));
        }
    }

    fn finish(&mut self, lines: HashMap<Subject, Sum>) {
        for (subject, sum) in lines {
            *self.verdicts.entry(subject.verdict).or_default() += sum.count;
            self.bytes_up = self.bytes_up.saturating_add(sum.bytes_up);
            self.bytes_down = self.bytes_down.saturating_add(sum.bytes_down);
            self.decisions.push(Line { subject, sum });
        }
        (self.models)
            .sort_by_key(|sum| Reverse(sum.input_tokens.saturating_add(sum.output_tokens)));
        self.decisions.sort_by(|a, b| {
            (Reverse(a.sum.count), &a.subject).cmp(&(Reverse(b.sum.count), &b.subject))
        });
    }
}
