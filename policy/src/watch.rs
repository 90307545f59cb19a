//! `filesystem.watch`, as written: rules for single operations on the workspace's files.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::filesystem::read_path;
use crate::reading::{Keys, Node, Reader, Value};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WatchSettings {
    pub is_on: bool,
    pub deny: Vec<WatchRule>,
    pub ask: Vec<WatchRule>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WatchRule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Each covers all that is beneath it.
    pub paths: Vec<String>,
    pub operations: Vec<FileOperation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileOperation {
    Read,
    List,
    Write,
    Create,
    Delete,
    Rename,
    /// Changing the mode, the times or an extended attribute.
    Attributes,
}

impl FileOperation {
    pub const ALL: [Self; 7] = [
        Self::Read,
        Self::List,
        Self::Write,
        Self::Create,
        Self::Delete,
        Self::Rename,
        Self::Attributes,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::List => "list",
            Self::Write => "write",
            Self::Create => "create",
            Self::Delete => "delete",
            Self::Rename => "rename",
            Self::Attributes => "attributes",
        }
    }
}

const KEYS: Keys = Keys::of(&["deny", "ask"]);
const RULE_KEYS: Keys = Keys::of(&["id", "paths", "operations"]);

impl WatchSettings {
    pub(crate) fn is_off(&self) -> bool {
        !self.is_on
    }

    fn has_rules(&self) -> bool {
        !self.deny.is_empty() || !self.ask.is_empty()
    }

    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        if !matches!(node.value, Value::Map(_)) {
            self.is_on = reader.switch(node).unwrap_or(self.is_on);
            if self.is_off() && self.has_rules() {
                let message = "a policy that this one builds on has rules that need `watch`";
                reader.mistake(node, message, "remove those rules, or this line");
            }
            return;
        }
        self.is_on = true;
        for (key, value) in reader.fields(node, &KEYS) {
            let list = if key == "deny" {
                &mut self.deny
            } else {
                &mut self.ask
            };
            list.extend(reader.each(value, WatchRule::read));
        }
    }
}

impl Serialize for WatchSettings {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if !self.has_rules() {
            return out.serialize_bool(self.is_on);
        }
        let mut map = out.serialize_map(Some(2))?;
        map.serialize_entry("deny", &self.deny)?;
        map.serialize_entry("ask", &self.ask)?;
        map.end()
    }
}

impl WatchRule {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let mut rule = Self {
            id: None,
            paths: Vec::new(),
            operations: FileOperation::ALL.into(),
        };
        if !matches!(node.value, Value::Map(_)) {
            rule.paths.push(read_path(reader, node)?);
            return Some(rule);
        }
        reader.require(node, &["paths"]);
        let operations = FileOperation::ALL.map(|operation| (operation.as_str(), operation));
        for (key, value) in reader.fields(node, &RULE_KEYS) {
            match key {
                "id" => rule.id = reader.rule_id(value).map(|id| id.text),
                _ if reader.list(value).next().is_none() => reader.mistake(
                    value,
                    format!("with no `{key}`, this rule would cover nothing"),
                    "name at least one",
                ),
                "paths" => rule.paths = reader.each(value, read_path),
                _ => {
                    rule.operations =
                        reader.each(value, |reader, word| reader.choice(word, &operations))
                }
            }
        }
        Some(rule)
    }
}
