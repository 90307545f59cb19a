//! The `env` section: which variables reach the sandbox.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::reading::{Keys, Node, Reader};

#[derive(Clone, Default, Serialize)]
#[non_exhaustive]
pub struct EnvSettings {
    /// Names that pass although they would be withheld. `*` stands for any text.
    pub allow: Vec<String>,
    /// Names that are withheld, whatever allows them.
    pub deny: Vec<String>,
    /// A list, even an empty one, withholds every name that is neither on it nor allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<Vec<String>>,
    pub set: BTreeMap<String, String>,
}

impl EnvSettings {
    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        for (key, value) in reader.fields(node, &Keys::of(&["allow", "deny", "only", "set"])) {
            match key {
                "allow" => self.allow.extend(reader.each(value, read_pattern)),
                "deny" => self.deny.extend(reader.each(value, read_pattern)),
                "only" => self
                    .only
                    .get_or_insert_default()
                    .extend(reader.each(value, read_pattern)),
                _ => self.read_values(value, reader),
            }
        }
    }

    fn read_values(&mut self, node: &Node, reader: &mut Reader) {
        let mut given = BTreeMap::new();
        for (key, value) in reader.entries(node) {
            let kind = ("a variable's name", "`CI: \"1\"`");
            let name = reader.parsed(key, kind, |name| is_name(name).then(|| name.to_owned()));
            let Some((name, text)) = name.zip(reader.exact_text(value)) else {
                continue;
            };
            if text.contains('\0') {
                reader.mistake(value, "a variable cannot hold a NUL", "remove it");
            } else if given.insert(name, text.to_owned()).is_some() {
                reader.mistake(key, "this variable is set twice", "keep one");
            }
        }
        self.set.append(&mut given);
    }
}

fn read_pattern(reader: &mut Reader, node: &Node) -> Option<String> {
    reader.parsed(
        node,
        ("a variable's name", "GITHUB_TOKEN or \"AWS_*\""),
        |pattern| is_name(&pattern.replace('*', "_")).then(|| pattern.to_owned()),
    )
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// Leaves out the values, which may be secrets.
impl fmt::Debug for EnvSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("EnvSettings");
        fields.field("allow", &self.allow).field("deny", &self.deny);
        fields
            .field("only", &self.only)
            .field("set", &self.set.keys())
            .finish()
    }
}
