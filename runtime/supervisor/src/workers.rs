//! Doing a call's work for the command: off the dispatcher's thread, and with no more rights.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets};

/// Connections that are being made, messages that wait for room, and stand-ins for UDP sockets.
const MAX_THREADS: usize = 512;
const STACK_BYTES: usize = 256 << 10;

/// Threads for work that the command can make wait. It ends soon after the sandbox's sockets close.
#[derive(Default)]
pub struct Workers(Arc<AtomicUsize>);

impl Workers {
    /// Only the dispatcher starts threads, so the room is still there when it does.
    pub fn check_room(&self) -> Result<()> {
        match self.0.load(SeqCst) < MAX_THREADS {
            true => Ok(()),
            false => Err(Errno::NOBUFS),
        }
    }

    pub fn start(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        struct Counted(Arc<AtomicUsize>);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.0.fetch_add(1, SeqCst);
        let counted = Counted(self.0.clone());
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let started = thread.name("broker".into()).spawn(move || {
            let _counted = counted;
            work();
        });
        started.map(drop).map_err(|_| Errno::NOBUFS)
    }
}

/// Root's command has no capabilities, so what is done for it must use none.
pub fn without_capabilities<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    let held = rustix::thread::capabilities(None)?;
    if held.effective.is_empty() {
        return action();
    }
    let effective = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective, ..held })?;
    let outcome = action();
    rustix::thread::set_capabilities(None, held)?;
    outcome
}
