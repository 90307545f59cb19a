//! What of a session outlasts its gateway: `sessions/ID.json` in the state folder. Every later
//! release must read it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::session::{Session, Variables};
use super::workspace::Workspace;
use crate::locations::{Locations, create_private_folder};
use crate::notices::notice;

/// What a harness has chosen for a session, within the policy.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Terms {
    pub(super) role: Option<String>,
    pub(super) allow: Vec<String>,
    /// `None` is all of them.
    pub(super) credentials: Option<Vec<String>>,
    /// The caller's home folder, if it is not the gateway's. It is hidden.
    pub(super) foreign_home: Option<PathBuf>,
    pub(super) token_sha256: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) id: String,
    pub(super) workspace: Workspace,
    /// In microseconds since the Unix epoch.
    pub(super) created_at: i64,
    pub(super) folder: PathBuf,
    pub(super) variables: Variables,
    pub(super) terms: Terms,
}

pub(super) struct Store(PathBuf);

impl Store {
    pub(super) fn new(state: &Path) -> Self {
        Self(state.join("sessions"))
    }

    fn file(&self, id: &str) -> PathBuf {
        self.0.join(format!("{id}.json"))
    }

    pub(super) fn save(&self, session: &Session) -> Result<()> {
        self.write(&session.record())
    }

    pub(super) fn write(&self, record: &Record) -> Result<()> {
        let path = self.file(&record.id);
        let write = || {
            create_private_folder(&self.0)?;
            crate::keys::draft(&path, &serde_json::to_vec(record)?, 0o600)?.persist(&path)?;
            anyhow::Ok(())
        };
        write().context("cannot store the session")
    }

    pub(super) fn remove(&self, id: &str) {
        let _ = fs::remove_file(self.file(id));
    }

    /// Those that work under `roots`. The others may be another gateway's.
    pub(super) fn load(&self, roots: &[PathBuf], locations: &Locations) -> Vec<Session> {
        let read = |path: PathBuf| {
            let record = serde_json::from_slice::<Record>(&fs::read(&path).ok()?).ok();
            let record = record.filter(|record| self.file(&record.id) == path);
            if record.is_none() {
                notice(format_args!(
                    "{path:?} is damaged, so its session is left out"
                ));
            }
            record
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        (entries.map(|entry| entry.path()))
            .filter(|path| path.extension().is_some_and(|it| it == "json"))
            .filter_map(read)
            .filter(|record| {
                roots
                    .iter()
                    .any(|root| record.workspace.path.starts_with(root))
            })
            .map(|record| Session::new(record, locations))
            .collect()
    }
}
