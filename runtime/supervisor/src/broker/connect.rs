//! `connect`: to the proxy, to one of the sandbox's own servers, or to a socket that is listed.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use egressd_sandbox_launch::{Brokering, Mount, PROXY_ADDRESS};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;

use super::datagrams::DNS_PORT;
use super::sockets::{self, Kind, SocketId};
use super::{Answer, Broker, Destination, finish, lock, without_capabilities};
use crate::address::Address;
use crate::call::errno;
use crate::sock_diag::{self, FileId, Wanted};
use crate::view::by_descriptor;
use crate::{Call, path_of};

/// For a connection over loopback to arrive, which it does at once unless the listener is flooded.
const ARRIVAL: Duration = Duration::from_secs(10);
/// The length of the listener's queue.
const MAX_STRANGERS: usize = 4096;

/// A socket as the caller has it.
struct PendingConnect {
    at: (i32, SocketId),
    kind: Kind,
    copy: Option<OwnedFd>,
}

impl Broker {
    pub(super) fn connect(self: &Arc<Self>, call: Call) {
        let [fd, pointer, length, ..] = call.arguments();
        let asked = sockets::identify(&call, fd as i32)
            .and_then(|id| Ok((id, Address::read(&call, pointer, length)?)));
        let (id, address) = match asked {
            Ok(asked) => asked,
            Err(errno) => return call.fail(errno),
        };
        if let Some(outcome) = self.aim_stand_in(id, &address) {
            return finish(call, outcome.map(|()| Answer::Return(0)));
        }
        let mut known = lock(&self.sockets);
        let Some(&kind) = known.unconnected.get(id) else {
            return call.fail(Errno::ISCONN);
        };
        let (at, copy) = ((fd as i32, id), known.copies.remove(id));
        drop(known);
        self.start(call, PendingConnect { at, kind, copy }, address);
    }

    /// Gives back a call that is not for a TCP connection to the outside.
    pub(super) fn capture(self: &Arc<Self>, call: Call) -> Option<Call> {
        let [fd, pointer, length, ..] = call.arguments();
        let fd = fd as i32;
        if call.number() == libc::SYS_connect
            && let Ok(Address::Ip(address)) = Address::read(&call, pointer, length)
            && !is_local(address.ip())
            && let Some(kind) = sockets::tcp_kind(&call, fd)
            && let Ok(id) = sockets::identify(&call, fd)
            && lock(&self.sockets).connected.get(id).is_none()
        {
            let (at, copy) = ((fd, id), None);
            self.start(
                call,
                PendingConnect { at, kind, copy },
                Address::Ip(address),
            );
            return None;
        }
        Some(call)
    }

    fn start(self: &Arc<Self>, call: Call, held: PendingConnect, address: Address) {
        if let Err(errno) = self.workers.check_room() {
            return call.fail(errno);
        }
        let _ = self.in_background(move |broker| {
            let outcome = without_capabilities(|| broker.make(&call, held, &address));
            finish(call, outcome.map(|()| Answer::Return(0)));
        });
    }

    fn make(
        &self,
        call: &Call,
        PendingConnect { at, kind, copy }: PendingConnect,
        address: &Address,
    ) -> Result<()> {
        let with_socket = |connect: &dyn Fn(&OwnedFd) -> Result<()>| {
            let socket = self.hold(call, at, kind, copy)?;
            let (outcome, id) = (connect(&socket), sockets::id_of(&socket)?);
            let mut known = lock(&self.sockets);
            known.unconnected.remove(at.1);
            match outcome {
                Ok(()) | Err(Errno::INPROGRESS) => known.connected.insert(id, ()),
                Err(_) => known.unconnected.insert(id, kind),
            }
            outcome
        };
        match (kind, address) {
            (Kind::Tcp { is_ipv6 }, &Address::Ip(dialled)) if is_ipv6 == dialled.is_ipv6() => {
                if let Some(destination) = self.destination_of(dialled) {
                    return with_socket(&|socket| self.lead_out(socket, is_ipv6, destination));
                }
                let server = SocketAddr::new(loopback_for(dialled.ip()), dialled.port());
                self.check_own(&Wanted::Tcp(server))?;
                with_socket(&|socket| rustix::net::connect(socket, &server))
            }
            (Kind::Unix(_), Address::Abstract(name)) => {
                self.check_own(&Wanted::Abstract(name))?;
                let server = SocketAddrUnix::new_abstract_name(name)?;
                with_socket(&|socket| rustix::net::connect(socket, &server))
            }
            (Kind::Unix(_), Address::Path(path)) => {
                let file = self.find_server(call, path)?;
                let server = SocketAddrUnix::new(by_descriptor(&file))?;
                with_socket(&|socket| rustix::net::connect(socket, &server))
            }
            _ => Err(Errno::AFNOSUPPORT),
        }
    }

