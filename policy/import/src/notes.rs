//! Reads values from the original, and keeps the list of what does not carry over.

use std::fmt::{self, Display};
use std::ops::Range;

use egressd_policy::syntax::{Node, Value};
use serde::Serialize;

/// One way in which the result differs from the original.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    pub kind: Kind,
    /// In the original, counted from 1.
    pub line: usize,
    pub message: String,
    #[serde(skip)]
    pub(crate) span: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// The file cannot be converted.
    Mistake,
    /// The original restricts something, and egressd has no equivalent.
    NotEnforced,
    /// The result allows less.
    Narrowed,
    /// The original never reaches this rule.
    Unreachable,
    /// A setting that restricts nothing, and has no equivalent.
    NoEquivalent,
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mistake => "mistake",
            Self::NotEnforced => "no equivalent, so NOT ENFORCED",
            Self::Narrowed => "narrowed",
            Self::Unreachable => "unreachable in the original",
            Self::NoEquivalent => "no equivalent",
        })
    }
}

/// Stands for a key that is not there.
static ABSENT: Node<'static> = Node {
    value: Value::Empty,
    span: 0..0,
};

/// The value under `key`; empty if there is none.
pub(crate) fn field<'n>(node: &'n Node<'n>, key: &str) -> &'n Node<'n> {
    node.get(key).unwrap_or(&ABSENT)
}

/// The items of a list. A lone value is a list of one.
pub(crate) fn items<'n>(node: &'n Node<'n>) -> Vec<&'n Node<'n>> {
    node.items().collect()
}

pub(crate) fn is_on(node: &Node) -> bool {
    node.as_text()
        .is_some_and(|text| matches!(&*text.trim().to_lowercase(), "true" | "yes" | "on"))
}

/// Whether a setting says anything: it is not empty, off or zero.
pub(crate) fn is_set(node: &Node) -> bool {
    match &node.value {
        Value::Empty => false,
        Value::Text(text) => !matches!(
            &*text.trim().to_lowercase(),
            "" | "false" | "no" | "off" | "0"
        ),
        Value::List(items) => !items.is_empty(),
        Value::Map(entries) => !entries.is_empty(),
    }
}

/// A scalar of the original, without stray spaces.
#[derive(Clone, Copy)]
pub(crate) struct Word<'n> {
    pub(crate) text: &'n str,
    pub(crate) node: &'n Node<'n>,
}

pub(crate) struct Notes {
    line_starts: Vec<usize>,
    found: Vec<Difference>,
}

impl Notes {
    pub(crate) fn new(text: &str) -> Self {
        let later_starts = text.match_indices('\n').map(|(newline, _)| newline + 1);
        Self {
            line_starts: [0].into_iter().chain(later_starts).collect(),
            found: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, kind: Kind, at: &Node, message: impl Display) {
        let (line, span) = (self.line(at), at.span.clone());
        self.found.push(Difference {
            kind,
            line,
            message: message.to_string(),
            span,
        });
    }

    fn line(&self, node: &Node) -> usize {
        self.line_starts
            .partition_point(|&start| start <= node.span.start)
    }

    /// How a comment in the result names a rule.
    pub(crate) fn label(&self, rule: &Node, fallback: &str) -> String {
        let name = rule.get("name").and_then(Node::as_text).unwrap_or(fallback);
        format!("{name}, line {}", self.line(rule))
    }

    pub(crate) fn finish(mut self) -> Vec<Difference> {
        self.found
            .sort_by(|a, b| (a.kind, a.line, &a.message).cmp(&(b.kind, b.line, &b.message)));
        self.found
            .dedup_by(|a, b| (a.kind, a.line, &a.message) == (b.kind, b.line, &b.message));
        self.found
    }

    /// The keys and values of a mapping.
    pub(crate) fn entries<'n>(&mut self, node: &'n Node<'n>) -> Vec<(Word<'n>, &'n Node<'n>)> {
        let entries = match &node.value {
            Value::Map(entries) => &entries[..],
            Value::Empty => &[],
            _ => {
                self.add(Kind::Mistake, node, "expected keys here");
                &[]
            }
        };
        let mut seen = std::collections::HashSet::new();
        let mut named = Vec::new();
        for (key, value) in entries {
            let Some(key) = self.word(key) else { continue };
            if !seen.insert(key.text) {
                self.add(
                    Kind::Mistake,
                    key.node,
                    format_args!("{:?} is given twice; merge the two", key.text),
                );
            }
            named.push((key, value));
        }
        named
    }

