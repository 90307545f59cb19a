//! The secrets behind the placeholders that `tokenize` has written. In memory only: a conversation
//! is sent whole with every turn, so after a restart the same secret refills the same placeholder.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use aws_lc_rs::hmac;
use egressd_payload::{Originals, TAG_LENGTH};
use egressd_policy::Clients;
use parking_lot::Mutex;

use crate::limits;

type Tag = [u8; TAG_LENGTH];

/// Kept by the site, so that a reload forgets nothing that a model may still write back.
#[derive(Default)]
pub(crate) struct Vaults(Mutex<HashMap<Arc<str>, Arc<Vault>>>);

impl Vaults {
    pub(crate) fn of(&self, client: &Arc<str>, key: &[u8; 32]) -> Arc<Vault> {
        let new = || {
            Arc::new(Vault {
                key: *key,
                client: client.clone(),
                contents: Mutex::default(),
            })
        };
        self.0
            .lock()
            .entry(client.clone())
            .or_insert_with(new)
            .clone()
    }

    pub(crate) fn keep_only(&self, clients: &Clients) {
        self.0
            .lock()
            .retain(|name, _| name.is_empty() || clients.named(name).is_some());
    }
}

pub(crate) struct Vault {
    key: [u8; 32],
    /// Part of each tag, so that no two clients' placeholders are alike.
    client: Arc<str>,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    secrets: HashMap<Tag, Vec<u8>>,
    oldest_first: VecDeque<Tag>,
    bytes: usize,
}

impl Vault {
    pub(super) fn is_empty(&self) -> bool {
        self.contents.lock().secrets.is_empty()
    }

    pub(super) fn placeholder(&self, rule: &str, secret: &[u8]) -> Vec<u8> {
        let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &self.key));
        [self.client.as_bytes(), b"\0", secret]
            .iter()
            .for_each(|part| signer.update(part));
        let mut tag = Tag::default();
        tag.copy_from_slice(&signer.sign().as_ref()[..TAG_LENGTH]);

        let contents = &mut *self.contents.lock();
        if contents.secrets.insert(tag, secret.to_vec()).is_none() {
            contents.oldest_first.push_back(tag);
            contents.bytes += secret.len();
        }
        while contents.bytes > limits::VAULT_BYTES
            && let Some(oldest) = contents.oldest_first.pop_front()
        {
            contents.bytes -= contents
                .secrets
                .remove(&oldest)
                .map_or(0, |secret| secret.len());
        }
        egressd_payload::placeholder(rule, &tag)
    }
}

impl Originals for Vault {
    fn original(&self, tag: &Tag) -> Option<Vec<u8>> {
        self.contents.lock().secrets.get(tag).cloned()
    }
}
