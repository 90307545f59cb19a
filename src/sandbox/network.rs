//! The proxy site of one sandbox, serving the sockets that were made inside it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use egressd_proxy::{Door, Setup, Site};
use egressd_sandbox_launch::{Backlog, Doors};
use tokio::runtime::Handle;

use super::Host;
use super::publish::{Published, Relays};

/// How long what the command sent just before its end has to get out, and to be recorded.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Network {
    /// None once it is closed.
    site: Option<Site>,
    serving: Option<(Backlog, Relays)>,
    runtime: Handle,
}

impl Network {
    pub(super) fn new(host: &Host, setup: Setup) -> Result<Self> {
        let _context = host.runtime.enter();
        Ok(Self {
            site: Some(host.proxy.site(setup)?),
            serving: None,
            runtime: host.runtime.clone(),
        })
    }

    pub(super) fn serve(&mut self, doors: Doors, published: Vec<Published>) -> io::Result<()> {
        let _context = self.runtime.enter();
        let site = self.site.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let backlog = doors.backlog()?;
        site.serve(doors.proxy, Door::Proxy)?;
        for listener in doors.host_ports.into_iter().chain([doors.captured]) {
            site.serve(listener, Door::Captured)?;
        }
        site.serve_names(doors.dns_udp, doors.dns_tcp)?;
        self.serving = Some((backlog, Relays::start(published, &Arc::new(doors.dialer))?));
        Ok(())
    }

    /// When this returns, every connection has been recorded.
    pub(super) fn close(&mut self) {
        let Some(site) = self.site.take() else {
            return;
        };
        self.runtime.block_on(async {
            if let Some((backlog, relays)) = self.serving.take() {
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
    }
}
