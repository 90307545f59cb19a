//! The system calls behind seccomp's user notification.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use super::{check, set_filter};

/// Installs a filter that has a listener.
pub(crate) fn install(program: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    let install = |flags| set_filter(program, flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // From Linux 5.19, only a fatal signal ends the wait for a call that has been received.
    let fd = match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => install(0),
        outcome => outcome,
    }?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Has the caller and the listener hand one CPU back and forth. Linux 6.6.
pub(crate) fn wake_in_step(listener: BorrowedFd<'_>) -> io::Result<()> {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
    // SAFETY: this request takes its flags by value.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNC_WAKE_UP) }).map(drop)
}

pub(crate) fn receive(listener: BorrowedFd<'_>) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
    // SAFETY: the request's number holds the size of the structure that it fills.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut call) })?;
    Ok(call)
}

pub(crate) fn send(
    listener: BorrowedFd<'_>,
    mut response: libc::seccomp_notif_resp,
) -> io::Result<()> {
    let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
    // SAFETY: the request's number holds the size of the structure that it reads.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut response) }).map(drop)
}

pub(crate) fn check_id(listener: BorrowedFd<'_>, id: u64) -> io::Result<()> {
    let request = libc::SECCOMP_IOCTL_NOTIF_ID_VALID;
    // SAFETY: the kernel reads eight bytes.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const id) }).map(drop)
}

pub(crate) fn read_memory(thread: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote = libc::iovec {
        iov_base: ptr::without_provenance_mut(address as usize),
        iov_len: buffer.len(),
    };
    // SAFETY: the kernel writes only into the buffer; the other address is not of this process.
    let count = unsafe { libc::process_vm_readv(thread as i32, &local, 1, &remote, 1, 0) };
    check(count as libc::c_long).map(|count| count as usize)
}

pub(crate) fn add_fd(
    listener: BorrowedFd<'_>,
    id: u64,
    file: BorrowedFd<'_>,
    at: Option<i32>,
    close_on_exec: bool,
) -> io::Result<i32> {
    let addition = libc::seccomp_notif_addfd {
        id,
        flags: at.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
        srcfd: file.as_raw_fd() as u32,
        newfd: at.unwrap_or(0) as u32,
        newfd_flags: if close_on_exec {
            libc::O_CLOEXEC as u32
        } else {
            0
        },
    };
    let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
    // SAFETY: the request's number holds the size of the structure that it reads.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const addition) })
        .map(|fd| fd as i32)
}
