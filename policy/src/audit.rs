//! The `audit` section: how much of the log is kept, and what happens when it cannot be written.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::parse::{FromYaml, units};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct AuditSettings {
    /// Past this size, the oldest events are deleted. 1GiB by default.
    #[yaml(parse = units::capacity)]
    #[serde(serialize_with = "units::serialize_capacity")]
    pub max_size: u64,
    /// How long events are kept. 30d by default.
    #[yaml(parse = units::duration)]
    #[serde(serialize_with = "units::serialize_duration")]
    #[schemars(with = "String")]
    pub max_age: Duration,
    /// What happens to new traffic while the log cannot be written.
    pub on_full: OnFull,
}

/// What happens to new traffic while the log cannot be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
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
