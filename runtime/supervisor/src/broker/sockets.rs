//! Making the command's sockets, and getting hold of one again when it is to be connected.
//!
//! A container may refuse pidfd_getfd, so a copy of each new socket is kept until its first use.
//! Where there is no copy, a new socket takes the old one's place.

use std::os::fd::{AsFd, OwnedFd};

use egressd_sandbox_launch::{Brokering, bind_to_loopback};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::recent::Recent;
use super::{Answer, Broker, descriptor_field, lock};
use crate::address::Address;
use crate::call::errno;
pub(super) use crate::sock_diag::SocketId;
use crate::view::by_descriptor;
use crate::{Call, path_of};

const MAX_COPIES: usize = 256;
/// An older socket that was never connected cannot be any more.
const MAX_KNOWN: usize = 32_768;
pub(super) const TYPE_MASK: i32 = 0xf;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Tcp { is_ipv6: bool },
    Unix(SocketType),
}

#[derive(Default)]
pub(super) struct Sockets {
    pub(super) unconnected: Recent<Kind, MAX_KNOWN>,
    /// Needed only in a network namespace, where the command makes its own sockets.
    pub(super) connected: Recent<(), MAX_KNOWN>,
    pub(super) copies: Recent<OwnedFd, MAX_COPIES>,
}

/// The socket behind the caller's descriptor, at the moment.
pub(super) fn identify(call: &Call, fd: i32) -> Result<SocketId> {
    // Not fstat, since a socket's file can have any inode number.
    let name = path_of(call.place(fd)?)?;
    let number = name.to_str().and_then(|name| name.strip_prefix("socket:["));
    let id = number.and_then(|number| number.strip_suffix(']')?.parse().ok());
    id.ok_or(Errno::NOTSOCK)
}

pub(super) fn id_of(socket: impl AsFd) -> Result<SocketId> {
    Ok(rustix::fs::fstat(socket)?.st_ino)
}

/// The kind of a socket that the command made, if it is TCP.
pub(super) fn tcp_kind(call: &Call, fd: i32) -> Option<Kind> {
    let (place, mut name) = (call.place(fd).ok()?, [0; 32]);
    let length = rustix::fs::getxattr(by_descriptor(&place), "system.sockprotoname", &mut name);
    match &name[..length.ok()?] {
        b"TCP\0" => Some(Kind::Tcp { is_ipv6: false }),
        b"TCPv6\0" => Some(Kind::Tcp { is_ipv6: true }),
        _ => None,
    }
}

/// Puts `socket` among the caller's descriptors, as `flags` of socket(2) ask.
pub(super) fn hand_over(call: &Call, socket: &OwnedFd, flags: i32) -> Result<i32> {
    rustix::io::ioctl_fionbio(socket, flags & libc::SOCK_NONBLOCK != 0)?;
    call.install(socket.as_fd(), None, flags & libc::SOCK_CLOEXEC != 0)
}

impl Broker {
    pub(super) fn socket(self: &std::sync::Arc<Self>, call: &Call) -> Result<Answer> {
        let [family, flags, protocol, ..] = call.arguments().map(|argument| argument as i32);
        if flags & !(TYPE_MASK | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) != 0 {
            return Err(Errno::INVAL);
        }
        let is_ipv6 = family == libc::AF_INET6;
        let kind = match (family, flags & TYPE_MASK, protocol) {
            (libc::AF_UNIX, libc::SOCK_STREAM, _) => Kind::Unix(SocketType::STREAM),
            // A datagram socket could name any other in sendmsg. This kind keeps messages apart too.
            (libc::AF_UNIX, libc::SOCK_SEQPACKET | libc::SOCK_DGRAM, _) => {
                Kind::Unix(SocketType::SEQPACKET)
            }
            (libc::AF_UNIX, ..) => return Err(Errno::SOCKTNOSUPPORT),
            (_, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Kind::Tcp { is_ipv6 },
            (_, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
                return self.stand_in(call, is_ipv6, flags);
            }
            (_, libc::SOCK_RAW, _) => return Err(Errno::PERM),
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        let socket = self.create(kind)?;
        let (id, fd) = (id_of(&socket)?, hand_over(call, &socket, flags)?);
        let mut sockets = lock(&self.sockets);
        sockets.unconnected.insert(id, kind);
        sockets.copies.insert(id, socket);
        Ok(Answer::Return(fd.into()))
    }

    fn create(&self, kind: Kind) -> Result<OwnedFd> {
        let new = |family, kind| rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None);
        match (kind, &self.brokering) {
            (Kind::Unix(kind), _) => new(AddressFamily::UNIX, kind),
            (Kind::Tcp { is_ipv6 }, Brokering::Capture) => {
                Ok(self.dialer.socket(is_ipv6).map_err(errno)?.into())
            }
            (Kind::Tcp { is_ipv6 }, _) => {
                let family = match is_ipv6 {
                    true => AddressFamily::INET6,
                    false => AddressFamily::INET,
                };
                let socket = new(family, SocketType::STREAM)?;
                // Only a capability undoes this, so no address that it binds exposes it.
                bind_to_loopback(socket.as_fd()).map_err(errno)?;
                Ok(socket)
            }
        }
    }

    /// Any address is harmless: Landlock judges a path, and TCP is tied to the loopback interface.
    pub(super) fn bind(&self, call: &Call) -> Result<Answer> {
        let [fd, pointer, length, ..] = call.arguments();
        let id = identify(call, fd as i32)?;
        if lock(&self.stand_ins).contains_key(&id) {
            return match Address::read(call, pointer, length)? {
                Address::Ip(address) if address.port() == 0 => Ok(Answer::Return(0)),
                _ => Err(Errno::ACCESS),
            };
        }
        // The copy would hold the port after the command has closed the socket.
        lock(&self.sockets).copies.remove(id);
        Ok(Answer::Proceed)
    }

    pub(super) fn listen(&self, call: &Call) -> Result<Answer> {
        let id = identify(call, call.arguments()[0] as i32)?;
        let mut sockets = lock(&self.sockets);
        sockets.copies.remove(id);
        sockets.unconnected.remove(id);
        lock(&self.listeners).insert(id, ());
        Ok(Answer::Proceed)
    }

    /// The socket `id`, which the caller has at `fd`, or else one that now stands there.
    pub(super) fn hold(
        &self,
        call: &Call,
        (fd, id): (i32, SocketId),
        kind: Kind,
        copy: Option<OwnedFd>,
    ) -> Result<OwnedFd> {
        let taken = || {
            call.descriptor(fd)
                .ok()
                .filter(|taken| id_of(taken) == Ok(id))
        };
        if let Some(socket) = copy.or_else(taken) {
            return Ok(socket);
        }
        let flags = descriptor_field(call, fd, "flags")?;
        let flags = flags.and_then(|flags| u32::from_str_radix(&flags, 8).ok());
        let flags = OFlags::from_bits_retain(flags.ok_or(Errno::BADF)?);
        let socket = self.create(kind)?;
        rustix::io::ioctl_fionbio(&socket, flags.contains(OFlags::NONBLOCK))?;
        call.install(socket.as_fd(), Some(fd), flags.contains(OFlags::CLOEXEC))?;
        Ok(socket)
    }
}
