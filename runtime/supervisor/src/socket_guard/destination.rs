//! Decides whether an address may be used, and pins down what it means.

use std::os::fd::OwnedFd;

use egressd_sandbox_launch::Mount;
use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use rustix::net::AddressFamily;

use super::{Socket, SocketGuard};
use crate::address::Address;
use crate::call::errno;
use crate::sock_diag::{FileId, file_system_of};
use crate::view::by_descriptor;
use crate::workers::without_capabilities;
use crate::{Call, path_of, sock_diag};

/// An address that has been checked, as this process must give it to the kernel.
#[derive(Default)]
pub(super) struct Destination {
    address: Vec<u8>,
    /// Held open, so that the address cannot come to mean another file.
    _file: Option<OwnedFd>,
}

impl Destination {
    pub(super) fn address(&self) -> &[u8] {
        &self.address
    }
}

impl SocketGuard {
    /// Any address but a path is looked up in the socket's own network namespace.
    pub(super) fn clear(
        &self,
        call: &Call,
        socket: &Socket,
        address: Vec<u8>,
    ) -> Result<Destination> {
        // This process owns the sandbox's user namespace, so it may address more than the kernel.
        let mut port_and_groups = address.iter().skip(4).take(8);
        if socket.family == AddressFamily::NETLINK && port_and_groups.any(|&byte| byte != 0) {
            return Err(Errno::PERM);
        }
        let (AddressFamily::UNIX, Ok(Address::Path(path))) =
            (socket.family, Address::parse(&address))
        else {
            let _file = None;
            return Ok(Destination { address, _file });
        };
        let file = without_capabilities(|| call.find(libc::AT_FDCWD, &path))?.file;
        self.check_file(call, &file)?;
        let family = (libc::AF_UNIX as u16).to_ne_bytes();
        Ok(Destination {
            address: [&family, by_descriptor(&file).as_bytes()].concat(),
            _file: Some(file),
        })
    }

    fn check_file(&self, call: &Call, file: &OwnedFd) -> Result<()> {
        let found = rustix::fs::fstat(file)?;
        if FileType::from_raw_mode(found.st_mode) != FileType::Socket {
            return Err(Errno::CONNREFUSED);
        }
        if self.rules.private_devices.contains(&found.st_dev) {
            return Ok(());
        }
        let initial = self.rules.initial_devices.as_ref();
        let is_new = |initial: &Vec<u64>| {
            file_system_of(call, file).is_some_and(|device| !initial.contains(&device))
        };
        if initial.is_some_and(is_new) {
            return Ok(());
        }
        let path = path_of(file)?;
        let is_the_hosts = || {
            rustix::fs::stat(&path)
                .is_ok_and(|there| (there.st_dev, there.st_ino) == (found.st_dev, found.st_ino))
        };
        match self.rules.places.covering(&path) {
            // The command may have mounted another socket there.
            Some((_, Mount::Socket)) if initial.is_none() || is_the_hosts() => Ok(()),
            Some((_, Mount::Write)) => {
                let inside = self.dialer.diagnostics().map_err(errno)?;
                // To the command, a server of the host's is not there, like one that has ended.
                sock_diag::is_bound(&inside, FileId::of(call, file)?)?
                    .then_some(())
                    .ok_or(Errno::CONNREFUSED)
            }
            _ => Err(Errno::ACCESS),
        }
    }
}
