//! Typed values from the tree. A method that fails notes the mistake, and reading goes on.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::mistake::{nearest, suggest};
use super::{Invalid, Located, Node, Objection, Place, Shelf, Value, units};

/// The keys of one mapping.
pub(crate) struct Keys {
    pub(crate) known: &'static [&'static str],
}

impl Keys {
    pub(crate) const fn of(known: &'static [&'static str]) -> Self {
        Self { known }
    }
}

/// The span of the node with which the schema finds out what the parser takes.
pub(crate) const PROBE: Range<usize> = usize::MAX..usize::MAX;

/// What the parser looked for in a node.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    Keys(&'static [&'static str]),
    Required(String),
    ChosenKeys,
    List,
    Word(Vec<String>),
    Text,
}

pub(crate) struct Reader<'r> {
    pub(crate) source: usize,
    /// Where the file is, for relative paths in it.
    pub(crate) folder: &'r Path,
    pub(crate) objections: &'r mut Vec<Objection>,
    pub(crate) shelf: &'r mut Shelf,
}

impl<'r> Reader<'r> {
    pub(crate) fn new(objections: &'r mut Vec<Objection>, shelf: &'r mut Shelf) -> Self {
        Self {
            source: 0,
            folder: Path::new(""),
            objections,
            shelf,
        }
    }
}

