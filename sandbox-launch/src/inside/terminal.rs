//! The sandbox's own terminal, made on its own /dev/pts so that programs can find it by name.

use std::os::fd::OwnedFd;

use rustix::pty::OpenptFlags;

use crate::error::During;
use crate::{Error, Layer};

/// Returns the master and the slave, which becomes this session's controlling terminal.
pub(super) fn open() -> Result<[OwnedFd; 2], Error> {
    let [master, slave] = open_pair()?;
    rustix::process::ioctl_tiocsctty(&slave).during(Layer::Terminal, "taking it")?;
    Ok([master, slave])
}

/// The same, for another session to take.
pub(super) fn open_pair() -> Result<[OwnedFd; 2], Error> {
    let open = || {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = rustix::pty::openpt(flags)?;
        rustix::pty::unlockpt(&master)?;
        rustix::pty::ioctl_tiocgptpeer(&master, flags).map(|slave| [master, slave])
    };
    open().during(Layer::Terminal, "opening a pseudo-terminal")
}
