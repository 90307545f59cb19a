//! What the sandboxes of one process share.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use egressd_audit::Recorder;
use egressd_policy::Policy;
use egressd_proxy::Proxy;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::approvals::Approvals;
use crate::locations::Locations;

/// Enough for any one command; each more would only slow the start.
const MAX_THREADS: usize = 4;

#[derive(Clone)]
pub struct Host {
    pub locations: Locations,
    pub recorder: Recorder,
    pub proxy: Proxy,
    pub approvals: Approvals,
    pub runtime: Handle,
}

impl Host {
    /// For a process with one sandbox, whose launcher has started. The runtime is the caller's
    /// to keep.
    pub fn start(
        recorder: Recorder,
        policy: &Arc<Policy>,
        locations: &Locations,
    ) -> Result<(Self, Runtime)> {
        // The launcher has started already, so the command keeps the caller's limit.
        crate::proxying::raise_descriptor_limit();
        let cores =
            rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count() as usize);
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores.clamp(1, MAX_THREADS))
            .enable_all()
            .build()
            .context("cannot start the proxy")?;
        let host = {
            let _context = runtime.enter();
            Self {
                locations: locations.clone(),
                proxy: Proxy::new(recorder.clone(), locations.state_dir()?),
                approvals: Approvals::new(recorder.clone(), policy, locations)?,
                recorder,
                runtime: runtime.handle().clone(),
            }
        };
        Ok((host, runtime))
    }
}
