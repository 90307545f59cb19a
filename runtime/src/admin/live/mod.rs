//! What the page shows and does. Its history is read from the audit log when a page asks, so it costs the
//! proxy nothing. These routes follow the page, and may change with any release.

mod access;
mod changes;
mod explain;
mod export;
mod history;
mod integrity;
mod overview;
mod row;
mod status;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use egressd_audit::Recorder;
use egressd_dlp::Engine;
use egressd_fleet::Endpoint;
use tokio::sync::Mutex;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::history::History;
use self::integrity::Checker;
use self::status::Audience;
use super::{ApiError, Health};
use crate::approvals::Approvals;
use crate::control::Control;
use crate::locations::Locations;
use crate::sandbox::summary::quoted;

/// The page of a run, of a gateway, or of stored history alone.
pub struct Page {
    locations: Locations,
    state: PathBuf,
    archive: Option<Endpoint>,
    owner: Owner,
    history: History,
    checker: Arc<Mutex<Checker>>,
    audience: Audience,
}

enum Owner {
    /// `egressd ui`, with the run that it opens on.
    Nobody(Option<String>),
    Run(Process, Engine),
    Gateway(Process, Arc<Control>, Arc<Health>),
}

/// The process whose page it is.
pub struct Process {
    pub recorder: Recorder,
    pub approvals: Approvals,
}

impl Page {
    fn new(locations: &Locations, archive: Option<Endpoint>, owner: Owner) -> Result<Arc<Self>> {
        let state = locations.state_dir()?;
        Ok(Arc::new(Self {
            history: History::new(state.clone(), archive.clone()),
            checker: Arc::new(
                Checker::new(state.clone(), !matches!(owner, Owner::Nobody(_))).into(),
            ),
            audience: Audience::default(),
            locations: locations.clone(),
            state,
            archive,
            owner,
        }))
    }

    /// It shows the archive if there is one, and else the state folder's log.
    pub fn stored(
        locations: &Locations,
        archive: Option<Endpoint>,
        run: Option<String>,
    ) -> Result<Arc<Self>> {
        Self::new(locations, archive, Owner::Nobody(run))
    }

    /// `engine` knows the run's secrets.
    pub fn of_run(locations: &Locations, process: Process, engine: Engine) -> Result<Arc<Self>> {
        Self::new(locations, None, Owner::Run(process, engine))
    }

    /// Call it inside the gateway's runtime.
    pub(crate) fn of_gateway(
        locations: &Locations,
        archive: Option<Endpoint>,
        process: Process,
        (control, health): (Arc<Control>, Arc<Health>),
    ) -> Result<Arc<Self>> {
        if archive.is_none() {
            tokio::spawn(history::keep_up(
                locations.state_dir()?,
                process.recorder.clone(),
            ));
        }
        Self::new(locations, archive, Owner::Gateway(process, control, health))
    }

    pub fn routes(self: &Arc<Self>) -> OpenApiRouter {
        OpenApiRouter::new()
            .routes(routes!(overview::live_overview))
            .routes(routes!(export::live_export))
            .routes(routes!(status::live_status))
            .routes(routes!(status::live_farewell))
            .routes(routes!(integrity::live_integrity))
            .routes(routes!(changes::live_changes, changes::live_change))
            .routes(routes!(access::live_access, access::live_revoke))
            .with_state(self.clone())
            .merge(super::page::routes())
    }

    /// The command that shows the same again, once this process has ended.
    pub fn reopening(&self) -> String {
        let choice = match (&self.owner, &self.archive) {
            (Owner::Run(process, _), _) => format!(" --run {}", process.recorder.run()),
            (_, Some(_)) => " --postgres URL".into(),
            (_, None) => String::new(),
        };
        format!("egressd ui{choice}{}", self.state_flag())
    }

    fn process(&self) -> Option<&Process> {
        match &self.owner {
            Owner::Nobody(_) => None,
            Owner::Run(process, _) | Owner::Gateway(process, ..) => Some(process),
        }
    }

    /// What a command needs in order to find the same state.
    fn state_flag(&self) -> String {
        match self.locations.has_own_state() {
            true => format!(" --state {}", quoted(&self.state.to_string_lossy())),
            false => String::new(),
        }
    }

    /// The rules by which secrets are found in the files of `workspace`.
    fn rules_for(&self, workspace: &Path) -> Result<Engine> {
        match &self.owner {
            Owner::Run(_, engine) => Ok(engine.clone()),
            Owner::Gateway(_, control, _) => crate::engine::from_policy(&control.policy()),
            Owner::Nobody(_) => {
                let locations = Locations {
                    repo: Some(workspace.into()),
                    ..self.locations.clone()
                };
                crate::engine::from_policy(&locations.load_policy(&Default::default())?)
            }
        }
    }
}

async fn unblocked<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    (tokio::task::spawn_blocking(work).await).map_err(ApiError::internal)?
}
