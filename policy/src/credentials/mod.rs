//! The `credentials` section: which secrets the proxy holds, and where it may use them.
//! It says where each value comes from; no value is ever part of a policy.

mod sources;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

pub use sources::{
    AwsSource, ClientAuth, EndpointUrl, GcpSource, GitHubAppSource, LoginSource, OAuthSource,
    SecretSource,
};

use crate::host::Host;
use crate::network::{HostSet, Network};
use crate::parse::{FromYaml, Invalid, Node, RawDiagnostic, Reader, Span, Value, units};
use crate::target::Target;

const MIN_TTL: Duration = Duration::from_secs(1);
const GITHUB: &str = "github.com";
const AWS_KEY_ID: &str = "AWS_ACCESS_KEY_ID";
/// The variables that hold AWS keys, or send an SDK to look for others.
const AWS_VARIABLES: [&str; 6] = [
    AWS_KEY_ID,
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
];

#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct Credential {
    /// The variable in which a child gets the placeholder. With no other source, egressd's own
    /// variable of this name is the source.
    #[yaml(parse = variable)]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub env: String,
    /// Where the real value is sent, over verified TLS only.
    #[yaml(required)]
    pub hosts: HostSet,
    /// A file that holds the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    /// A program and its arguments, or a shell line, that prints the value.
    #[yaml(read = read_command)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// AWS keys, with which the proxy signs requests again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aws: Option<Arc<AwsSource>>,
    /// An OAuth2 client, for which egressd gets access tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth2: Option<Arc<OAuthSource>>,
    /// A Google key file, with which egressd gets access tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gcp: Option<Arc<GcpSource>>,
    /// A GitHub App, for which egressd gets installation tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_app: Option<Arc<GitHubAppSource>>,
    /// A program's own login file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<Arc<LoginSource>>,
    /// How long a value is used at most. The next is fetched before that.
    #[yaml(parse = ttl)]
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "crate::limits::as_duration"
    )]
    #[schemars(with = "String")]
    pub ttl: Option<Duration>,
    /// What becomes of a token that one of its hosts issues in exchange for it.
    #[serde(skip_serializing_if = "IssuedTokens::are_held")]
    pub issued: IssuedTokens,
    /// The host at which git, in a sandbox, logs in with it.
    #[yaml(parse = git_host)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<String>,
    /// Where `run` finds the user's login for that host, if no credential for it has a value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored: Option<LoginStore>,
    /// A header that carries it, beside Authorization and the usual API-key headers.
    #[yaml(parse = lower_case_header)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// A query parameter that carries it.
    #[yaml(parse = query_parameter)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// What clients send in its place. By default one is generated.
    #[yaml(parse = placeholder)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placeholder: Option<String>,
    /// Whether clients may bring credentials of their own to these hosts.
    pub allow_others: bool,
    /// Whether a source that is unset or missing leaves it out, rather than being an error.
    pub optional: bool,
    #[serde(skip)]
    span: Span,
}

/// A forge's CLI and then git's credential helpers, or those alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LoginStore {
    Gh,
    Glab,
    Git,
}

/// The client gets a placeholder, or the token itself and an event records that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IssuedTokens {
    #[default]
    Hold,
    Report,
}

impl IssuedTokens {
    pub fn are_held(&self) -> bool {
        *self == Self::Hold
    }
}

pub(crate) fn read_credential(reader: &mut Reader, node: &Node) -> Option<Credential> {
    let errors_before = reader.errors.len();
    let mut credential = Credential::read(reader, node)?;
    credential.span = reader.span(node);
    credential.check_source(reader, node);
    if credential.aws.is_some() {
        credential.env = AWS_KEY_ID.into();
    }
    if credential.github_app.is_some() && credential.git.is_none() {
        let is_there = |forge: Target| credential.hosts.contains(&forge);
        let is_at_github = Target::parse(GITHUB, Some(443)).is_ok_and(is_there);
        credential.git = is_at_github.then(|| GITHUB.into());
    }
    match credential.forge() {
        None if credential.stored.is_some() && reader.errors.len() == errors_before => {
            let fix = "name it, like `git: github.com`";
            reader.error(node, "a stored login belongs to a host", fix);
        }
        Some(forge) if !credential.hosts.contains(&forge) => {
            let fix = format!("add {} to its `hosts`", forge.host);
            reader.error(node, "git could not use this credential at that host", fix);
        }
        _ => {}
    }
    if credential.hosts.is_empty() && reader.errors.len() == errors_before {
        let message = "with no hosts, this credential would never be used";
        reader.error(node, message, "list its `hosts`");
    }
    (reader.errors.len() == errors_before).then_some(credential)
}

