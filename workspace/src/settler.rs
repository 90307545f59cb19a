//! The thread that follows up on files which the sandbox writes unseen, through a descriptor.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::workspace::Files;

/// How often held files, and the host's files beneath them, are looked at.
const INTERVAL: Duration = Duration::from_millis(50);

/// It starts when there is first something to follow.
#[derive(Default)]
pub(crate) struct Settler(Mutex<State>);

#[derive(Default)]
struct State {
    thread: Option<(Arc<OwnedFd>, JoinHandle<()>)>,
    is_stopped: bool,
}

impl Settler {
    pub(crate) fn follow(&self, shared: &Arc<Mutex<Files>>, files: &Files) {
        let has_opened =
            (files.host.recorder.as_ref()).is_some_and(|recorder| recorder.closes().is_some());
        let mut state = self.0.lock();
        if state.thread.is_some() || state.is_stopped || !(has_opened || files.is_showing()) {
            return;
        }
        let Ok(stop) = rustix::event::eventfd(0, EventfdFlags::CLOEXEC).map(Arc::new) else {
            return;
        };
        let (files, stopped) = (shared.clone(), stop.clone());
        let thread = std::thread::Builder::new().name("settler".into());
        state.thread = thread
            .spawn(move || run(&files, &stopped))
            .ok()
            .map(|thread| (stop, thread));
    }

    pub(crate) fn stop(&self) {
        let stopped = State {
            thread: None,
            is_stopped: true,
        };
        let state = std::mem::replace(&mut *self.0.lock(), stopped);
        if let Some((stop, thread)) = state.thread {
            let _ = rustix::io::write(&*stop, &1u64.to_ne_bytes());
            let _ = thread.join();
        }
    }
}

fn run(files: &Mutex<Files>, stop: &OwnedFd) {
    let (mut closes, mut next_round): (Option<OwnedFd>, _) = (None, Instant::now() + INTERVAL);
    loop {
        {
            let Files {
                host,
                guard,
                covers,
            } = &mut *files.lock();
            if Instant::now() >= next_round {
                let start = Instant::now();
                guard.settle(host);
                covers.settle(host);
                // With thousands of held files a round takes a while; it gets a tenth of the time.
                next_round = Instant::now() + (start.elapsed() * 10).clamp(INTERVAL, INTERVAL * 5);
            }
            if let Some(recorder) = &mut host.recorder {
                recorder.catch_up();
                recorder.show_life();
                closes = closes.or_else(|| recorder.closes()?.try_clone_to_owned().ok());
            }
        }
        let mut watched: Vec<_> = [stop]
            .into_iter()
            .chain(&closes)
            .map(|fd| PollFd::new(fd, PollFlags::IN))
            .collect();
        let _ = rustix::event::poll(&mut watched, Timespec::try_from(INTERVAL).ok().as_ref());
        if !watched[0].revents().is_empty() {
            return;
        }
    }
}
