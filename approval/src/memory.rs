//! The answers that outlast their question.

use std::collections::HashMap;

use crate::question::{Question, Topic};

/// With this many, further answers hold only once.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(crate) struct Memory(HashMap<Key, bool>);

#[derive(PartialEq, Eq, Hash)]
struct Key {
    client: String,
    topic: Topic,
    extent: Extent,
}

#[derive(PartialEq, Eq, Hash)]
enum Extent {
    Stated(String),
    Exact([u8; 32]),
}

fn key(question: &Question) -> Key {
    Key {
        client: question.client.clone(),
        topic: question.topic,
        extent: match &question.covers {
            Some(actions) => Extent::Stated(actions.clone()),
            None => Extent::Exact(question.digest()),
        },
    }
}

impl Memory {
    /// Whether the action was allowed, if it was answered for the run.
    pub(crate) fn recall(&self, question: &Question) -> Option<bool> {
        self.0.get(&key(question)).copied()
    }

    pub(crate) fn keep(&mut self, question: &Question, is_allowed: bool) {
        if self.0.len() < MAX_REMEMBERED {
            self.0.insert(key(question), is_allowed);
        }
    }

    /// `is_meant` is given a client, and what an answer about the network covers. Says how many went.
    pub(crate) fn forget_hosts(&mut self, is_meant: impl Fn(&str, &str) -> bool) -> usize {
        let is_about =
            |key: &Key| matches!(&key.extent, Extent::Stated(host) if is_meant(&key.client, host));
        self.0
            .extract_if(|key, _| key.topic == Topic::Network && is_about(key))
            .count()
    }

    pub(crate) fn forget(&mut self, client: &str) {
        self.0.retain(|key, _| key.client != client);
    }
}
