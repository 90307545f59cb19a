//! The state that a process has only once, however many sandboxes and clients it serves.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use egressd_audit::Recorder;
use egressd_payload::DiskBudget;
use tokio::sync::Semaphore;

use crate::metrics::Metrics;
use crate::net::{Machine, Pipes, Resolver};

pub(crate) struct Shared {
    pub(crate) recorder: Recorder,
    pub(crate) metrics: Metrics,
    pub(crate) resolver: Resolver,
    pub(crate) machine: Machine,
    pub(crate) pipes: Pipes,
    /// One permit for each byte of request bodies that wait to be scanned whole.
    pub(crate) gathering: Arc<Semaphore>,
    pub(crate) disk: DiskBudget,
    pub(crate) max_connections: i64,
    pub(crate) accept_is_failing: AtomicBool,
}

impl Shared {
    pub(crate) fn is_full(&self) -> bool {
        self.metrics.open_connections.get() >= self.max_connections
    }
}
