//! Keeps a signal from failing a supervised call with EINTR.
//!
//! Until the dispatcher has received a call, a signal interrupts it, and the kernel makes it again
//! only if the handler has SA_RESTART. So a process that sets a handler without that flag is traced,
//! with those that inherit the handler. As it gets each signal, such a call is marked for a restart.
//! The tracing ends at an exec, which clears the handlers, and when a debugger wants the process.

mod redirect;
mod restart;

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use egressd_sandbox_launch::trace::{self, Stop};
use rustix::fs::CWD;
use rustix::io::Errno;

use crate::process::Status;
use crate::{Call, Workers, lock};

/// The kernel's ERESTARTNOINTR: the call is made again, whatever the handler's flags.
const RESTART: Errno = Errno::from_raw_os_error(513);
/// A fault is no reason to trace: it interrupts no call.
const FAULTS: [i32; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
    libc::SIGABRT,
];
/// How long a debugger waits for its process to be let go.
const MAX_RELEASE_WAIT: Duration = Duration::from_secs(1);

/// What is to be done when a thread has been [interrupted](trace::interrupt).
enum Order {
    Release,
    /// Its exec is to run these words, followed by its own arguments but the first.
    Execute(Vec<OsString>),
}

/// The handler for [`Calls::Signals`](egressd_sandbox_launch::Calls::Signals).
#[derive(Default)]
pub struct Tracer {
    /// Each traced thread.
    threads: Mutex<HashMap<u32, Option<Order>>>,
    workers: Workers,
}

impl Tracer {
    pub fn handle(self: &Arc<Self>, call: Call) {
        let [first, second, ..] = call.arguments();
        if call.number() == libc::SYS_ptrace {
            return match first == libc::PTRACE_TRACEME as u64 {
                true if self.is_traced(call.thread()) => self.order(call, Order::Release),
                true => call.proceed(),
                false => self.make_way(call, second as u32),
            };
        }
        if self.is_traced(call.thread())
            || FAULTS.contains(&(first as i32))
            || restarts(&call, second)
        {
            return call.proceed();
        }
        self.seize(call, |_, call, _| call.proceed());
    }

    /// Has an execve run `words` in place of its file and its first argument.
    pub fn redirect_exec(self: &Arc<Self>, call: Call, words: Vec<OsString>) {
        if self.is_traced(call.thread()) {
            return self.order(call, Order::Execute(words));
        }
        self.seize(call, |tracer, call, is_seized| match is_seized {
            true => tracer.order(call, Order::Execute(words)),
            // Shells and git then run the file with /bin/sh.
            false => call.fail(Errno::NOEXEC),
        });
    }

    fn is_traced(&self, thread: u32) -> bool {
        lock(&self.threads).contains_key(&thread)
    }

    /// The call stops on its way back, and is made again once the order has been carried out.
    fn order(&self, call: Call, order: Order) {
        lock(&self.threads).insert(call.thread(), Some(order));
        if call.confirmed(Ok(())).is_ok() && trace::interrupt(call.thread()).is_ok() {
            call.fail(RESTART);
        }
    }

    /// Traces the caller's process from a thread of its own, which lasts as long as that does.
    fn seize(self: &Arc<Self>, call: Call, then: impl FnOnce(&Self, Call, bool) + Send + 'static) {
        if self.workers.check_room().is_err() {
            return then(self, call, false);
        }
        let tracer = self.clone();
        let _ = self.workers.start(move || {
            let is_seized = call.confirmed(Ok(())).is_ok() && trace::seize(call.thread()).is_ok();
            if is_seized {
                tracer.seize_siblings(call.thread());
            }
            then(&tracer, call, is_seized);
            while let Some((thread, stop)) = trace::next_stop() {
                tracer.serve(thread, stop);
            }
        });
    }

    /// A thread that is not traced yet can start another meanwhile.
    fn seize_siblings(&self, caller: u32) {
        lock(&self.threads).insert(caller, None);
        let mut has_found_more = true;
        while std::mem::take(&mut has_found_more) {
            let entries = std::fs::read_dir(format!("/proc/{caller}/task"))
                .into_iter()
                .flatten()
                .flatten();
            for thread in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
                if !self.is_traced(thread) && trace::seize(thread).is_ok() {
                    lock(&self.threads).insert(thread, None);
                    has_found_more = true;
                }
            }
        }
    }

    fn serve(&self, thread: u32, stop: Stop) {
        let mut threads = lock(&self.threads);
        let order = threads.entry(thread).or_default();
        match (
            stop,
            order.take_if(|_| matches!(stop, Stop::Signal(libc::SIGSTOP))),
        ) {
            (Stop::Ended, _) => _ = threads.remove(&thread),
            (Stop::Executed(former), _) => {
                threads.remove(&former);
                threads.remove(&thread);
                trace::release(thread);
            }
            (_, Some(Order::Release)) => {
                trace::amend_call(thread, |call| restart::amend(thread, call));
                trace::release(thread);
                threads.remove(&thread);
            }
            (_, Some(Order::Execute(words))) => {
                trace::amend_call(thread, |call| redirect::amend(thread, call, &words));
                trace::resume(thread, None);
            }
            (Stop::Signal(signal), None) => {
                drop(threads);
                trace::amend_call(thread, |call| restart::amend(thread, call));
                trace::resume(thread, Some(signal));
            }
            (Stop::Suspended, None) => trace::leave_suspended(thread),
            (Stop::Other, None) => trace::resume(thread, None),
        }
    }

    /// Lets go of the thread that a debugger is about to attach to, which the sandbox calls `id`.
    fn make_way(self: &Arc<Self>, call: Call, id: u32) {
        let is_meant = |thread: &u32| {
            let status = Status::read(CWD, &format!("/proc/{thread}/status"));
            status.is_ok_and(|status| {
                status
                    .field("NSpid")
                    .is_some_and(|ids| ids.split_whitespace().last() == Some(&id.to_string()))
            })
        };
        let mut threads = lock(&self.threads);
        let Some(thread) = threads
            .keys()
            .copied()
            .find(is_meant)
            .filter(|_| self.workers.check_room().is_ok())
        else {
            return call.proceed();
        };
        threads.insert(thread, Some(Order::Release));
        let _ = trace::interrupt(thread);
        drop(threads);
        let (tracer, start) = (self.clone(), Instant::now());
        let _ = self.workers.start(move || {
            while tracer.is_traced(thread) && start.elapsed() < MAX_RELEASE_WAIT {
                std::thread::sleep(Duration::from_micros(200));
            }
            call.proceed();
        });
    }
}

/// Whether the struct sigaction at `address` has no handler, or one with SA_RESTART.
fn restarts(call: &Call, address: u64) -> bool {
    let mut fields = [[0; 8]; 2];
    let _ = call.read(address, fields.as_flattened_mut());
    let [handler, flags] = fields.map(u64::from_ne_bytes);
    handler <= libc::SIG_IGN as u64 || flags & libc::SA_RESTART as u64 != 0
}
