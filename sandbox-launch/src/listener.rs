//! The system calls that wait for the supervisor, and the descriptor on which they arrive.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use libc::c_long;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::sys::notify;

/// A group of system calls that a [`Plan`](crate::Plan) can hand to the supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Calls {
    Exec,
    /// Whatever can take a name away: unlink, rmdir and rename, in each form.
    Delete,
    /// Setting a handler for SIGCHLD without asking for the old one.
    ChildSignal,
    /// Those of [`Brokering`](crate::Brokering). The launcher hands them over by itself, where it
    /// must, so this is not for a plan.
    Brokered,
}

impl Calls {
    pub fn numbers(self) -> &'static [c_long] {
        match self {
            Self::Brokered => {
                static ALL: LazyLock<Vec<c_long>> =
                    LazyLock::new(|| [SOCKET_CALLS, PROCESS_CALLS, METADATA_CALLS].concat());
                &ALL
            }
            Self::ChildSignal => &[libc::SYS_rt_sigaction],
            Self::Exec => &[libc::SYS_execve, libc::SYS_execveat],
            Self::Delete => &[
                libc::SYS_unlinkat,
                SYS_RENAMEAT,
                libc::SYS_renameat2,
                #[cfg(target_arch = "x86_64")]
                libc::SYS_unlink,
                #[cfg(target_arch = "x86_64")]
                libc::SYS_rmdir,
                #[cfg(target_arch = "x86_64")]
                libc::SYS_rename,
            ],
        }
    }
}

const SOCKET_CALLS: &[c_long] = &[
    libc::SYS_socket,
    libc::SYS_socketpair,
    libc::SYS_connect,
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_getsockname,
    libc::SYS_sendto,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
];
const PROCESS_CALLS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_fcntl,
    libc::SYS_ioctl,
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
    libc::SYS_setpriority,
    libc::SYS_ioprio_set,
];
/// These change a file without opening it for writing.
pub const METADATA_CALLS: &[c_long] = &[
    SYS_FCHMODAT2,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_truncate,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];
/// Linux 6.6; the same number everywhere.
pub const SYS_FCHMODAT2: c_long = 452;

/// The libc crate does not name it on every architecture that has it.
pub const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};

/// A call that waits for its [`Response`].
#[derive(Clone, Copy, Debug)]
pub struct Request {
    id: u64,
    /// The calling thread, as this process numbers it.
    pub thread: u32,
    pub number: c_long,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy, Debug)]
pub enum Response {
    /// The kernel carries the call out, and reads its arguments anew.
    Proceed,
    Fail(Errno),
    Return(i64),
}

/// Readable when a [`Request`] waits, and hung up once the sandbox has no process left. When it is
/// closed, each supervised call fails with ENOSYS.
#[derive(Debug)]
pub struct Listener(OwnedFd);

impl Listener {
    pub(crate) fn new(fd: OwnedFd) -> Self {
        // An older kernel is only slower.
        let _ = notify::wake_in_step(fd.as_fd());
        Self(fd)
    }

    /// Blocks unless the listener is readable. `None` if the caller was interrupted meanwhile.
    pub fn receive(&self) -> io::Result<Option<Request>> {
        match uninterrupted(|| notify::receive(self.as_fd())) {
            Ok(call) => Ok(Some(Request {
                id: call.id,
                thread: call.pid,
                number: call.data.nr.into(),
                arguments: call.data.args,
            })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// False if the caller no longer waits.
    pub fn respond(&self, request: &Request, response: Response) -> bool {
        let (val, error, flags) = match response {
            Response::Proceed => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Response::Fail(errno) => (0, -errno.raw_os_error(), 0),
            Response::Return(value) => (value, 0, 0),
        };
        let response = libc::seccomp_notif_resp {
            id: request.id,
            val,
            error,
            flags,
        };
        uninterrupted(|| notify::send(self.as_fd(), response)).is_ok()
    }

    /// While this holds, the request's thread id has not passed to another thread.
    pub fn is_waiting(&self, request: &Request) -> bool {
        uninterrupted(|| notify::check_id(self.as_fd(), request.id)).is_ok()
    }

    /// Gives the caller a copy of `file`, under a free number or in place of the descriptor `at`.
    pub fn install(
        &self,
        request: &Request,
        file: BorrowedFd<'_>,
        at: Option<i32>,
        close_on_exec: bool,
    ) -> io::Result<i32> {
        uninterrupted(|| notify::add_fd(self.as_fd(), request.id, file, at, close_on_exec))
    }

    /// Reads the caller's memory, up to the first page that is not mapped.
    pub fn read(&self, request: &Request, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match notify::read_memory(request.thread, address, buffer) {
            // A kernel without CONFIG_CROSS_MEMORY_ATTACH.
            Err(error) if error.raw_os_error() == Some(libc::ENOSYS) => {
                let memory = File::open(format!("/proc/{}/mem", request.thread));
                let memory = memory.map_err(|_| Errno::PERM)?;
                memory.read_at(buffer, address).map_err(|_| Errno::FAULT)?
            }
            count => count?,
        };
        match self.is_waiting(request) {
            true => Ok(count),
            false => Err(Errno::SRCH.into()),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn uninterrupted<T>(call: impl Fn() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
