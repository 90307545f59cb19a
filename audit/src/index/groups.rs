//! Like refusals, or like findings, as one: how often, and with which targets.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::query::Place;

/// At this many groups, the half that was seen longest ago is forgotten.
const MAX_GROUPS: usize = 10_000;
const MAX_VARIANTS: usize = 4;

pub struct Group {
    pub likeness: u64,
    pub count: u64,
    pub last: Place,
    /// Some of its targets. Their counts may add up to less than the group's.
    pub variants: Vec<Variant>,
}

pub struct Variant {
    target: u64,
    pub count: u64,
    pub last: Place,
}

#[derive(Default)]
pub struct Groups {
    groups: HashMap<u64, Group>,
    /// Once groups were forgotten, no new one is begun for an event that is older than they are.
    floor: Option<Place>,
}

impl Groups {
    pub(super) fn add(&mut self, likeness: u64, target: u64, count: u64, place: Place) {
        if self.floor.is_some_and(|floor| place < floor) && !self.groups.contains_key(&likeness) {
            return;
        }
        let group = self.groups.entry(likeness).or_insert(Group {
            likeness,
            count: 0,
            last: place,
            variants: Vec::new(),
        });
        (group.count, group.last) = (group.count + count, group.last.max(place));
        let variants = &mut group.variants;
        if let Some(known) = variants.iter_mut().find(|it| it.target == target) {
            (known.count, known.last) = (known.count + count, known.last.max(place));
        } else if variants.len() < MAX_VARIANTS {
            variants.push(Variant {
                target,
                count,
                last: place,
            });
        }
        if self.groups.len() > MAX_GROUPS {
            let floor = self.newest(MAX_GROUPS / 2).last().map(|group| group.last);
            self.groups.retain(|_, group| Some(group.last) >= floor);
            self.floor = floor;
        }
    }

    pub fn count(&self) -> usize {
        self.groups.len()
    }

    /// Whether there are more than [`Self::count`] says.
    pub fn is_partial(&self) -> bool {
        self.floor.is_some()
    }

    /// Those that were seen last, the last first.
    pub fn newest(&self, most: usize) -> Vec<&Group> {
        let mut all: Vec<_> = self.groups.values().collect();
        all.sort_unstable_by_key(|group| Reverse(group.last));
        all.truncate(most);
        all
    }
}
