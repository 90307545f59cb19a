//! Verifies an archived log that is handed to it in order, one seal at a time.

use super::pulse::Pulse;
use super::{Entry, Gap, Seal};
use crate::chain::Head;
use crate::keys::PublicKey;
use crate::outcome::{Damage, Fault, Outcome};
use crate::walk::Walk;

/// After the first damage it ignores whatever it is given.
#[derive(Debug)]
pub struct Checker {
    key: PublicKey,
    walk: Walk,
    pulse: Option<Pulse>,
}

impl Checker {
    /// For the log of the installation `key`, which once had `heads`, and whose latest pulse is `pulse`.
    pub fn new(key: PublicKey, mut heads: Vec<Head>, pulse: Option<&[u8]>) -> Self {
        let pulse = pulse.and_then(|bytes| Pulse::read(bytes, &key));
        heads.extend(pulse.as_ref().map(|pulse| pulse.head));
        heads.retain(|head| head.id > 0);
        let walk = Walk::new(heads);
        Self { key, walk, pulse }
    }

    /// The id of the last event that was checked or skipped. `None` once there is damage.
    pub fn reached(&self) -> Option<i64> {
        let outcome = &self.walk.outcome;
        outcome.damage.is_none().then_some(outcome.head.id)
    }

    /// Skips events that never reached the archive.
    pub fn gap(&mut self, gap: &Gap) {
        if self.key.signed(&gap.cut.message(), &gap.signature) {
            self.walk.outcome.removed_at = Some(gap.cut.time);
            self.skip_to(gap.cut.head);
        } else {
            self.report(Fault::ForgedRetention, gap.last_id());
        }
    }

    /// Skips everything before `seal`, which must be checked next.
    pub fn start_at(&mut self, seal: &Seal) {
        self.skip_to(seal.span.after);
    }

    fn skip_to(&mut self, head: Head) {
        if let Some(reached) = self.reached().filter(|&id| id < head.id) {
            self.walk.outcome.removed += head.id - reached;
            self.walk.outcome.damage = self.walk.skip_to(head).err();
        }
    }

    /// Checks `seal`, and the `entries` that the archive has after the last seal and up to its end.
    pub fn check(&mut self, seal: &Seal, entries: &[Entry]) {
        if self.reached().is_some() {
            self.walk.outcome.damage = self.span(seal, entries).err();
        }
    }

    /// Notes damage that the archive's own reader found, from the next event up to `last`.
    pub fn report(&mut self, fault: Fault, last: i64) {
        let first = self.walk.next_id();
        let damage = Damage::new(fault, first, last.max(first), None);
        self.walk.outcome.damage.get_or_insert(damage);
    }

    pub fn finish(mut self) -> Outcome {
        if let Some(id) = self.walk.unmet_id() {
            self.report(Fault::Missing, id);
        }
        let mut outcome = self.walk.finish();
        outcome.note_running(self.pulse.as_ref().map_or(&[], Pulse::running));
        outcome
    }

    fn span(&mut self, seal: &Seal, entries: &[Entry]) -> Result<(), Damage> {
        let (span, next) = (&seal.span, self.walk.next_id());
        if span.first_id() > next {
            return Err(Damage::new(Fault::Missing, next, span.first_id() - 1, None));
        }
        let certified =
            self.walk.key_of(span.run) == Some(seal.key) || seal.is_certified_by(&self.key);
        let key = certified.then_some(seal.key);
        let mut inside = self.walk.enter(span, &seal.signature, key)?;
        for entry in entries {
            inside.event(entry.id, Some(entry.link), &entry.body)?;
        }
        inside.leave()
    }
}
