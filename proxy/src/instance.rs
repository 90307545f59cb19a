//! What the listeners and connections of one sandbox or gateway share.

use std::sync::Arc;

use tokio::sync::watch;

use crate::clients::{Directory, Registry};
use crate::host_grants::Governed;
use crate::names::Names;
use crate::quota::Allowances;
use crate::rejection::Rejection;
use crate::shared::Shared;

pub(crate) struct InstanceState {
    pub(crate) shared: Arc<Shared>,
    /// None once the instance is closed. Open connections watch it, to notice a change.
    pub(crate) registry: watch::Sender<Option<Arc<Registry>>>,
    /// Each listener and connection holds a receiver, so the sender can tell when all are gone.
    pub(crate) stage: watch::Sender<Stage>,
    pub(crate) names: Names,
    pub(crate) directory: Directory,
    /// Kept here, so that a reload refills no quota.
    pub(crate) allowances: Allowances,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Serving,
    Draining,
    Closed,
}

impl InstanceState {
    pub(crate) fn registry(&self) -> Result<Arc<Registry>, Rejection> {
        self.registry
            .borrow()
            .clone()
            .ok_or_else(Rejection::closing)
    }

    /// Resolves at `wanted` or any later stage.
    pub(crate) async fn reaches(&self, wanted: Stage) {
        let _ = self
            .stage
            .subscribe()
            .wait_for(|&stage| stage >= wanted)
            .await;
    }
}

impl Governed for InstanceState {
    fn recheck_connections(&self) {
        self.registry.send_modify(|_| ());
    }
}
