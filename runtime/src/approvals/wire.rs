//! What `egressd approve` and a running egressd say to each other: one line of JSON each way.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use egressd_approval::{Scope, Topic, Waiting};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::units::rfc3339;

/// Large enough to list a full queue of questions.
const MAX_LINE_BYTES: u64 = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Request {
    List,
    Answer {
        id: String,
        ruling: Ruling,
    },
    /// Opens or closes a host, and answers the questions about it.
    Host {
        entry: String,
        client: Option<String>,
        ruling: Ruling,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ruling {
    pub is_allowed: bool,
    pub scope: Scope,
    pub note: String,
    /// When an answer for the run ends by itself.
    pub until: Option<SystemTime>,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub run: String,
    /// The command and its workspace, or `serve`.
    pub what: String,
    pub waiting: Vec<Listed>,
    pub gateway: Option<GatewayInfo>,
    /// Whether it shares its questions and answers with other replicas.
    #[serde(default)]
    pub is_shared: bool,
}

/// What a client of a running `serve` needs to know.
#[derive(Clone, Serialize, Deserialize)]
pub struct GatewayInfo {
    pub proxy: SocketAddr,
    /// The certificates to trust.
    pub pem: Option<String>,
}

/// A question as `approve list --json`, the webhook and the notify command give it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub id: String,
    pub(crate) topic: Topic,
    pub target: String,
    pub rule: String,
    pub client: Option<String>,
    pub covers: Option<String>,
    pub count: usize,
    pub(crate) asked_at: String,
    pub expires_at: String,
}

impl From<&Waiting> for Listed {
    fn from(waiting: &Waiting) -> Self {
        let question = waiting.question.clone();
        Self {
            id: waiting.id.clone(),
            topic: question.topic,
            target: question.target,
            rule: question.rule,
            client: Some(question.client).filter(|client| !client.is_empty()),
            covers: question.covers,
            count: waiting.count,
            asked_at: rfc3339(waiting.asked_at),
            expires_at: rfc3339(waiting.expires_at),
        }
    }
}

impl Listed {
    /// What the agent wants, as a phrase that follows "wants to".
    pub fn action(&self) -> String {
        let verb = match self.topic {
            Topic::Network => "reach ",
            Topic::Command => "run ",
            Topic::File => "",
            Topic::Tool => "use the tool ",
        };
        format!("{verb}{}", self.target)
    }

    pub fn asker(&self) -> &str {
        self.client.as_deref().unwrap_or("the agent")
    }
}

pub(super) fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

pub(super) fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE_BYTES)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
