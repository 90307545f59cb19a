//! What the rest of egressd holds: one [`Proxy`], and its instances.

mod instance;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use egressd_audit::{Recorder, Unavailable};
use egressd_payload::DiskBudget;

pub use instance::ProxyInstance;

use crate::budget::Budget;
use crate::conversations::Conversations;
use crate::limits;
use crate::metrics::Metrics;
use crate::net::{Machine, Pipes, Resolver};
use crate::setup::Setup;
use crate::setup_error::SetupError;
use crate::shared::Shared;

/// The resolver, pipes, metrics and audit recorder that all instances share. Cheap to make and clone.
#[derive(Clone)]
pub struct Proxy(pub(crate) Arc<Shared>);

/// Why new connections are being refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotReady {
    #[error(transparent)]
    Audit(#[from] Unavailable),
    #[error("the proxy is out of file descriptors; raise its limit (ulimit -n)")]
    Descriptors,
    #[error("the proxy has used up its memory budget; raise --memory-budget")]
    Memory,
}

impl Proxy {
    /// The descriptor limit at this moment sets how many clients may be connected.
    /// Packs and zips wait to be scanned in unnamed files under `spool_folder`.
    pub fn new(recorder: Recorder, spool_folder: std::path::PathBuf) -> Self {
        let budget = Arc::new(Budget::new());
        Self(Arc::new(Shared {
            recorder,
            metrics: Metrics::new(),
            resolver: Resolver::default(),
            machine: Machine::default(),
            pipes: Pipes::new(&budget),
            budget,
            conversations: Conversations::default(),
            disk: DiskBudget::sharing(
                spool_folder,
                limits::SPOOLED_BYTES,
                egressd_audit::leaves_room_for_log,
            ),
            accept_is_failing: AtomicBool::new(false),
        }))
    }

    /// The smallest memory budget that leaves room for ordinary uploads.
    pub const LEAST_MEMORY_BUDGET: u64 = limits::LEAST_MEMORY_BYTES;

    pub fn instance(&self, setup: Setup) -> Result<ProxyInstance, SetupError> {
        if let Some(bytes) = setup.memory_budget {
            let bytes = bytes.max(Self::LEAST_MEMORY_BUDGET);
            (self.0.budget).set_memory(bytes.try_into().unwrap_or(usize::MAX));
        }
        ProxyInstance::new(self.0.clone(), setup)
    }

    /// Makes the address guard block a port of this machine on which egressd listens.
    pub fn protect(&self, listener: SocketAddr) {
        self.0.machine.add_listener(listener);
    }

    /// Makes the address guard block the admin port, which no policy can open.
    pub fn forbid(&self, admin: SocketAddr) {
        self.0.machine.set_admin(admin);
    }

    pub fn readiness(&self) -> Result<(), NotReady> {
        self.0.recorder.health()?;
        if self.0.accept_is_failing.load(Relaxed) || self.0.budget.is_out_of_descriptors() {
            return Err(NotReady::Descriptors);
        } else if self.0.budget.is_out_of_memory() {
            return Err(NotReady::Memory);
        }
        Ok(())
    }

    /// The metrics, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        self.0
            .metrics
            .render(&self.0.recorder.stats(), self.0.pipes.in_use())
            + &self.0.budget.metrics().unwrap_or_default()
    }
}
