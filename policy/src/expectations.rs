//! The `tests` section: verdicts that the policy's author expects, which `policy check` tries.

use crate::reading::{Keys, Node, Reader};

/// One entry of `tests`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Expectation {
    /// A URL or host:port, as `policy explain` takes it.
    pub target: String,
    /// In its place, a command line, as `policy explain --exec` takes it.
    pub command: Option<String>,
    pub method: Option<String>,
    /// The client of a gateway who asks.
    pub client: Option<String>,
    /// `allow`, `deny` or `ask`.
    pub verdict: &'static str,
    /// The id of the rule that must decide.
    pub rule: Option<String>,
    /// The file and line of the entry.
    pub location: String,
}

const VERDICTS: &[(&str, &str)] = &[("allow", "allow"), ("deny", "deny"), ("ask", "ask")];

impl Expectation {
    pub(crate) fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let mut test = Self {
            location: reader.location(node),
            ..Self::default()
        };
        for (key, value) in reader.fields(
            node,
            &Keys::of(&["target", "command", "expect", "method", "client", "rule"]),
        ) {
            let mut text = || reader.text(value).map(str::to_owned);
            match key {
                "target" => test.target = text().unwrap_or_default(),
                "command" => test.command = text(),
                "method" => test.method = text(),
                "client" => test.client = text(),
                "rule" => test.rule = text(),
                _ => test.verdict = reader.choice(value, VERDICTS).unwrap_or_default(),
            }
        }
        reader.require(node, &["expect"]);
        let has = |key| node.get(key).is_some();
        if has("command") && ["target", "method", "client"].into_iter().any(has) {
            let message = "a test of a command has no `target`, `method` or `client`";
            reader.mistake(node, message, "make it two tests");
        } else if !has("command") && test.target.is_empty() && has("expect") {
            reader.mistake(
                node,
                "this entry has no `target`",
                "add `target`, or `command`",
            );
        }
        Some(test).filter(|test| !test.verdict.is_empty())
    }
}
