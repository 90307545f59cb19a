//! The `env` section: which variables reach the sandbox.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::parse::{FromYaml, Invalid, Node, Reader};

#[derive(Clone, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct EnvSettings {
    /// Variables that pass although they look like secrets. `*` stands for any text.
    #[yaml(parse = name_pattern)]
    pub allow: Vec<String>,
    /// Variables that are withheld, whatever allows them.
    #[yaml(parse = name_pattern)]
    pub deny: Vec<String>,
    /// If given, every variable that is neither listed here nor allowed is withheld.
    #[yaml(parse = name_pattern)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<Vec<String>>,
    /// Variables to set.
    #[yaml(merge = add_values)]
    pub set: BTreeMap<String, String>,
    /// All that the user's own policy lets pass, if it has an `only` list.
    #[serde(skip)]
    pub ceiling: Option<Vec<String>>,
    /// The names that `--env` lets pass.
    #[serde(skip)]
    pub by_flag: Vec<String>,
}

impl EnvSettings {
    /// `entry` is `NAME` or `NAME=VALUE`.
    pub(crate) fn add_flag(&mut self, reader: &mut Reader, entry: &str) {
        let Some((name, value)) = entry.split_once('=') else {
            let name = reader.scalar(&Node::part_of(entry, entry), name_pattern);
            self.by_flag.extend(name.clone());
            return self.allow.extend(name);
        };
        reader.secret(&Node::part_of(entry, value));
        let name = reader.scalar(&Node::part_of(entry, name), |name| {
            let valid = is_name(name).then(|| name.to_owned());
            valid.ok_or_else(|| Invalid::not(name, "a variable's name", "CI=1"))
        });
        self.set.extend(name.map(|name| (name, value.to_owned())));
    }

    pub(crate) fn restrict_by(&mut self, own: Self) {
        self.deny.extend(own.deny);
        self.ceiling = (own.only).map(|only| [only, own.allow, self.by_flag.clone()].concat());
    }
}

fn add_values(set: &mut BTreeMap<String, String>, reader: &mut Reader, node: &Node) {
    let mut given = BTreeMap::new();
    for (key, value) in reader.entries(node) {
        let name = reader.scalar(key, |name| match is_name(name) {
            true => Ok(name.to_owned()),
            false => Err(Invalid::not(name, "a variable's name", "`CI: \"1\"`")),
        });
        let Some((name, text)) = name.zip(reader.exact_text(value)) else {
            continue;
        };
        if text.contains('\0') {
            reader.error(value, "a variable cannot hold a NUL", "remove it");
        } else if given.insert(name, text.to_owned()).is_some() {
            reader.error(key, "this variable is set twice", "keep one");
        }
    }
    set.append(&mut given);
}

fn name_pattern(text: &str) -> Result<String, Invalid> {
    let pattern = is_name(&text.replace('*', "_")).then(|| text.to_owned());
    pattern.ok_or_else(|| Invalid::not(text, "a variable's name", "GITHUB_TOKEN or \"AWS_*\""))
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
