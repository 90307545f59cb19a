//! Asks the kernel which sockets are at an address. The layouts are those of sock_diag(7).

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, StatxFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::Call;
use crate::address::field;

const HEADER_BYTES: usize = 16;
const MAX_REPLY_BYTES: usize = 32 << 10;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LISTENING: u32 = 1 << 10;
const LOOPBACK_INDEX: u32 = 1;
const SHOW_NAME_AND_FILE: u32 = 3;
const NAME_ATTRIBUTE: u16 = 0;
const FILE_ATTRIBUTE: u16 = 1;

/// A socket's inode number.
pub(crate) type SocketId = u64;

pub(crate) enum Wanted<'a> {
    Tcp(SocketAddr),
    Abstract(&'a [u8]),
    File(FileId),
}

/// A socket's file, as the kernel reports it. Files of different file systems share inode numbers.
#[derive(Clone, Copy)]
pub(crate) struct FileId([[u8; 4]; 2]);

impl FileId {
    pub(crate) fn of(call: &Call, file: &OwnedFd) -> Result<Self> {
        let found = rustix::fs::fstat(file)?;
        let device = file_system_of(call, file).unwrap_or(found.st_dev);
        // As the kernel writes it for itself.
        let device = rustix::fs::major(device) << 20 | rustix::fs::minor(device);
        Ok(Self([found.st_ino as u32, device].map(u32::to_ne_bytes)))
    }
}

/// The device number of the file's superblock, which on Btrfs and overlays is not what `stat` gives.
pub(crate) fn file_system_of(call: &Call, file: &OwnedFd) -> Option<u64> {
    let found = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok()?;
    let table = std::fs::read(format!("/proc/{}/mountinfo", call.thread())).ok()?;
    let (table, start) = (
        String::from_utf8_lossy(&table),
        format!("{} ", found.stx_mnt_id),
    );
    let line = table.lines().find(|line| line.starts_with(&start))?;
    let (major, minor) = line.split(' ').nth(2)?.split_once(':')?;
    Some(rustix::fs::makedev(
        major.parse().ok()?,
        minor.parse().ok()?,
    ))
}

/// Each socket that might take such a connection; `None` for one that no sandbox made.
pub(crate) fn find(wanted: &Wanted) -> Result<Vec<Option<SocketId>>> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let diag = rustix::net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    let mut found = Vec::new();
    let Wanted::Tcp(server) = wanted else {
        dump(&diag, &unix_request(LISTENING), |socket| {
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
        dump(&diag, &request, |socket| {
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

/// Whether a socket in the network namespace of `diag` is bound to this file.
pub(crate) fn is_bound(diag: &OwnedFd, file: FileId) -> Result<bool> {
    let mut is_found = false;
    dump(diag, &unix_request(u32::MAX), |socket| {
        is_found |= is_at(socket, &Wanted::File(file))?;
        Ok(())
    })?;
    Ok(is_found)
}

/// struct unix_diag_req: family, states, inode, what to show, cookie.
fn unix_request(states: u32) -> Vec<u8> {
    let family = u32::from_ne_bytes([libc::AF_UNIX as u8, 0, 0, 0]);
    let request = [family, states, 0, SHOW_NAME_AND_FILE, 0, 0];
    request.map(u32::to_ne_bytes).concat()
}

fn is_at(socket: &[u8], wanted: &Wanted) -> Result<bool> {
    Ok(match *wanted {
        Wanted::Abstract(name) => attribute(socket, NAME_ATTRIBUTE)?
            .is_some_and(|value| value.split_first() == Some((&0, name))),
        Wanted::File(file) => attribute(socket, FILE_ATTRIBUTE)? == Some(file.0.as_flattened()),
        Wanted::Tcp(_) => false,
    })
}

fn attribute(socket: &[u8], kind: u16) -> Result<Option<&[u8]>> {
    let mut attributes = socket.get(16..).ok_or(Errno::INVAL)?;
    while !attributes.is_empty() {
        let length = usize::from(u16::from_ne_bytes(field(attributes, 0)?));
        let value = attributes.get(4..length).ok_or(Errno::INVAL)?;
        if u16::from_ne_bytes(field(attributes, 2)?) == kind {
            return Ok(Some(value));
        }
        attributes = attributes
            .get(length.next_multiple_of(4)..)
            .unwrap_or_default();
    }
    Ok(None)
}

fn number(bytes: &[u8], at: usize) -> Result<u32> {
    field(bytes, at).map(u32::from_ne_bytes)
}

fn dump(socket: &OwnedFd, request: &[u8], mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let message = [
        &((HEADER_BYTES + request.len()) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        request,
    ];
    let kernel = netlink::SocketAddrNetlink::new(0, 0);
    // Once connected, it takes messages from nobody else.
    rustix::net::connect(socket, &kernel)?;
    rustix::net::send(socket, &message.concat(), SendFlags::empty())?;
    let mut reply = vec![0; MAX_REPLY_BYTES];
    loop {
        // The kernel writes each part while the one before is being read, so nothing waits.
        let (count, _) = rustix::net::recv(socket, &mut reply[..], RecvFlags::DONTWAIT)?;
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