    /// Accounts for every key of `node`. Those in `converted` are the caller's. Those in `lost` are
    /// listed if they say anything. Any other might be a mistyped restriction, and is a mistake.
    pub(crate) fn keys(&mut self, node: &Node, converted: &[&str], lost: &[(Kind, &[&str])]) {
        let mut seen = Vec::new();
        for (key, value) in self.entries(node) {
            let spelling =
                |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(key.text));
            match lost.iter().find(|(_, names)| spelling(names)) {
                _ if spelling(converted) && spelling(&seen) => {
                    self.add(
                        Kind::Mistake,
                        key.node,
                        format_args!("{:?} is given twice; merge the two", key.text),
                    );
                }
                _ if spelling(converted) => seen.push(key.text),
                Some(&(kind, _)) if is_set(value) => {
                    self.add(kind, key.node, format_args!("the setting `{}`", key.text))
                }
                Some(_) => {}
                None => {
                    let message = format!(
                        "unknown key {:?}; the keys that convert here are {}",
                        key.text,
                        converted.join(", ")
                    );
                    self.add(Kind::Mistake, key.node, message);
                }
            }
        }
    }

    /// A single value, if there is one.
    pub(crate) fn word<'n>(&mut self, node: &'n Node<'n>) -> Option<Word<'n>> {
        if matches!(node.value, Value::List(_) | Value::Map(_)) {
            self.add(
                Kind::Mistake,
                node,
                "expected a single value; if it is one, put quotes around it",
            );
        }
        Some(Word {
            text: node.as_text()?.trim(),
            node,
        })
    }

    /// The single value under `key`, without which an entry would be passed over.
    pub(crate) fn required<'n>(&mut self, entry: &'n Node<'n>, key: &str) -> Option<Word<'n>> {
        let word = self
            .word(field(entry, key))
            .filter(|word| !word.text.is_empty());
        if word.is_none() {
            self.add(
                Kind::Mistake,
                entry,
                format_args!("this entry has no `{key}`"),
            );
        }
        word
    }

    /// The values in the list under `key`.
    pub(crate) fn words<'n>(&mut self, node: &'n Node<'n>, key: &str) -> Vec<Word<'n>> {
        items(field(node, key))
            .into_iter()
            .filter_map(|item| self.word(item))
            .collect()
    }

    /// The meaning of the word under `key`, which has to be there.
    pub(crate) fn choice<T: Copy>(
        &mut self,
        node: &Node,
        key: &str,
        choices: &[(&str, T)],
    ) -> Option<T> {
        let typed = field(node, key).as_text().unwrap_or_default().trim();
        let found = choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(typed));
        if found.is_none() {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            self.add(
                Kind::Mistake,
                node.get(key).unwrap_or(node),
                format_args!("`{key}` must be one of: {}", words.join(", ")),
            );
        }
        found.map(|&(_, meaning)| meaning)
    }

    /// The number under `key`, unless it is missing or zero.
    pub(crate) fn number(&mut self, node: &Node, key: &str) -> Option<u64> {
        let word = self.word(field(node, key))?;
        let number = word.text.parse().ok();
        if number.is_none() {
            self.add(
                Kind::Mistake,
                word.node,
                format_args!("`{key}` must be a whole number"),
            );
        }
        number.filter(|&number| number > 0)
    }
}
