//! What the rest of egressd holds: one [`Proxy`], and its instances.

mod instance;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use egressd_audit::{Recorder, Unavailable};
use egressd_payload::DiskBudget;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;

pub use instance::ProxyInstance;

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
}

impl Proxy {
    /// The descriptor limit at this moment sets how many clients may be connected.
    /// Packs and zips wait to be scanned in unnamed files under `spool_folder`.
    pub fn new(recorder: Recorder, spool_folder: std::path::PathBuf) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let usable = descriptors - limits::RESERVED_DESCRIPTORS.min(descriptors / 2);
        Self(Arc::new(Shared {
            recorder,
            metrics: Metrics::new(),
            resolver: Resolver::default(),
            machine: Machine::default(),
            pipes: Pipes::default(),
            gathering: Arc::new(Semaphore::new(limits::GATHERED_TOTAL_BYTES)),
            disk: DiskBudget::sharing(
                spool_folder,
                limits::SPOOLED_BYTES,
                egressd_audit::leaves_room_for_log,
            ),
            max_connections: (usable / 2).cast_signed(),
            accept_is_failing: AtomicBool::new(false),
        }))
    }

    pub fn instance(&self, setup: Setup) -> Result<ProxyInstance, SetupError> {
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
        if self.0.accept_is_failing.load(Relaxed) || self.0.is_full() {
            return Err(NotReady::Descriptors);
        }
        Ok(())
    }

    /// The metrics, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        self.0
            .metrics
            .render(&self.0.recorder.stats(), self.0.pipes.in_use())
    }
}
