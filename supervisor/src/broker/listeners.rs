//! Asks the kernel which sockets listen at an address. The layouts are those of sock_diag(7).

use std::net::{IpAddr, SocketAddr};

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::address::field;
use super::recent::Recent;
use super::sockets::SocketId;

/// A server that the command started this many servers ago can no longer be reached.
const MAX_OWN: usize = 65_536;
const HEADER_BYTES: usize = 16;
const MAX_REPLY_BYTES: usize = 32 << 10;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LISTENING: u32 = 1 << 10;
const LOOPBACK_INDEX: u32 = 1;
const SHOW_NAME_AND_FILE: u32 = 3;
const NAME_ATTRIBUTE: u16 = 0;
const FILE_ATTRIBUTE: u16 = 1;

pub(super) type OwnListeners = Recent<(), MAX_OWN>;

pub(super) enum Wanted<'a> {
    Tcp(SocketAddr),
    Abstract(&'a [u8]),
    /// The inode number of a socket's file.
    File(u64),
}

/// Each socket that might take such a connection; `None` for one that no sandbox made.
pub(super) fn find(wanted: &Wanted) -> Result<Vec<Option<SocketId>>> {
    let mut found = Vec::new();
    let Wanted::Tcp(server) = wanted else {
        // struct unix_diag_req: family, states, inode, what to show, cookie.
        let family = u32::from_ne_bytes([libc::AF_UNIX as u8, 0, 0, 0]);
        let request = [family, LISTENING, 0, SHOW_NAME_AND_FILE, 0, 0].map(u32::to_ne_bytes);
        dump(request.as_flattened(), |socket| {
            if is_at(socket, wanted)? {
                found.push(Some(number(socket, 4)?.into()));
            }
            Ok(())
        })?;
        return Ok(found);
    };
    for family in [libc::AF_INET, libc::AF_INET6] {
        // struct inet_diag_req_v2: family, protocol, states, and a socket's id, its port first.
        let mut request = [0; 56];
        request[..2].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8]);
        request[4..8].copy_from_slice(&LISTENING.to_ne_bytes());
        request[8..10].copy_from_slice(&server.port().to_be_bytes());
        dump(&request, |socket| {
            let address = match family {
                libc::AF_INET => IpAddr::from(field::<4>(socket, 8)?),
                _ => IpAddr::from(field::<16>(socket, 8)?).to_canonical(),
            };
            let is_there = address.is_unspecified() || address == server.ip().to_canonical();
            if is_there && u16::from_be_bytes(field(socket, 4)?) == server.port() {
                let is_tied = number(socket, 40)? == LOOPBACK_INDEX;
                found.push(is_tied.then_some(number(socket, 68)?.into()));
            }
            Ok(())
        })?;
    }
    Ok(found)
}

fn is_at(socket: &[u8], wanted: &Wanted) -> Result<bool> {
    let mut attributes = socket.get(16..).ok_or(Errno::INVAL)?;
    while !attributes.is_empty() {
        let length = usize::from(u16::from_ne_bytes(field(attributes, 0)?));
        let value = attributes.get(4..length).ok_or(Errno::INVAL)?;
        match (u16::from_ne_bytes(field(attributes, 2)?), wanted) {
            (NAME_ATTRIBUTE, Wanted::Abstract(name)) => {
                return Ok(value.split_first() == Some((&0, name)));
            }
            (FILE_ATTRIBUTE, &Wanted::File(inode)) => return Ok(number(value, 0)? == inode as u32),
            _ => {}
        }
        attributes = attributes
            .get(length.next_multiple_of(4)..)
            .unwrap_or_default();
    }
    Ok(false)
}

fn number(bytes: &[u8], at: usize) -> Result<u32> {
    field(bytes, at).map(u32::from_ne_bytes)
}

fn dump(request: &[u8], mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let socket = rustix::net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    let message = [
        &((HEADER_BYTES + request.len()) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        request,
    ];
    let kernel = netlink::SocketAddrNetlink::new(0, 0);
    // Once connected, it takes messages from nobody else.
    rustix::net::connect(&socket, &kernel)?;
    rustix::net::send(&socket, &message.concat(), SendFlags::empty())?;
    let mut reply = vec![0; MAX_REPLY_BYTES];
    loop {
        // The kernel writes each part while the one before is being read, so nothing waits.
        let (count, _) = rustix::net::recv(&socket, &mut reply[..], RecvFlags::DONTWAIT)?;
        let mut messages = &reply[..count];
        while !messages.is_empty() {
            let length = number(messages, 0)? as usize;
            let body = messages.get(HEADER_BYTES..length).ok_or(Errno::INVAL)?;
            match i32::from(u16::from_ne_bytes(field(messages, 4)?)) {
                libc::NLMSG_DONE if number(body, 0)? == 0 => return Ok(()),
                libc::NLMSG_DONE | libc::NLMSG_ERROR => return Err(Errno::OPNOTSUPP),
                _ => each(body)?,
            }
            messages = messages
                .get(length.next_multiple_of(4)..)
                .unwrap_or_default();
        }
    }
}
