//! A real UDP socket can send anywhere, by an address that no filter sees. So the command gets a
//! stand-in: one end of a socket pair, with the sandbox's name server at the other.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::sockets::{self, SocketId, TYPE_MASK};
use super::{Answer, Broker, lock};
use crate::Call;
use crate::address::{self, Address};

pub(super) const DNS_PORT: u16 = 53;
const MAX_QUERY_BYTES: usize = 4096;

/// The server that each stand-in was last aimed at.
pub(super) type StandIns = HashMap<SocketId, SocketAddr>;

fn new_pair() -> Result<(OwnedFd, OwnedFd)> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)
}

/// `socketpair` for datagrams, either end of which could send to any of the host's sockets.
pub(super) fn pair(call: &Call) -> Result<Answer> {
    let [_, flags, _, pointer, ..] = call.arguments();
    if flags as i32 & TYPE_MASK != libc::SOCK_DGRAM {
        return Err(Errno::SOCKTNOSUPPORT);
    }
    call.write(pointer, &[0xff; 8])?;
    let (first, second) = new_pair()?;
    let first = sockets::hand_over(call, &first, flags as i32)?;
    let second = sockets::hand_over(call, &second, flags as i32)?;
    call.write(
        pointer,
        [first, second].map(i32::to_ne_bytes).as_flattened(),
    )?;
    Ok(Answer::Return(0))
}

impl Broker {
    pub(super) fn stand_in(
        self: &Arc<Self>,
        call: &Call,
        is_ipv6: bool,
        flags: i32,
    ) -> Result<Answer> {
        self.workers.check_room()?;
        let (ours, theirs) = new_pair()?;
        let id = sockets::id_of(&theirs)?;
        // The thread forgets the entry once `theirs` is closed, which is after it has been made.
        self.in_background(move |broker| {
            broker.answer_queries(&ours);
            lock(&broker.stand_ins).remove(&id);
        })?;
        let server = SocketAddr::new(loopback(is_ipv6), DNS_PORT);
        lock(&self.stand_ins).insert(id, server);
        let fd = sockets::hand_over(call, &theirs, flags)?;
        Ok(Answer::Return(fd.into()))
    }

    fn answer_queries(&self, socket: &OwnedFd) {
        let mut query = [0; MAX_QUERY_BYTES];
        let flags = RecvFlags::empty();
        while let Ok((length @ 1.., _)) =
            rustix::io::retry_on_intr(|| rustix::net::recv(socket, &mut query, flags))
        {
            if let Some(answer) = self.outlet.answer(&query[..length]) {
                let _ =
                    rustix::net::send(socket, &answer, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            }
        }
    }

    /// `None` unless the socket is a stand-in.
    pub(super) fn aim_stand_in(&self, id: SocketId, address: &Address) -> Option<Result<()>> {
        let mut stand_ins = lock(&self.stand_ins);
        let server = stand_ins.get_mut(&id)?;
        Some(match *address {
            Address::Ip(address) if address.port() == DNS_PORT => {
                *server = address;
                Ok(())
            }
            _ => Err(Errno::NETUNREACH),
        })
    }

    /// Resolvers check where an answer came from. Nothing is guarded here: these calls can reach
    /// only the peer that the socket has.
    pub(super) fn keep_up_appearance(&self, call: &Call) -> Result<Answer> {
        let arguments = call.arguments();
        if lock(&self.stand_ins).is_empty() {
            return Ok(Answer::Proceed);
        }
        let found = sockets::identify(call, arguments[0] as i32).ok();
        let found = found.and_then(|id| Some((id, *lock(&self.stand_ins).get(&id)?)));
        let Some((id, server)) = found else {
            return Ok(Answer::Proceed);
        };
        match call.number() {
            libc::SYS_sendto => {
                let address = Address::read(call, arguments[4], arguments[5])?;
                self.aim_stand_in(id, &address).transpose()?;
            }
            // The kernel leaves the address alone, since the real sender has none.
            libc::SYS_recvfrom => _ = fill(call, arguments[4], arguments[5], server)?,
            libc::SYS_recvmsg => {
                let mut name = [0; 8];
                call.read(arguments[1], &mut name)?;
                if let pointer @ 1.. = u64::from_ne_bytes(name) {
                    fill(call, pointer, arguments[1].wrapping_add(8), server)?;
                }
            }
            _ => {
                let own = SocketAddr::new(loopback(server.is_ipv6()), 0);
                let length = fill(call, arguments[1], arguments[2], own)?;
                call.write(arguments[2], &length.to_ne_bytes())?;
                return Ok(Answer::Return(0));
            }
        }
        Ok(Answer::Proceed)
    }
}

fn loopback(is_ipv6: bool) -> std::net::IpAddr {
    match is_ipv6 {
        true => Ipv6Addr::LOCALHOST.into(),
        false => Ipv4Addr::LOCALHOST.into(),
    }
}

/// Writes as much of `address` as the number at `room` allows, and returns its whole length.
fn fill(call: &Call, pointer: u64, room: u64, address: SocketAddr) -> Result<u32> {
    let (bytes, mut limit) = (address::encode(address), [0; 4]);
    call.read(room, &mut limit)?;
    let limit = u32::from_ne_bytes(limit) as usize;
    call.write(pointer, &bytes[..bytes.len().min(limit)])?;
    Ok(bytes.len() as u32)
}
