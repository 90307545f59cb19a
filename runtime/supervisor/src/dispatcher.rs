//! The one thread that receives a sandbox's calls.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use egressd_sandbox_launch::{Calls, Listener};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::Call;

/// Further calls wait in the kernel.
const MAX_QUEUED: usize = 1024;

/// It gives back a call that it leaves to the next.
type Handler = Box<dyn FnMut(Call) -> Option<Call> + Send>;

/// A call goes to the handlers of its groups in turn. The kernel carries out one that they all leave,
/// and one that has no handler is denied.
#[derive(Default)]
pub struct Dispatcher {
    handlers: Vec<(Calls, Handler)>,
}

impl Dispatcher {
    /// `handler` runs on the dispatcher's thread, and every other call waits meanwhile. Whatever may
    /// take long belongs on another thread, with its [`Call`].
    pub fn handle(&mut self, calls: Calls, mut handler: impl FnMut(Call) + Send + 'static) {
        self.intercept(calls, move |call| {
            handler(call);
            None
        });
    }

    /// The same for a handler that takes only some of the calls, and gives the others back.
    pub fn intercept(
        &mut self,
        calls: Calls,
        handler: impl FnMut(Call) -> Option<Call> + Send + 'static,
    ) {
        self.handlers.push((calls, Box::new(handler)));
    }

    /// To be called before the sandbox's command starts, whose exec may be the first call.
    pub fn start(self, listener: Listener) -> io::Result<Dispatching> {
        if !has_own_proc() {
            return Err(io::Error::other("/proc belongs to another PID namespace"));
        }
        let stop = Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?);
        let thread = std::thread::Builder::new().name("calls".into()).spawn({
            let stop = stop.clone();
            // After an error the listener closes, and each call fails.
            move || drop(self.serve(&Arc::new(listener), &stop))
        })?;
        Ok(Dispatching {
            stop,
            thread: Some(thread),
        })
    }

    /// A signal can interrupt a call until it has been received, so all that wait are received
    /// before the next is handled.
    fn serve(mut self, listener: &Arc<Listener>, stop: &OwnedFd) -> io::Result<()> {
        let mut queue = VecDeque::new();
        loop {
            // Not epoll, which would lose the kernel's hint to wake this thread on the caller's CPU.
            let mut watched = [
                PollFd::new(&**listener, PollFlags::IN),
                PollFd::new(stop, PollFlags::IN),
            ];
            let patience = (!queue.is_empty()).then(Timespec::default);
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, patience.as_ref()))?;
            let [called, stopped] = watched.map(|fd| fd.revents());
            if called.contains(PollFlags::HUP) || !stopped.is_empty() {
                return Ok(());
            }
            // A signal to this thread shows as POLLERR.
            if called.contains(PollFlags::IN) && queue.len() < MAX_QUEUED {
                let request = listener.receive()?;
                queue.extend(request.map(|request| Call::new(listener.clone(), request)));
            } else if let Some(call) = queue.pop_front() {
                self.dispatch(call);
            }
        }
    }

    fn dispatch(&mut self, call: Call) {
        let (number, all) = (call.number(), self.handlers.iter_mut());
        let mut handlers = all
            .filter(|(calls, _)| calls.numbers().contains(&number))
            .peekable();
        if handlers.peek().is_some()
            && let Some(call) = handlers.try_fold(call, |call, (_, handler)| handler(call))
        {
            call.proceed();
        }
    }
}

/// Whether /proc numbers processes as the calls that arrive do.
pub(crate) fn has_own_proc() -> bool {
    let own = std::process::id().to_string();
    std::fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&own))
}

/// A dispatcher at work. It ends with its sandbox, or when this is dropped, which waits until the
/// handlers have been dropped too.
pub struct Dispatching {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Dispatching {
    fn drop(&mut self) {
        let _ = rustix::io::write(&*self.stop, &1u64.to_ne_bytes());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
