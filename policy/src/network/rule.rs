//! One rule of `allow`, `ask` or `deny`: a host pattern, and perhaps exceptions, methods and paths.

use std::fmt::Write;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::index::HostSet;
use super::path::{PathGlobs, Readings};
use super::pattern::Pattern;
use crate::reading::{Keys, Node, Place, Reader, Value};
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum List {
    Allow,
    Ask,
    Deny,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub(crate) id: Arc<str>,
    pub(crate) pattern: Pattern,
    pub(crate) place: Place,
    list: List,
    /// Boxed, since most rules have none and a list may have a million rules.
    details: Option<Box<Details>>,
}

#[derive(Debug, Default, Serialize)]
struct Details {
    #[serde(skip_serializing_if = "HostSet::is_empty")]
    except: HostSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    methods: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    paths: Option<PathGlobs>,
}

impl Rule {
    pub(crate) fn read(list: List, node: &Node, reader: &mut Reader) -> Option<Self> {
        if !matches!(node.value, Value::Map(_)) {
            return Some(Self::new(
                list,
                Pattern::read(reader, node)?,
                reader.place(node),
                None,
                None,
            ));
        }
        const KEYS: Keys = Keys::of(&["host", "id", "except", "methods", "paths"]);
        let (mut pattern, mut id) = (None, None);
        let mut details = Details::default();
        for (key, value) in reader.fields(node, &KEYS) {
            if matches!(key, "methods" | "paths") && reader.list(value).next().is_none() {
                let fix = format!("list some, or remove `{key}` to cover all");
                reader.mistake(
                    value,
                    format!("with no {key}, this rule would never apply"),
                    fix,
                );
            }
            match key {
                "host" => pattern = Pattern::read(reader, value),
                "id" => id = reader.rule_id(value),
                "except" => details.except.read(value, reader),
                "methods" => details.methods = Some(read_methods(reader, value)),
                _ => details.paths = PathGlobs::read(reader, value, list != List::Allow),
            }
        }
        reader.require(node, &["host"]);
        let id = id.map(|id| id.as_str().into());
        Some(Self::new(
            list,
            pattern?,
            reader.place(node),
            id,
            Some(Box::new(details)),
        ))
    }

    fn new(
        list: List,
        pattern: Pattern,
        place: Place,
        id: Option<Arc<str>>,
        details: Option<Box<Details>>,
    ) -> Self {
        let id = id.unwrap_or_else(|| generated_id(list, &pattern, details.as_deref()).into());
        Self {
            id,
            pattern,
            place,
            list,
            details,
        }
    }

    /// Whether a rule whose host fits also covers the port, and makes no exception.
    pub(crate) fn covers(&self, target: &Target) -> bool {
        let port_fits = match (&self.pattern.ports, self.list) {
            (None, List::Allow) => matches!(target.port, 80 | 443),
            _ => self.pattern.covers(target.port),
        };
        port_fits
            && !self
                .details
                .as_ref()
                .is_some_and(|details| details.except.contains(target))
    }

    pub(crate) fn exceptions(&self) -> &[Pattern] {
        self.details
            .as_ref()
            .map_or(&[], |details| details.except.patterns())
    }

    /// Where the rule stands, if it has methods or paths.
    pub(crate) fn request_conditions(&self) -> Option<&Place> {
        let details = self.details.as_ref()?;
        (details.methods.is_some() || details.paths.is_some()).then_some(&self.place)
    }

    pub(crate) fn covers_request(&self, method: &str, path: &Readings) -> bool {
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
                List::Ask | List::Deny => paths.may_match(path),
            })
    }
}

fn read_methods(reader: &mut Reader, node: &Node) -> Vec<String> {
    let mut methods = reader.each(node, |reader, item| {
        reader.parsed(item, ("an HTTP method", "[GET, POST]"), |text| {
            let is_word = text
                .bytes()
                .all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
            (is_word && !text.is_empty()).then(|| text.to_ascii_uppercase())
        })
    });
    methods.sort();
    methods
}

/// Made of the rule's meaning alone, so that it survives reordering and respelling.
fn generated_id(list: List, pattern: &Pattern, details: Option<&Details>) -> String {
    let mut id = String::with_capacity(64);
    id.push_str(match list {
        List::Allow => "allow:",
        List::Ask => "ask:",
        List::Deny => "deny:",
    });
    let _ = write!(id, "{pattern}");
    if let Some(methods) = details.and_then(|details| details.methods.as_ref()) {
        let _ = write!(id, ":{}", methods.join(","));
    }
    if let Some(paths) = details.and_then(|details| details.paths.as_ref()) {
        let paths = paths.written.join(",");
        let ascii = percent_encoding::utf8_percent_encode(&paths, percent_encoding::CONTROLS);
        let _ = write!(id, ":{ascii}");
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
