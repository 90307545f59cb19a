//! `filesystem.trash`: whether changed and deleted files are kept, which, and for how long.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::filesystem::path_glob;
use crate::parse::{FromYaml, Invalid, Node, Reader, units};

#[derive(Clone, Debug, Default)]
pub struct Trash {
    /// `None` if the policy does not say.
    is_on: Option<bool>,
    settings: TrashSettings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct TrashSettings {
    /// How long a run's deleted files are kept. 14d by default.
    #[yaml(parse = units::duration)]
    #[serde(serialize_with = "units::serialize_duration")]
    #[schemars(with = "String")]
    pub max_age: Duration,
    /// The most that is kept for one workspace; earlier runs make room. 10GiB by default.
    #[yaml(parse = units::capacity)]
    #[serde(serialize_with = "units::serialize_capacity")]
    pub max_size: u64,
    /// Whether a delete fails (refuse) or goes ahead (delete) when its file cannot be kept.
    pub on_full: TrashFull,
    /// Paths in the workspace that are not kept, beside the usual build output.
    #[yaml(parse = workspace_glob)]
    pub exclude: Vec<String>,
    /// Paths that are kept although they are excluded.
    #[yaml(parse = workspace_glob)]
    pub keep: Vec<String>,
}

/// What happens to a delete whose file cannot be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TrashFull {
    Refuse,
    Delete,
}

impl Default for TrashSettings {
    fn default() -> Self {
        Self {
            max_age: Duration::from_hours(14 * 24),
            max_size: 10 << 30,
            on_full: TrashFull::Refuse,
            exclude: Vec::new(),
            keep: Vec::new(),
        }
    }
}

impl Trash {
    /// `None` if it is off, as it is in CI unless the policy says otherwise.
    pub fn in_force(&self, is_ci: bool) -> Option<&TrashSettings> {
        self.is_on.unwrap_or(!is_ci).then_some(&self.settings)
    }

    /// A trash that the user has asked for is kept as they asked.
    pub(crate) fn restrict_by(&mut self, own: Self) {
        if own.is_on == Some(true) {
            *self = own;
        }
    }

    pub(crate) fn is_unset(&self) -> bool {
        self.is_on.is_none()
    }

    pub(crate) fn merge_switch_or_settings(&mut self, reader: &mut Reader, node: &Node) {
        if node.is_map() {
            self.is_on = Some(true);
            self.settings.merge(reader, node);
        } else {
            self.is_on.merge(reader, node);
        }
    }
}

impl Serialize for Trash {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.is_on {
            Some(true) => self.settings.serialize(out),
            _ => out.serialize_bool(false),
        }
    }
}

fn workspace_glob(text: &str) -> Result<String, Invalid> {
    let path = path_glob(text)?;
    let is_variable = path.starts_with('$') || path.contains("${");
    if path.starts_with(['/', '~']) || is_variable || path.split('/').any(|part| part == "..") {
        return Err(Invalid::new(
            "the trash covers only the workspace, and this path does not start there",
            "write it like `dist` for the top level, or \"**/dist\" for any depth",
        ));
    }
    Ok(path)
}
