//! The checks that verify a log, span by span. They are the same for a log on disk and an archived one.

use std::collections::HashMap;

use crate::chain::{self, Hash, Head, RunId, Signature, Span};
use crate::encoding;
use crate::keys::PublicKey;
use crate::outcome::{Damage, Fault, Outcome};

#[derive(Debug)]
struct Run {
    key: PublicKey,
    first_id: i64,
    closed: bool,
    /// Whether a later event says that it was killed.
    killed: bool,
}

/// How far a verification has come. After any damage, it is only good for [`Walk::finish`].
#[derive(Debug)]
pub(crate) struct Walk {
    /// The heads that the walk has not reached yet, with the nearest last.
    heads: Vec<Head>,
    runs: HashMap<RunId, Run>,
    /// The first event that may be damaged if a head does not match.
    pub(crate) oldest_id: i64,
    pub(crate) outcome: Outcome,
}

impl Walk {
    /// For a log that once had `heads`.
    pub(crate) fn new(mut heads: Vec<Head>) -> Self {
        heads.sort_unstable_by_key(|head| std::cmp::Reverse(head.id));
        Self {
            heads,
            runs: HashMap::new(),
            oldest_id: 1,
            outcome: Outcome::default(),
        }
    }

    pub(crate) fn next_id(&self) -> i64 {
        self.outcome.head.id.saturating_add(1)
    }

    /// The id of the newest head that the walk has not reached.
    pub(crate) fn unmet_id(&self) -> Option<i64> {
        self.heads.first().map(|head| head.id)
    }

    /// The key of a run that has been seen before.
    pub(crate) fn key_of(&self, run: RunId) -> Option<PublicKey> {
        self.runs.get(&run).map(|run| run.key)
    }

    /// Skips the events up to `start`, and the heads among them.
    pub(crate) fn skip_to(&mut self, start: Head) -> Result<(), Damage> {
        self.outcome.head = start;
        while let Some(head) = self.heads.pop_if(|head| head.id < start.id) {
            self.outcome.expired_heads.push(head);
        }
        self.meet(start)
    }

    /// Checks that `span` is signed and comes next. `key` is its run's, if that is certified.
    pub(crate) fn enter<'w>(
        &'w mut self,
        span: &'w Span,
        signature: &Signature,
        key: Option<PublicKey>,
    ) -> Result<InSpan<'w>, Damage> {
        let (first, last) = (span.first_id(), span.last_id().max(span.first_id()));
        let blame = |fault| Damage::new(fault, first, last, Some(span.run));
        let key = key.ok_or_else(|| blame(Fault::UnknownKey))?;
        if !key.signed(&span.message(), signature) {
            return Err(blame(Fault::BadSignature));
        }
        let known = self.runs.get(&span.run);
        if known.is_some_and(|run| run.closed) || span.after != self.outcome.head {
            return Err(blame(Fault::OtherHistory));
        }
        let run = Run {
            key,
            first_id: known.map_or(first, |run| run.first_id),
            closed: span.closed,
            killed: false,
        };
        self.runs.insert(span.run, run);
        let inside = InSpan {
            walk: self,
            span,
            hash: span.chain_before,
            id: span.after.id,
        };
        // A span with no events is at its end already.
        inside.ends_as_signed()?;
        Ok(inside)
    }

    /// Compares the heads that were given for this place with the one that the log has.
    fn meet(&mut self, actual: Head) -> Result<(), Damage> {
        while let Some(head) = self.heads.pop_if(|head| head.id == actual.id) {
            if head != actual {
                let first = self.oldest_id.min(head.id);
                return Err(Damage::new(Fault::OtherHistory, first, head.id, None));
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Outcome {
        self.outcome.runs = self.runs.len();
        let mut open: Vec<_> = self.runs.iter().filter(|(_, run)| !run.closed).collect();
        open.sort_unstable_by_key(|(_, run)| run.first_id);
        for (id, run) in open {
            match run.killed {
                true => self.outcome.killed_runs.push(*id),
                false => self.outcome.open_runs.push(*id),
            }
        }
        self.outcome
    }
}

/// The events of one signed span, which are given in order.
pub(crate) struct InSpan<'w> {
    walk: &'w mut Walk,
    span: &'w Span,
    hash: Hash,
    /// The id of the last event that was checked.
    id: i64,
}

impl InSpan<'_> {
    pub(crate) fn wants_more(&self) -> bool {
        self.id < self.span.last_id()
    }

    /// `link` is `None` if the stored value is not a number.
    pub(crate) fn event(&mut self, id: i64, link: Option<i64>, body: &[u8]) -> Result<(), Damage> {
        let (span, next) = (self.span, self.id.saturating_add(1));
        let blame = |fault, first, last| Err(Damage::new(fault, first, last, Some(span.run)));
        if id < next || !self.wants_more() {
            return Err(Damage::new(Fault::Inserted, id, id, None));
        } else if id > next {
            return blame(Fault::Missing, next, span.last_id().min(id - 1));
        }
        (self.id, self.hash) = (id, chain::extend(&self.hash, body));
        if link != Some(chain::link(&self.hash)) {
            return blame(Fault::Altered, id, id);
        }
        self.ends_as_signed()?;
        let walk = &mut *self.walk;
        if walk.heads.last().is_some_and(|head| head.id == id) {
            walk.meet(span.after.then(span.run, id, &self.hash))?;
        }
        if let Some(run) = encoding::killed_run(body).and_then(|id| walk.runs.get_mut(&id)) {
            run.killed = true;
        }
        walk.outcome.lost = walk.outcome.lost.saturating_add(encoding::losses_in(body));
        Ok(())
    }

    fn ends_as_signed(&self) -> Result<(), Damage> {
        if self.wants_more() || self.hash == self.span.chain {
            return Ok(());
        }
        let (first, run) = (self.span.first_id(), Some(self.span.run));
        Err(Damage::new(Fault::BadSignature, first, self.id, run))
    }

    /// Ends the span, once there are no more events.
    pub(crate) fn leave(self) -> Result<(), Damage> {
        let span = self.span;
        if self.wants_more() {
            let (first, last) = (self.id + 1, span.last_id());
            return Err(Damage::new(Fault::Missing, first, last, Some(span.run)));
        }
        self.walk.outcome.events += span.events.unsigned_abs();
        self.walk.outcome.head = span.head();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::SigningKey;

    #[test]
    fn a_span_with_no_events_cannot_move_the_chain() {
        let key = SigningKey::generate().unwrap();
        let fault_with = |chain| {
            let span = Span {
                run: RunId([1; 8]),
                after: Head::default(),
                first_seq: 0,
                events: 0,
                earliest: 0,
                latest: 0,
                chain_before: [0; 32],
                chain,
                closed: true,
            };
            let mut walk = Walk::new(Vec::new());
            let entered = walk.enter(&span, &key.sign(&span.message()), Some(key.public()));
            entered.err().map(|damage| damage.fault)
        };
        assert_eq!(fault_with([0; 32]), None);
        assert_eq!(fault_with([1; 32]), Some(Fault::BadSignature));
    }
}
