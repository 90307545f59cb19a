//! Opens the other end of a terminal that the command has made, which lies among the host's.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::{Answer, descriptor_field};
use crate::{Call, path_of};

/// The ioctl TIOCGPTPEER.
pub(super) fn open_peer(call: &Call) -> Result<Answer> {
    let [master, _, asked, ..] = call.arguments().map(|argument| argument as i32);
    // Only a master has an index.
    let index = || {
        let index = descriptor_field(call, master, "tty-index")?;
        let index = index.and_then(|index| index.parse::<u32>().ok());
        let is_ours = ["/dev/ptmx", "/dev/pts/ptmx"].map(Path::new);
        let is_ours = is_ours.contains(&path_of(call.place(master)?)?.as_path());
        index.filter(|_| is_ours).ok_or(Errno::NOTTY)
    };
    let (before, asked) = (index()?, OFlags::from_bits_retain(asked as u32));
    let flags = asked & (OFlags::ACCMODE | OFlags::NONBLOCK) | OFlags::NOCTTY | OFlags::CLOEXEC;
    let peer = rustix::fs::open(format!("/dev/pts/{before}"), flags, Mode::empty())?;
    // While this end is open its index is not given out again, so the caller's master is its own.
    if index()? != before {
        return Err(Errno::IO);
    }
    let fd = call.install(peer.as_fd(), None, asked.contains(OFlags::CLOEXEC))?;
    Ok(Answer::Return(fd.into()))
}
