//! Verifies an archived log that is handed to it in order, one seal at a time.

use std::collections::HashMap;

use super::{Entry, Gap, Seal};
use crate::chain::{self, Head, RunId};
use crate::encoding;
use crate::keys::PublicKey;
use crate::outcome::{Damage, Fault, Outcome};

/// After the first damage it ignores whatever it is given.
#[derive(Debug)]
pub struct Checker {
    key: PublicKey,
    /// Yet to be met, the nearest last.
    heads: Vec<Head>,
    /// Each run's certified key, its first id, and whether it has ended.
    runs: HashMap<RunId, (PublicKey, i64, bool)>,
    outcome: Outcome,
}

impl Checker {
    /// For the log of the installation `key`, which once had `heads`.
    pub fn new(key: PublicKey, mut heads: Vec<Head>) -> Self {
        heads.retain(|head| head.id > 0);
        heads.sort_unstable_by_key(|head| std::cmp::Reverse(head.id));
        Self {
            key,
            heads,
            runs: HashMap::new(),
            outcome: Outcome::default(),
        }
    }

    /// The id of the last event that was checked or passed over. `None` once there is damage.
    pub fn reached(&self) -> Option<i64> {
        (self.outcome.damage.is_none()).then_some(self.outcome.head.id)
    }

    /// Passes over events that never reached the archive.
    pub fn gap(&mut self, gap: &Gap) {
        if self.key.signed(&gap.cut.message(), &gap.signature) {
            self.outcome.removed_at = Some(gap.cut.time);
            self.skip_to(gap.cut.head);
        } else {
            self.report(Fault::ForgedRetention, gap.last_id());
        }
    }

    /// Passes over all that comes before `seal`, which must be checked next.
    pub fn start_at(&mut self, seal: &Seal) {
        self.skip_to(seal.span.after);
    }

    fn skip_to(&mut self, head: Head) {
        if self.reached().is_some_and(|id| id < head.id) {
            self.outcome.removed += head.id - self.outcome.head.id;
            self.outcome.head = head;
            while let Some(expired) = self.heads.pop_if(|given| given.id < head.id) {
                self.outcome.expired_heads.push(expired);
            }
            self.outcome.damage = self.meet(head).err();
        }
    }

    /// Checks `seal`, and the `entries` that the archive has after the last seal and up to its end.
    pub fn check(&mut self, seal: &Seal, entries: &[Entry]) {
        if self.outcome.damage.is_none() {
            self.outcome.damage = self
                .seal(seal)
                .and_then(|()| self.entries(seal, entries))
                .err();
        }
    }

    /// Notes damage that the archive's own reader found, from the next event up to `last`.
    pub fn report(&mut self, fault: Fault, last: i64) {
        let first = self.outcome.head.id.saturating_add(1);
        let damage = Damage::new(fault, first, last.max(first), None);
        self.outcome.damage.get_or_insert(damage);
    }

    pub fn finish(mut self) -> Outcome {
        if let Some(head) = self.heads.first() {
            self.report(Fault::Missing, head.id);
        }
        let mut open: Vec<_> = self.runs.iter().filter(|(_, run)| !run.2).collect();
        open.sort_unstable_by_key(|(_, run)| run.1);
        self.outcome.open_runs = open.into_iter().map(|(id, _)| *id).collect();
        self.outcome.runs = self.runs.len();
        self.outcome
    }

    fn seal(&mut self, seal: &Seal) -> Result<(), Damage> {
        let (span, next) = (&seal.span, self.outcome.head.id.saturating_add(1));
        let (first, last) = (span.first_id(), span.last_id().max(span.first_id()));
        let blame = |fault| Err(Damage::new(fault, first, last, Some(span.run)));
        let known = self.runs.get(&span.run).copied();
        if first > next {
            Err(Damage::new(Fault::Missing, next, first - 1, None))
        } else if known.is_none_or(|run| run.0 != seal.key) && !seal.is_certified_by(&self.key) {
            blame(Fault::UnknownKey)
        } else if !seal.key.signed(&span.message(), &seal.signature) {
            blame(Fault::BadSignature)
        } else if known.is_some_and(|run| run.2) || span.after != self.outcome.head {
            blame(Fault::OtherHistory)
        } else {
            let began = known.map_or(first, |run| run.1);
            self.runs.insert(span.run, (seal.key, began, span.closed));
            Ok(())
        }
    }

    fn entries(&mut self, seal: &Seal, entries: &[Entry]) -> Result<(), Damage> {
        let span = &seal.span;
        let blame = |fault, first, last| Err(Damage::new(fault, first, last, Some(span.run)));
        let (mut hash, mut entries) = (span.chain_before, entries.iter());
        for id in span.first_id()..=span.last_id() {
            let entry = match entries.next() {
                None => return blame(Fault::Missing, id, span.last_id()),
                Some(entry) if entry.id > id => return blame(Fault::Missing, id, entry.id - 1),
                Some(entry) if entry.id < id => return blame(Fault::Inserted, entry.id, entry.id),
                Some(entry) => entry,
            };
            hash = chain::extend(&hash, &entry.body);
            if entry.link != chain::link(&hash) {
                return blame(Fault::Altered, id, id);
            }
            if self.heads.last().is_some_and(|head| head.id == id) {
                self.meet(span.after.then(span.run, id, &hash))?;
            }
            let lost = encoding::losses_in(&entry.body);
            self.outcome.lost = self.outcome.lost.saturating_add(lost);
        }
        if let Some(extra) = entries.next() {
            return blame(Fault::Inserted, extra.id, extra.id);
        } else if hash != span.chain {
            return blame(Fault::BadSignature, span.first_id(), span.last_id());
        }
        self.outcome.events += span.events.unsigned_abs();
        self.outcome.head = span.head();
        Ok(())
    }

    fn meet(&mut self, actual: Head) -> Result<(), Damage> {
        while let Some(head) = self.heads.pop_if(|head| head.id == actual.id) {
            if head != actual {
                return Err(Damage::new(Fault::OtherHistory, 1, head.id, None));
            }
        }
        Ok(())
    }
}
