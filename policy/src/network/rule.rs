//! One rule of `allow`, `ask` or `deny`: a host pattern, and perhaps exceptions, methods, paths
//! and git refs.

use std::fmt::Write;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};

use super::index::{HostIndex, HostSet};
use super::list_file::ListFile;
use super::path::{Interpretations, PathGlobs};
use super::pattern::Pattern;
use super::refs::{self, RefChange, RefUpdate};
use crate::parse::{FromYaml, Invalid, Node, Reader, Span, SpannedText, Value};
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum List {
    Allow,
    Ask,
    Deny,
    Quiet,
}

/// The start of the id of every rule under `quiet`.
pub(super) const QUIET_PREFIX: &str = "quiet:";

#[derive(Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
struct RawRule {
    /// A name, *.name, an address or a range, perhaps with :port, :first-last or :*.
    #[yaml(required, shorthand, parse = Pattern::parse)]
    #[schemars(with = "String")]
    host: Option<Pattern>,
    /// Names the rule in refusals, metrics and the audit log.
    #[yaml(parse = crate::rule_id::rule_id)]
    id: Option<String>,
    /// Hosts that this rule does not cover.
    except: HostSet,
    /// The HTTP methods that the rule covers.
    #[yaml(parse = method)]
    methods: Option<Vec<String>>,
    /// The URL paths that the rule covers. `*` stays within a segment; `**` crosses them.
    paths: Option<Vec<SpannedText>>,
    /// The git refs that the rule covers in a push, such as refs/heads/agent/*. Under `allow`, no
    /// others may be pushed to the host.
    #[yaml(parse = refs::ref_pattern)]
    refs: Option<Vec<String>>,
    /// With `refs`: the changes to them that the rule covers. All three by default.
    #[yaml(read = RefChange::read)]
    changes: Option<Vec<RefChange>>,
}

/// An entry of a list is a rule, or a file of them.
pub(super) fn list_schema(generator: &mut SchemaGenerator) -> Schema {
    let forms = [
        generator.subschema_for::<RawRule>(),
        generator.subschema_for::<ListFile>(),
    ];
    schemars::json_schema!({"type": "array", "items": {"anyOf": forms}})
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub(crate) id: Arc<str>,
    pub(crate) pattern: Pattern,
    pub(crate) span: Span,
    pub(super) list: List,
    /// Boxed, since most rules have none and a list may have a million rules.
    details: Option<Box<Details>>,
}

#[derive(Debug, Serialize)]
struct Details {
    #[serde(skip_serializing_if = "HostSet::is_empty")]
    except: HostSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    methods: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    paths: Option<PathGlobs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refs: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<RefChange>>,
}

impl List {
    pub(super) fn add_rules(self, rules: &mut HostIndex<Rule>, reader: &mut Reader, node: &Node) {
        if let Value::List(items) = &node.value {
            let is_wildcard = |item: &&Node| item.as_text().is_some_and(|t| t.starts_with('*'));
            rules.reserve(items.len(), items.iter().filter(is_wildcard).count());
        }
        let mut add = |reader: &mut Reader, item: &Node| {
            if let Some(rule) = self.read_rule(reader, item) {
                rules.insert(rule.pattern.host.clone(), rule);
            }
        };
        for item in node.items() {
            match ListFile::is_form_of(item) {
                true => ListFile::for_each_entry(reader, item, &mut add),
                false => add(reader, item),
            }
        }
    }

    fn check_refs(self, reader: &mut Reader, node: &Node, raw: &RawRule) {
        // Under `allow`, an empty list lets the host be fetched from and never pushed to.
        if self != Self::Allow {
            reader.require_items(node, "refs", "list some, or write refs/* to cover all");
        }
        let omits_post = |methods: &Vec<String>| !methods.iter().any(|method| method == "POST");
        let (message, fix) = match raw.refs {
            None if raw.changes.is_some() => ("`changes` needs `refs`", "add `refs: [\"refs/*\"]`"),
            Some(_) if self == Self::Quiet => ("a rule under `quiet` takes no refs", "remove them"),
            Some(_) if raw.methods.as_ref().is_some_and(omits_post) => (
                "a push is a POST, so these refs would never apply",
                "add POST to `methods`, or remove that key",
            ),
            _ => return,
        };
        reader.error(node, message, fix);
    }

    fn read_rule(self, reader: &mut Reader, node: &Node) -> Option<Rule> {
        // A list may have a million plain entries, which need no raw struct.
        let (pattern, id, details) = if node.is_map() {
            let mut raw = RawRule::read(reader, node)?;
            for key in ["methods", "paths", "changes"] {
                let fix = format_args!("list some, or remove `{key}` to cover all");
                reader.require_items(node, key, fix);
            }
            if self == Self::Quiet && raw.id.is_some() {
                reader.error(node, "a rule under `quiet` takes no id", "remove it");
            }
            self.check_refs(reader, node, &raw);
            raw.refs.iter_mut().for_each(|refs| refs.sort());
            raw.changes.iter_mut().for_each(|changes| changes.sort());
            raw.methods.iter_mut().for_each(|methods| methods.sort());
            let compile = |paths| PathGlobs::compile(reader, node, paths, self != Self::Allow);
            let details = Details {
                except: raw.except,
                methods: raw.methods,
                paths: raw.paths.and_then(compile),
                refs: raw.refs,
                changes: raw.changes,
            };
            (raw.host?, raw.id, Some(Box::new(details)))
        } else {
            (reader.scalar(node, Pattern::parse)?, None, None)
        };
        let id = id.unwrap_or_else(|| generated_id(self, &pattern, details.as_deref()));
        Some(Rule {
            id: id.into(),
            pattern,
            span: reader.span(node),
            list: self,
            details,
        })
    }
}

