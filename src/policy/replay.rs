//! `egressd policy replay`: which recorded network decisions a policy would change.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use egressd_audit::{Event, Kind, Reader, Value, Verdict};
use egressd_policy::{Inspection, Refusal};
use serde::Serialize;

use crate::audit::Selection;
use crate::context::{Context, PolicyFlags};
use crate::terminal::{notice, print_json, print_line};
use egressd_runtime::events::{decisions, destination};
use egressd_runtime::learn::judge::{ClientJudges, Judge, request};
use egressd_runtime::units::{counted, moment};

const MAX_CHANGES: usize = 100_000;
/// The ids of denials that no network rule makes or lifts start with one of these.
const OTHER_RULES: [&str; 5] = ["proxy:", "dlp:", "credential:", "quota:", "client:"];

#[derive(Args)]
pub(crate) struct Flags {
    /// The new policy [default: the one in force]
    file: Option<PathBuf>,
    #[command(flatten)]
    additions: PolicyFlags,
    #[command(flatten)]
    selection: Selection,
}

/// What like changes share. They sort with new denials first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    now: Now,
    was_allowed: bool,
    destination: String,
    client: String,
    rule: Arc<str>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Now {
    Deny,
    Ask,
    /// It depends on something that was not recorded.
    Unknown(&'static str),
    Allow,
}

#[derive(Serialize)]
struct Line {
    was: &'static str,
    now: &'static str,
    client: Option<String>,
    host: String,
    port: u16,
    count: u64,
    /// The first such request.
    example: String,
    last_seen: String,
    rule: String,
    depends_on: Option<&'static str>,
    #[serde(skip)]
    last_time: i64,
}

pub(crate) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let context = &context.preferring(flags.file);
    let policy = context.load_policy(&flags.additions.to_additions())?;
    let reader = Reader::open(&context.state_dir()?)?;
    let mut filter = flags.selection.filter(&reader)?;
    filter.kinds = vec![Kind::Network];

    let (mut global, mut clients) = (Judge::new(policy.network()), ClientJudges::new(&policy));
    let mut changes = BTreeMap::new();
    let (mut replayed, mut changed) = (0, 0);
    reader.scan(&filter, 0, |record| {
        let (event, count) = (&record.event, decisions(&record.event));
        replayed += count;
        let judge = clients.of(event).unwrap_or(&mut global);
        if let Some(change) = (count > 0).then(|| replay(event, judge)).flatten() {
            let line = changes
                .entry(change)
                .or_insert_with_key(|change| Line::new(change, event));
            line.count += count;
            line.last_time = record.time;
            changed += count;
            ensure!(
                changes.len() <= MAX_CHANGES,
                "more than {MAX_CHANGES} hosts would change; choose fewer events"
            );
        }
        Ok(())
    })?;
    for (change, mut line) in changes {
        line.last_seen = moment(line.last_time);
        if context.json {
            print_json(&line)?;
        } else {
            line.print(&change.destination)?;
        }
    }
    notice(format_args!(
        "{changed} of {} would or may change",
        counted(replayed, "network decision")
    ));
    Ok(ExitCode::SUCCESS)
}

/// `None` if the decision stands, or was never the policy's.
fn replay(event: &Event<'_>, judge: &mut Judge<'_>) -> Option<Change> {
    let was_allowed = matches!(event.verdict, Verdict::Allow | Verdict::Report);
    if !was_allowed
        && OTHER_RULES
            .iter()
            .any(|prefix| event.rule.starts_with(prefix))
    {
        return None;
    }
    let mut decision = judge.name(event)?;
    if let (Ok(_), Value::Text(name)) = (&decision, event.detail("server_name"))
        && let Some(Err(denial)) = judge.name(&event.host(name, event.port))
    {
        decision = Err(denial);
    }
    let (now, rule) = match decision {
        // It was asked about then, too.
        Err(denial)
            if denial.refusal == Refusal::NotApproved
                && *denial.rule == *event.rule
                && event.reason.contains("approv") =>
        {
            return None;
        }
        Err(denial) if denial.refusal == Refusal::NotApproved => (Now::Ask, denial.rule),
        Err(denial) => (Now::Deny, denial.rule),
        Ok(permit) => match judge.address(&permit, event) {
            Some(Err(denial)) => (Now::Deny, denial.rule),
            None if event.rule.starts_with("guard:") => (
                Now::Unknown("the address it resolves to"),
                permit.rule().clone(),
            ),
            _ if permit.inspection() == Inspection::Required && is_unread_tunnel(event) => (
                Now::Unknown("the requests inside the tunnel"),
                permit.rule().clone(),
            ),
            _ => (Now::Allow, permit.rule().clone()),
        },
    };
    let was = if was_allowed { Now::Allow } else { Now::Deny };
    (now != was).then(|| Change {
        now,
        was_allowed,
        destination: destination(event),
        client: event.client.to_owned(),
        rule,
    })
}

/// An inspected tunnel's requests have events of their own.
fn is_unread_tunnel(event: &Event<'_>) -> bool {
    request(event).is_none() && event.detail("inspected") != Value::Flag(true)
}

impl Line {
    fn new(change: &Change, event: &Event<'_>) -> Self {
        let (now, depends_on) = match change.now {
            Now::Deny => ("deny", None),
            Now::Ask => ("ask", None),
            Now::Unknown(what) => ("unknown", Some(what)),
            Now::Allow => ("allow", None),
        };
        Self {
            was: if change.was_allowed { "allow" } else { "deny" },
            now,
            client: Some(change.client.clone()).filter(|client| !client.is_empty()),
            host: event.host.to_owned(),
            port: event.port,
            count: 0,
            example: event.target.to_owned(),
            last_seen: String::new(),
            rule: change.rule.to_string(),
            depends_on,
            last_time: 0,
        }
    }

    fn print(&self, destination: &str) -> Result<()> {
        let Self {
            was,
            now,
            count,
            rule,
            example,
            ..
        } = self;
        let note = self
            .depends_on
            .map_or(example.clone(), |what| format!("depends on {what}"));
        let destination = match &self.client {
            Some(client) => format!("{client} to {destination}"),
            None => destination.to_owned(),
        };
        let line = format!("{was:5} -> {now:7} {count:>7}  {destination:36} {rule:22} {note}");
        Ok(print_line(line.trim_end())?)
    }
}
