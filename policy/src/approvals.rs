//! The `approvals` section: how a person is asked, and what has been approved permanently.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::decision::Topic;
use crate::network::ProxyUrl;
use crate::parse::{FromYaml, Invalid, Node, Reader, Value, units};

const MAX_TIMEOUT: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct ApprovalSettings {
    /// After this long without an answer, the action is denied.
    #[yaml(parse = timeout)]
    #[serde(serialize_with = "units::serialize_duration")]
    #[schemars(with = "String")]
    pub timeout: Duration,
    /// The ways in which a person may answer. With none, every question is denied at once.
    // Read as one value, so that a later list replaces an earlier one.
    #[yaml(read = Vec::<Channel>::read)]
    pub via: Vec<Channel>,
    /// A program and its arguments, which is started with the text of each question.
    #[yaml(read = read_notify)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<String>,
    /// A URL to which each question is posted, signed with EGRESSD_WEBHOOK_SECRET.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<WebhookUrl>,
    /// What a person has approved permanently, exactly as it was asked about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub granted: Vec<Grant>,
}

/// A way in which a person may answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Channel {
    /// `egressd approve`.
    Approve,
    Terminal,
    /// The admin API and its page.
    Admin,
}

#[derive(Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
struct RawGrant {
    /// A host and port, or a request.
    network: Option<String>,
    /// A command line.
    command: Option<String>,
    /// An operation on a file.
    file: Option<String>,
    /// An MCP server and tool.
    tool: Option<String>,
    /// The gateway's client that this is for.
    client: Option<String>,
}

/// A permanent approval.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "RawGrant")]
pub struct Grant {
    pub topic: Topic,
    /// Exactly as the question had it.
    pub actions: String,
    pub client: Option<String>,
}

/// Its path is often its only protection, so neither `Debug` nor serializing shows that.
#[derive(Clone, JsonSchema)]
#[schemars(with = "String")]
pub struct WebhookUrl {
    server: ProxyUrl,
    path: String,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_mins(2),
            via: vec![Channel::Approve, Channel::Terminal, Channel::Admin],
            notify: Vec::new(),
            webhook: None,
            granted: Vec::new(),
        }
    }
}

impl ApprovalSettings {
    /// Whether `actions` are approved permanently, for `client`.
    pub fn grants(&self, topic: Topic, actions: &str, client: Option<&str>) -> bool {
        (self.granted.iter()).any(|grant| grant.covers(topic, actions, client))
    }
}

impl Grant {
    pub fn covers(&self, topic: Topic, actions: &str, client: Option<&str>) -> bool {
        (self.topic, &*self.actions) == (topic, actions)
            && (self.client.is_none() || self.client.as_deref() == client)
    }
}

fn timeout(text: &str) -> Result<Duration, Invalid> {
    let message = "a question waits for at most a day";
    let fix = "write it like 2m; to deny at once, write `via: []`";
    let time = Some(units::duration(text)?).filter(|&time| time <= MAX_TIMEOUT);
    time.ok_or_else(|| Invalid::new(message, fix))
}

/// A lone value with spaces in it is a line for the shell, which gets the text as `$1`.
fn read_notify(reader: &mut Reader, node: &Node) -> Option<Vec<String>> {
    let words = Vec::<String>::read(reader, node)?;
    Some(match words.as_slice() {
        [line] if !matches!(node.value, Value::List(_)) && line.contains(char::is_whitespace) => {
            ["/bin/sh", "-c", line, "sh"].map(String::from).into()
        }
        _ => words,
    })
}

impl FromYaml for Grant {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let errors_before = reader.errors.len();
        let raw = RawGrant::read(reader, node)?;
        let topics = [
            (Topic::Network, raw.network),
            (Topic::Command, raw.command),
            (Topic::File, raw.file),
            (Topic::Tool, raw.tool),
        ];
        let mut given = (topics.into_iter()).filter_map(|(topic, text)| Some((topic, text?)));
        if let (Some((topic, actions)), None) = (given.next(), given.next()) {
            return Some(Self {
                topic,
                actions,
                client: raw.client,
            });
        }
        if reader.errors.len() == errors_before {
            let message = "an entry has one of `network`, `command`, `file` and `tool`";
            reader.error(node, message, "write it like {command: git push}");
        }
        None
    }
}

impl Serialize for Grant {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let client = self.client.iter().map(|client| ("client", client));
        out.collect_map(
            [(self.topic.as_str(), &self.actions)]
                .into_iter()
                .chain(client),
        )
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

impl FromYaml for WebhookUrl {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let message = "this is not an http or https URL without a password";
        let invalid = || Invalid::new(message, "write it like https://hooks.example.com/egressd");
        (reader.secret(node)).scalar(node, |text| Self::parse(text).ok_or_else(invalid))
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
