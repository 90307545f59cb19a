//! One rule of `commands`: programs, and perhaps a condition on their arguments, and exceptions.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::decide::{Matching, Program};
use super::name::Name;
use crate::decision::Action;
use crate::parse::{FromYaml, Invalid, Node, Reader, SourceKind, Span, SpannedText};

const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_REASON_BYTES: usize = 500;

#[derive(Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
struct RawRule {
    /// Names the rule in refusals, metrics and the audit log.
    #[yaml(parse = crate::rule_id::rule_id)]
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// A program's name, path or glob; or a list.
    #[yaml(required, shorthand, parse = Name::parse)]
    #[serde(serialize_with = "one_or_many")]
    name: Vec<Name>,
    /// A regex, looked for in the arguments joined by spaces, without the program's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<SpannedText>,
    /// In place of `args`: a regex for the arguments with a NUL, written \x00, after each.
    #[serde(skip_serializing_if = "Option::is_none")]
    args0: Option<SpannedText>,
    /// What this rule does not cover.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    except: Vec<Selector>,
    /// What the agent is told, and the audit log records.
    #[yaml(parse = reason)]
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
struct RawSelector {
    /// A program's name, path or glob; or a list.
    #[yaml(required, shorthand, parse = Name::parse)]
    name: Vec<Name>,
    /// A regex, as in a rule.
    args: Option<SpannedText>,
    /// A regex, as in a rule.
    args0: Option<SpannedText>,
}

#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "RawRule")]
pub(super) struct Rule {
    pub(super) id: String,
    pub(super) action: Action,
    pub(super) selector: Selector,
    pub(super) except: Vec<Selector>,
    pub(super) reason: Option<String>,
    pub(super) span: Span,
    pub(super) is_preset: bool,
}

#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "RawSelector")]
pub(super) struct Selector {
    pub(super) names: Vec<Name>,
    pub(super) args: Option<Arguments>,
}

#[derive(Clone, Debug)]
pub(super) struct Arguments {
    pub(super) written: SpannedText,
    /// It is `args0`: each argument ends in a NUL, and none is joined to the next by a space.
    is_terminated: bool,
    /// Compiled when its program first runs. `None` if it is too large.
    regex: OnceLock<Option<Regex>>,
}

impl Action {
    pub(super) fn read_command_rule(self, reader: &mut Reader, node: &Node) -> Option<Rule> {
        let raw = RawRule::read(reader, node)?;
        let (name, args, args0) = (raw.name, raw.args, raw.args0);
        let selector = RawSelector { name, args, args0 }.compile(reader, node)?;
        let span = reader.span(node);
        Some(Rule {
            id: raw.id.unwrap_or_else(|| selector.generated_id(self)),
            action: self,
            selector,
            except: raw.except,
            reason: raw.reason.filter(|reason| !reason.is_empty()),
            is_preset: reader.sources[&span].kind == SourceKind::Preset,
            span,
        })
    }
}

impl Rule {
    pub(super) fn covers(&self, program: &Program) -> bool {
        let (of_rule, of_exception) = match self.action {
            Action::Allow => (Matching::Certain, Matching::Possible),
            _ => (Matching::Possible, Matching::Certain),
        };
        self.selector.fits(program, of_rule)
            && !(self.except.iter()).any(|exception| exception.fits(program, of_exception))
    }

    /// Whether it matches by a path or an installed name, which the sandbox cannot choose.
    pub(super) fn surely_names(&self, program: &Program) -> bool {
        (self.selector.names.iter()).any(|name| name.fits(program, Matching::Certain))
    }

    pub(super) fn selectors(&self) -> impl Iterator<Item = &Selector> {
        std::iter::once(&self.selector).chain(&self.except)
    }

    pub(super) fn names_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        let selectors = std::iter::once(&mut self.selector).chain(&mut self.except);
        selectors.flat_map(|selector| &mut selector.names)
    }

    /// Whether this entry of `permit` lifts the rule, or a part of it.
    pub(super) fn is_lifted_by(&self, permit: &str) -> bool {
        let mut names = self.selector.names.iter();
        self.is_preset && (self.id == permit || names.any(|name| name.written == permit))
    }

