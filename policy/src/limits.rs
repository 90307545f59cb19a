//! The `limits` section: what a sandbox's whole process tree may use.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::parse::{FromYaml, Invalid, units};

/// Not even a shell starts with less, so a smaller number has probably lost its unit.
const MIN_MEMORY: u64 = 1 << 20;
/// The most process ids that Linux can have.
const MAX_PIDS: u64 = 1 << 22;

/// Sizes are in bytes, and `cpu` is in percent.
#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct LimitSettings {
    /// Memory, such as 2GiB.
    #[yaml(parse = memory)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
    /// Processes and threads.
    #[yaml(parse = pids)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u64>,
    /// Processor time; 100% is one core.
    #[yaml(parse = percent)]
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_percent")]
    pub cpu: Option<u64>,
    /// Reading and writing on the workspace's disk, such as 50MiB/s.
    #[yaml(parse = bytes_per_second)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io: Option<u64>,
    /// How long the command may run.
    #[yaml(parse = units::duration)]
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "as_duration"
    )]
    #[schemars(with = "String")]
    pub timeout: Option<Duration>,
    /// The tokens that models may read and write for the whole run, such as 2000000 or 2M.
    #[yaml(parse = crate::quotas::tokens)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// Warn, and run all the same, when a limit cannot be enforced.
    pub best_effort: bool,
}

impl LimitSettings {
    pub(crate) fn restrict_by(&mut self, own: &Self) {
        fn lower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
            one.into_iter().chain(other).min()
        }
        if own.needs_cgroup() {
            self.best_effort = own.best_effort && (self.best_effort || !self.needs_cgroup());
        }
        self.memory = lower(self.memory, own.memory);
        self.pids = lower(self.pids, own.pids);
        self.cpu = lower(self.cpu, own.cpu);
        self.io = lower(self.io, own.io);
        self.timeout = lower(self.timeout, own.timeout);
        self.tokens = lower(self.tokens, own.tokens);
    }

    fn needs_cgroup(&self) -> bool {
        (self.memory.or(self.pids).or(self.cpu).or(self.io)).is_some()
    }
}

fn memory(text: &str) -> Result<u64, Invalid> {
    let bytes = units::size(text).ok().filter(|&bytes| bytes >= MIN_MEMORY);
    bytes.ok_or_else(|| Invalid::not(text, "a size of 1MiB or more", "2GiB"))
}

fn pids(text: &str) -> Result<u64, Invalid> {
    let count = text.parse().ok().filter(|n| (1..=MAX_PIDS).contains(n));
    count.ok_or_else(|| Invalid::not(text, "a number of processes", "512"))
}

/// A bare `2` could be cores or percent, so the sign is required.
fn percent(text: &str) -> Result<u64, Invalid> {
    match text.strip_suffix('%').map(|n| n.trim_end().parse::<f64>()) {
        Some(Ok(percent @ 1.0..=1e6)) => Ok(percent as u64),
        _ => Err(Invalid::not(text, "a share of a core", "50% or 200%")),
    }
}

fn bytes_per_second(text: &str) -> Result<u64, Invalid> {
    match units::size(text.strip_suffix("/s").unwrap_or(text).trim_end()) {
        Ok(bytes @ 1024..) => Ok(bytes),
        _ => Err(Invalid::not(text, "a rate of 1KiB/s or more", "50MiB/s")),
    }
}

fn as_percent<S: Serializer>(percent: &Option<u64>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{}%", percent.unwrap_or_default()))
}

pub(crate) fn as_duration<S: Serializer>(
    time: &Option<Duration>,
    out: S,
) -> Result<S::Ok, S::Error> {
    units::serialize_duration(&time.unwrap_or_default(), out)
}
