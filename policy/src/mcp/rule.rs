//! One entry of `mcp`. Where a server might read a call in two ways, a rule that restricts covers
//! both, and a rule that allows covers the call only as written.

use std::collections::BTreeMap;

use globset::{Glob, GlobMatcher};
use regex::Regex;
use serde::{Serialize, Serializer};

use super::ToolAction;
use crate::reading::{Keys, Node, Reader, Value};

/// One string, number, boolean or null in a call's arguments.
#[derive(Clone, Debug)]
pub struct ToolArgument<'a> {
    /// The argument in which it stands, at any depth.
    pub name: &'a str,
    /// That name after [`fold_name`].
    pub folded_name: std::rc::Rc<str>,
    pub text: std::borrow::Cow<'a, str>,
    /// It is not in the call as such, but a server might make it of what is.
    pub is_inferred: bool,
}

/// The same for all names that some program takes for one: in any case, padded, or ended by a NUL.
pub fn fold_name(name: &str) -> String {
    let name = name.split('\0').next().unwrap_or_default().trim();
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    // Letter by letter and through upper case, so that ſ, ı and İ come to s, i and i.
    let fold = |letter: char| letter.to_uppercase().next()?.to_lowercase().next();
    name.chars().filter_map(fold).collect()
}

#[derive(Debug, Serialize)]
pub(super) struct Rule {
    #[serde(skip)]
    pub(super) id: String,
    #[serde(rename = "id", skip_serializing_if = "Option::is_none")]
    given_id: Option<String>,
    #[serde(skip)]
    pub(super) action: ToolAction,
    name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Arguments>,
}

#[derive(Debug)]
struct Name {
    written: String,
    ignores_case: bool,
    glob: Option<GlobMatcher>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Arguments {
    Any(Pattern),
    Named(BTreeMap<String, Pattern>),
}

#[derive(Debug)]
struct Pattern(Regex);

impl Rule {
    pub(super) fn name(&self) -> &str {
        &self.name.written
    }

    pub(super) fn server(&self) -> Option<&str> {
        self.server.as_ref().map(|server| &*server.written)
    }

    pub(super) fn looks_at_arguments(&self) -> bool {
        self.args.is_some()
    }

    pub(super) fn is_spelled_unlike(&self, tool: &str) -> bool {
        self.name.glob.is_none() && self.name.written != tool
    }

    pub(super) fn covers_server(&self, server: &str) -> bool {
        self.server.as_ref().is_none_or(|name| name.fits(server))
    }

    pub(super) fn covers_tool(&self, server: &str, tool: &str) -> bool {
        self.name.fits(tool) && self.covers_server(server)
    }

    pub(super) fn covers_arguments(&self, arguments: &[ToolArgument]) -> bool {
        let is_allowing = self.action == ToolAction::Allow;
        let fits = |name: Option<&str>, Pattern(regex): &Pattern| {
            let folded = name.map(fold_name);
            let mut values = (arguments.iter())
                .filter(|value| !(is_allowing && value.is_inferred))
                .filter(|value| {
                    folded
                        .as_ref()
                        .is_none_or(|name| **name == *value.folded_name)
                });
            let is_match = |value: &ToolArgument| regex.is_match(&value.text);
            if !is_allowing {
                return values.any(is_match);
            }
            let is_there = |value: &ToolArgument| name.is_none_or(|name| name == value.name);
            values.clone().any(is_there) && values.all(is_match)
        };
        match &self.args {
            None => true,
            Some(Arguments::Any(pattern)) => fits(None, pattern),
            Some(Arguments::Named(patterns)) => {
                (patterns.iter()).all(|(name, pattern)| fits(Some(name), pattern))
            }
        }
    }

    pub(super) fn read(action: ToolAction, node: &Node, reader: &mut Reader) -> Option<Self> {
        let ignores_case = action != ToolAction::Allow;
        let (mut name, mut server, mut args, mut given_id) = (None, None, None, None);
        if matches!(node.value, Value::Map(_)) {
            for (key, value) in reader.fields(node, &Keys::of(&["name", "server", "args", "id"])) {
                match key {
                    "name" => name = Name::read(value, ignores_case, reader),
                    "server" => server = Name::read_server(value, reader),
                    "args" => args = Arguments::read(value, reader),
                    _ => given_id = reader.rule_id(value).map(|id| id.as_str().to_owned()),
                }
            }
            reader.require(node, &["name"]);
        } else {
            name = Name::read(node, ignores_case, reader);
        }
        let mut rule = Self {
            id: String::new(),
            given_id,
            action,
            name: name?,
            server,
            args,
        };
        rule.id = rule.given_id.clone().unwrap_or_else(|| rule.generated_id());
        Some(rule)
    }