    /// Removes the names that `permit` lifts, and returns whether any is left.
    pub(super) fn apply_permit(&mut self, permit: &str) -> bool {
        if self.is_preset {
            let is_whole = self.id == permit;
            (self.selector.names).retain(|name| !is_whole && name.written != permit);
        }
        !self.selector.names.is_empty()
    }
}

fn reason(text: &str) -> Result<String, Invalid> {
    let reason = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if reason.len() > MAX_REASON_BYTES {
        let message = format!("a reason has at most {MAX_REASON_BYTES} bytes");
        return Err(Invalid::new(message, "shorten it"));
    }
    Ok(reason)
}

impl RawSelector {
    fn compile(self, reader: &mut Reader, node: &Node) -> Option<Selector> {
        reader.require_items(node, "name", "name a program, or \"*\" for all");
        if let (Some(_), Some(args0)) = (&self.args, &self.args0) {
            let message = "an entry has `args` or `args0`, not both";
            (reader.errors).push(args0.span.diagnostic(message, "keep one"));
        }
        let is_terminated = self.args.is_none();
        let args = self.args.or(self.args0);
        let args = args.and_then(|regex| Arguments::compile(reader, regex, is_terminated));
        let names = self.name;
        (!names.is_empty()).then_some(Selector { names, args })
    }
}

impl FromYaml for Selector {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        RawSelector::read(reader, node)?.compile(reader, node)
    }
}

impl Selector {
    fn fits(&self, program: &Program, matching: Matching) -> bool {
        self.names.iter().any(|name| name.fits(program, matching))
            && self.args.as_ref().is_none_or(|args| match args.regex() {
                Some(regex) => regex.is_match(program.joined_arguments(args.is_terminated)),
                None => matching == Matching::Possible,
            })
    }

    /// Made of the rule's meaning alone, so that it survives reordering.
    fn generated_id(&self, action: Action) -> String {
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

    fn to_raw(&self) -> RawRule {
        let written = |is_terminated| {
            let args = self.args.as_ref()?;
            (args.is_terminated == is_terminated).then(|| args.written.clone())
        };
        RawRule {
            name: self.names.clone(),
            args: written(false),
            args0: written(true),
            ..RawRule::default()
        }
    }
}

impl Arguments {
    fn compile(reader: &mut Reader, written: SpannedText, is_terminated: bool) -> Option<Self> {
        let why = match regex_syntax::parse(&written.text) {
            Ok(_) => {
                return Some(Self {
                    written,
                    is_terminated,
                    regex: OnceLock::new(),
                });
            }
            Err(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
            Err(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
            Err(error) => error.to_string(),
        };
        let message = format!("this is not a valid regex: {why}");
        let fix =
            "`args` is a regular expression, in which `.*` is any text; for \"not\", use `except`";
        reader.errors.push(written.span.diagnostic(message, fix));
        None
    }

    pub(super) fn regex(&self) -> Option<&Regex> {
        let compile = || {
            // Otherwise a line break in one argument would hide those after it from `.*`.
            RegexBuilder::new(&self.written.text)
                .dot_matches_new_line(true)
                .size_limit(MAX_COMPILED_BYTES)
                .build()
                .ok()
        };
        self.regex.get_or_init(compile).as_ref()
    }
}

fn one_or_many<S: Serializer>(names: &[Name], out: S) -> Result<S::Ok, S::Error> {
    match names {
        [only] => only.written.serialize(out),
        _ => out.collect_seq(names.iter().map(|name| &name.written)),
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match (&self.names[..], &self.args) {
            ([only], None) => only.written.serialize(out),
            _ => self.to_raw().serialize(out),
        }
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let id = Some(self.id.clone()).filter(|id| *id != self.selector.generated_id(self.action));
        if id.is_none() && self.except.is_empty() && self.reason.is_none() {
            return self.selector.serialize(out);
        }
        let mut raw = self.selector.to_raw();
        (raw.id, raw.except, raw.reason) = (id, self.except.clone(), self.reason.clone());
        raw.serialize(out)
    }
}
