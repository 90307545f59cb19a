//! `--publish`: connections to a port of the host's localhost, carried to a server in the sandbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use egressd_sandbox_launch::Dialer;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// Over all published ports. Further connections wait.
const MAX_CONNECTIONS: u32 = 1024;
const MAX_PORTS: usize = 200;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mapping {
    /// With 0, a free one is taken.
    pub host: u16,
    pub inside: u16,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, inside) = text.split_once(':').unwrap_or((text, text));
        let port = |text: &str| {
            text.parse()
                .map(NonZeroU16::get)
                .map_err(|_| "write PORT or HOST_PORT:PORT")
        };
        Ok(Self {
            host: port(host)?,
            inside: port(inside)?,
        })
    }
}

pub struct Published {
    listener: std::net::TcpListener,
    inside: u16,
}

pub fn bind(mappings: &[Mapping]) -> Result<Vec<Published>> {
    let bind = |&Mapping { host, inside }| {
        let listener =
            std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, host)).with_context(|| {
                format!(
                    "cannot publish on port {host} (--publish OTHER_PORT:{inside} takes another)"
                )
            })?;
        Ok(Published { listener, inside })
    };
    mappings.iter().map(bind).collect()
}

/// A sandbox's published ports. Cheap to clone.
#[derive(Clone)]
pub struct Publisher {
    dialer: Arc<Dialer>,
    has_own_network: bool,
    room: Arc<Semaphore>,
    /// `None` once the sandbox has ended.
    accepting: Arc<Mutex<Option<JoinSet<()>>>>,
    runtime: Handle,
}

impl Publisher {
    pub(super) fn new(dialer: Arc<Dialer>, has_own_network: bool) -> Self {
        Self {
            dialer,
            has_own_network,
            room: Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)),
            accepting: Arc::new(Mutex::new(Some(JoinSet::new()))),
            runtime: Handle::current(),
        }
    }

    /// Gives the host's port.
    pub fn publish(&self, mapping: Mapping) -> Result<u16> {
        if !self.has_own_network && [0, mapping.inside].contains(&mapping.host) {
            return Ok(mapping.inside);
        }
        let published = bind(&[mapping])?.remove(0);
        let port = published.listener.local_addr()?.port();
        self.serve(published)?;
        Ok(port)
    }

    pub(super) fn serve(&self, Published { listener, inside }: Published) -> io::Result<()> {
        // The command's servers are on the host's loopback already, and need their ports.
        if !self.has_own_network && listener.local_addr()?.port() == inside {
            return Ok(());
        }
        let (_context, mut accepting) = (self.runtime.enter(), self.accepting.lock());
        let accepting = accepting.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        if accepting.len() >= MAX_PORTS {
            return Err(io::Error::other(format!(
                "{MAX_PORTS} ports are published already"
            )));
        }
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        accepting.spawn(accept(
            listener,
            inside,
            self.dialer.clone(),
            self.room.clone(),
        ));
        Ok(())
    }

    pub(super) fn stop_accepting(&self) {
        *self.accepting.lock() = None;
    }

    /// Resolves when no connection is left.
    pub(super) async fn drain(&self) {
        let _ = self.room.acquire_many(MAX_CONNECTIONS).await;
    }
}

async fn accept(listener: TcpListener, port: u16, dialer: Arc<Dialer>, room: Arc<Semaphore>) {
    loop {
        let Ok((visitor, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let Ok(place) = room.clone().acquire_owned().await else {
            return;
        };
        let dialer = dialer.clone();
        tokio::spawn(async move {
            let _ = carry(visitor, port, &dialer).await;
            drop(place);
        });
    }
}

async fn carry(mut visitor: TcpStream, port: u16, dialer: &Arc<Dialer>) -> io::Result<()> {
    // A server that was told "localhost" may have taken either address.
    let mut server = match connect(dialer, Ipv4Addr::LOCALHOST.into(), port).await {
        Ok(server) => server,
        Err(_) => connect(dialer, Ipv6Addr::LOCALHOST.into(), port).await?,
    };
    visitor.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut visitor, &mut server)
        .await
        .map(drop)
}

#[allow(
    clippy::disallowed_methods,
    reason = "this socket leads into the sandbox, not out of it"
)]
async fn connect(dialer: &Arc<Dialer>, address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let dialer = dialer.clone();
    let socket = tokio::task::spawn_blocking(move || dialer.socket(address.is_ipv6())).await??;
    let connecting = TcpSocket::from_std_stream(socket).connect(SocketAddr::new(address, port));
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await?
}
