//! The state that a process has only once, however many sandboxes and clients it serves.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use egressd_audit::Recorder;
use egressd_payload::DiskBudget;

use crate::budget::Budget;
use crate::conversations::Conversations;
use crate::metrics::Metrics;
use crate::net::{Machine, Pipes, Resolver};

pub(crate) struct Shared {
    pub(crate) recorder: Recorder,
    pub(crate) metrics: Metrics,
    pub(crate) resolver: Resolver,
    pub(crate) machine: Machine,
    pub(crate) pipes: Pipes,
    pub(crate) budget: Arc<Budget>,
    pub(crate) conversations: Conversations,
    pub(crate) disk: DiskBudget,
    pub(crate) accept_is_failing: AtomicBool,
}