impl Credential {
    /// What messages and events call it.
    pub fn name(&self) -> &str {
        self.login.as_ref().map_or(&self.env, |login| &login.name)
    }

    /// The keys that name a source, other than a variable.
    fn sources(&self) -> impl Iterator<Item = &'static str> {
        let given = [
            ("file", self.file.is_some()),
            ("command", !self.command.is_empty()),
            ("oauth2", self.oauth2.is_some()),
            ("gcp", self.gcp.is_some()),
            ("github_app", self.github_app.is_some()),
            ("login", self.login.is_some()),
            ("stored", self.stored.is_some()),
        ];
        let aws = self.aws.as_deref();
        let of_aws = [
            ("profile", aws.is_some_and(|aws| aws.profile.is_some())),
            (
                "aws.command",
                aws.is_some_and(|aws| !aws.command.is_empty()),
            ),
        ];
        (given.into_iter().chain(of_aws)).filter_map(|(key, is_given)| is_given.then_some(key))
    }

    /// Whether its value is in a variable of egressd's own, if it is anywhere.
    pub fn is_from_variable(&self) -> bool {
        self.sources().all(|key| key == "stored")
    }

    fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        (self.oauth2.iter()).flat_map(|it| it.client_secret.iter().chain(&it.refresh_token))
    }

    /// The files that hold it, or the secrets from which it is minted. No sandbox may read them.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        (self.file.iter())
            .chain(self.secrets().flat_map(|secret| &secret.file))
            .chain(self.gcp.iter().map(|gcp| &gcp.file))
            .chain(self.github_app.iter().map(|app| &app.key_file))
    }

    /// The same for egressd's own variables.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let own = self.login.is_none().then_some(&*self.env);
        (own.into_iter())
            .chain(self.secrets().filter_map(|secret| secret.env.as_deref()))
            .chain(self.aws.iter().flat_map(|_| AWS_VARIABLES))
    }

    fn check_source(&self, reader: &mut Reader, node: &Node) {
        let mut sources = self.sources();
        if let Some((one, other)) = sources.next().zip(sources.next()) {
            let fix = format!("remove `{one}` or `{other}`");
            reader.error(node, "a credential has one source", fix);
        }
        let mut refuse = |kind: &str, keys: &[&str]| {
            for (key, value) in keys.iter().filter_map(|key| Some((key, node.get(key)?))) {
                reader.error(
                    value,
                    format!("`{key}` does not go with {kind}"),
                    "remove it",
                );
            }
        };
        if self.aws.is_some() {
            refuse("`aws`", &["oauth2", "gcp", "github_app", "login", "stored"]);
            refuse("`aws`", &["git", "header", "query"]);
            if self.env != AWS_KEY_ID {
                refuse("`aws`, which sets the variables that SDKs read", &["env"]);
            }
        } else if self.login.is_some() {
            refuse("`login`", &["env", "ttl", "git", "issued"]);
            if self.allow_others {
                refuse("`login`, which refuses no other", &["allow_others"]);
            }
        } else {
            reader.require(node, &["env"]);
            if self.env.is_empty() && reader.errors.is_empty() {
                reader.error(node, "this entry has no `env`", "add `env`");
            }
        }
        if let Some(ttl) = node.get("ttl").filter(|_| self.sources().next().is_none()) {
            let message = "a variable does not change while egressd runs";
            reader.warn(ttl, message, "use a `file` or a `command`");
        }
        // An empty list would read as a limit, and lift it.
        for (source, key) in [
            ("aws", "regions"),
            ("aws", "services"),
            ("github_app", "repositories"),
            ("login", "fields"),
            ("login", "token_urls"),
        ] {
            let list = node.get(source).and_then(|source| source.get(key));
            if let Some(list) = list.filter(|list| list.items().next().is_none()) {
                reader.error(list, format!("`{key}` is empty"), "list one or more");
            }
        }
        if let Some(app) = &self.github_app {
            if app.permissions.as_ref().is_some_and(|it| it.is_empty()) {
                reader.error(
                    node,
                    "`permissions` is empty",
                    "write it like {contents: read}",
                );
            }
            let first = app.owners().next().unwrap_or_default().0;
            if app
                .owners()
                .any(|(owner, _)| !owner.eq_ignore_ascii_case(first))
            {
                let message = "a token is for the repositories of one owner";
                reader.error(node, message, "write a credential for each owner");
            }
        }
        if let Some(client) = self
            .oauth2
            .as_ref()
            .filter(|_| self.secrets().next().is_none())
        {
            let message = format!("the client {} has nothing to log in with", client.client_id);
            reader.error(node, message, "add `client_secret` or `refresh_token`");
        }
        for url in self.login.iter().flat_map(|login| &login.token_urls) {
            if !self.hosts.contains(url.server().target()) {
                let fix = format!("add {} to its `hosts`", url.server().target());
                reader.error(node, "its tokens could not be refreshed", fix);
            }
        }
    }

    /// Where git logs in with it.
    pub fn forge(&self) -> Option<Target> {
        Target::parse(self.git.as_ref()?, Some(443)).ok()
    }

    /// An error if one of its hosts is never inspected, so that it could not be used there.
    pub(crate) fn check(&self, network: &Network) -> Option<RawDiagnostic> {
        let mut hosts = self.hosts.patterns().iter();
        hosts.find_map(|host| network.must_inspect(host, "credentials", &self.span))
    }
}

