//! `run --ui`: the live page of one run, on loopback, with a token that ends with the run.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use egressd_dlp::Engine;
use egressd_policy::Channel;

use crate::terminal::notice;
use egressd_runtime::admin::{self, Listener, Page, Process, Token};
use egressd_runtime::sandbox::Host;

/// How often to try for a free port that is not also a `--host-port`.
const PORT_TRIES: usize = 8;

pub(super) struct Ui {
    listener: TcpListener,
    address: SocketAddr,
}

impl Ui {
    /// Port 0 is any that is free.
    pub(super) fn bind(port: u16, host_ports: &[u16]) -> Result<Self> {
        let mut tries = 0;
        loop {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .with_context(|| format!("cannot serve the live page on port {port}"))?;
            let address = listener.local_addr()?;
            if !host_ports.contains(&address.port()) {
                return Ok(Self { listener, address });
            }
            tries += 1;
            ensure!(
                tries < PORT_TRIES,
                "port {} cannot be both the live page's and a host port",
                address.port()
            );
        }
    }

    /// Call it before the command starts.
    pub(super) fn serve(self, host: &Host, engine: Engine) -> Result<Arc<Page>> {
        let (listener, token) = (Listener::Tcp(self.listener), Token::fresh()?);
        listener.hide_from(&host.proxy)?;
        let link = token.link(self.address);
        let process = Process {
            recorder: host.recorder.clone(),
            approvals: host.approvals.clone(),
        };
        let page = Page::of_run(&host.locations, process, engine.clone())?;
        let routes = (page.routes()).merge(admin::approval_routes(host.approvals.clone(), engine));
        // A runtime of its own, since the proxy's ends before the last events are written.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let serving = {
            let _context = runtime.enter();
            admin::start(listener, token, None, routes)?
        };
        let thread = std::thread::Builder::new().name("admin".into());
        thread.spawn(move || runtime.block_on(serving))?;
        host.approvals.offer(Channel::Admin);
        notice(format_args!("the live page is at {link}"));
        Ok(page)
    }
}
