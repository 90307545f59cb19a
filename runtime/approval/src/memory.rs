//! The answers that outlast their question.

use std::collections::HashMap;
use std::time::{Instant, SystemTime};

use crate::Topic;
use crate::question::{Question, Reply, Scope};

/// With this many, further answers hold only once.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(crate) struct Memory(HashMap<Key, Kept>);

struct Kept {
    is_allowed: bool,
    /// When it was written into the policy, if it was.
    written_at: Option<Instant>,
    until: Option<SystemTime>,
}

impl Kept {
    fn holds(&self) -> bool {
        self.until.is_none_or(|end| SystemTime::now() < end)
    }
}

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
    /// Whether the action was allowed and until when, if it was answered for the run.
    pub(crate) fn recall(&self, question: &Question) -> Option<(bool, Option<SystemTime>)> {
        let kept = self.0.get(&key(question)).filter(|kept| kept.holds())?;
        Some((kept.is_allowed, kept.until))
    }

    pub(crate) fn keep(&mut self, question: &Question, reply: &Reply) {
        if self.0.len() >= MAX_REMEMBERED {
            self.0.retain(|_, kept| kept.holds());
        }
        if self.0.len() < MAX_REMEMBERED {
            let kept = Kept {
                is_allowed: reply.is_allowed,
                written_at: (reply.scope == Scope::Always).then(Instant::now),
                until: reply.until,
            };
            self.0.insert(key(question), kept);
        }
    }

    /// `is_meant` is called with the client and the subject of each answer about the network.
    pub(crate) fn forget_hosts(&mut self, is_meant: impl Fn(&str, &str) -> bool) {
        let is_about =
            |key: &Key| matches!(&key.extent, Extent::Stated(host) if is_meant(&key.client, host));
        self.0
            .retain(|key, _| key.topic != Topic::Network || !is_about(key));
    }

    pub(crate) fn forget_written(&mut self, before: Instant) {
        self.0
            .retain(|_, kept| kept.written_at.is_none_or(|time| time >= before));
    }

    pub(crate) fn forget(&mut self, client: &str) {
        self.0.retain(|key, _| key.client != client);
    }
}
