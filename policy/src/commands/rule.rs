//! One rule of `commands`: programs, and perhaps a condition on their arguments, and exceptions.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::CommandAction;
use super::decide::{Benefit, Program};
use super::name::Name;
use crate::reading::{Keys, Located, Node, Place, Reader, SourceKind, Value};

const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_REASON_BYTES: usize = 500;

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub(super) id: String,
    pub(super) action: CommandAction,
    pub(super) selector: Selector,
    pub(super) except: Vec<Selector>,
    pub(super) reason: Option<String>,
    pub(super) place: Place,
    pub(super) is_preset: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Selector {
    pub(super) names: Vec<Name>,
    pub(super) args: Option<Arguments>,
}

#[derive(Clone, Debug)]
pub(super) struct Arguments {
    pub(super) written: Located,
    /// It is `args0`: each argument ends in a NUL, and none is joined to the next by a space.
    is_terminated: bool,
    /// Compiled when its program first runs. `None` if it is too large.
    regex: OnceLock<Option<Regex>>,
}

impl Rule {
    pub(super) fn read(action: CommandAction, node: &Node, reader: &mut Reader) -> Option<Self> {
        const KEYS: Keys = Keys::of(&["name", "args", "args0", "except", "id", "reason"]);
        let (mut id, mut except, mut reason) = (None, Vec::new(), None);
        let selector = Selector::read(node, &KEYS, reader, |key, value, reader| match key {
            "id" => id = reader.rule_id(value).map(|id| id.text),
            "reason" => reason = read_reason(reader, value),
            _ => {
                except = reader.each(value, |reader, item| {
                    Selector::read(
                        item,
                        &Keys::of(&["name", "args", "args0"]),
                        reader,
                        |_, _, _| {},
                    )
                });
            }
        })?;
        let source = reader.shelf.sources.get(reader.source);
        Some(Self {
            id: id.unwrap_or_else(|| selector.generated_id(action)),
            action,
            selector,
            except,
            reason,
            place: reader.place(node),
            is_preset: source.is_some_and(|source| source.kind == SourceKind::Preset),
        })
    }

    pub(super) fn covers(&self, program: &Program) -> bool {
        let (of_rule, of_exception) = match self.action {
            CommandAction::Allow => (Benefit::Lenient, Benefit::Strict),
            _ => (Benefit::Strict, Benefit::Lenient),
        };
        self.selector.fits(program, of_rule)
            && !(self.except.iter()).any(|exception| exception.fits(program, of_exception))
    }

    /// Whether it names the program by more than what the sandbox could have called it.
    pub(super) fn surely_names(&self, program: &Program) -> bool {
        (self.selector.names.iter()).any(|name| name.fits(program, Benefit::Lenient))
    }

    pub(super) fn selectors(&self) -> impl Iterator<Item = &Selector> {
        std::iter::once(&self.selector).chain(&self.except)
    }

    pub(super) fn names_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        let selectors = std::iter::once(&mut self.selector).chain(&mut self.except);
        selectors.flat_map(|selector| &mut selector.names)
    }

    /// Whether this entry of `permit` lifts the rule, or a part of it.
    pub(super) fn yields_to(&self, permit: &str) -> bool {
        let mut names = self.selector.names.iter();
        self.is_preset && (self.id == permit || names.any(|name| name.written == permit))
    }

    /// Gives up what `permit` lifts, and says whether anything is left.
    pub(super) fn survives(&mut self, permit: &str) -> bool {
        if self.is_preset {
            let is_whole = self.id == permit;
            (self.selector.names).retain(|name| !is_whole && name.written != permit);
        }
        !self.selector.names.is_empty()
    }
}

fn read_reason(reader: &mut Reader, node: &Node) -> Option<String> {
    let words: Vec<_> = reader.text(node)?.split_whitespace().collect();
    let reason = words.join(" ");
    if reason.len() > MAX_REASON_BYTES {
        let message = format!("a reason has at most {MAX_REASON_BYTES} bytes");
        reader.mistake(node, message, "shorten it");
    }
    Some(reason).filter(|reason| !reason.is_empty())
}

