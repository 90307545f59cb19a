//! The secrets behind the placeholders that `tokenize` has written, kept in memory only. A conversation is
//! sent whole with every turn, so after a restart the same secret refills the same placeholder. That may
//! not happen if the provider keeps the conversation, so a tag also proves that it was made here.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use aws_lc_rs::hmac;
use egressd_audit::Kind;
use egressd_payload::{Originals, TAG_LENGTH};
use parking_lot::Mutex;

use crate::flow::Flow;
use crate::limits;
use crate::rejection::Rejection;

type Tag = [u8; TAG_LENGTH];

/// The bytes of a tag that name its secret. The rest is a keyed check of them.
const NAME_LENGTH: usize = 6;

/// One client's vault.
#[derive(Clone)]
pub(super) struct Vault {
    key: [u8; 32],
    /// Part of each tag, so that no two clients' placeholders are alike.
    client: Arc<str>,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
struct Contents {
    /// Each secret, with the sequence number of its last use.
    secrets: HashMap<Tag, (Vec<u8>, u64)>,
    by_last_use: BTreeMap<u64, Tag>,
    uses: u64,
    bytes: usize,
}

impl Contents {
    /// Makes room by forgetting what was used longest ago, which no live conversation holds.
    fn keep(&mut self, tag: Tag, secret: Vec<u8>) {
        self.remove(&tag);
        self.uses += 1;
        self.bytes += secret.len();
        self.secrets.insert(tag, (secret, self.uses));
        self.by_last_use.insert(self.uses, tag);
        while self.bytes > limits::VAULT_BYTES
            && let Some((_, stalest)) = self.by_last_use.pop_first()
        {
            self.remove(&stalest);
        }
    }

    fn remove(&mut self, tag: &Tag) -> Option<Vec<u8>> {
        let (secret, last_use) = self.secrets.remove(tag)?;
        self.by_last_use.remove(&last_use);
        self.bytes -= secret.len();
        Some(secret)
    }
}

impl Vault {
    /// None without a key. The contents outlast a reload, since a model may still write them back.
    pub(super) fn of(flow: &Flow) -> Option<Self> {
        Some(Self {
            key: flow.context.setup().placeholder_key?,
            client: flow.context.name.clone(),
            contents: flow.context.state.get(),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.contents.lock().secrets.is_empty()
    }

    fn sign(&self, purpose: u8, data: &[u8]) -> hmac::Tag {
        let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &self.key));
        [self.client.as_bytes(), &[0, purpose], data]
            .iter()
            .for_each(|part| signer.update(part));
        signer.sign()
    }

    /// The full tag for the name in the first bytes of `name`: that name, then its keyed check.
    fn tag(&self, name: &[u8]) -> Tag {
        let (name, mut tag) = (&name[..NAME_LENGTH], Tag::default());
        tag[..NAME_LENGTH].copy_from_slice(name);
        tag[NAME_LENGTH..]
            .copy_from_slice(&self.sign(b'c', name).as_ref()[..TAG_LENGTH - NAME_LENGTH]);
        tag
    }

    pub(super) fn placeholder(&self, rule: &str, secret: &[u8]) -> Vec<u8> {
        let tag = self.tag(self.sign(b'n', secret).as_ref());
        self.contents.lock().keep(tag, secret.to_vec());
        egressd_payload::placeholder(rule, &tag)
    }

    pub(super) fn for_reply(&self, flow: &Arc<Flow>) -> Arc<dyn Originals> {
        Arc::new(ReplyOriginals {
            vault: self.clone(),
            flow: flow.clone(),
        })
    }
}

struct ReplyOriginals {
    vault: Vault,
    flow: Arc<Flow>,
}

impl Originals for ReplyOriginals {
    fn original(&self, tag: &Tag) -> Option<Vec<u8>> {
        let mut contents = self.vault.contents.lock();
        let secret = contents.remove(tag)?;
        contents.keep(*tag, secret.clone());
        Some(secret)
    }

    /// What only looks like a placeholder, as in a manual, passes.
    fn blocks_unknown(&self, tag: &Tag) -> bool {
        let is_lost = self.vault.tag(tag) == *tag;
        if is_lost {
            let reason = "the model called a tool with a placeholder whose secret is no longer held, and could write it over that secret";
            let denial = Rejection::denied("dlp:lost-placeholder", reason)
                .remedy("have the agent read the file with the secret again")
                .with(|details| details.kind = Kind::Dlp);
            self.flow.reject(denial);
        }
        is_lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_in_use_outlasts_newer_ones() {
        let mut contents = Contents::default();
        for tag in [0, 1, 0, 2] {
            contents.keep([tag; TAG_LENGTH], vec![tag; limits::VAULT_BYTES / 2]);
        }
        let is_kept = |tag| contents.secrets.contains_key(&[tag; TAG_LENGTH]);
        assert_eq!([0, 1, 2].map(is_kept), [true, false, true]);
    }
}
