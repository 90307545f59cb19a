//! Which interrupted calls would not have been interrupted outside a sandbox.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use egressd_sandbox_launch::Calls;
use egressd_sandbox_launch::trace::Interrupted;

use super::RESTART;
use crate::process::INTERRUPTED;

/// The kernel's ERESTARTNOHAND: the call is made again, unless a handler runs.
const RESTART_IF_UNHANDLED: i64 = -514;

pub(super) fn amend(thread: u32, call: &mut Interrupted) {
    let is_supervised = [Calls::Exec, Calls::Files, Calls::Signals, Calls::Brokered]
        .iter()
        .any(|calls| calls.numbers().contains(&call.number));
    if call.result == -i64::from(INTERRUPTED.raw_os_error())
        && is_supervised
        && !may_wait(thread, call)
    {
        call.result = -i64::from(RESTART.raw_os_error());
    }
    // A traced thread is woken even by a signal that it ignores. A wait with a timeout is left to
    // fail, since a restart would begin its time anew.
    if call.result == -i64::from(libc::EINTR)
        && is_epoll(call.number)
        && (call.arguments[3] as i32) < 0
    {
        call.result = RESTART_IF_UNHANDLED;
    }
}

fn is_epoll(number: libc::c_long) -> bool {
    #[cfg(target_arch = "x86_64")]
    if number == libc::SYS_epoll_wait {
        return true;
    }
    number == libc::SYS_epoll_pwait
}

/// Whether the call is one that waits, and so one that a signal is meant to interrupt.
fn may_wait(thread: u32, call: &Interrupted) -> bool {
    let [first, second, ..] = call.arguments;
    match call.number {
        libc::SYS_openat | libc::SYS_openat2 => is_fifo(thread, first as i32, second),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open | libc::SYS_creat => is_fifo(thread, libc::AT_FDCWD, first),
        libc::SYS_connect
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendmmsg
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg => !is_non_blocking(thread, first as i32),
        libc::SYS_fcntl => second as i32 != libc::F_SETOWN,
        libc::SYS_ioctl => second as u32 != libc::TIOCGPTPEER as u32,
        _ => false,
    }
}

fn is_fifo(thread: u32, from: i32, address: u64) -> bool {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let _ = File::open(format!("/proc/{thread}/mem"))
        .and_then(|memory| memory.read_at(&mut bytes, address));
    let path = Path::new(OsStr::from_bytes(
        bytes.split(|&byte| byte == 0).next().unwrap_or_default(),
    ));
    let (start, rest) = match path.strip_prefix("/") {
        Ok(rest) => ("root".into(), rest),
        Err(_) if from == libc::AT_FDCWD => ("cwd".into(), path),
        Err(_) => (format!("fd/{from}"), path),
    };
    let found = fs::metadata(Path::new(&format!("/proc/{thread}/{start}")).join(rest));
    found.is_ok_and(|found| found.file_type().is_fifo())
}

fn is_non_blocking(thread: u32, fd: i32) -> bool {
    let about = fs::read_to_string(format!("/proc/{thread}/fdinfo/{fd}")).unwrap_or_default();
    let flags = about
        .lines()
        .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_NONBLOCK != 0)
}