    /// `None` for what stays on this host.
    fn destination_of(&self, dialled: SocketAddr) -> Option<Destination> {
        let (address, port) = (loopback_for(dialled.ip()).to_canonical(), dialled.port());
        let dialled = SocketAddr::new(address, port);
        let is_host_port = address == Ipv4Addr::LOCALHOST && lock(&self.host_ports).contains(&port);
        if dialled == PROXY_ADDRESS.into() {
            Some(Destination::Proxy)
        } else if port == DNS_PORT && !matches!(self.brokering, Brokering::Capture) {
            Some(Destination::NameServer)
        } else {
            (is_host_port || !address.is_loopback()).then_some(Destination::Dialled(dialled))
        }
    }

    /// The file is held open from here on, so the path cannot come to mean another.
    fn find_server(&self, call: &Call, path: &Path) -> Result<OwnedFd> {
        let Brokering::OnHost { mounts, .. } = &self.brokering else {
            return Err(Errno::ACCESS);
        };
        let file = call.find(libc::AT_FDCWD, path)?.file;
        match mounts.covering(&path_of(&file)?) {
            Some((_, Mount::Socket)) => {}
            Some((_, Mount::Write)) => {
                self.check_own(&Wanted::File(FileId::of(call, &file)?))?;
            }
            _ => return Err(Errno::ACCESS),
        }
        Ok(file)
    }

    /// To the command, a server of the host's is not there.
    fn check_own(&self, wanted: &Wanted) -> Result<()> {
        let found = sock_diag::find(wanted)?;
        let own = lock(&self.listeners);
        let is_own = |id: &Option<SocketId>| id.is_some_and(|id| own.get(id).is_some());
        match !found.is_empty() && found.iter().all(is_own) {
            true => Ok(()),
            false => Err(Errno::CONNREFUSED),
        }
    }

    /// Connects `socket` to the listener, and hands the other end to the outlet.
    fn lead_out(&self, socket: &OwnedFd, is_ipv6: bool, destination: Destination) -> Result<()> {
        let entry = lock(&self.entry);
        let mut address = entry.local_addr().map_err(errno)?;
        if is_ipv6 {
            // It fails for a socket that is bound, and the connection then says so.
            let _ = rustix::net::sockopt::set_ipv6_v6only(socket, false);
            address.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
        }
        (0..MAX_STRANGERS).find(|_| entry.accept().is_err());
        match rustix::net::connect(socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(errno),
        }
        let source = SocketAddr::try_from(rustix::net::getsockname(socket)?)?;
        let source = SocketAddr::new(source.ip().to_canonical(), source.port());
        let stream = accept_from(&entry, source)?;
        drop(entry);
        self.outlet.admit(stream, destination);
        Ok(())
    }
}

fn accept_from(entry: &TcpListener, source: SocketAddr) -> Result<TcpStream> {
    let deadline = Instant::now() + ARRIVAL;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        match entry.accept().map_err(errno) {
            Ok((stream, peer)) if peer == source => return Ok(stream),
            Ok(_) | Err(Errno::CONNABORTED) => {}
            Err(Errno::AGAIN) => {
                let left = Timespec::try_from(left).ok();
                let _ =
                    rustix::event::poll(&mut [PollFd::new(entry, PollFlags::IN)], left.as_ref());
            }
            Err(errno) => return Err(errno),
        }
    }
    Err(Errno::TIMEDOUT)
}

fn is_local(address: IpAddr) -> bool {
    loopback_for(address).to_canonical().is_loopback()
}

/// To the kernel, the unspecified address is this host.
fn loopback_for(address: IpAddr) -> IpAddr {
    match (address, address.to_canonical()) {
        (_, plain) if !plain.is_unspecified() => address,
        (IpAddr::V4(_), _) => Ipv4Addr::LOCALHOST.into(),
        (_, IpAddr::V4(_)) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        _ => Ipv6Addr::LOCALHOST.into(),
    }
}
