//! What the broker remembers of sockets. It never learns that one was closed, so it must forget.

use std::collections::{BTreeMap, HashMap};

use super::sockets::SocketId;

/// A map that forgets its oldest entry when it is full.
pub(super) struct Recent<V, const LIMIT: usize> {
    entries: HashMap<SocketId, (u64, V)>,
    by_age: BTreeMap<u64, SocketId>,
}

impl<V, const LIMIT: usize> Default for Recent<V, LIMIT> {
    fn default() -> Self {
        Self {
            entries: HashMap::new(),
            by_age: BTreeMap::new(),
        }
    }
}

impl<V, const LIMIT: usize> Recent<V, LIMIT> {
    pub(super) fn insert(&mut self, id: SocketId, value: V) {
        self.remove(id);
        let age = self.by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        self.by_age.insert(age, id);
        self.entries.insert(id, (age, value));
        if self.entries.len() > LIMIT
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.entries.remove(&oldest);
        }
    }

    pub(super) fn get(&self, id: SocketId) -> Option<&V> {
        self.entries.get(&id).map(|(_, value)| value)
    }

    pub(super) fn remove(&mut self, id: SocketId) -> Option<V> {
        let (age, value) = self.entries.remove(&id)?;
        self.by_age.remove(&age);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_entry_that_is_still_there_is_forgotten() {
        let mut recent = Recent::<(), 2>::default();
        recent.insert(1, ());
        for id in 2..10 {
            recent.insert(id, ());
            recent.remove(id);
        }
        recent.insert(10, ());
        assert!(recent.get(1).is_some());
        recent.insert(11, ());
        let kept = [1, 10, 11].map(|id| recent.get(id).is_some());
        assert_eq!(kept, [false, true, true]);
    }
}
