//! Waiting on a few descriptors at once.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

/// Waits until one of `watched` is ready or has failed, or `timeout` has passed, and says which
/// are. An absent entry is never ready.
pub(crate) fn ready<const N: usize>(
    watched: [Option<(BorrowedFd<'_>, PollFlags)>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let present = watched.iter().flatten();
    let mut fds: Vec<_> = present
        .map(|&(fd, flags)| PollFd::from_borrowed_fd(fd, flags))
        .collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;
    let mut results = fds.iter().map(|fd| !fd.revents().is_empty());
    Ok(watched.map(|entry| entry.is_some() && results.next() == Some(true)))
}

pub(crate) fn readable(fd: BorrowedFd<'_>) -> Option<(BorrowedFd<'_>, PollFlags)> {
    Some((fd, PollFlags::IN))
}

pub(crate) fn writable(fd: BorrowedFd<'_>) -> Option<(BorrowedFd<'_>, PollFlags)> {
    Some((fd, PollFlags::OUT))
}