fn ttl(text: &str) -> Result<Duration, Invalid> {
    let time = Some(units::duration(text)?).filter(|&time| time >= MIN_TTL);
    time.ok_or_else(|| Invalid::new("a ttl is at least a second", "write it like 5m"))
}

fn variable(text: &str) -> Result<String, Invalid> {
    word(text, "_", "a variable's name", "GITHUB_TOKEN")
}

fn git_host(text: &str) -> Result<String, Invalid> {
    let name = word(text, "-.", "a host name", "github.com")?;
    let host = Host::parse(&name).map_err(|_| Invalid::not(text, "a host name", "github.com"))?;
    Ok(host.to_string())
}

fn lower_case_header(text: &str) -> Result<String, Invalid> {
    word(text, "-_", "a header's name", "X-Acme-Key").map(|name| name.to_lowercase())
}

fn query_parameter(text: &str) -> Result<String, Invalid> {
    word(text, "-_.", "a parameter's name", "api_key")
}

fn placeholder(text: &str) -> Result<String, Invalid> {
    word(text, "-_.", "a placeholder", "acme-placeholder-7f3a9c1e5b")
}

/// Letters, digits and any of `marks`.
fn word(text: &str, marks: &str, kind: &str, example: &str) -> Result<String, Invalid> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    let word = (!text.is_empty() && text.chars().all(is_allowed)).then(|| text.to_owned());
    word.ok_or_else(|| Invalid::not(text, kind, example))
}

/// A list is a program and its arguments; a lone value is a line for the shell.
fn read_command(reader: &mut Reader, node: &Node) -> Option<Vec<String>> {
    let mut words = reader.each(node, |reader, word| {
        reader.exact_text(word).map(str::to_owned)
    });
    if words.is_empty() {
        reader.error(
            node,
            "this command is empty",
            "write it like [gh, auth, token]",
        );
    } else if !matches!(node.value, Value::List(_)) {
        words.splice(..0, ["/bin/sh".into(), "-c".into()]);
    }
    Some(words)
}
