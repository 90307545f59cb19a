//! The `tests` section: verdicts that the policy's author expects, which `policy check` tries.

use schemars::JsonSchema;

use crate::decision::Action;
use crate::network::RefChange;
use crate::parse::{FromYaml, Node, Reader};

/// One entry of `tests`.
#[derive(Clone, Debug, Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct Expectation {
    /// A URL or host:port, as `policy explain` takes it.
    pub target: String,
    /// In place of `target`: a command line, as `policy explain --exec` takes it.
    pub command: Option<String>,
    /// The verdict that the policy must give.
    #[yaml(required)]
    pub expect: Action,
    /// The HTTP method of the request.
    pub method: Option<String>,
    /// The full name of a git ref that is pushed to the repository at `target`.
    pub r#ref: Option<String>,
    /// What the push does to that ref. `update` by default.
    pub change: Option<RefChange>,
    /// The gateway's client that makes the request.
    pub client: Option<String>,
    /// The id of the rule that must decide.
    pub rule: Option<String>,
    /// The file and line of the entry.
    #[serde(skip)]
    pub location: String,
}

pub(crate) fn read_test(reader: &mut Reader, node: &Node) -> Option<Expectation> {
    let mut test = Expectation::read(reader, node)?;
    let has = |key| node.get(key).is_some();
    if has("command") && ["target", "method", "client"].into_iter().any(has) {
        let message = "a test of a command has no `target`, `method` or `client`";
        reader.error(node, message, "make it two tests");
    } else if has("ref") && (has("command") || has("method")) {
        let message = "a test of a push has no `command` or `method`";
        reader.error(node, message, "make it two tests");
    } else if has("change") && !has("ref") {
        reader.error(node, "`change` needs `ref`", "add `ref: refs/heads/main`");
    } else if !has("command") && test.target.is_empty() && has("expect") {
        let fix = "add `target`, or `command`";
        reader.error(node, "this entry has no `target`", fix);
    }
    let (span, sources) = (reader.span(node), &reader.sources);
    test.location = format!("{}:{}", sources[&span].name, sources.line(&span));
    Some(test)
}
