//! ptrace, as far as it is needed to see a thread's signals and to amend the call that it is in.
//! A traced thread obeys only the thread that seized it.

use std::io;

use libc::{c_long, c_uint};

use super::check;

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
    request_at(what, thread, 0, data)
}

fn request_at(what: c_uint, thread: u32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: `data` is a number, or points at what the request reads or fills.
    check(unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            c_long::from(what),
            c_long::from(thread),
            address,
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

/// Reads or writes a stopped thread's registers.
fn transfer(what: c_uint, thread: u32, regs: &mut libc::user_regs_struct) -> io::Result<()> {
    let mut place = libc::iovec {
        iov_len: size_of_val(regs),
        iov_base: std::ptr::from_mut(regs).cast(),
    };
    let place = (&raw mut place).expose_provenance();
    request_at(what, thread, libc::NT_PRSTATUS as usize, place)
}

/// Shows `amend` the call that a stopped thread was in, if any, and applies what it changes of the
/// arguments and the result.
pub fn amend_call(thread: u32, amend: impl FnOnce(&mut Interrupted)) {
    // SAFETY: the structure is plain numbers.
    let mut regs: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    let read = transfer(libc::PTRACE_GETREGSET as _, thread, &mut regs);
    let Some(before) = read.ok().and_then(|()| registers::call_in(thread, &regs)) else {
        return;
    };
    let mut call = before;
    amend(&mut call);
    if (call.arguments, call.result) != (before.arguments, before.result) {
        registers::apply(&call, &mut regs);
        let _ = transfer(libc::PTRACE_SETREGSET as _, thread, &mut regs);
    }
}

/// The kernel decides on a restart after the stop, by the result that it then finds.
#[cfg(target_arch = "x86_64")]
mod registers {
    use super::Interrupted;

    pub(super) fn call_in(_: u32, regs: &libc::user_regs_struct) -> Option<Interrupted> {
        (regs.orig_rax as i64 >= 0).then_some(Interrupted {
            number: regs.orig_rax as libc::c_long,
            arguments: [regs.rdi, regs.rsi, regs.rdx, regs.r10],
            result: regs.rax as i64,
            stack: regs.rsp,
        })
    }

    pub(super) fn apply(call: &Interrupted, regs: &mut libc::user_regs_struct) {
        [regs.rdi, regs.rsi, regs.rdx, regs.r10] = call.arguments;
        regs.rax = call.result as u64;
    }
}

/// The kernel rewinds the thread to its `svc` before the stop, and keeps the result to itself.
/// Afterwards it turns the restart into EINTR, unless the tracer has changed the program counter.
/// A call that has failed with EINTR outright cannot be made again: its first argument is gone.
#[cfg(target_arch = "aarch64")]
mod registers {
    use super::{Interrupted, request_at};

    const SVC: u32 = 0xd400_0001;
    const ERESTARTSYS: i64 = 512;
    const ERESTARTNOINTR: i64 = 513;
    /// Changes the program counter for the kernel alone: the processor drops an address's top byte.
    const TAG: u64 = 1 << 56;

    /// A call that is about to be made looks the same, and comes to no harm by a restart.
    pub(super) fn call_in(thread: u32, regs: &libc::user_regs_struct) -> Option<Interrupted> {
        let (address, mut word) = (regs.pc & !TAG, 0u64);
        let place = (&raw mut word).expose_provenance();
        // An aligned word never reaches into the next page.
        request_at(
            libc::PTRACE_PEEKTEXT as _,
            thread,
            address as usize & !7,
            place,
        )
        .ok()?;
        let [first, second, third, fourth, ..] = regs.regs;
        ((word >> (8 * (address & 4))) as u32 == SVC).then_some(Interrupted {
            number: libc::c_long::from(regs.regs[8] as i32),
            arguments: [first, second, third, fourth],
            result: -ERESTARTSYS,
            stack: regs.sp,
        })
    }

    pub(super) fn apply(call: &Interrupted, regs: &mut libc::user_regs_struct) {
        regs.regs[..4].copy_from_slice(&call.arguments);
        if call.result == -ERESTARTNOINTR {
            regs.pc |= TAG;
        } else if call.result != -ERESTARTSYS {
            regs.regs[0] = call.result as u64;
            regs.pc = (regs.pc & !TAG) + 4;
        }
    }
}
