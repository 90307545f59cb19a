//! One process's events, summed up in bounded memory.

use egressd_audit::{Kind, Record, Verdict};
use serde::Serialize;
use utoipa::ToSchema;

use super::denials::{Denial, Denials};
use super::feed::{Feed, Row, View};
use super::ranking::{Rank, Ranking};
use super::traffic::{Counts, Series, Traffic};

#[derive(Default)]
pub(super) struct Board {
    command: String,
    last_seq: i64,
    unread: i64,
    lost: u64,
    totals: Counts,
    secrets: u64,
    traffic: Traffic,
    hosts: Ranking,
    clients: Ranking,
    findings: Ranking,
    denials: Denials,
    feed: Feed,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Overview {
    /// What was run, or `serve`.
    command: String,
    /// Events that were gone, or too far back, when they came to be read.
    unread: i64,
    /// Decisions that the log could not keep.
    lost: u64,
    totals: Counts,
    secrets: u64,
    traffic: Series,
    hosts: Vec<Rank>,
    clients: Vec<Rank>,
    findings: Vec<Rank>,
    denials: Vec<Denial>,
    decisions: Vec<Row>,
}

impl Board {
    pub(super) fn add(&mut self, record: &Record<'_>) {
        let event = &record.event;
        let skipped = record.seq.saturating_sub(self.last_seq).saturating_sub(1);
        self.unread = self.unread.saturating_add(skipped.max(0));
        self.last_seq = record.seq;
        self.feed.add(record);
        match (event.kind, event.verdict) {
            (Kind::Start, _) if self.command.is_empty() => self.command = event.target.to_owned(),
            (Kind::Lost, _) => self.lost += u64::from(event.count),
            // An approval, or the use of a credential, goes with an action that has its own event.
            (Kind::Start | Kind::End | Kind::Policy | Kind::Approval, _)
            | (Kind::Credential, Verdict::Allow) => {}
            _ => self.count(record),
        }
    }

    fn count(&mut self, record: &Record<'_>) {
        let (event, counts) = (&record.event, Counts::of(&record.event));
        self.totals.add(&counts);
        self.traffic.add(record.time / 1_000_000, &counts);
        self.hosts.add(event.host, &counts);
        self.clients.add(event.client, &counts);
        if event.kind == Kind::Dlp {
            let rule = event.rule.strip_prefix("dlp:").unwrap_or(event.rule);
            self.findings.add(rule, &counts);
            self.secrets += counts.decisions();
        }
        if event.verdict == Verdict::Deny {
            self.denials.add(record);
        }
    }

    /// `now` is in milliseconds.
    pub(super) fn overview(&self, view: &View, now: i64) -> Overview {
        Overview {
            command: self.command.clone(),
            unread: self.unread,
            lost: self.lost,
            totals: self.totals,
            secrets: self.secrets,
            traffic: self.traffic.series(now / 1000, view.window),
            hosts: self.hosts.top(),
            clients: self.clients.top(),
            findings: self.findings.top(),
            denials: self.denials.latest(),
            decisions: self.feed.newest(view),
        }
    }
}
