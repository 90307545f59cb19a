//! Calls that a sandbox refuses, made so that a self-test can see it refuse them.

use std::ffi::CStr;
use std::io;

use super::check;

/// Leaks the ring's descriptor: the caller is about to exit.
pub(crate) fn make_io_uring() -> io::Result<()> {
    // struct io_uring_params.
    let mut parameters = [0u64; 15];
    // SAFETY: the buffer has the structure's size, and outlives the call.
    check(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) }).map(drop)
}

/// Leaks the descriptor likewise.
pub(crate) fn make_userfaultfd() -> io::Result<()> {
    const USER_MODE_ONLY: i32 = 1;
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_userfaultfd, USER_MODE_ONLY) }).map(drop)
}

/// Gives this thread, and what it starts, a new session keyring that holds one key.
pub(crate) fn plant_key(name: &CStr, content: &[u8]) -> io::Result<()> {
    let anonymous = std::ptr::null::<u8>();
    // SAFETY: a null name is allowed, and asks for a new keyring.
    check(unsafe {
        libc::syscall(
            libc::SYS_keyctl,
            libc::KEYCTL_JOIN_SESSION_KEYRING,
            anonymous,
        )
    })?;
    // SAFETY: both strings end in NUL, and the length is that of the content.
    check(unsafe {
        libc::syscall(
            libc::SYS_add_key,
            c"user".as_ptr(),
            name.as_ptr(),
            content.as_ptr(),
            content.len(),
            libc::KEY_SPEC_SESSION_KEYRING,
        )
    })
    .map(drop)
}

/// Reads up to 256 bytes of a key in the session keyring.
pub(crate) fn read_key(name: &CStr) -> io::Result<Vec<u8>> {
    // SAFETY: both strings end in NUL.
    let key = check(unsafe {
        libc::syscall(
            libc::SYS_keyctl,
            libc::KEYCTL_SEARCH,
            libc::KEY_SPEC_SESSION_KEYRING,
            c"user".as_ptr(),
            name.as_ptr(),
            0usize,
        )
    })?;
    let mut content = vec![0u8; 256];
    // SAFETY: the kernel writes no more than the length that it is given.
    let length = check(unsafe {
        libc::syscall(
            libc::SYS_keyctl,
            libc::KEYCTL_READ,
            key,
            content.as_mut_ptr(),
            content.len(),
        )
    })?;
    content.truncate(length as usize);
    Ok(content)
}
