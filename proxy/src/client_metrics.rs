//! A gateway's traffic by role, and by client for those that the policy names. Clients that are made at
//! run time count under their role alone, so the number of series does not grow with them.

use std::collections::HashMap;

use egressd_audit::Verdict;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec};

use crate::progress::Direction;

/// Further clients of a policy share the series of [`OTHERS`].
const MAX_NAMED_CLIENTS: usize = 1000;
const OTHERS: &str = "(others)";
const VERDICTS: [&str; 3] = ["allow", "deny", "report"];
const DIRECTIONS: [&str; 2] = ["up", "down"];

pub(crate) struct ClientMetrics {
    decisions: IntCounterVec,
    bytes: IntCounterVec,
    /// By the verdicts of the policy in force and of the candidate.
    pub(crate) shadow_differences: IntCounterVec,
    named: Mutex<HashMap<String, ClientCounters>>,
}

#[derive(Clone)]
pub(crate) struct ClientCounters {
    decisions: [IntCounter; 3],
    bytes: [IntCounter; 2],
}

impl ClientMetrics {
    /// `family` registers a counter, given its name, help and labels.
    pub(crate) fn new(family: impl Fn(&str, &str, &[&str]) -> IntCounterVec) -> Self {
        Self {
            decisions: family(
                "client_decisions_total",
                "Decisions, by role or by a client of the policy",
                &["role", "client", "verdict"],
            ),
            bytes: family(
                "client_bytes_total",
                "Bytes carried, by role or by a client of the policy",
                &["role", "client", "direction"],
            ),
            shadow_differences: family(
                "shadow_differences_total",
                "Decisions that the candidate policy would make otherwise",
                &["live", "candidate"],
            ),
            named: Mutex::default(),
        }
    }

    pub(crate) fn of_role(&self, role: &str) -> ClientCounters {
        self.counters(role, "")
    }

    pub(crate) fn of_client(&self, name: &str) -> ClientCounters {
        let mut named = self.named.lock();
        if named.len() >= MAX_NAMED_CLIENTS && !named.contains_key(name) {
            return self.counters("", OTHERS);
        }
        let counters = named.entry(name.into());
        counters.or_insert_with(|| self.counters("", name)).clone()
    }

    /// Drops the series of a client that the policy no longer has.
    pub(crate) fn forget(&self, name: &str) {
        if self.named.lock().remove(name).is_some() {
            let _ = VERDICTS.map(|it| self.decisions.remove_label_values(&["", name, it]));
            let _ = DIRECTIONS.map(|it| self.bytes.remove_label_values(&["", name, it]));
        }
    }

    fn counters(&self, role: &str, client: &str) -> ClientCounters {
        ClientCounters {
            decisions: VERDICTS.map(|it| self.decisions.with_label_values(&[role, client, it])),
            bytes: DIRECTIONS.map(|it| self.bytes.with_label_values(&[role, client, it])),
        }
    }
}

impl ClientCounters {
    pub(crate) fn count_decision(&self, verdict: Verdict) {
        count_verdict(&self.decisions, verdict);
    }

    pub(crate) fn count_bytes(&self, direction: Direction, bytes: usize) {
        self.bytes[usize::from(direction != Direction::Up)].inc_by(bytes as u64);
    }
}

pub(crate) fn count_verdict([allow, deny, report]: &[IntCounter; 3], verdict: Verdict) {
    match verdict {
        Verdict::Deny => deny.inc(),
        Verdict::Report => report.inc(),
        _ => allow.inc(),
    }
}
