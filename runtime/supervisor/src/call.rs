//! A system call that waits for its answer.

use std::ffi::c_long;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use egressd_sandbox_launch::{Listener, Request, Response};
use rustix::io::{Errno, Result};

/// Dropped without an answer, it fails with EPERM.
///
/// What is learnt about the caller is checked against its still waiting, so it is never about
/// another process that has taken its id; ESRCH means that it has gone. Its memory, descriptors and
/// files can still be changed by its other threads: before [`proceed`](Self::proceed), what was read
/// is only what the kernel will probably read.
#[derive(Debug)]
pub struct Call {
    pub(crate) listener: Arc<Listener>,
    pub(crate) request: Request,
    is_answered: bool,
}

impl Call {
    pub(crate) fn new(listener: Arc<Listener>, request: Request) -> Self {
        Self {
            listener,
            request,
            is_answered: false,
        }
    }

    /// To compare with `libc::SYS_*`.
    pub fn number(&self) -> c_long {
        self.request.number
    }

    /// The kernel reads only the low half of an `int`, so cast such an argument with `as i32`.
    pub fn arguments(&self) -> [u64; 6] {
        self.request.arguments
    }

    /// The calling thread, as this process numbers it.
    pub fn thread(&self) -> u32 {
        self.request.thread
    }

    /// Has the kernel carry the call out, under all the sandbox's other layers.
    pub fn proceed(self) {
        self.answer(Response::Proceed);
    }

    pub fn fail(self, errno: Errno) {
        self.answer(Response::Fail(errno));
    }

    /// Returns `value` from a call that the kernel never carries out.
    pub(crate) fn succeed(self, value: i64) {
        self.answer(Response::Return(value));
    }

    pub(crate) fn finish(self, outcome: Result<i64>) {
        self.deliver(outcome);
    }

    fn answer(mut self, response: Response) -> bool {
        self.is_answered = true;
        self.listener.respond(&self.request, response)
    }

    /// Ends a call that has been carried out here. False if the caller was interrupted meanwhile, and so never learns of it.
    pub fn deliver(self, outcome: Result<i64>) -> bool {
        self.answer(outcome.map_or_else(Response::Fail, Response::Return))
    }

    /// Gives the caller a copy of `file`, under a free number or in place of its descriptor `at`.
    pub fn install(
        &self,
        file: BorrowedFd<'_>,
        at: Option<i32>,
        close_on_exec: bool,
    ) -> Result<i32> {
        self.listener
            .install(&self.request, file, at, close_on_exec)
            .map_err(errno)
    }

    /// Tells, from anywhere, whether the caller still waits. It does not keep the listener open.
    pub fn watcher(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let (listener, request) = (Arc::downgrade(&self.listener), self.request);
        move || (listener.upgrade()).is_some_and(|listener| listener.is_waiting(&request))
    }

    /// Passes on what was found under the caller's id, if the id is still the caller's.
    pub(crate) fn confirmed<T>(&self, found: Result<T>) -> Result<T> {
        match self.listener.is_waiting(&self.request) {
            true => found,
            false => Err(Errno::SRCH),
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.is_answered {
            self.listener
                .respond(&self.request, Response::Fail(Errno::PERM));
        }
    }
}

pub(crate) fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