impl Rule {
    /// Whether a rule whose host fits also covers the port, and makes no exception.
    pub(crate) fn covers(&self, target: &Target) -> bool {
        let port_fits = match (&self.pattern.ports, self.list) {
            (None, List::Allow) => matches!(target.port, 80 | 443),
            _ => self.pattern.covers(target.port),
        };
        port_fits && !self.excepts(target)
    }

    pub(super) fn excepts(&self, target: &Target) -> bool {
        (self.details.as_ref()).is_some_and(|details| details.except.contains(target))
    }

    pub(crate) fn exceptions(&self) -> &[Pattern] {
        self.details
            .as_ref()
            .map_or(&[], |details| details.except.patterns())
    }

    /// Where the rule stands, if it covers only some requests.
    pub(crate) fn request_conditions(&self) -> Option<&Span> {
        let details = self.details.as_ref()?;
        (details.methods.is_some() || details.paths.is_some() || self.is_only_about_pushes())
            .then_some(&self.span)
    }

    pub(super) fn written_paths(&self) -> &[String] {
        let paths = self.details.as_ref().and_then(|it| it.paths.as_ref());
        paths.map_or(&[], |paths| &paths.written)
    }

    pub(super) fn refs(&self) -> Option<&[String]> {
        self.details.as_ref()?.refs.as_deref()
    }

    /// An allow rule with refs also opens its host. An ask or deny rule with refs does nothing else.
    pub(super) fn is_only_about_pushes(&self) -> bool {
        self.list != List::Allow && self.refs().is_some()
    }

    fn changes(&self) -> Option<&[RefChange]> {
        self.details.as_ref()?.changes.as_deref()
    }

    /// Ask and deny rules ignore case, as does a server that keeps refs as files on some systems.
    pub(super) fn covers_update(&self, update: &RefUpdate) -> bool {
        let fits = |pattern: &String| match self.list {
            List::Allow => refs::fits(pattern.as_bytes(), update.name()),
            _ => refs::fits(
                pattern.to_ascii_lowercase().as_bytes(),
                &update.name().to_ascii_lowercase(),
            ),
        };
        self.changes().is_none_or(|it| it.contains(&update.change))
            && self.refs().is_some_and(|refs| refs.iter().any(fits))
    }

    /// As in `refs/tags/* (create)`.
    pub(super) fn describe_refs(&self) -> String {
        let refs = self.refs().unwrap_or_default().join(", ");
        match self.changes() {
            Some(changes) => format!("{refs} ({})", list_changes(changes, " or ")),
            None => refs,
        }
    }

    pub(crate) fn covers_request(&self, method: &str, path: &Interpretations) -> bool {
        let Some(details) = &self.details else {
            return true;
        };
        let is_method = |listed: &String| listed.eq_ignore_ascii_case(method);
        details
            .methods
            .as_ref()
            .is_none_or(|methods| methods.iter().any(is_method))
            && details.paths.as_ref().is_none_or(|paths| match self.list {
                List::Allow => paths.surely_match(path),
                List::Ask | List::Deny | List::Quiet => paths.may_match(path),
            })
    }
}

fn list_changes(changes: &[RefChange], separator: &str) -> String {
    let words: Vec<_> = changes.iter().map(|change| change.as_str()).collect();
    words.join(separator)
}

fn method(text: &str) -> Result<String, Invalid> {
    let is_word = !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-');
    let method = is_word.then(|| text.to_ascii_uppercase());
    method.ok_or_else(|| Invalid::not(text, "an HTTP method", "[GET, POST]"))
}

/// Made of the rule's meaning alone, so that it survives reordering and respelling.
fn generated_id(list: List, pattern: &Pattern, details: Option<&Details>) -> String {
    let mut id = String::with_capacity(64);
    id.push_str(match list {
        List::Allow => "allow:",
        List::Ask => "ask:",
        List::Deny => "deny:",
        List::Quiet => QUIET_PREFIX,
    });
    let _ = write!(id, "{pattern}");
    if let Some(methods) = details.and_then(|details| details.methods.as_ref()) {
        let _ = write!(id, ":{}", methods.join(","));
    }
    let paths = details.and_then(|details| Some(&details.paths.as_ref()?.written));
    let refs = details.and_then(|details| details.refs.as_ref());
    for list in paths.into_iter().chain(refs) {
        let list = list.join(",");
        let ascii = percent_encoding::utf8_percent_encode(&list, percent_encoding::CONTROLS);
        let _ = match list.is_empty() {
            true => write!(id, ":no-refs"),
            false => write!(id, ":{ascii}"),
        };
    }
    if let Some(changes) = details.and_then(|details| details.changes.as_ref()) {
        let _ = write!(id, ":{}", list_changes(changes, ","));
    }
    id
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Long<'r> {
            #[serde(skip_serializing_if = "Option::is_none")]
            id: Option<&'r str>,
            host: &'r Pattern,
            #[serde(flatten)]
            details: &'r Details,
        }
        let Some(details) = self.details.as_deref() else {
            return self.pattern.serialize(out);
        };
        let generated = generated_id(self.list, &self.pattern, Some(details));
        let id = Some(&*self.id).filter(|&id| id != generated);
        Long {
            id,
            host: &self.pattern,
            details,
        }
        .serialize(out)
    }
}
