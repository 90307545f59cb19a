//! A credential's real value as it is now. Every client that holds the credential shares one
//! [`LiveValue`], which a refresh updates in place.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::SyncSender;
use std::time::SystemTime;

use aws_lc_rs::digest;
use egressd_dlp::Engine;
use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::limits;
use crate::setup_error::SetupError;

/// The length of the text by which an issued secret is looked up.
pub(crate) const TAG_LENGTH: usize = 32;

/// It has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub enum Secret {
    Token(String),
    Aws(AwsKeys),
}

#[derive(Clone, PartialEq, Eq)]
pub struct AwsKeys {
    pub key_id: String,
    pub secret_key: String,
    pub session_token: Option<String>,
}

impl Secret {
    /// The token, or the secret key.
    pub fn text(&self) -> &str {
        match self {
            Self::Token(token) => token,
            Self::Aws(keys) => &keys.secret_key,
        }
    }

    fn parts(&self) -> impl Iterator<Item = &str> {
        let session_token = match self {
            Self::Token(_) => None,
            Self::Aws(keys) => keys.session_token.as_deref(),
        };
        [self.text()].into_iter().chain(session_token)
    }

    /// Fails if it could not be sent in a header, or recognised wherever it turns up.
    fn check(&self) -> Result<(), String> {
        let is_sendable = |byte: u8| byte.is_ascii_graphic() || byte == b' ';
        if !self.parts().all(|part| part.bytes().all(is_sendable)) {
            return Err("it is not one line of ASCII".into());
        }
        match Engine::builder().known_value("value", self.text().as_bytes()) {
            Ok(_) => Ok(()),
            Err(why) => Err(why.to_string()),
        }
    }
}

#[derive(Default)]
pub struct LiveValue {
    state: RwLock<State>,
    /// Counts the changes to what must be scrubbed.
    version: AtomicU64,
    /// Asks for a refresh. Dropping it tells the refresher to end.
    refresher: Option<SyncSender<()>>,
    attempt_ended: Notify,
}

#[derive(Default)]
struct State {
    current: Option<Arc<Secret>>,
    /// By the wall clock, which goes on while the machine sleeps.
    usable_until: Option<SystemTime>,
    is_withdrawn: bool,
    is_failing: bool,
    /// The latest secrets of any sort, which may all still open an account.
    recent: VecDeque<String>,
    issued: HashMap<String, Arc<Secret>>,
    issued_order: VecDeque<String>,
}

impl State {
    fn has_expired(&self) -> bool {
        self.usable_until
            .is_some_and(|end| SystemTime::now() >= end)
    }
}

impl LiveValue {
    /// A value that expires. `refresher` gets a message when a request finds it expired.
    pub fn with_refresher(refresher: SyncSender<()>) -> Self {
        Self {
            refresher: Some(refresher),
            ..Self::default()
        }
    }

    /// On an error the earlier value stays.
    pub fn set(&self, secret: Secret, usable_until: Option<SystemTime>) -> Result<(), SetupError> {
        secret.check().map_err(SetupError)?;
        let secret = Arc::new(secret);
        secret.parts().for_each(|part| self.scrub_too(part));
        let mut state = self.state.write();
        (state.current, state.usable_until) = (Some(secret), usable_until);
        (state.is_failing, state.is_withdrawn) = (false, false);
        self.attempt_ended.notify_waiters();
        Ok(())
    }

    /// Notes that a refresh has failed. The value serves until it expires.
    pub fn note_failure(&self) {
        self.state.write().is_failing = true;
        self.attempt_ended.notify_waiters();
    }

    /// A withdrawn value is never sent, nor is what was issued for it. It is still hidden from clients,
    /// and its hosts still refuse other credentials.
    pub fn set_withdrawn(&self, is_withdrawn: bool) {
        self.state.write().is_withdrawn = is_withdrawn;
    }

    pub fn is_failing(&self) -> bool {
        let state = self.state.read();
        state.is_failing || state.is_withdrawn
    }

    /// The latest value, usable or not.
    pub fn current(&self) -> Option<Arc<Secret>> {
        self.state.read().current.clone()
    }

    /// Hides one more secret from clients.
    pub fn scrub_too(&self, secret: &str) {
        let recent = &mut self.state.write().recent;
        if recent.iter().all(|known| known != secret) {
            if recent.len() == limits::SCRUBBED_VALUES {
                recent.pop_front();
            }
            recent.push_back(secret.into());
            self.version.fetch_add(1, Release);
        }
    }

    /// All that is hidden from clients.
    pub fn scrubbed(&self) -> Vec<String> {
        let state = self.state.read();
        let current = state.current.iter().flat_map(|secret| secret.parts());
        (current
            .map(String::from)
            .chain(state.recent.iter().cloned()))
        .collect()
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        self.state.read().is_withdrawn
    }

    /// The value to send. A refresh comes ahead of expiry, so this waits only if that was missed, as
    /// when the machine has slept.
    pub(super) async fn usable(&self) -> Option<Arc<Secret>> {
        let usable = || {
            let state = self.state.read();
            (state.current.clone()).filter(|_| !state.is_withdrawn && !state.has_expired())
        };
        if let Some(secret) = usable() {
            return Some(secret);
        }
        let ended = self.attempt_ended.notified();
        let is_due = !self.is_failing() && self.state.read().has_expired();
        if let Some(refresher) = self.refresher.as_ref().filter(|_| is_due) {
            let _ = refresher.try_send(());
            let _ = Box::pin(tokio::time::timeout(limits::REFRESH_WAIT, ended)).await;
        }
        usable()
    }

    /// Keeps a secret that a host has issued, and gives its tag. A secret always has the same tag.
    pub(crate) fn hold(&self, secret: Secret) -> String {
        let hash = digest::digest(&digest::SHA256, secret.text().as_bytes());
        let tag = hex::encode_upper(&hash.as_ref()[..TAG_LENGTH / 2]);
        secret.parts().for_each(|part| self.scrub_too(part));
        let mut state = self.state.write();
        if state.issued.insert(tag.clone(), secret.into()).is_none() {
            state.issued_order.push_back(tag.clone());
            if state.issued_order.len() > limits::ISSUED_SECRETS
                && let Some(oldest) = state.issued_order.pop_front()
            {
                state.issued.remove(&oldest);
            }
        }
        tag
    }

    pub(crate) fn issued(&self, tag: &str) -> Option<Arc<Secret>> {
        self.state.read().issued.get(tag).cloned()
    }
}
