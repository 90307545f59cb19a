//! The descriptor on which system calls arrive that wait for the supervisor.

pub(crate) mod calls;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use libc::c_long;
use rustix::io::Errno;

use crate::sys::notify;
pub use calls::{Calls, METADATA_CALLS, SYS_FCHMODAT2, SYS_RENAMEAT};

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
