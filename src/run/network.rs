//! The proxy of one run, serving the sockets that were made inside its sandbox.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use egressd_audit::Recorder;
use egressd_proxy::{Door, Proxy, Setup, Site};
use egressd_sandbox_launch::{Backlog, Doors};
use tokio::runtime::Runtime;

use super::publish::{Published, Relays};

/// Enough for any one command; each more would only slow the start.
const MAX_THREADS: usize = 4;
/// How long what the command sent just before its end has to get out, and to be recorded.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Network {
    site: Site,
    serving: Option<(Backlog, Relays)>,
    runtime: Runtime,
}

impl Network {
    pub(super) fn new(recorder: Recorder, setup: Setup, state: std::path::PathBuf) -> Result<Self> {
        // The launcher has started already, so the command keeps the caller's limit.
        crate::proxying::raise_descriptor_limit();
        let cores =
            rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count() as usize);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores.clamp(1, MAX_THREADS))
            .enable_all()
            .build()
            .context("cannot start the proxy")?;
        let site = {
            let _context = runtime.enter();
            Proxy::new(recorder, state).site(setup)?
        };
        Ok(Self {
            site,
            serving: None,
            runtime,
        })
    }

    pub(super) fn serve(&mut self, doors: Doors, published: Vec<Published>) -> io::Result<()> {
        let _context = self.runtime.enter();
        let backlog = doors.backlog()?;
        self.site.serve(doors.proxy, Door::Proxy)?;
        for listener in doors.host_ports.into_iter().chain([doors.captured]) {
            self.site.serve(listener, Door::Captured)?;
        }
        self.site.serve_names(doors.dns_udp, doors.dns_tcp)?;
        self.serving = Some((backlog, Relays::start(published, &Arc::new(doors.dialer))?));
        Ok(())
    }

    /// When this returns, every connection has been recorded.
    pub(super) fn close(self) {
        let Self {
            site,
            serving,
            runtime,
        } = self;
        runtime.block_on(async {
            if let Some((backlog, relays)) = serving {
                let last_connections = async {
                    while !backlog.is_empty() {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                    site.drain().await;
                    relays.drain().await;
                };
                let _ = tokio::time::timeout(LINGER, last_connections).await;
            }
            site.close().await;
        });
        runtime.shutdown_background();
    }
}
