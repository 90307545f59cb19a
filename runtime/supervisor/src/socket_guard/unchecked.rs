//! Most sandboxes never have a Unix datagram socket, and until one does, the kernel can be left to
//! send every message. But a thread that was let go may not have looked its descriptor up yet, so the
//! first such socket is made only when each of those threads is known to have moved on.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};

use crate::{Call, lock};

/// When more threads than this may be about to send, further messages are checked.
const MAX_THREADS: usize = 4096;
/// A thread that has run for this many clock ticks is long past the start of a call.
const TICKS: u64 = 3;
const MAX_WAIT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct UncheckedSends(Mutex<State>);

#[derive(Default)]
struct State {
    is_stopped: bool,
    threads: HashSet<u32>,
}

impl UncheckedSends {
    /// Gives the call back if it has to be checked.
    pub(super) fn try_proceed(&self, call: Call) -> std::result::Result<(), Call> {
        let mut state = lock(&self.0);
        if !state.is_stopped && state.threads.len() == MAX_THREADS {
            state.threads.retain(|&id| ticks_if_active(id).is_some());
            state.is_stopped = state.threads.len() == MAX_THREADS;
        }
        if state.is_stopped {
            state.threads.remove(&call.thread());
            return Err(call);
        }
        state.threads.insert(call.thread());
        call.proceed();
        Ok(())
    }

    /// Has each later message checked. False if there is a thread to [`wait`](Self::wait) for.
    pub(super) fn stop(&self, caller: u32) -> bool {
        let mut state = lock(&self.0);
        state.is_stopped = true;
        state.threads.remove(&caller);
        state.threads.is_empty()
    }

    pub(super) fn wait(&self) -> Result<()> {
        let (begun, threads) = (Instant::now(), lock(&self.0).threads.clone());
        for id in threads {
            let first = ticks_if_active(id).unwrap_or(0);
            while lock(&self.0).threads.contains(&id)
                && ticks_if_active(id).is_some_and(|ticks| ticks < first + TICKS)
            {
                if begun.elapsed() > MAX_WAIT {
                    return Err(Errno::NOBUFS);
                }
                std::thread::sleep(PAUSE);
            }
            lock(&self.0).threads.remove(&id);
        }
        Ok(())
    }
}

/// The processor time of a thread that may be at the start of a send. There it never sleeps
/// interruptibly.
fn ticks_if_active(thread: u32) -> Option<u64> {
    let read = |file| std::fs::read(format!("/proc/{thread}/task/{thread}/{file}"));
    let stat = match read("stat") {
        Ok(stat) => String::from_utf8_lossy(&stat).into_owned(),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            return None;
        }
        Err(_) => return Some(0),
    };
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let is_in_another_call = || {
        let call = read("syscall").unwrap_or_default();
        let call = String::from_utf8_lossy(&call);
        let number = call.split(' ').next().and_then(|word| word.parse().ok());
        let sends = [libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg];
        number.is_some_and(|number| !sends.contains(&number))
    };
    match *fields.first()? {
        "S" | "T" | "t" | "Z" | "X" => None,
        "D" if is_in_another_call() => None,
        // utime and stime.
        _ => Some((fields.get(11..13)?.iter().flat_map(|n| n.parse::<u64>())).sum()),
    }
}
