//! The newest events. Each kind and verdict has a lane of its own, so a flood of one pushes out no other.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use egressd_audit::{Kind, Record, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::traffic::Window;

const LANE_LENGTH: usize = 250;
const SHOWN: usize = 100;

/// What a page asks to see.
#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub(super) struct View {
    #[param(inline, required = false)]
    pub(super) window: Window,
    #[param(inline, required = false)]
    kind: KindChoice,
    #[param(inline, required = false)]
    verdict: VerdictChoice,
    /// Text in the client, host, target, rule or reason, in any case.
    #[param(required = false)]
    search: String,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum KindChoice {
    #[default]
    All,
    Network,
    Dlp,
    Credential,
    Command,
    File,
    Mcp,
    Approval,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum VerdictChoice {
    #[default]
    All,
    Allowed,
    Denied,
    Asked,
    Flagged,
}

impl View {
    fn shows(&self, kind: Kind, verdict: Verdict) -> bool {
        let kind_fits = match self.kind {
            KindChoice::All => true,
            KindChoice::Network => kind == Kind::Network,
            KindChoice::Dlp => kind == Kind::Dlp,
            KindChoice::Credential => kind == Kind::Credential,
            KindChoice::Command => kind == Kind::Command,
            KindChoice::File => kind == Kind::File,
            KindChoice::Mcp => kind == Kind::Mcp,
            KindChoice::Approval => kind == Kind::Approval,
        };
        kind_fits
            && match self.verdict {
                VerdictChoice::All => true,
                VerdictChoice::Allowed => verdict == Verdict::Allow,
                VerdictChoice::Denied => verdict == Verdict::Deny,
                VerdictChoice::Asked => verdict == Verdict::Ask,
                VerdictChoice::Flagged => {
                    !matches!(verdict, Verdict::Allow | Verdict::Deny | Verdict::Ask)
                }
            }
    }
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub(super) struct Row {
    id: i64,
    time: i64,
    kind: &'static str,
    verdict: &'static str,
    client: String,
    host: String,
    port: u16,
    target: String,
    rule: String,
    reason: String,
    /// `open` or `close`, for a long connection.
    phase: String,
    /// Why an allowed connection failed.
    error: String,
    status: Option<u64>,
    bytes_up: u64,
    bytes_down: u64,
    count: u32,
}

impl Row {
    /// In place, so that a flood allocates nothing.
    fn set(&mut self, record: &Record<'_>) {
        let event = &record.event;
        (self.id, self.time, self.count) = (record.id, record.time / 1000, event.count);
        (self.kind, self.verdict) = (event.kind.as_str(), event.verdict.as_str());
        (self.port, self.bytes_up, self.bytes_down) =
            (event.port, event.bytes_up, event.bytes_down);
        event.client.clone_into(&mut self.client);
        event.host.clone_into(&mut self.host);
        event.target.clone_into(&mut self.target);
        event.rule.clone_into(&mut self.rule);
        event.reason.clone_into(&mut self.reason);
        event
            .phase()
            .unwrap_or_default()
            .clone_into(&mut self.phase);
        event
            .error()
            .unwrap_or_default()
            .clone_into(&mut self.error);
        self.status = event.status();
    }

    fn mentions(&self, lowercase: &str) -> bool {
        let place = format!("{}:{}", self.host, self.port);
        let texts = [&self.client, &place, &self.target, &self.rule, &self.reason];
        (texts.iter()).any(|text| text.to_lowercase().contains(lowercase))
    }
}

#[derive(Default)]
pub(super) struct Feed(BTreeMap<(Kind, Verdict), VecDeque<Row>>);

impl Feed {
    pub(super) fn add(&mut self, record: &Record<'_>) {
        let lane = (record.event.kind, record.event.verdict);
        let lane = self.0.entry(lane).or_default();
        let oldest = (lane.len() >= LANE_LENGTH).then(|| lane.pop_back());
        let mut row = oldest.flatten().unwrap_or_default();
        row.set(record);
        lane.push_front(row);
    }

    /// Newest first. The lanes fill the places in turns, so a busy one takes only what the others leave.
    pub(super) fn newest(&self, view: &View) -> Vec<Row> {
        let search = view.search.trim().to_lowercase();
        let lanes = (self.0.iter()).filter(|((kind, verdict), _)| view.shows(*kind, *verdict));
        let mut rows: Vec<(usize, &Row)> = Vec::new();
        for (_, lane) in lanes {
            let found = (lane.iter()).filter(|row| search.is_empty() || row.mentions(&search));
            rows.extend(found.take(SHOWN).enumerate());
        }
        rows.sort_unstable_by_key(|(turn, row)| (*turn, Reverse(row.id)));
        rows.truncate(SHOWN);
        rows.sort_unstable_by_key(|(_, row)| Reverse(row.id));
        rows.into_iter().map(|(_, row)| row.clone()).collect()
    }
}
