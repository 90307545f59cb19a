//! The sockets through which a supervisor serves its sandbox.

use std::io;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::poll;
use crate::wire::{Channel, Errand};

/// Sockets that were made inside the sandbox's network namespace: its only ways in and out. Under
/// [`Brokering`](crate::Brokering), `captured` is the broker's; if that is on the host, anyone there
/// can reach the others, and they are not to be served.
#[non_exhaustive]
pub struct Listeners {
    /// Listens at [`PROXY_ADDRESS`](crate::PROXY_ADDRESS).
    pub proxy: TcpListener,
    /// Accepts TCP to every IPv4 address but the sandbox's own. SO_ORIGINAL_DST says which.
    pub captured: TcpListener,
    /// The sandbox's name server.
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    /// One for each of [`Plan::host_ports`](crate::Plan::host_ports), in order.
    pub host_ports: Vec<TcpListener>,
    pub dialer: Arc<Dialer>,
}

impl Listeners {
    pub fn backlog(&self) -> io::Result<Backlog> {
        let listeners = [&self.proxy, &self.captured]
            .into_iter()
            .chain(&self.host_ports);
        listeners
            .map(TcpListener::try_clone)
            .collect::<Result<_, _>>()
            .map(Backlog)
    }
}

/// The connections that wait to be accepted. A command may send something and end at once, so its
/// listeners are served until this is empty.
pub struct Backlog(Vec<TcpListener>);

impl Backlog {
    pub fn is_empty(&self) -> bool {
        let waits = |entry: &TcpListener| {
            poll::ready([poll::readable(entry.as_fd())], Some(Duration::ZERO))
        };
        self.0
            .iter()
            .all(|entry| !matches!(waits(entry), Ok([true])))
    }
}

/// Has the sandbox's first process make sockets and mounts in its namespaces.
pub struct Dialer(pub(crate) Mutex<Channel>);

impl Dialer {
    /// An unconnected, non-blocking TCP socket inside the sandbox.
    pub fn socket(&self, ipv6: bool) -> io::Result<TcpStream> {
        self.make(&Errand::TcpSocket { ipv6 }).map(TcpStream::from)
    }

    /// A sock_diag socket, which lists the sandbox's sockets and none of the host's.
    pub fn diagnostics(&self) -> io::Result<OwnedFd> {
        self.make(&Errand::DiagnosticsSocket)
    }

    /// Has the file at `source`, relative to the [held store](crate::Mounts::set_held_store), stand
    /// in for the one at `path`, until the host replaces that.
    pub fn show(&self, path: &Path, source: &Path) -> io::Result<()> {
        let (path, source) = (path.into(), source.into());
        self.send(&Errand::Show { path, source }).map(drop)
    }

    /// Takes back a [`Self::show`].
    pub fn withdraw(&self, path: &Path) -> io::Result<()> {
        self.send(&Errand::Withdraw(path.into())).map(drop)
    }

    fn make(&self, errand: &Errand) -> io::Result<OwnedFd> {
        self.send(errand)?
            .ok_or_else(|| io::Error::other("the sandbox made no socket"))
    }

    fn send(&self, errand: &Errand) -> io::Result<Option<OwnedFd>> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(errand, &[])?;
        match channel.receive::<i32>()?.ok_or(io::ErrorKind::BrokenPipe)? {
            (0, mut fds) => Ok(fds.pop()),
            (errno, _) => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}
