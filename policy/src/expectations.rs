//! The `tests` section: verdicts that the policy's author expects, which `policy check` tries.

use crate::reading::{Keys, Node, Reader};

/// One entry of `tests`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Expectation {
    /// A URL or host:port, as `policy explain` takes it.
    pub target: String,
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
            &Keys::of(&["target", "expect", "method", "client", "rule"]),
        ) {
            let mut text = || reader.text(value).map(str::to_owned);
            match key {
                "target" => test.target = text().unwrap_or_default(),
                "method" => test.method = text(),
                "client" => test.client = text(),
                "rule" => test.rule = text(),
                _ => test.verdict = reader.choice(value, VERDICTS).unwrap_or_default(),
            }
        }
        reader.require(node, &["target", "expect"]);
        Some(test).filter(|test| !test.verdict.is_empty())
    }
}
