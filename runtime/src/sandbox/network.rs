//! The proxy instance of one sandbox, serving the sockets that were made inside it.

use std::io;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use egressd_dlp::Engine;
use egressd_policy::Policy;
use egressd_proxy::{Acceptor, Authority, ListenerKind, ProxyInstance, Setup};
use egressd_sandbox_launch::{
    Backlog, Brokering, Layers, Listeners, Mounts, Protection, Variables,
};
use egressd_supervisor::{Broker, Destination, Outlet, SocketGuard};
use tokio::runtime::Handle;

use super::localhost::{PortOpener, listen_inside};
use super::publish::{Published, Publisher};
use super::{Host, Secrets, users_roots};
use crate::{mcp, proxying};

/// How long what the command sent just before its end has to get out, and to be recorded.
const LINGER: Duration = Duration::from_secs(1);

/// What it takes to find the roots that the user's tools trust.
type UsersFiles = Arc<(Variables, Mounts)>;

/// What stays of the proxy's set-up when the policy changes.
pub(super) struct SetupParts {
    pub(super) host: Host,
    pub(super) engine: Engine,
    pub(super) workspace: PathBuf,
    pub(super) authority: Option<(Arc<Authority>, UsersFiles)>,
    pub(super) mcp: Arc<mcp::Guards>,
    /// The names of the credentials that this sandbox goes without.
    pub(super) left_out: Vec<String>,
}

impl SetupParts {
    fn setup(&self, policy: &Arc<Policy>, secrets: &Secrets) -> Result<Setup> {
        let (engine, workspace) = (self.engine.clone(), Some(self.workspace.clone()));
        let setup = proxying::setup(policy.clone(), engine, workspace, &self.host.locations)?;
        let held = secrets.credentials.iter().map(|(held, _)| held.clone());
        let held = held.filter(|held| self.left_out.iter().all(|name| name != held.name()));
        let setup = self
            .host
            .approvals
            .attach(setup.credentials(held.collect()));
        let mut setup = self.mcp.journal.follow(setup);
        if let Some((authority, user)) = self.authority.clone() {
            setup = (setup.authority(authority))
                .read_roots_with(move || users_roots::read(&user.0, &user.1));
        }
        let setup = setup.mcp_files(Arc::new(self.mcp.files.clone()));
        Ok(setup.service(mcp::inner::serve(self.mcp.clone())))
    }
}

pub(super) struct Network {
    parts: SetupParts,
    /// None once it is closed.
    instance: Option<ProxyInstance>,
    serving: Option<(Option<Backlog>, Publisher)>,
    /// Where the sandbox needs one.
    pub(super) broker: Option<Arc<Broker>>,
    pub(super) socket_guard: Option<Arc<SocketGuard>>,
    pub(super) port_opener: Option<PortOpener>,
    runtime: Handle,
}

impl Network {
    pub(super) fn new(parts: SetupParts, policy: &Arc<Policy>, secrets: &Secrets) -> Result<Self> {
        let runtime = parts.host.runtime.clone();
        let _context = runtime.enter();
        Ok(Self {
            instance: Some(parts.host.proxy.instance(parts.setup(policy, secrets)?)?),
            parts,
            serving: None,
            broker: None,
            socket_guard: None,
            port_opener: None,
            runtime: runtime.clone(),
        })
    }

    pub(super) fn leave_out(
        &mut self,
        names: Vec<String>,
        policy: &Arc<Policy>,
        secrets: &Secrets,
    ) -> Result<()> {
        self.parts.left_out = names;
        match self.parts.left_out.is_empty() {
            true => Ok(()),
            false => self.reload(policy, secrets),
        }
    }

    pub(super) fn reload(&self, policy: &Arc<Policy>, secrets: &Secrets) -> Result<()> {
        let _context = self.runtime.enter();
        if let Some(instance) = &self.instance {
            instance.reload(self.parts.setup(policy, secrets)?)?;
        }
        Ok(())
    }

