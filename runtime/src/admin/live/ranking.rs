//! The busiest hosts, clients or rules.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::traffic::Counts;

/// At this many names, the quieter half is forgotten.
const MAX_NAMES: usize = 10_000;
const SHOWN: usize = 8;

#[derive(Serialize, ToSchema)]
pub(super) struct Rank {
    name: String,
    counts: Counts,
}

#[derive(Default)]
pub(super) struct Ranking(HashMap<String, Counts>);

impl Ranking {
    pub(super) fn add(&mut self, name: &str, counts: &Counts) {
        if name.is_empty() {
            return;
        }
        if let Some(known) = self.0.get_mut(name) {
            return known.add(counts);
        }
        if self.0.len() >= MAX_NAMES {
            let mut all: Vec<_> = self.0.drain().collect();
            all.select_nth_unstable_by_key(MAX_NAMES / 2, |(_, sum)| Reverse(sum.decisions()));
            self.0.extend(all.into_iter().take(MAX_NAMES / 2));
        }
        self.0.insert(name.to_owned(), *counts);
    }

    pub(super) fn top(&self) -> Vec<Rank> {
        let order = |(name, counts): &(_, &Counts)| (Reverse(counts.decisions()), *name);
        let mut all: Vec<(&String, &Counts)> = self.0.iter().collect();
        if all.len() > SHOWN {
            all.select_nth_unstable_by_key(SHOWN, order);
            all.truncate(SHOWN);
        }
        all.sort_unstable_by_key(order);
        let rank = |(name, counts): (&String, &Counts)| Rank {
            name: name.clone(),
            counts: *counts,
        };
        all.into_iter().map(rank).collect()
    }
}
