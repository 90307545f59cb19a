//! `--publish`: connections to a port of the host's localhost, carried to a server in the sandbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use egressd_sandbox_launch::Dialer;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

/// Over all published ports. Further connections wait.
const MAX_CONNECTIONS: u32 = 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Mapping {
    host: u16,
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

impl Published {
    pub(super) fn changes_port(&self) -> bool {
        !(self.listener.local_addr()).is_ok_and(|address| address.port() == self.inside)
    }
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

/// The connections that are being carried.
pub struct Relays(Arc<Semaphore>);

impl Relays {
    pub fn start(published: Vec<Published>, dialer: &Arc<Dialer>) -> io::Result<Self> {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        for Published { listener, inside } in published {
            listener.set_nonblocking(true)?;
            tokio::spawn(accept(
                TcpListener::from_std(listener)?,
                inside,
                dialer.clone(),
                room.clone(),
            ));
        }
        Ok(Self(room))
    }

    /// Resolves when no connection is left.
    pub async fn drain(&self) {
        let _ = self.0.acquire_many(MAX_CONNECTIONS).await;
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

async fn carry(mut visitor: TcpStream, port: u16, dialer: &Dialer) -> io::Result<()> {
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
async fn connect(dialer: &Dialer, address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let socket = tokio::task::block_in_place(|| dialer.socket(address.is_ipv6()))?;
    let connecting = TcpSocket::from_std_stream(socket).connect(SocketAddr::new(address, port));
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await?
}
