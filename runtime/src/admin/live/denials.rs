//! Groups similar denials, and says for each group what would allow it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::BuildHasher;

use egressd_audit::{Event, Kind, Record};
use egressd_policy::Remedy;
use serde::Serialize;
use utoipa::ToSchema;

use crate::events::{destination, remedy};

/// At this many different denials, the half that was seen longest ago is forgotten.
const MAX_DENIALS: usize = 1000;
const SHOWN: usize = 50;

#[derive(Clone, Serialize, ToSchema)]
pub(super) struct Denial {
    /// The id of its first event, which is the one described here.
    id: i64,
    last_time: i64,
    count: u64,
    kind: &'static str,
    client: String,
    destination: String,
    target: String,
    rule: String,
    reason: String,
    remedy: String,
    line: Option<PolicyLine>,
}

/// What to add to the policy, to allow it.
#[derive(Clone, Serialize, ToSchema)]
struct PolicyLine {
    /// A list, such as `network.allow` or `clients.builder.dlp.exempt`.
    key: String,
    /// Its new item, in YAML.
    item: String,
}

#[derive(Default)]
pub(super) struct Denials(HashMap<u64, Denial>);

impl Denials {
    pub(super) fn add(&mut self, record: &Record<'_>) {
        let event = &record.event;
        // Where a whole host is refused, its paths are one denial.
        let target = if event.host.is_empty() || is_about_the_request(event) {
            event.target
        } else {
            ""
        };
        let likeness = self.0.hasher().hash_one((
            (event.kind, event.client, event.host, event.port, target),
            (event.rule, event.reason, event.fingerprint()),
        ));
        if self.0.len() >= MAX_DENIALS && !self.0.contains_key(&likeness) {
            let mut all: Vec<_> = self.0.drain().collect();
            all.sort_unstable_by_key(|(_, denial)| Reverse((denial.last_time, denial.id)));
            self.0.extend(all.into_iter().take(MAX_DENIALS / 2));
        }
        let denial = self.0.entry(likeness).or_insert_with(|| Denial {
            id: record.id,
            last_time: 0,
            count: 0,
            kind: event.kind.as_str(),
            client: event.client.to_owned(),
            destination: destination(event),
            target: event.target.to_owned(),
            rule: event.rule.to_owned(),
            reason: event.reason.to_owned(),
            remedy: event.remedy().unwrap_or_default().to_owned(),
            line: policy_line(event),
        });
        denial.last_time = record.time / 1000;
        denial.count += u64::from(event.count);
    }

    /// Those seen last, in an order that a repeat does not change.
    pub(super) fn latest(&self) -> Vec<Denial> {
        let mut all: Vec<_> = self.0.values().collect();
        all.sort_unstable_by_key(|denial| Reverse((denial.last_time, denial.id)));
        all.truncate(SHOWN);
        all.sort_unstable_by_key(|denial| Reverse(denial.id));
        all.into_iter().cloned().collect()
    }
}

/// Whether the host is allowed, but not with this method or path.
fn is_about_the_request(event: &Event<'_>) -> bool {
    matches!(remedy(event), Some(Remedy::AllowRequest(_)))
}

/// A person pastes this into a policy, so it is made only of text that YAML and globs take literally.
fn policy_line(event: &Event<'_>) -> Option<PolicyLine> {
    let is_plain = |text: &str, marks: &str| {
        let fits = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
        !text.is_empty() && text.chars().all(fits)
    };
    let [entry, fingerprint] =
        [event.allow_entry(), event.fingerprint()].map(Option::unwrap_or_default);
    let (key, item) = if event.kind == Kind::Dlp && is_plain(fingerprint, "") {
        ("dlp.exempt", format!("{{fingerprint: \"{fingerprint}\"}}"))
    } else if !is_plain(entry, ".-_:[]") {
        return None;
    } else if is_about_the_request(event) {
        let (method, path) = (event.target.split_once(' '))
            .filter(|(method, path)| is_plain(method, "") && is_plain(path, "/.-_~@+="))?;
        let item = format!("{{host: \"{entry}\", methods: [\"{method}\"], paths: [\"{path}\"]}}");
        ("network.allow", item)
    } else {
        ("network.allow", format!("\"{entry}\""))
    };
    // A session has no section of its own, but a gateway's client does.
    let key = match (event.client, event.command_id()) {
        ("", _) | (_, Some(_)) => key.to_owned(),
        (client, _) => format!("clients.{client}.{key}"),
    };
    Some(PolicyLine { key, item })
}