    pub(super) fn open_sockets(&self) -> usize {
        self.instance
            .as_ref()
            .map_or(0, ProxyInstance::open_sockets)
    }

    pub(super) fn publisher(&self) -> Option<Publisher> {
        self.serving.as_ref().map(|(_, it)| it.clone())
    }

    pub(super) fn serve(
        &mut self,
        mut listeners: Listeners,
        layers: &Layers,
        host_ports: Vec<u16>,
        published: Vec<Published>,
    ) -> io::Result<()> {
        let _context = self.runtime.enter();
        let instance = self.instance.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        // There, any user could reach a listener.
        let is_on_host = matches!(layers.brokering, Some(Brokering::OnHost { .. }));
        if !is_on_host && layers.has(Protection::Namespaces) {
            // The kernel may have no IPv6.
            let six =
                |&port| listen_inside(&listeners.dialer, Ipv6Addr::LOCALHOST.into(), port).ok();
            let sixes: Vec<_> = host_ports.iter().filter_map(six).collect();
            listeners.host_ports.extend(sixes);
            let (dialer, acceptor) = (listeners.dialer.clone(), Arc::new(instance.acceptor()));
            self.port_opener = Some(PortOpener::Listening(
                dialer,
                acceptor,
                self.runtime.clone(),
            ));
        }
        let backlog = (!is_on_host).then(|| listeners.backlog()).transpose()?;
        if !is_on_host {
            instance.serve(listeners.proxy, ListenerKind::Proxy)?;
            for listener in listeners.host_ports {
                instance.serve(listener, ListenerKind::Captured)?;
            }
            instance.serve_names(listeners.dns_udp, listeners.dns_tcp)?;
        }
        let dialer = listeners.dialer;
        self.socket_guard =
            (layers.socket_rules.clone()).map(|rules| SocketGuard::new(rules, dialer.clone()));
        self.broker = match layers.brokering.clone() {
            Some(work) => {
                let (entry, outlet) = (listeners.captured, ToProxy(instance.acceptor()));
                Some(Broker::new(
                    work,
                    entry,
                    host_ports,
                    dialer.clone(),
                    outlet,
                )?)
            }
            None if layers.has(Protection::Namespaces) => {
                instance.serve(listeners.captured, ListenerKind::Captured)?;
                None
            }
            None => None,
        };
        if is_on_host {
            self.port_opener = self.broker.clone().map(PortOpener::Brokered);
        }
        let publisher = Publisher::new(dialer, layers.has(Protection::Namespaces));
        published
            .into_iter()
            .try_for_each(|it| publisher.serve(it))?;
        self.serving = Some((backlog, publisher));
        Ok(())
    }

    /// When this returns, every connection has been recorded.
    pub(super) fn close(&mut self) {
        let Some(instance) = self.instance.take() else {
            return;
        };
        self.port_opener = None;
        let serving = self.serving.take();
        // Unlike `block_on`, this also returns if the runtime has been shut down.
        let (closing, closed) = std::sync::mpsc::channel::<()>();
        self.runtime.spawn(async move {
            let _closing = closing;
            if let Some((backlog, publisher)) = serving {
                publisher.stop_accepting();
                let last_connections = async {
                    while backlog.as_ref().is_some_and(|backlog| !backlog.is_empty()) {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                    instance.drain().await;
                    publisher.drain().await;
                };
                let _ = tokio::time::timeout(LINGER, last_connections).await;
            }
            instance.close().await;
        });
        let _ = closed.recv();
    }
}

struct ToProxy(Acceptor);

impl Outlet for ToProxy {
    fn admit(&self, stream: std::net::TcpStream, destination: Destination) {
        match destination {
            Destination::Proxy => self.0.admit(stream, None),
            Destination::Dialled(address) => self.0.admit(stream, Some(address)),
            Destination::NameServer => self.0.admit_lookups(stream),
        }
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        self.0.answer(query)
    }
}