impl Selector {
    /// Hands each of `keys` but `name`, `args` and `args0` to `other`.
    fn read(
        node: &Node,
        keys: &Keys,
        reader: &mut Reader,
        mut other: impl FnMut(&str, &Node, &mut Reader),
    ) -> Option<Self> {
        let mut selector = Self::default();
        if !matches!(node.value, Value::Map(_)) {
            selector.names.push(Name::read(reader, node)?);
            return Some(selector);
        }
        for (key, value) in reader.fields(node, keys) {
            match key {
                "name" if reader.list(value).next().is_none() => {
                    let fix = "name a program, or \"*\" for all";
                    reader.mistake(value, "with no name, this would never apply", fix);
                }
                "name" => selector.names = reader.each(value, Name::read),
                "args" | "args0" if selector.args.is_some() => {
                    reader.mistake(
                        value,
                        "an entry has `args` or `args0`, not both",
                        "keep one",
                    );
                }
                "args" | "args0" => selector.args = Arguments::read(reader, value, key == "args0"),
                _ => other(key, value, reader),
            }
        }
        reader.require(node, &["name"]);
        Some(selector).filter(|selector| !selector.names.is_empty())
    }

    fn fits(&self, program: &Program, benefit: Benefit) -> bool {
        self.names.iter().any(|name| name.fits(program, benefit))
            && self.args.as_ref().is_none_or(|args| match args.regex() {
                Some(regex) => regex.is_match(program.joined_arguments(args.is_terminated)),
                None => benefit == Benefit::Strict,
            })
    }

    /// Made of the rule's meaning alone, so that it survives reordering.
    fn generated_id(&self, action: CommandAction) -> String {
        let mut names: Vec<_> = self.names.iter().map(|name| &*name.written).collect();
        names.sort_unstable();
        let mut id = format!("{}:{}", action.as_str(), names.join(","));
        if let Some(args) = &self.args {
            id.push(':');
            id.extend(percent_encoding::utf8_percent_encode(
                &args.written.text,
                percent_encoding::CONTROLS,
            ));
        }
        id
    }

    /// The entry, if it can be written as one word.
    fn as_word(&self) -> Option<&str> {
        match (&self.names[..], &self.args) {
            ([only], None) => Some(&only.written),
            _ => None,
        }
    }

    fn write_to<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        let names: Vec<_> = self.names.iter().map(|name| &name.written).collect();
        match names[..] {
            [only] => map.serialize_entry("name", only)?,
            _ => map.serialize_entry("name", &names)?,
        }
        (self.args.iter()).try_for_each(|args| map.serialize_entry(args.key(), &args.written.text))
    }
}

impl Arguments {
    fn key(&self) -> &'static str {
        if self.is_terminated { "args0" } else { "args" }
    }

    fn read(reader: &mut Reader, node: &Node, is_terminated: bool) -> Option<Self> {
        let written = reader.located(node)?;
        let why = match regex_syntax::parse(&written.text) {
            Ok(_) => {
                let regex = OnceLock::new();
                return Some(Self {
                    written,
                    is_terminated,
                    regex,
                });
            }
            Err(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
            Err(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
            Err(error) => error.to_string(),
        };
        let fix =
            "`args` is a regular expression, in which `.*` is any text; for \"not\", use `except`";
        reader.mistake(node, format!("this is not a valid regex: {why}"), fix);
        None
    }

    pub(super) fn regex(&self) -> Option<&Regex> {
        let compile = || {
            // Or a line break in one argument would hide those after it from `.*`.
            RegexBuilder::new(&self.written.text)
                .dot_matches_new_line(true)
                .size_limit(MAX_COMPILED_BYTES)
                .build()
                .ok()
        };
        self.regex.get_or_init(compile).as_ref()
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let Some(word) = self.as_word() {
            return word.serialize(out);
        }
        let mut map = out.serialize_map(None)?;
        self.write_to(&mut map)?;
        map.end()
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let id = Some(&self.id).filter(|&id| *id != self.selector.generated_id(self.action));
        if id.is_none() && self.except.is_empty() && self.reason.is_none() {
            return self.selector.serialize(out);
        }
        let mut map = out.serialize_map(None)?;
        id.iter().try_for_each(|id| map.serialize_entry("id", id))?;
        self.selector.write_to(&mut map)?;
        if !self.except.is_empty() {
            map.serialize_entry("except", &self.except)?;
        }
        (self.reason.iter()).try_for_each(|reason| map.serialize_entry("reason", reason))?;
        map.end()
    }
}
