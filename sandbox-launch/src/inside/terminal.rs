//! The sandbox's own terminal, made on its own /dev/pts so that programs can find it by name.

use std::os::fd::OwnedFd;

use rustix::pty::OpenptFlags;

use crate::error::During;
use crate::{Error, Layer};

/// Returns the master and the slave, which becomes this session's controlling terminal.
pub(super) fn open() -> Result<[OwnedFd; 2], Error> {
    let open = || {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = rustix::pty::openpt(flags)?;
        rustix::pty::unlockpt(&master)?;
        let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        rustix::process::ioctl_tiocsctty(&slave).map(|()| [master, slave])
    };
    open().during(Layer::Terminal, "opening a pseudo-terminal")
}
