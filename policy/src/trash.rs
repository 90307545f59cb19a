//! `filesystem.trash`: whether deleted files are kept, which, and for how long.

use std::time::Duration;

use serde::Serialize;

use crate::filesystem::read_path;
use crate::reading::{Keys, Node, Reader, Value, units};

const KEYS: Keys = Keys::of(&["max_age", "max_size", "on_full", "exclude", "keep"]);

#[derive(Clone, Debug, Default)]
pub struct Trash {
    /// `None` if the policy does not say.
    is_on: Option<bool>,
    settings: TrashSettings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TrashSettings {
    #[serde(serialize_with = "units::serialize_duration")]
    pub max_age: Duration,
    /// In bytes, for each workspace.
    #[serde(serialize_with = "units::serialize_capacity")]
    pub max_size: u64,
    pub on_full: TrashFull,
    /// Globs, relative to the workspace.
    pub exclude: Vec<String>,
    pub keep: Vec<String>,
}

/// What happens to a delete whose file cannot be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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

    pub(crate) fn is_unset(&self) -> bool {
        self.is_on.is_none()
    }

    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        const ON_FULL: &[(&str, TrashFull)] =
            &[("refuse", TrashFull::Refuse), ("delete", TrashFull::Delete)];
        if !matches!(node.value, Value::Map(_)) {
            self.is_on = reader.switch(node).or(self.is_on);
            return;
        }
        self.is_on = Some(true);
        let set = &mut self.settings;
        for (key, value) in reader.fields(node, &KEYS) {
            match key {
                "max_age" => set.max_age = reader.duration(value).unwrap_or(set.max_age),
                "max_size" => set.max_size = reader.size(value).unwrap_or(set.max_size),
                "on_full" => set.on_full = reader.choice(value, ON_FULL).unwrap_or(set.on_full),
                "exclude" => set.exclude.extend(reader.each(value, read_pattern)),
                _ => set.keep.extend(reader.each(value, read_pattern)),
            }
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

fn read_pattern(reader: &mut Reader, node: &Node) -> Option<String> {
    let path = read_path(reader, node)?;
    let is_variable = path.starts_with('$') || path.contains("${");
    if path.starts_with(['/', '~']) || is_variable || path.split('/').any(|part| part == "..") {
        reader.mistake(
            node,
            "the trash covers only the workspace, and this path does not start there",
            "write it like `dist` for the top level, or \"**/dist\" for any depth",
        );
        return None;
    }
    Some(path)
}
