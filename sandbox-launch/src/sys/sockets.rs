//! Socket calls that take an address and control messages as the bytes that another process gave.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::check;

/// `connect`, to an address of any family.
pub fn connect_raw(socket: BorrowedFd<'_>, address: &[u8]) -> io::Result<()> {
    let (pointer, length) = (address.as_ptr().cast(), address.len() as libc::socklen_t);
    // SAFETY: the kernel only reads, and no more than `length` bytes.
    check(unsafe { libc::connect(socket.as_raw_fd(), pointer, length) }).map(drop)
}

/// `sendmsg`. An empty `address` is none. `flags` must not have MSG_ZEROCOPY, with which the kernel
/// would go on reading `data` after the call.
pub fn send_raw(
    socket: BorrowedFd<'_>,
    address: &[u8],
    data: &[u8],
    control: &[u8],
    flags: i32,
) -> io::Result<usize> {
    let mut part = libc::iovec {
        iov_base: data.as_ptr().cast_mut().cast(),
        iov_len: data.len(),
    };
    // SAFETY: all zeroes is an empty message.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    if !address.is_empty() {
        message.msg_name = address.as_ptr().cast_mut().cast();
        message.msg_namelen = address.len() as _;
    }
    (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
    message.msg_control = control.as_ptr().cast_mut().cast();
    message.msg_controllen = control.len() as _;
    // SAFETY: the kernel only reads, and each pointer is valid for the length beside it.
    let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &raw const message, flags) };
    check(sent as libc::c_long).map(|sent| sent as usize)
}
