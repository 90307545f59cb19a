//! The `limits` section: what a sandbox's whole process tree may use.

use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::reading::{Keys, Node, Reader, units};

/// With less, not even a shell starts; a number this small has lost its unit.
const MIN_MEMORY: u64 = 1 << 20;
/// The most process ids that Linux can have.
const MAX_PIDS: u64 = 1 << 22;

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LimitSettings {
    /// In bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u64>,
    /// In percent of one core.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_percent")]
    pub cpu: Option<u64>,
    /// In bytes a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_seconds")]
    pub timeout: Option<Duration>,
    /// Whether a limit that cannot hold is a warning, not an error.
    pub best_effort: bool,
}

impl LimitSettings {
    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        let keys = Keys::of(&["memory", "pids", "cpu", "io", "timeout", "best_effort"]);
        for (key, value) in reader.fields(node, &keys) {
            match key {
                "memory" => {
                    self.memory =
                        reader.parsed(value, ("a size of 1MiB or more", "2GiB"), parse_memory)
                }
                "pids" => {
                    self.pids = reader.parsed(value, ("a number of processes", "512"), parse_pids)
                }
                "cpu" => {
                    self.cpu =
                        reader.parsed(value, ("a share of a core", "50% or 200%"), parse_percent)
                }
                "io" => {
                    self.io =
                        reader.parsed(value, ("a rate of 1KiB/s or more", "50MiB/s"), parse_rate)
                }
                "timeout" => self.timeout = reader.duration(value),
                _ => self.best_effort = reader.switch(value).unwrap_or(self.best_effort),
            }
        }
    }
}

fn parse_memory(text: &str) -> Option<u64> {
    units::size(text).ok().filter(|&bytes| bytes >= MIN_MEMORY)
}

fn parse_pids(text: &str) -> Option<u64> {
    text.parse()
        .ok()
        .filter(|count| (1..=MAX_PIDS).contains(count))
}

/// A bare `2` could be cores or percent, so the sign is required.
fn parse_percent(text: &str) -> Option<u64> {
    let percent: f64 = text.strip_suffix('%')?.trim_end().parse().ok()?;
    (1.0..=1e6).contains(&percent).then_some(percent as u64)
}

fn parse_rate(text: &str) -> Option<u64> {
    units::size(text.strip_suffix("/s").unwrap_or(text).trim_end())
        .ok()
        .filter(|&bytes| bytes >= 1 << 10)
}

fn as_percent<S: Serializer>(percent: &Option<u64>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{}%", percent.unwrap_or_default()))
}

fn as_seconds<S: Serializer>(time: &Option<Duration>, out: S) -> Result<S::Ok, S::Error> {
    units::serialize_duration(&time.unwrap_or_default(), out)
}
