//! Which recorded network decisions a policy would change.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use egressd_audit::{Event, Filter, Kind, Verdict};
use egressd_policy::{Inspection, Policy, Remedy};
use serde::Serialize;

use super::Events;
use super::judge::{ClientJudges, Judge, request};
use crate::events::{decisions, destination, was_asked};
use crate::units::moment;

const MAX_CHANGES: usize = 100_000;
/// The ids of denials that no network rule makes or lifts start with one of these.
const OTHER_RULES: [&str; 5] = ["proxy:", "dlp:", "credential:", "quota:", "client:"];

/// What like changes share. They sort with new denials first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    now: Now,
    was_allowed: bool,
    destination: String,
    client: String,
    rule: String,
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
pub struct Line {
    pub was: &'static str,
    pub now: &'static str,
    pub client: Option<String>,
    host: String,
    port: u16,
    pub count: u64,
    /// The first such request.
    pub example: String,
    last_seen: String,
    pub rule: String,
    pub depends_on: Option<&'static str>,
    #[serde(skip)]
    last_time: i64,
    #[serde(skip)]
    pub destination: String,
}

/// The changes, and how many decisions were replayed.
pub fn changes(
    events: impl Events,
    mut filter: Filter,
    policy: &Policy,
) -> Result<(Vec<Line>, u64)> {
    filter.kinds = vec![Kind::Network];
    let (mut global, mut clients) = (Judge::new(policy.network()), ClientJudges::new(policy));
    let (mut changes, mut replayed) = (BTreeMap::new(), 0);
    events.each(&filter, |record| {
        let (event, count) = (&record.event, decisions(&record.event));
        replayed += count;
        let judge = clients.of(event).unwrap_or(&mut global);
        if let Some(change) = (count > 0).then(|| replay(event, judge)).flatten() {
            let line = changes
                .entry(change)
                .or_insert_with_key(|change| Line::new(change, event));
            line.count += count;
            line.last_time = record.time;
            ensure!(
                changes.len() <= MAX_CHANGES,
                "more than {MAX_CHANGES} hosts would change; choose fewer events"
            );
        }
        Ok(())
    })?;
    let finish = |line: Line| Line {
        last_seen: moment(line.last_time),
        ..line
    };
    Ok((changes.into_values().map(finish).collect(), replayed))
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
    if let (Ok(_), Some(name)) = (&decision, event.server_name())
        && let Some(Err(denial)) = judge.name(&event.host(name, event.port))
    {
        decision = Err(denial);
    }
    let (now, rule) = match decision {
        Err(denial) if matches!(denial.remedy, Some(Remedy::Approve(_))) => {
            if denial.rule == event.rule && was_asked(event) {
                return None;
            }
            (Now::Ask, denial.rule.into())
        }
        Err(denial) => (Now::Deny, denial.rule.into()),
        Ok(permit) => match judge.address(&permit, event) {
            Some(Err(denial)) => (Now::Deny, denial.rule.into()),
            None if event.rule.starts_with("guard:") => (
                Now::Unknown("the address it resolves to"),
                permit.rule().to_string(),
            ),
            _ if permit.inspection() == Inspection::Required && is_unread_tunnel(event) => (
                Now::Unknown("the requests inside the tunnel"),
                permit.rule().to_string(),
            ),
            _ if permit.has_ref_rules() && event.target.ends_with("/git-receive-pack") => (
                Now::Unknown("the refs that it pushes"),
                permit.rule().to_string(),
            ),
            _ => (Now::Allow, permit.rule().to_string()),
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
    request(event).is_none() && event.inspected() != Some(true)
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
            destination: change.destination.clone(),
        }
    }
}
