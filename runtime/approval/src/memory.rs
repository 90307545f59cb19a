//! The answers that outlast their question.

use std::collections::HashMap;
use std::time::{Instant, SystemTime};

use sha2::{Digest, Sha256};

use crate::Topic;
use crate::question::{Question, Reply, Scope};

/// With this many, further answers hold only once.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(crate) struct Memory(HashMap<Key, Kept>);

/// An answer that spares a person the same question.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Standing {
    /// The same for the answers to one question, in any process.
    pub id: String,
    pub client: String,
    pub topic: Topic,
    /// What it covers.
    pub subject: String,
    pub is_allowed: bool,
    pub by: String,
    pub until: Option<SystemTime>,
}

impl Standing {
    pub fn of(question: &Question, reply: &Reply) -> Self {
        let extent = match &question.covers {
            Some(actions) => Sha256::digest(actions).into(),
            None => question.digest(),
        };
        let digest = Sha256::new_with_prefix(extent).chain_update(question.topic.as_str());
        let digest = digest
            .chain_update([0])
            .chain_update(&question.client)
            .finalize();
        Self {
            id: digest[..16]
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
            client: question.client.clone(),
            topic: question.topic,
            subject: question.covers.as_ref().unwrap_or(&question.target).clone(),
            is_allowed: reply.is_allowed,
            by: reply.by.clone(),
            until: reply.until,
        }
    }
}

struct Kept {
    answer: Standing,
    /// When it was written into the policy, if it was.
    written_at: Option<Instant>,
}

impl Kept {
    fn holds(&self) -> bool {
        self.answer.until.is_none_or(|end| SystemTime::now() < end)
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
        Some((kept.answer.is_allowed, kept.answer.until))
    }

    pub(crate) fn keep(&mut self, question: &Question, reply: &Reply) {
        if self.0.len() >= MAX_REMEMBERED {
            self.0.retain(|_, kept| kept.holds());
        }
        if self.0.len() < MAX_REMEMBERED {
            let kept = Kept {
                answer: Standing::of(question, reply),
                written_at: (reply.scope == Scope::Always).then(Instant::now),
            };
            self.0.insert(key(question), kept);
        }
    }

    /// Without those that are written into the policy.
    pub(crate) fn standing(&self) -> Vec<Standing> {
        let own = self
            .0
            .values()
            .filter(|kept| kept.holds() && kept.written_at.is_none());
        own.map(|kept| kept.answer.clone()).collect()
    }

    pub(crate) fn revoke(&mut self, id: &str) -> bool {
        let is_meant = |_: &Key, kept: &mut Kept| kept.answer.id == id && kept.written_at.is_none();
        self.0.extract_if(is_meant).count() > 0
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
