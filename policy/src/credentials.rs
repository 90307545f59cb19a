//! The `credentials` section: which secrets the proxy holds, and where it may use them.
//! It says where each value comes from; no value is ever part of a policy.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use crate::network::{HostSet, Network};
use crate::parse::{FromYaml, Invalid, Node, RawDiagnostic, Reader, Span, Value};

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

pub(crate) fn read_credential(reader: &mut Reader, node: &Node) -> Option<Credential> {
    let errors_before = reader.errors.len();
    let mut credential = Credential::read(reader, node)?;
    credential.span = reader.span(node);
    if credential.file.is_some() && !credential.command.is_empty() {
        let fix = "remove `file` or `command`";
        reader.error(node, "a credential has one source", fix);
    }
    if credential.hosts.is_empty() && reader.errors.len() == errors_before {
        let message = "with no hosts, this credential would never be used";
        reader.error(node, message, "list its `hosts`");
    }
    (reader.errors.len() == errors_before).then_some(credential)
}

impl Credential {
    /// An error if one of its hosts is never inspected, so that it could not be used there.
    pub(crate) fn check(&self, network: &Network) -> Option<RawDiagnostic> {
        let mut hosts = self.hosts.patterns().iter();
        hosts.find_map(|host| network.must_inspect(host, "credentials", &self.span))
    }
}

fn variable(text: &str) -> Result<String, Invalid> {
    word(text, "_", "a variable's name", "GITHUB_TOKEN")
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
