//! ptrace, as far as it is needed to see a thread's signals and to amend the call that it is in.
//! A traced thread obeys only the thread that seized it.

use std::io;

use libc::{c_long, c_uint};

use super::check;

/// Only here is it known how the kernel restarts a call.
pub const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");

/// Why a traced thread was reported.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    Ended,
    /// It is about to get this signal.
    Signal(i32),
    /// Its process has been suspended.
    Suspended,
    /// It has become another program. Before that it had this id.
    Executed(u32),
    /// It is new, has made a thread or a process, or has been woken.
    Other,
}

/// The call in which a stopped thread was interrupted.
#[derive(Clone, Copy, Debug)]
pub struct Interrupted {
    pub number: c_long,
    pub arguments: [u64; 4],
    /// An error as a negative number, which may be one that asks for a restart.
    pub result: i64,
    pub stack: u64,
}

fn request(what: c_uint, thread: u32, data: usize) -> io::Result<()> {
    // SAFETY: `data` is a number, or points at what the request reads or fills.
    check(unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            c_long::from(what),
            c_long::from(thread),
            0usize,
            data,
        )
    })
    .map(drop)
}

/// Traces `thread`, and the threads and processes that it makes, without stopping it.
pub fn seize(thread: u32) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC;
    request(libc::PTRACE_SEIZE as _, thread, options as usize)
}

/// Waits for one of the threads that this thread traces. `None` when there is none left.
pub fn next_stop() -> Option<(u32, Stop)> {
    let mut status = 0;
    let thread = loop {
        // SAFETY: the call writes only to `status`.
        match check(unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL | libc::__WNOTHREAD) })
        {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            thread => break thread.ok()? as u32,
        }
    };
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Ended,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Stop::Suspended,
        (libc::PTRACE_EVENT_EXEC, _) => {
            let mut former = libc::c_ulong::from(thread);
            let _ = request(
                libc::PTRACE_GETEVENTMSG as _,
                thread,
                (&raw mut former).expose_provenance(),
            );
            Stop::Executed(former as u32)
        }
        _ => Stop::Other,
    };
    Some((thread, stop))
}

/// Lets a stopped thread go on, with `signal` or with none. These three fail only if it was killed.
pub fn resume(thread: u32, signal: Option<i32>) {
    let _ = request(libc::PTRACE_CONT as _, thread, signal.unwrap_or(0) as usize);
}

/// Leaves a thread suspended, as it would be untraced.
pub fn leave_suspended(thread: u32) {
    let _ = request(libc::PTRACE_LISTEN as _, thread, 0);
}

pub fn release(thread: u32) {
    let _ = request(libc::PTRACE_DETACH as _, thread, 0);
}

/// Makes a traced thread report `Stop::Signal(SIGSTOP)`, which nothing can block.
pub fn interrupt(thread: u32) -> io::Result<()> {
    // SAFETY: tkill touches no memory.
    check(unsafe { libc::syscall(libc::SYS_tkill, c_long::from(thread), libc::SIGSTOP) }).map(drop)
}

/// Shows `amend` the call that a stopped thread was in, if any, and applies what it changes of the
/// arguments and the result.
#[cfg(target_arch = "x86_64")]
pub fn amend_call(thread: u32, amend: impl FnOnce(&mut Interrupted)) {
    // SAFETY: the structure is plain numbers.
    let mut regs: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    let read = request(
        libc::PTRACE_GETREGS as _,
        thread,
        (&raw mut regs).expose_provenance(),
    );
    if read.is_err() || (regs.orig_rax as i64) < 0 {
        return;
    }
    let before = ([regs.rdi, regs.rsi, regs.rdx, regs.r10], regs.rax as i64);
    let mut call = Interrupted {
        number: regs.orig_rax as c_long,
        arguments: before.0,
        result: before.1,
        stack: regs.rsp,
    };
    amend(&mut call);
    if (call.arguments, call.result) != before {
        [regs.rdi, regs.rsi, regs.rdx, regs.r10] = call.arguments;
        regs.rax = call.result as u64;
        let _ = request(
            libc::PTRACE_SETREGS as _,
            thread,
            (&raw mut regs).expose_provenance(),
        );
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn amend_call(_: u32, _: impl FnOnce(&mut Interrupted)) {}
