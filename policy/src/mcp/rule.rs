//! One entry of `mcp`. Where a server might read a call in two ways, a rule that restricts covers
//! both, and a rule that allows covers the call only as written.

use std::collections::BTreeMap;
use std::sync::Arc;

use globset::{Glob, GlobMatcher};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::decision::Action;
use crate::parse::{FromYaml, Invalid, Node, Reader, SpannedText};

/// One string, number, boolean or null in a call's arguments.
#[derive(Clone, Debug)]
pub struct ToolArgument<'a> {
    /// The argument in which it stands, at any depth.
    pub name: &'a str,
    /// That name after [`fold_name`].
    pub folded_name: std::rc::Rc<str>,
    pub text: std::borrow::Cow<'a, str>,
    /// It is not in the call itself, but a server might parse it out of a string that is.
    pub is_inferred: bool,
}

/// Folds the differences that some servers ignore in a name: case, padding, and all after a NUL.
pub fn fold_name(name: &str) -> String {
    let name = name.split('\0').next().unwrap_or_default().trim();
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    // Letter by letter and through upper case, so that ſ, ı and İ come to s, i and i.
    let fold = |letter: char| letter.to_uppercase().next()?.to_lowercase().next();
    name.chars().filter_map(fold).collect()
}

#[derive(Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
struct RawRule {
    /// A tool's name, or a glob.
    #[yaml(required, shorthand)]
    name: Option<SpannedText>,
    /// The --name of `egressd mcp`, or the host of a server over HTTP; or a glob.
    #[yaml(parse = Name::server)]
    #[schemars(with = "String")]
    server: Option<Name>,
    /// A regex for the values in the arguments, or one for each named argument. In an allow rule
    /// every value must match, and in the others some value.
    args: Option<Arguments>,
    /// Names the rule in refusals, metrics and the audit log.
    #[yaml(parse = crate::rule_id::rule_id)]
    id: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(with = "RawRule")]
pub(super) struct Rule {
    #[serde(skip)]
    pub(super) id: String,
    #[serde(rename = "id", skip_serializing_if = "Option::is_none")]
    given_id: Option<String>,
    #[serde(skip)]
    pub(super) action: Action,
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

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
enum Arguments {
    Any(Pattern),
    Named(BTreeMap<String, Pattern>),
}

#[derive(Debug, JsonSchema)]
#[schemars(with = "String")]
struct Pattern(Regex);

impl Action {
    pub(super) fn read_tool_rule(self, reader: &mut Reader, node: &Node) -> Option<Arc<Rule>> {
        let raw = RawRule::read(reader, node)?;
        let mut rule = Rule {
            id: String::new(),
            given_id: raw.id,
            action: self,
            name: reader.compile(&raw.name?, |name| Name::new(name, self != Self::Allow))?,
            server: raw.server,
            args: raw.args,
        };
        rule.id = rule.given_id.clone().unwrap_or_else(|| rule.generated_id());
        Some(Arc::new(rule))
    }
}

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
        let is_allowing = self.action == Action::Allow;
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

    fn new(written: &str, ignores_case: bool) -> Result<Self, Invalid> {
        if written.is_empty() || written.contains(char::is_control) {
            let fix = "write it like delete_file or \"delete_*\"";
            return Err(Invalid::new("this is not a name", fix));
        }
        if written.contains(',') && !written.contains('{') {
            let fix = "give each its own entry, as in [one, two]";
            return Err(Invalid::new("this looks like several names", fix));
        }
        let glob = match (written.contains(['*', '?', '[', '{']), ignores_case) {
            (false, _) => None,
            (true, false) => Some(Glob::new(written)?),
            (true, true) => Some(Glob::new(&fold_name(written))?),
        };
        Ok(Self {
            written: written.to_owned(),
            ignores_case,
            glob: glob.map(|glob| glob.compile_matcher()),
        })
    }

    fn server(written: &str) -> Result<Self, Invalid> {
        let name = Self::new(written, true)?;
        let is_address = written.parse::<std::net::Ipv6Addr>().is_ok();
        if written.contains([':', '/']) && !is_address || written.ends_with('.') {
            return Err(Invalid::new(
                "a server is named without scheme, port, path or final dot",
                "write its host, like mcp.example.com, or the name given to `egressd mcp --name`",
            ));
        }
        Ok(name)
    }
}

impl FromYaml for Arguments {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        if !node.is_map() {
            return Pattern::read(reader, node).map(Self::Any);
        }
        let (entries, mut patterns) = (reader.entries(node), BTreeMap::new());
        if entries.is_empty() {
            let fix = "name one, or remove `args` to cover every call";
            reader.error(node, "`args` names no argument", fix);
        }
        for (key, value) in entries {
            if let Some((name, pattern)) = reader.text(key).zip(Pattern::read(reader, value))
                && patterns.insert(name.to_owned(), pattern).is_some()
            {
                reader.error(key, "this argument is given twice", "join the two with |");
            }
        }
        Some(Self::Named(patterns))
    }
}

impl FromYaml for Pattern {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let error = match Regex::new(reader.exact_text(node)?) {
            Ok(regex) => return Some(Self(regex)),
            Err(error) => error.to_string(),
        };
        let cause = error.lines().last().unwrap_or_default();
        let cause = cause.trim_start_matches("error: ");
        reader.error(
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