impl Reader<'_> {
    fn note(&self, node: &Node, asked: impl FnOnce() -> Asked) {
        if node.span == PROBE {
            self.shelf.asked.borrow_mut().push(asked());
        }
    }

    /// `file:line`.
    pub(crate) fn location(&self, node: &Node) -> String {
        let Some(source) = self.shelf.sources.get(self.source) else {
            return String::new();
        };
        let before = source.text.get(..node.span.start).unwrap_or_default();
        format!("{}:{}", source.name, before.matches('\n').count() + 1)
    }

    /// Notes something for `policy check` to point out.
    pub(crate) fn warn(&mut self, node: &Node, message: impl Display, fix: impl Display) {
        self.mistake(node, message, fix);
        self.shelf.warnings.extend(self.objections.pop());
    }

    /// Whether `node` is a mapping of the form that has `keys`, where several forms are possible.
    pub(crate) fn has_form(&self, node: &Node, keys: &Keys) -> bool {
        self.note(node, || Asked::Keys(keys.known));
        keys.known.iter().any(|key| node.get(key).is_some())
    }

    pub(crate) fn place(&self, node: &Node) -> Place {
        Place {
            source: self.source,
            span: node.span.clone(),
        }
    }

    pub(crate) fn mistake(&mut self, node: &Node, message: impl Display, fix: impl Display) {
        let fix = Some(fix.to_string()).filter(|fix| !fix.is_empty());
        let place = self.place(node);
        self.objections.push(Objection {
            place,
            message: message.to_string(),
            fix,
        });
    }

    /// The entries of a mapping whose keys the user chooses. An empty section has none.
    pub(crate) fn entries<'n, 't>(&mut self, node: &'n Node<'t>) -> &'n [(Node<'t>, Node<'t>)] {
        self.note(node, || Asked::ChosenKeys);
        self.pairs(node)
    }

    fn pairs<'n, 't>(&mut self, node: &'n Node<'t>) -> &'n [(Node<'t>, Node<'t>)] {
        match &node.value {
            Value::Map(entries) => return entries,
            Value::Empty => {}
            Value::List(_) => {
                self.mistake(node, "expected keys, found a list", "write `key: value`")
            }
            Value::Text(_) => self.mistake(
                node,
                "expected keys, found a single value",
                "write `key: value`, with a space after the colon",
            ),
        }
        &[]
    }

    /// The entries of a mapping with fixed keys, less those that are unknown or repeated.
    pub(crate) fn fields<'n, 't>(
        &mut self,
        node: &'n Node<'t>,
        keys: &Keys,
    ) -> Vec<(&'static str, &'n Node<'t>)> {
        let mut fields: Vec<(&str, &Node)> = Vec::new();
        self.note(node, || Asked::Keys(keys.known));
        for (key, value) in self.pairs(node) {
            let Some(typed) = self.text(key) else {
                continue;
            };
            if fields
                .iter()
                .any(|&(seen, _)| seen.eq_ignore_ascii_case(typed))
            {
                self.mistake(key, format!("`{typed}` is given twice"), "merge the two");
            } else if let Some(known) = keys
                .known
                .iter()
                .find(|known| known.eq_ignore_ascii_case(typed))
            {
                fields.push((known, value));
            } else {
                self.mistake(
                    key,
                    format!("unknown key {typed:?}"),
                    suggest(typed, keys.known),
                );
                // What stands under a mistyped key may hold further mistakes.
                let meant = nearest(typed, keys.known).filter(|meant| node.get(meant).is_none());
                fields.extend(meant.map(|meant| (meant, value)));
            }
        }
        fields
    }

    /// The items of a list. A lone value is a list of one, and blank items are passed over.
    pub(crate) fn list<'n, 't>(
        &self,
        node: &'n Node<'t>,
    ) -> impl Iterator<Item = &'n Node<'t>> + use<'n, 't> {
        self.note(node, || Asked::List);
        let items = match &node.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(node),
        };
        items
            .iter()
            .filter(|item| !matches!(item.value, Value::Empty))
    }

    /// Reads each item of a list, keeping those that have no mistake.
    pub(crate) fn each<'n, 't, T>(
        &mut self,
        node: &'n Node<'t>,
        mut read: impl FnMut(&mut Self, &'n Node<'t>) -> Option<T>,
    ) -> Vec<T> {
        self.list(node)
            .filter_map(|item| read(self, item))
            .collect()
    }

    /// A scalar exactly as written.
    pub(crate) fn exact_text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        self.note(node, || Asked::Text);
        match &node.value {
            Value::Text(text) => return (node.span != PROBE).then_some(text),
            Value::Empty => self.mistake(node, "a value is missing", "give one, or remove the key"),
            Value::List(_) | Value::Map(_) => self.mistake(
                node,
                "expected a single value",
                "if it is one, put quotes around it",
            ),
        }
        None
    }

    /// A scalar without stray spaces around it.
    pub(crate) fn text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        self.exact_text(node).map(str::trim)
    }

    /// A scalar that may hold a secret. It is blanked wherever its line is shown.
    pub(crate) fn secret_text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        self.shelf.secret_places.push(self.place(node));
        self.text(node)
    }

    pub(crate) fn located(&mut self, node: &Node) -> Option<Located> {
        Some(Located {
            text: self.exact_text(node)?.to_owned(),
            place: self.place(node),
        })
    }

    /// A file that egressd itself reads: relative to the policy's folder, or to home with `~/`.
    pub(crate) fn file_path(&mut self, node: &Node) -> Option<PathBuf> {
        let text = self.text(node)?;
        match (text.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => Some(home.join(rest)),
            _ => Some(self.folder.join(text)),
        }
    }

    /// One of some words, in any case. `no` and `false` mean `off`.
    pub(crate) fn choice<T: Copy>(&mut self, node: &Node, choices: &[(&str, T)]) -> Option<T> {
        self.choice_of(node, choices, |typed, words| {
            (format!("unknown value {typed:?}"), suggest(typed, words))
        })
    }

    pub(crate) fn switch(&mut self, node: &Node) -> Option<bool> {
        let words = [
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ];
        self.choice(node, &words)
    }

    /// As [`Self::choice`], with `explain` to give the message and the fix for another word.
    pub(crate) fn choice_of<T: Copy>(
        &mut self,
        node: &Node,
        choices: &[(&str, T)],
        explain: fn(&str, &[&str]) -> (String, String),
    ) -> Option<T> {
        self.note(node, || {
            Asked::Word(choices.iter().map(|&(word, _)| word.to_owned()).collect())
        });
        let typed = self.text(node)?.to_lowercase();
        let means =
            |word: &str| word == typed || word == "off" && matches!(&*typed, "no" | "false");
        let found = choices.iter().find(|(word, _)| means(word));
        if found.is_none() {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            let (message, fix) = explain(&typed, &words);
            self.mistake(node, message, fix);
        }
        found.map(|&(_, value)| value)
    }

    /// Reads a scalar with `parse`, or says that it is no `kind` and gives `example`.
    pub(crate) fn parsed<T>(
        &mut self,
        node: &Node,
        (kind, example): (&str, &str),
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(node)?;
        let value = parse(text);
        if value.is_none() {
            self.mistake(
                node,
                format!("{text:?} is not {kind}"),
                format!("write it like {example}"),
            );
        }
        value
    }

    /// Reads a scalar with `parse`, and reports why it is refused.
    pub(crate) fn scalar<T>(
        &mut self,
        node: &Node,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Option<T> {
        let parsed = parse(self.text(node)?);
        parsed
            .map_err(|why| self.mistake(node, why.message, why.fix))
            .ok()
    }

    pub(crate) fn size(&mut self, node: &Node) -> Option<u64> {
        self.scalar(node, units::capacity)
    }

    pub(crate) fn duration(&mut self, node: &Node) -> Option<Duration> {
        self.scalar(node, units::duration)
    }

    /// A client's name, or a reference to a rule.
    pub(crate) fn id(&mut self, node: &Node) -> Option<Located> {
        let text = self.scalar(node, crate::rule_id::identifier)?;
        Some(Located {
            text,
            place: self.place(node),
        })
    }

    /// The id that a rule gives itself.
    pub(crate) fn rule_id(&mut self, node: &Node) -> Option<Located> {
        let text = self.scalar(node, crate::rule_id::rule_id)?;
        Some(Located {
            text,
            place: self.place(node),
        })
    }

    /// Notes each of `keys` that the mapping lacks.
    pub(crate) fn require(&mut self, node: &Node, keys: &[&str]) {
        let Value::Map(entries) = &node.value else {
            return;
        };
        for &key in keys {
            self.note(node, || Asked::Required(key.to_owned()));
            let is_meant = |(typed, _): &(Node, Node)| match &typed.value {
                Value::Text(typed) => nearest(typed, &[key]).is_some(),
                _ => false,
            };
            if !entries.iter().any(is_meant) {
                self.mistake(
                    node,
                    format!("this entry has no `{key}`"),
                    format!("add `{key}`"),
                );
            }
        }
    }
}
