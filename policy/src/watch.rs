//! `filesystem.watch`, as written: rules for single operations on the workspace's files.

use schemars::JsonSchema;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::filesystem::path_glob;
use crate::parse::{FromYaml, Node, Reader};

#[derive(Clone, Debug, Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct WatchSettings {
    #[serde(skip)]
    pub is_on: bool,
    /// Paths or globs in the workspace, or rules, whose operations are refused.
    #[yaml(read = read_rule)]
    pub deny: Vec<WatchRule>,
    /// Paths or globs in the workspace, or rules, whose operations wait for a person.
    #[yaml(read = read_rule)]
    pub ask: Vec<WatchRule>,
}

#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct WatchRule {
    /// Names the rule in refusals, metrics and the audit log.
    #[yaml(parse = crate::rule_id::rule_id)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Paths or globs. Each covers all that is beneath it.
    #[yaml(required, shorthand, parse = path_glob)]
    pub paths: Vec<String>,
    /// The file operations that the rule covers; all of them if left out.
    pub operations: Vec<FileOperation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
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

    pub fn changes(self) -> bool {
        !matches!(self, Self::Read | Self::List)
    }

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

impl WatchSettings {
    pub(crate) fn is_off(&self) -> bool {
        !self.is_on
    }

    fn has_rules(&self) -> bool {
        !self.deny.is_empty() || !self.ask.is_empty()
    }

    pub(crate) fn merge_switch_or_rules(&mut self, reader: &mut Reader, node: &Node) {
        if node.is_map() {
            self.is_on = true;
            return self.merge(reader, node);
        }
        self.is_on.merge(reader, node);
        if self.is_off() && self.has_rules() {
            let message = "a policy that this one builds on has rules that need `watch`";
            reader.error(node, message, "remove those rules, or this line");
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

fn read_rule(reader: &mut Reader, node: &Node) -> Option<WatchRule> {
    let mut rule = WatchRule::read(reader, node)?;
    for key in ["paths", "operations"] {
        reader.require_items(node, key, "name at least one");
    }
    if rule.operations.is_empty() {
        rule.operations = FileOperation::ALL.into();
    }
    Some(rule)
}
