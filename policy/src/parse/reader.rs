//! Typed values from the tree. A method that fails records the error, and reading goes on.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::{
    Invalid, Node, RawDiagnostic, Source, SourceMap, Span, SpannedText, Value, nearest, parse,
    pasted, suggest,
};
use crate::loader::LoadContext;

/// The state of loading one policy.
#[derive(Default)]
pub(crate) struct Reader {
    pub(crate) sources: SourceMap,
    /// The source that is being read, and the folder where its relative paths start.
    source: usize,
    pub(super) folder: PathBuf,
    pub(crate) errors: Vec<RawDiagnostic>,
    /// Shown by `policy check` only.
    pub(crate) warnings: Vec<RawDiagnostic>,
    /// Shown wherever the policy is used.
    pub(crate) notices: Vec<String>,
    pub(crate) context: LoadContext,
}

impl Reader {
    /// Calls `read` with the text of `source`. Until it returns, spans point into that source.
    pub(crate) fn read_source(&mut self, source: Source, read: impl FnOnce(&str, &mut Self)) {
        let (text, problem) = (source.text.clone(), source.decode_error.clone());
        let folder = std::mem::replace(&mut self.folder, source.folder.clone());
        let outer = std::mem::replace(&mut self.source, self.sources.add(source));
        match problem {
            Some(why) => self.error(&Node::part_of(&text, &text[text.len()..]), why, ""),
            None => read(&text, self),
        }
        (self.source, self.folder) = (outer, folder);
    }

