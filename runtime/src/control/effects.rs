//! Brings each change of the store into force in this gateway, and records it in the audit log.

use egressd_audit::{Event, Kind, Recorder, Verdict};
use egressd_fleet::records::Record;
use egressd_proxy::Directory;

use super::clients::{self, Stored};
use super::follower::{Records, Update};
use super::stops::{self, LastKnown, Stop};
use crate::approvals::Approvals;
use crate::notices::inert;
use crate::units::rfc3339;

pub(super) struct Effects {
    pub(super) records: Records,
    pub(super) directory: Directory,
    pub(super) approvals: Approvals,
    pub(super) recorder: Recorder,
    pub(super) last_known: LastKnown,
}

impl Effects {
    pub(super) fn apply(&self, updates: Vec<Update>) {
        let is_stop = |update: &Update| update.record.kind == stops::KIND;
        // Before all else, since a stop is urgent.
        if !self.records.was_read() || updates.iter().any(is_stop) {
            let all = self.records.all(stops::KIND, |it| Some(Stop::of(it)));
            self.approvals.set_stops(stops::compile(&all));
            if let Err(error) = self.last_known.write(&all) {
                tracing::warn!("cannot keep a copy of the stops: {error:#}");
            }
        }
        for Update { record, is_old } in updates {
            match record.kind.as_str() {
                clients::KIND => self.follow_client(&record, is_old),
                stops::KIND if !is_old => self.record_stop(&record),
                _ if record.is_live() => self.approvals.follow(&record, is_old),
                _ => self.approvals.follow_end(&record),
            }
        }
    }

    fn follow_client(&self, record: &Record, is_old: bool) {
        if !is_old {
            self.directory.remove(&record.name);
            self.approvals.dismiss_here(&record.name);
        }
        let read = Stored::of(record).and_then(|it| Some((it.enrolment(record)?, it)));
        let Some(((enrolment, proof), stored)) = read else {
            return tracing::error!(
                "the client {} cannot be read, and is refused",
                inert(&record.name)
            );
        };
        if record.is_live() {
            self.directory.add(enrolment, proof, record.expiry(), None);
        }
        if is_old {
            return;
        }
        let (verdict, target, reason, by) = match &record.ended_by {
            None => (Verdict::Allow, "add", "the client was added", &stored.by),
            Some(by) => (Verdict::Deny, "revoke", "the client was removed", by),
        };
        let (allow, expires) = (stored.allow.join(","), record.expiry().map(rfc3339));
        let details = [
            ("role", stored.role.as_str().into()),
            ("by", unless_empty(by).into()),
            ("range", record.claim.as_deref().into()),
            ("allow", unless_empty(&allow).into()),
            ("expires", expires.as_deref().into()),
        ];
        let event = Event::new(Kind::Policy, verdict).client(&record.name);
        (self.recorder).record(&event.target(target).reason(reason).details(&details));
    }

    fn record_stop(&self, record: &Record) {
        let stop = Stop::of(record);
        let (verdict, target, done, by) = match &record.ended_by {
            None => (Verdict::Deny, "stop", "stopped", &stop.by),
            Some(by) => (Verdict::Allow, "resume", "resumed", by),
        };
        let reason = format!("an operator {done} {}", record.name);
        let note = unless_empty(&stop.note).filter(|_| record.is_live());
        let details = [("by", unless_empty(by).into()), ("note", note.into())];
        let event = Event::new(Kind::Policy, verdict).target(target);
        let event = event.client(stop.extent.client.as_deref().unwrap_or_default());
        self.recorder
            .record(&event.reason(&reason).details(&details));
        tracing::warn!("{}", inert(&reason));
    }
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
