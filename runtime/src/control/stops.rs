//! Stops: the switch that halts one client, one host or all traffic, until it is lifted.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context as _, Result, bail, ensure};
use egressd_fleet::records::{Change, Record};
use egressd_proxy::Stops;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::keys;
use crate::notices::masked;
use crate::units::rfc3339;

pub const KIND: &str = "stop";
const MAX_TEXT_BYTES: usize = 1024;

/// What a stop covers: exactly one of these.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Extent {
    /// A client of any kind, or a session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// A host, as `--deny` takes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// All traffic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Stop {
    #[serde(flatten)]
    pub extent: Extent,
    pub note: String,
    /// Who made it.
    pub by: String,
    #[schema(format = DateTime)]
    pub created_at: String,
}

impl Extent {
    /// In words, which also name its record.
    pub fn describe(&self) -> Result<String> {
        let words = match (&self.client, &self.host, self.all) {
            (Some(client), None, false) if !client.is_empty() => format!("the client {client}"),
            (None, Some(host), false) => {
                Stops::default().add_host(host)?;
                format!("the host {}", host.trim().to_lowercase())
            }
            (None, None, true) => "all traffic".into(),
            _ => bail!("name one client, one host, or all"),
        };
        let is_plain = words.len() <= MAX_TEXT_BYTES && !words.contains(char::is_control);
        ensure!(is_plain, "no client or host has such a name");
        Ok(words)
    }

    pub fn stop(self, note: &str, by: &str) -> Result<(Stop, Change)> {
        ensure!(
            note.len() <= MAX_TEXT_BYTES,
            "a note has at most {MAX_TEXT_BYTES} bytes"
        );
        let name = self.describe()?;
        let stop = Stop {
            extent: self,
            note: masked(note),
            by: by.into(),
            created_at: rfc3339(SystemTime::now()),
        };
        let record = Record {
            kind: KIND.into(),
            name,
            body: serde_json::to_string(&stop)?,
            ..Record::default()
        };
        Ok((stop, Change::Put(record)))
    }

    pub fn resume(&self, by: &str) -> Result<Change> {
        Ok(Change::End {
            kind: KIND,
            name: self.describe()?,
            by: by.into(),
        })
    }
}

impl Stop {
    /// A record that cannot be read stops everything, since it was meant to stop something.
    pub fn of(record: &Record) -> Self {
        serde_json::from_str(&record.body).unwrap_or_else(|_| Self {
            extent: Extent {
                all: true,
                ..Extent::default()
            },
            note: format!("the stop of {} cannot be read", record.name),
            by: String::new(),
            created_at: rfc3339(SystemTime::UNIX_EPOCH),
        })
    }
}

pub(super) fn compile(all: &[Stop]) -> Stops {
    let mut stops = Stops::default();
    for Extent { client, host, all } in all.iter().map(|stop| &stop.extent) {
        stops.clients.extend(client.clone());
        let is_unusable = host.as_ref().is_some_and(|it| stops.add_host(it).is_err());
        stops.everything |= *all || is_unusable;
    }
    stops
}

/// The stops as they were last read, so that a restart while the store is down lifts none.
pub(super) struct LastKnown(PathBuf);

impl LastKnown {
    pub(super) fn in_folder(state: &Path) -> Self {
        Self(state.join("stops.json"))
    }

    pub(super) fn read(&self) -> Result<Vec<Stop>> {
        if !self.0.try_exists()? {
            return Ok(Vec::new());
        }
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&self.0)?)?);
        read().with_context(|| {
            format!(
                "cannot read {}; delete it to go on without",
                self.0.display()
            )
        })
    }

    pub(super) fn write(&self, all: &[Stop]) -> Result<()> {
        if !all.is_empty() {
            keys::draft(&self.0, &serde_json::to_vec(all)?, 0o600)?.persist(&self.0)?;
        } else if self.0.exists() {
            std::fs::remove_file(&self.0)?;
        }
        Ok(())
    }
}
