//! The `audit` section: how much of the log is kept, and what happens when it cannot be written.

use std::time::Duration;

use serde::Serialize;

use crate::reading::{Keys, Node, Reader, units};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AuditSettings {
    /// In bytes.
    #[serde(serialize_with = "units::serialize_capacity")]
    pub max_size: u64,
    #[serde(serialize_with = "units::serialize_duration")]
    pub max_age: Duration,
    pub on_full: OnFull,
}

/// What happens to new traffic while the log cannot be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFull {
    Refuse,
    Drop,
}

impl Default for AuditSettings {
    fn default() -> Self {
        let max_age = Duration::from_secs(30 * 86_400);
        Self {
            max_size: 1 << 30,
            max_age,
            on_full: OnFull::Refuse,
        }
    }
}

impl AuditSettings {
    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        const ON_FULL: &[(&str, OnFull)] = &[("refuse", OnFull::Refuse), ("drop", OnFull::Drop)];
        for (key, value) in reader.fields(node, &Keys::of(&["max_size", "max_age", "on_full"])) {
            match key {
                "max_size" => self.max_size = reader.size(value).unwrap_or(self.max_size),
                "max_age" => self.max_age = reader.duration(value).unwrap_or(self.max_age),
                _ => self.on_full = reader.choice(value, ON_FULL).unwrap_or(self.on_full),
            }
        }
    }
}
