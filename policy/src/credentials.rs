//! The `credentials` section: which secrets the proxy holds, and where it may use them.
//! It says where each value comes from; no value is ever part of a policy.

use std::path::PathBuf;

use serde::Serialize;

use crate::network::{HostSet, Network};
use crate::reading::{Keys, Node, Objection, Place, Reader, Value};

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Credential {
    /// The variable in which a child gets the placeholder. Without `file` or `command`, egressd's
    /// own variable of this name is the source.
    pub env: String,
    pub hosts: HostSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    /// A program and its arguments, which prints the value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// A header that carries it, beside the usual ones. In lower case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// A query parameter that carries it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// What clients send in its place, if not a generated value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placeholder: Option<String>,
    /// Whether clients may bring credentials of their own to these hosts.
    pub allow_others: bool,
    /// Whether a source that is unset or missing leaves it out, rather than being an error.
    pub optional: bool,
    #[serde(skip)]
    place: Place,
}

const KEYS: Keys = Keys::of(&[
    "env",
    "hosts",
    "file",
    "command",
    "header",
    "query",
    "placeholder",
    "allow_others",
    "optional",
]);

impl Credential {
    pub(crate) fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let mut read = Self {
            place: reader.place(node),
            ..Self::default()
        };
        let mistakes_before = reader.objections.len();
        for (key, value) in reader.fields(node, &KEYS) {
            match key {
                "env" => {
                    read.env = word(reader, value, ("a variable's name", "GITHUB_TOKEN"), "_")
                        .unwrap_or_default()
                }
                "hosts" => read.hosts.read(value, reader),
                "file" => read.file = reader.file_path(value),
                "command" => read.command = read_command(reader, value),
                "header" => {
                    read.header = word(reader, value, ("a header's name", "X-Acme-Key"), "-_")
                        .map(|name| name.to_lowercase());
                }
                "query" => {
                    read.query = word(reader, value, ("a parameter's name", "api_key"), "-_.")
                }
                "placeholder" => {
                    read.placeholder = word(
                        reader,
                        value,
                        ("a placeholder", "acme-placeholder-7f3a9c1e5b"),
                        "-_.",
                    )
                }
                "allow_others" => read.allow_others = reader.switch(value).unwrap_or_default(),
                _ => read.optional = reader.switch(value).unwrap_or_default(),
            }
        }
        reader.require(node, &["env", "hosts"]);
        if read.file.is_some() && !read.command.is_empty() {
            reader.mistake(
                node,
                "a credential has one source",
                "remove `file` or `command`",
            );
        }
        if read.hosts.is_empty() && reader.objections.len() == mistakes_before {
            reader.mistake(
                node,
                "with no hosts, this credential would never be used",
                "list its `hosts`",
            );
        }
        (reader.objections.len() == mistakes_before).then_some(read)
    }

    /// Objects if one of its hosts is never inspected, so that it could not be used there.
    pub(crate) fn check(&self, network: &Network) -> Option<Objection> {
        let mut hosts = self.hosts.patterns().iter();
        hosts.find_map(|host| network.must_inspect(host, "credentials", &self.place))
    }
}

fn word(reader: &mut Reader, node: &Node, kind: (&str, &str), marks: &str) -> Option<String> {
    reader.parsed(node, kind, |text| {
        let is_word = text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        (is_word && !text.is_empty()).then(|| text.to_owned())
    })
}

/// A list is a program and its arguments; a lone value is a line for the shell.
fn read_command(reader: &mut Reader, node: &Node) -> Vec<String> {
    let mut words = reader.each(node, |reader, word| {
        reader.exact_text(word).map(str::to_owned)
    });
    if words.is_empty() {
        reader.mistake(
            node,
            "this command is empty",
            "write it like [gh, auth, token]",
        );
    } else if !matches!(node.value, Value::List(_)) {
        words.splice(..0, ["/bin/sh".into(), "-c".into()]);
    }
    words
}
