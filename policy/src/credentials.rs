//! The `credentials` section: which secrets the proxy holds, and where it may use them.
//! It says where each value comes from; no value is ever part of a policy.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use crate::host::Host;
use crate::network::{HostSet, Network};
use crate::parse::{FromYaml, Invalid, Node, RawDiagnostic, Reader, Span, Value};
use crate::target::Target;

#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct Credential {
    /// The variable in which a child gets the placeholder. Without `file` or `command`, egressd's
    /// own variable of this name is the source.
    #[yaml(required, parse = variable)]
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

pub(crate) fn read_credential(reader: &mut Reader, node: &Node) -> Option<Credential> {
    let errors_before = reader.errors.len();
    let mut credential = Credential::read(reader, node)?;
    credential.span = reader.span(node);
    if credential.file.is_some() && !credential.command.is_empty() {
        let fix = "remove `file` or `command`";
        reader.error(node, "a credential has one source", fix);
    }
    if credential.stored.is_some() && (credential.file.is_some() || !credential.command.is_empty())
    {
        reader.error(node, "a credential has one source", "remove `stored`");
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
