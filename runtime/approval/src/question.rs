//! What is asked, and what is answered.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use egressd_policy::Topic;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The most bytes of a question that a person is shown.
const MAX_SHOWN_BYTES: usize = 2000;
const MAX_REQUESTS_SHOWN: usize = 8;

/// An action that an `ask` rule holds. Its text is shown and recorded, so it must hold no secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    pub topic: Topic,
    /// The action: `example.com:443`, `git push origin`, `write docs/a.md`.
    pub target: String,
    pub rule: String,
    /// The gateway's client or the session that asks. Answers never pass from one to another.
    pub client: String,
    /// The session's command that asks, or empty.
    #[serde(default)]
    pub command_id: String,
    /// What an answer for the run or for always covers. With none, an answer for the run covers
    /// only this very action, and none can be written into the policy.
    pub covers: Option<String>,
    /// The entry for `network.allow` that would make the question needless, if one can.
    pub allow_entry: Option<String>,
    #[serde(skip)]
    digest: [u8; 32],
    #[serde(skip)]
    pub(crate) interest: Interest,
    #[serde(skip)]
    pub(crate) request: String,
    #[serde(skip)]
    pub(crate) presence: Interest,
}

/// Tells whether an action still waits for its answer. An action with no such check is assumed to wait.
#[derive(Clone, Default)]
pub(crate) struct Interest(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Interest {
    pub(crate) fn lasts(&self) -> bool {
        self.0.as_ref().is_none_or(|is_waiting| is_waiting())
    }
}

impl fmt::Debug for Interest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Interest")
    }
}

impl Question {
    pub fn new(topic: Topic, target: &str, rule: &str) -> Self {
        let shown = &target[..target.floor_char_boundary(MAX_SHOWN_BYTES)];
        let is_whole = shown.len() == target.len();
        Self {
            topic,
            target: if is_whole {
                target.to_owned()
            } else {
                format!("{shown}… ({} more bytes)", target.len() - shown.len())
            },
            rule: rule.to_owned(),
            client: String::new(),
            command_id: String::new(),
            covers: is_whole.then(|| target.to_owned()),
            allow_entry: None,
            digest: Sha256::digest(target).into(),
            interest: Interest::default(),
            request: String::new(),
            presence: Interest::default(),
        }
    }

    pub fn client(mut self, client: &str) -> Self {
        client.clone_into(&mut self.client);
        self
    }

    pub fn command_id(mut self, id: Option<&str>) -> Self {
        id.unwrap_or_default().clone_into(&mut self.command_id);
        self
    }

    /// Identifies the action when part of its target is masked. Only a hash is kept. Two actions that look
    /// alike are then still two questions.
    pub fn exactly(mut self, action: &[u8]) -> Self {
        self.digest = Sha256::digest(action).into();
        self.covers = None;
        self
    }

    /// Makes a lasting answer cover more than the target, such as a tool with any arguments.
    pub fn covering(mut self, actions: &str) -> Self {
        self.covers = Some(actions.to_owned());
        self
    }

    pub fn allow_entry(mut self, entry: Option<String>) -> Self {
        self.allow_entry = entry;
        self
    }

    /// Marks an action that can be cancelled. The queue calls `is_waiting` periodically, holding no lock,
    /// and withdraws the question once none of its actions waits.
    pub fn asked_while(mut self, is_waiting: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.interest = Interest(Some(Arc::new(is_waiting)));
        self
    }

    /// Adds the method and path, if there are any, and a check that the client is still there. The question
    /// outlasts its client, so that a lasting answer can let the next try pass.
    pub fn of_request(
        mut self,
        request: &str,
        is_there: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        self.request = match request.split_at(request.floor_char_boundary(MAX_SHOWN_BYTES)) {
            (whole, "") => whole.to_owned(),
            (start, _) => format!("{start}…"),
        };
        self.presence = Interest(Some(Arc::new(is_there)));
        self
    }

    pub(crate) fn digest(&self) -> [u8; 32] {
        self.digest
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (self.topic, self.digest) == (other.topic, other.digest)
            && (&self.client, &self.rule) == (&other.client, &other.rule)
    }
}

/// A question that nobody has answered yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Waiting {
    /// Eight hex digits.
    pub id: String,
    pub question: Question,
    pub asked_at: SystemTime,
    pub expires_at: SystemTime,
    /// How many identical actions wait for this one answer.
    pub count: usize,
    /// The methods and paths of the requests that wait for a host, each once.
    #[serde(default)]
    pub requests: Vec<String>,
    /// Whether `requests` lacks some.
    #[serde(default)]
    pub has_more_requests: bool,
    /// Whether every client that asked has closed its connection.
    #[serde(default)]
    pub has_left: bool,
}

impl Waiting {
    pub fn add_request(&mut self, request: String) {
        match self.requests.len() {
            _ if request.is_empty() || self.requests.contains(&request) => {}
            ..MAX_REQUESTS_SHOWN => self.requests.push(request),
            _ => self.has_more_requests = true,
        }
    }
}

/// How long an answer holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// For the actions that wait now.
    #[default]
    Once,
    /// Until the run, the session or the gateway ends.
    Run,
    /// Like an answer for the run, but also written into the policy.
    Always,
}

impl Scope {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::Run => "run",
            Self::Always => "always",
        }
    }
}

/// What a person says.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    pub is_allowed: bool,
    pub scope: Scope,
    /// Who replied, as far as the channel can tell: `ada (uid 1000), with egressd approve`.
    pub by: String,
    /// The person's own words, with no secret in them.
    pub note: String,
    /// When an answer for the run ends by itself.
    pub until: Option<SystemTime>,
}

impl Reply {
    pub fn allow(scope: Scope, by: &str) -> Self {
        Self::new(true, scope, by)
    }

    pub fn deny(scope: Scope, by: &str) -> Self {
        Self::new(false, scope, by)
    }

    pub fn new(is_allowed: bool, scope: Scope, by: &str) -> Self {
        Self {
            is_allowed,
            scope,
            by: by.to_owned(),
            note: String::new(),
            until: None,
        }
    }

    pub fn note(mut self, note: &str) -> Self {
        note.clone_into(&mut self.note);
        self
    }

    pub fn until(mut self, until: Option<SystemTime>) -> Self {
        self.until = until;
        self
    }
}

/// Why a reply was rejected. The question, if there is one, keeps waiting.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplyError {
    #[error("no such question is waiting; it may have been answered, or have timed out")]
    Unknown,
    #[error("the answer cannot be written into the policy: {0}")]
    NotKept(String),
    #[error("the question cannot be answered here: {0}")]
    Elsewhere(String),
}

/// What the held action is told.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Answer {
    pub is_allowed: bool,
    /// Safe to show to the agent, since it names nobody.
    pub reason: String,
    /// When it ends, if it was given for a time.
    pub until: Option<SystemTime>,
}

impl Answer {
    pub(crate) fn new(is_allowed: bool, reason: impl fmt::Display) -> Self {
        Self {
            is_allowed,
            reason: reason.to_string(),
            until: None,
        }
    }

    pub(crate) fn until(self, until: Option<SystemTime>) -> Self {
        Self { until, ..self }
    }
}
