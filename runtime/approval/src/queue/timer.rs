//! Denies the questions whose time is up, and those for which nothing waits any more.

use std::time::{Duration, Instant};

use super::{ApprovalQueue, PendingQuestion, State};
use crate::question::{Answer, Interest};

/// A question is withdrawn when two checks in a row find it abandoned. So a call that is interrupted by a
/// signal and then retried keeps its question, and nobody is notified twice.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// A question's id and the number of its actions, which grows when another joins it.
type Mark = (String, usize);

impl PendingQuestion {
    fn mark(&self) -> Mark {
        (self.waiting.id.clone(), self.actions.len())
    }
}

impl ApprovalQueue {
    /// Returns when no question waits.
    pub(super) fn keep_time(&self) {
        let late = Answer::new(
            false,
            "it needs approval, and nobody answered in time; the user can answer the next try \
             with `egressd approve`, in another terminal",
        );
        let (mut abandoned, mut next_look) = (Vec::new(), Instant::now() + LOOK_INTERVAL);
        let mut state = self.0.state.lock();
        while let Some(deadline) = state.held.iter().map(|held| held.deadline).min() {
            let next = deadline.min(next_look);
            if self.0.changed.wait_until(&mut state, next).timed_out() {
                self.settle(state, &late, None, |held| held.deadline <= next);
                if next == next_look {
                    abandoned = self.take_back(&abandoned);
                    self.note_departures();
                    next_look = Instant::now() + LOOK_INTERVAL;
                }
                state = self.0.state.lock();
            }
        }
        state.has_timer = false;
    }

    /// Marks the questions whose clients have all gone, and publishes what has changed.
    fn note_departures(&self) {
        let copy = |held: &PendingQuestion| (held.mark(), held.presences.clone());
        let mut deserted: Vec<_> = self.0.state.lock().held.iter().map(copy).collect();
        deserted.retain(|(_, presences)| !presences.iter().rev().any(Interest::lasts));
        let State {
            held, publisher, ..
        } = &mut *self.0.state.lock();
        for held in held {
            let mark = held.mark();
            let has_left = deserted.iter().any(|(deserted, _)| *deserted == mark);
            held.is_changed |= std::mem::replace(&mut held.waiting.has_left, has_left) != has_left;
            if let Some(publish) = publisher.as_ref().filter(|_| held.is_changed) {
                held.is_changed = !publish(&held.waiting);
            }
        }
    }

    /// Returns the questions that are abandoned now, and denies those that were already abandoned `before`.
    fn take_back(&self, before: &[Mark]) -> Vec<Mark> {
        let copy = |held: &PendingQuestion| (held.mark(), held.interests.clone());
        let all: Vec<_> = self.0.state.lock().held.iter().map(copy).collect();
        let now: Vec<_> = (all.into_iter())
            .filter(|(_, interests)| !interests.iter().any(Interest::lasts))
            .map(|(mark, _)| mark)
            .collect();
        let answer = Answer::new(false, "it needs approval, and was cancelled first");
        self.settle(self.0.state.lock(), &answer, None, |held| {
            let mark = held.mark();
            before.contains(&mark) && now.contains(&mark)
        });
        now
    }
}
