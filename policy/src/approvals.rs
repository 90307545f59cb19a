//! The `approvals` section: how a person is asked, and what has been approved for always.

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::network::ProxyUrl;
use crate::reading::{Keys, Node, Reader, Value};

const MAX_TIMEOUT: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ApprovalSettings {
    #[serde(serialize_with = "crate::reading::units::serialize_duration")]
    pub timeout: Duration,
    pub via: Vec<Channel>,
    /// A program and its arguments. The question's text is one more.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<WebhookUrl>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub granted: Vec<Grant>,
}

/// A way in which a person may answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Channel {
    /// `egressd approve`.
    Approve,
    Terminal,
    /// The admin API and its page.
    Admin,
}

const CHANNELS: [(&str, Channel); 3] = [
    ("approve", Channel::Approve),
    ("terminal", Channel::Terminal),
    ("admin", Channel::Admin),
];

/// An answer for always.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Grant {
    /// `network`, `command`, `file` or `tool`.
    pub topic: &'static str,
    /// Exactly as the question had it.
    pub actions: String,
    pub client: Option<String>,
}

/// Its path is often its only protection, so neither `Debug` nor serializing shows that.
#[derive(Clone)]
pub struct WebhookUrl {
    server: ProxyUrl,
    path: String,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_mins(2),
            via: CHANNELS.map(|(_, channel)| channel).into(),
            notify: Vec::new(),
            webhook: None,
            granted: Vec::new(),
        }
    }
}

impl ApprovalSettings {
    /// Whether `actions` are approved for always, for `client`.
    pub fn grants(&self, topic: &str, actions: &str, client: Option<&str>) -> bool {
        self.granted.iter().any(|grant| {
            (grant.topic, &*grant.actions) == (topic, actions)
                && (grant.client.is_none() || grant.client.as_deref() == client)
        })
    }

    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        let keys = Keys::of(&["timeout", "via", "notify", "webhook", "granted"]);
        for (key, value) in reader.fields(node, &keys) {
            match key {
                "timeout" => match reader.duration(value) {
                    Some(time) if time.is_zero() || time > MAX_TIMEOUT => reader.mistake(
                        value,
                        "a question waits for some time, and for at most a day",
                        "write it like 2m; to deny at once, write `via: []`",
                    ),
                    time => self.timeout = time.unwrap_or(self.timeout),
                },
                "via" => {
                    self.via = reader.each(value, |reader, item| reader.choice(item, &CHANNELS))
                }
                "notify" => self.notify = read_notify(reader, value),
                "webhook" => self.webhook = WebhookUrl::read(reader, value),
                _ => self.granted.extend(reader.each(value, Grant::read)),
            }
        }
    }
}

/// A lone value with spaces in it is a line for the shell, which gets the text as `$1`.
fn read_notify(reader: &mut Reader, node: &Node) -> Vec<String> {
    let words = reader.each(node, |reader, word| reader.text(word).map(str::to_owned));
    match words.as_slice() {
        [line] if !matches!(node.value, Value::List(_)) && line.contains(char::is_whitespace) => {
            ["/bin/sh", "-c", line, "sh"].map(String::from).into()
        }
        _ => words,
    }
}

impl Grant {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let keys = Keys::of(&["network", "command", "file", "tool", "client"]);
        let (mut subjects, mut client) = (Vec::new(), None);
        for (key, value) in reader.fields(node, &keys) {
            let text = reader.text(value).map(str::to_owned);
            match key {
                "client" => client = text,
                topic => subjects.push((topic, text)),
            }
        }
        let Ok([(topic, actions)]) = <[_; 1]>::try_from(subjects) else {
            if matches!(node.value, Value::Map(_)) {
                reader.mistake(
                    node,
                    "an entry has one of `network`, `command`, `file` and `tool`",
                    "write it like {command: git push}",
                );
            }
            return None;
        };
        Some(Self {
            topic,
            actions: actions?,
            client,
        })
    }
}

impl Serialize for Grant {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let client = self.client.iter().map(|client| ("client", client));
        out.collect_map([(self.topic, &self.actions)].into_iter().chain(client))
    }
}

impl WebhookUrl {
    /// Where it is, and whether it speaks TLS.
    pub fn server(&self) -> &ProxyUrl {
        &self.server
    }

    /// With its query.
    pub fn path(&self) -> &str {
        &self.path
    }

    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let url = Self::parse(reader.secret_text(node)?);
        if url.is_none() {
            reader.mistake(
                node,
                "this is not an http or https URL without a password",
                "write it like https://hooks.example.com/egressd",
            );
        }
        url
    }

    fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split('#').next()?.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let is_plain = !authority.contains('@') && path.bytes().all(|byte| byte.is_ascii_graphic());
        Some(Self {
            server: ProxyUrl::parse(&format!("{scheme}://{authority}")).filter(|_| is_plain)?,
            path: format!("/{}", path.strip_prefix('/').unwrap_or(path)),
        })
    }
}

impl fmt::Debug for WebhookUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.server.is_tls() {
            "https"
        } else {
            "http"
        };
        write!(f, "{scheme}://{}/...", self.server.target())
    }
}

impl Serialize for WebhookUrl {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!("{self:?}"))
    }
}
