//! A file's status as the kernel would write it into a caller's memory.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::check;

pub fn stat_bytes(file: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size_of::<libc::stat>()];
    // SAFETY: the buffer has the size of the structure, and the kernel needs no alignment.
    check(unsafe { libc::syscall(libc::SYS_fstat, file.as_raw_fd(), bytes.as_mut_ptr()) })?;
    Ok(bytes)
}

pub fn statx_bytes(file: BorrowedFd<'_>, mask: u32) -> io::Result<Vec<u8>> {
    const STATX_BYTES: usize = 256;
    let (mut bytes, flags) = (vec![0u8; STATX_BYTES], libc::AT_EMPTY_PATH);
    // SAFETY: the path ends in a NUL, and the buffer has the structure's fixed size.
    check(unsafe {
        libc::syscall(
            libc::SYS_statx,
            file.as_raw_fd(),
            c"".as_ptr(),
            flags,
            mask,
            bytes.as_mut_ptr(),
        )
    })?;
    Ok(bytes)
}