    /// Parses the text of the current source.
    pub(crate) fn parse_yaml<'t>(&mut self, text: &'t str) -> Option<Node<'t>> {
        let report = |error: super::tree::SyntaxError| {
            self.error(&Node::empty(error.span), error.message, error.fix)
        };
        let parsed = parse(text);
        let pasted = pasted::fence(text, parsed.is_err()).or_else(|| pasted::no_break_space(text));
        pasted.map_or(parsed, Err).map_err(report).ok()
    }

    /// Reads the file at `path`, which `node` names.
    pub(crate) fn open(&mut self, node: &Node, path: &Path) -> Option<Source> {
        let source = self.sources.open(path, node.as_text().unwrap_or_default());
        self.report(node, source)
    }

    pub(crate) fn span(&self, node: &Node) -> Span {
        Span {
            source: self.source,
            range: node.span.clone(),
        }
    }

    pub(crate) fn spanned(&self, node: &Node, text: impl Into<String>) -> SpannedText {
        SpannedText {
            text: text.into(),
            span: self.span(node),
        }
    }

    /// An empty `fix` means that none is known.
    pub(crate) fn error(&mut self, node: &Node, message: impl Display, fix: impl Display) {
        self.errors.push(self.span(node).diagnostic(message, fix));
    }

    pub(crate) fn warn(&mut self, node: &Node, message: impl Display, fix: impl Display) {
        self.warnings.push(self.span(node).diagnostic(message, fix));
    }

    /// Records the error of `result`, if it has one.
    pub(crate) fn report<T>(&mut self, node: &Node, result: Result<T, Invalid>) -> Option<T> {
        result
            .map_err(|why| self.error(node, why.message, why.fix))
            .ok()
    }

    /// Reads a scalar with `parse`.
    pub(crate) fn scalar<T>(
        &mut self,
        node: &Node,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Option<T> {
        let result = parse(self.text(node)?);
        self.report(node, result)
    }

    /// The same for a scalar of a raw struct, whose meaning depends on what is around it.
    pub(crate) fn compile<T>(
        &mut self,
        raw: &SpannedText,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Option<T> {
        let report = |why: Invalid| self.errors.push(raw.span.diagnostic(why.message, why.fix));
        parse(raw.text.trim()).map_err(report).ok()
    }

    /// The entries of a mapping whose keys the user chooses. An empty section has none.
    pub(crate) fn entries<'n, 't>(&mut self, node: &'n Node<'t>) -> &'n [(Node<'t>, Node<'t>)] {
        match &node.value {
            Value::Map(entries) => return entries,
            Value::Empty => {}
            Value::List(_) => self.error(node, "expected keys, found a list", "write `key: value`"),
            Value::Text(_) => self.error(
                node,
                "expected keys, found a single value",
                "write `key: value`, with a space after the colon",
            ),
        }
        &[]
    }

    /// The entries of a mapping with fixed `keys`, less those that are unknown or repeated.
    pub(crate) fn fields<'n, 't>(
        &mut self,
        node: &'n Node<'t>,
        keys: &[&'static str],
    ) -> Vec<(&'static str, &'n Node<'t>)> {
        let mut fields: Vec<(&str, &Node)> = Vec::new();
        for (key, value) in self.entries(node) {
            let Some(typed) = self.text(key) else {
                continue;
            };
            let is_typed = |known: &str| known.eq_ignore_ascii_case(typed);
            if fields.iter().any(|(seen, _)| is_typed(seen)) {
                self.error(key, format!("`{typed}` is given twice"), "merge the two");
            } else if let Some(known) = keys.iter().find(|known| is_typed(known)) {
                fields.push((known, value));
            } else {
                self.error(key, format!("unknown key {typed:?}"), suggest(typed, keys));
                // The value of a mistyped key is read too, since it may hold further errors.
                let meant = nearest(typed, keys).filter(|meant| node.get(meant).is_none());
                fields.extend(meant.map(|meant| (meant, value)));
            }
        }
        fields
    }

    /// Reports each of `keys` that the mapping lacks, unless it is there but mistyped.
    pub(crate) fn require(&mut self, node: &Node, keys: &[&str]) {
        let Value::Map(entries) = &node.value else {
            return;
        };
        for &key in keys.iter().filter(|key| node.get(key).is_none()) {
            let mut typed = entries.iter().filter_map(|(typed, _)| typed.as_text());
            if !typed.any(|typed| nearest(typed, &[key]).is_some()) {
                let message = format!("this entry has no `{key}`");
                self.error(node, message, format!("add `{key}`"));
            }
        }
    }

    /// Reports a rule whose `key` is an empty list.
    pub(crate) fn require_items(&mut self, rule: &Node, key: &str, fix: impl Display) {
        if let Some(list) = rule.get(key).filter(|list| list.items().next().is_none()) {
            self.error(
                list,
                format!("with no {key}, this rule would never apply"),
                fix,
            );
        }
    }

    /// Reads each item of a list, keeping those that have no error.
    pub(crate) fn each<T>(
        &mut self,
        node: &Node,
        mut read: impl FnMut(&mut Self, &Node) -> Option<T>,
    ) -> Vec<T> {
        node.items().filter_map(|item| read(self, item)).collect()
    }

    /// A scalar exactly as written.
    pub(crate) fn exact_text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        match &node.value {
            Value::Text(text) => return Some(text),
            Value::Empty => self.error(node, "a value is missing", "give one, or remove the key"),
            Value::List(_) | Value::Map(_) => {
                let fix = "if it is one, put quotes around it";
                self.error(node, "expected a single value", fix)
            }
        }
        None
    }

    /// A scalar without stray spaces around it.
    pub(crate) fn text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        self.exact_text(node).map(str::trim)
    }

    /// Marks a scalar that may hold a secret, so that it is blanked wherever its line is shown.
    pub(crate) fn secret(&mut self, node: &Node) -> &mut Self {
        self.sources.secrets.push(self.span(node));
        self
    }

    /// One of some words, in any case. `no` and `false` mean `off`.
    pub(crate) fn choice<T: Copy>(&mut self, node: &Node, choices: &[(&str, T)]) -> Option<T> {
        self.scalar(node, |text| {
            let typed = text.to_lowercase();
            let means = |word| word == typed || word == "off" && matches!(&*typed, "no" | "false");
            let found = choices.iter().find(|&&(word, _)| means(word));
            found.map(|&(_, value)| value).ok_or_else(|| {
                let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
                Invalid::new(format!("unknown value {typed:?}"), suggest(&typed, &words))
            })
        })
    }
}
