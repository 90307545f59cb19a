//! Counts, and the counts of many names in bounded memory.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

/// At this many names, the quieter half is forgotten.
const MAX_NAMES: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Sum {
    pub events: u64,
    pub allowed: u64,
    /// Let through, but masked or reported.
    pub flagged: u64,
    pub denied: u64,
    pub secrets: u64,
    pub bytes_up: u64,
    pub bytes_down: u64,
    /// What was read of the requests that were refused.
    pub bytes_blocked: u64,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.events = self.events.wrapping_add(other.events);
        self.allowed = self.allowed.wrapping_add(other.allowed);
        self.flagged = self.flagged.wrapping_add(other.flagged);
        self.denied = self.denied.wrapping_add(other.denied);
        self.secrets = self.secrets.wrapping_add(other.secrets);
        self.bytes_up = self.bytes_up.wrapping_add(other.bytes_up);
        self.bytes_down = self.bytes_down.wrapping_add(other.bytes_down);
        self.bytes_blocked = self.bytes_blocked.wrapping_add(other.bytes_blocked);
    }

    pub fn decisions(&self) -> u64 {
        (self.allowed.saturating_add(self.flagged)).saturating_add(self.denied)
    }
}

/// The tokens of one model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    pub requests: u64,
    pub input_tokens: u64,
    /// The part of the input that came from the provider's cache.
    pub cached_tokens: u64,
    pub output_tokens: u64,
}

impl Usage {
    pub(super) fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
    }
}

/// What the events of one run, client, host or rule add up to.
#[derive(Clone, Copy, Debug)]
pub struct Party {
    pub sum: Sum,
    /// In microseconds since the Unix epoch.
    pub earliest: i64,
    pub latest: i64,
    /// Whether it has an event that only a session has.
    pub is_session: bool,
}

impl Default for Party {
    fn default() -> Self {
        Self {
            sum: Sum::default(),
            earliest: i64::MAX,
            latest: i64::MIN,
            is_session: false,
        }
    }
}

impl Party {
    #[inline]
    pub(super) fn add(&mut self, other: &Self) {
        self.sum.add(&other.sum);
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
        self.is_session |= other.is_session;
    }
}

#[derive(Default)]
pub struct Ranking {
    parties: HashMap<Box<str>, Party>,
    /// Whether some names were forgotten, which may also have made others' sums too low.
    pub is_partial: bool,
}

impl Ranking {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Party)> {
        self.parties.iter().map(|(name, party)| (&**name, party))
    }

    /// Adds a block's parties, which stand in the order of its names.
    pub(super) fn add_all(&mut self, names: &[&str], parties: &[Party]) {
        for (&name, party) in names.iter().zip(parties) {
            if party.sum.events == 0 || name.is_empty() {
                continue;
            } else if let Some(known) = self.parties.get_mut(name) {
                known.add(party);
                continue;
            }
            if self.parties.len() >= MAX_NAMES {
                let mut all: Vec<_> = self.parties.drain().collect();
                all.select_nth_unstable_by_key(MAX_NAMES / 2, |(_, it)| Reverse(it.sum.events));
                self.parties.extend(all.into_iter().take(MAX_NAMES / 2));
                self.is_partial = true;
            }
            self.parties.insert(name.into(), *party);
        }
    }
}