    /// Made of the rule's meaning alone, so that it survives reordering.
    fn generated_id(&self) -> String {
        let server = self.server().map(|server| format!("{server}/"));
        let args = match &self.args {
            None => String::new(),
            Some(Arguments::Any(Pattern(regex))) => format!(":{regex}"),
            Some(Arguments::Named(patterns)) => (patterns.iter())
                .map(|(name, Pattern(regex))| format!(":{name}={regex}"))
                .collect(),
        };
        let (action, server) = (self.action.as_str(), server.unwrap_or_default());
        let id = format!("mcp:{action}:{server}{}{args}", self.name());
        percent_encoding::utf8_percent_encode(&id, percent_encoding::CONTROLS).to_string()
    }
}

impl Name {
    fn fits(&self, name: &str) -> bool {
        match (&self.glob, self.ignores_case) {
            (None, false) => self.written == name,
            (None, true) => fold_name(&self.written) == fold_name(name),
            (Some(glob), false) => glob.is_match(name),
            (Some(glob), true) => glob.is_match(fold_name(name)),
        }
    }

    fn read(node: &Node, ignores_case: bool, reader: &mut Reader) -> Option<Self> {
        let written = reader.text(node)?;
        let text = match ignores_case {
            true => fold_name(written),
            false => written.to_owned(),
        };
        let is_glob = written.contains(['*', '?', '[', '{']);
        let (message, fix) = match is_glob.then(|| Glob::new(&text)).transpose() {
            _ if written.is_empty() || written.contains(char::is_control) => (
                "this is not a name".to_owned(),
                "write it like delete_file or \"delete_*\"",
            ),
            _ if written.contains(',') && !written.contains('{') => (
                "this looks like several names".to_owned(),
                "give each its own entry, as in [one, two]",
            ),
            Err(error) => (
                format!("this is not a valid glob: {}", error.kind()),
                "write `[[]` for a plain `[`",
            ),
            Ok(glob) => {
                return Some(Self {
                    written: written.to_owned(),
                    ignores_case,
                    glob: glob.map(|glob| glob.compile_matcher()),
                });
            }
        };
        reader.mistake(node, message, fix);
        None
    }

    fn read_server(node: &Node, reader: &mut Reader) -> Option<Self> {
        let name = Self::read(node, true, reader)?;
        let is_address = name.written.parse::<std::net::Ipv6Addr>().is_ok();
        if name.written.contains([':', '/']) && !is_address || name.written.ends_with('.') {
            reader.mistake(
                node,
                "a server is named without scheme, port, path or final dot",
                "write its host, like mcp.example.com, or the name given to `egressd mcp --name`",
            );
        }
        Some(name)
    }
}

impl Arguments {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        if !matches!(node.value, Value::Map(_)) {
            return Pattern::read(node, reader).map(Self::Any);
        }
        let (entries, mut patterns) = (reader.entries(node), BTreeMap::new());
        if entries.is_empty() {
            let fix = "name one, or remove `args` to cover every call";
            reader.mistake(node, "`args` names no argument", fix);
        }
        for (key, value) in entries {
            if let Some((name, pattern)) = reader.text(key).zip(Pattern::read(value, reader))
                && patterns.insert(name.to_owned(), pattern).is_some()
            {
                reader.mistake(key, "this argument is given twice", "join the two with |");
            }
        }
        Some(Self::Named(patterns))
    }
}

impl Pattern {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let error = match Regex::new(reader.exact_text(node)?) {
            Ok(regex) => return Some(Self(regex)),
            Err(error) => error.to_string(),
        };
        let cause = error.lines().last().unwrap_or_default();
        let cause = cause.trim_start_matches("error: ");
        reader.mistake(
            node,
            format_args!("this is not a valid regex: {cause}"),
            "it is a regex, not a glob: `.*` stands for any text, and `\\.` for a dot",
        );
        None
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.written)
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.0.as_str())
    }
}
