//! The proxy instance of one sandbox, serving the sockets that were made inside it.

use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use egressd_proxy::{Acceptor, ListenerKind, ProxyInstance, Setup};
use egressd_sandbox_launch::{Backlog, Brokering, Layers, Listeners, Protection};
use egressd_supervisor::{Broker, Destination, Outlet, SocketGuard};
use tokio::runtime::Handle;

use super::Host;
use super::localhost::{PortOpener, listen_inside};
use super::publish::{Published, Relays};

/// How long what the command sent just before its end has to get out, and to be recorded.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Network {
    /// None once it is closed.
    instance: Option<ProxyInstance>,
    serving: Option<(Option<Backlog>, Relays)>,
    /// Where the sandbox needs one.
    pub(super) broker: Option<Arc<Broker>>,
    pub(super) socket_guard: Option<Arc<SocketGuard>>,
    /// None where the sandbox has no localhost of its own.
    pub(super) port_opener: Option<PortOpener>,
    runtime: Handle,
}

impl Network {
    pub(super) fn new(host: &Host, setup: Setup) -> Result<Self> {
        let _context = host.runtime.enter();
        Ok(Self {
            instance: Some(host.proxy.instance(setup)?),
            serving: None,
            broker: None,
            socket_guard: None,
            port_opener: None,
            runtime: host.runtime.clone(),
        })
    }

    pub(super) fn serve(
        &mut self,
        mut listeners: Listeners,
        layers: &Layers,
        host_ports: Vec<u16>,
        mut published: Vec<Published>,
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
            self.port_opener = Some(PortOpener {
                dialer: listeners.dialer.clone(),
                acceptor: Arc::new(instance.acceptor()),
                runtime: self.runtime.clone(),
            });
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
        if !layers.has(Protection::Namespaces) {
            // The command's servers are on the host's loopback already, and need their ports.
            published.retain(Published::changes_port);
        }
        self.serving = Some((backlog, Relays::start(published, &dialer)?));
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
            if let Some((backlog, relays)) = serving {
                let last_connections = async {
                    while backlog.as_ref().is_some_and(|backlog| !backlog.is_empty()) {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                    instance.drain().await;
                    relays.drain().await;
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
