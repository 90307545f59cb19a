//! One command of a session, as the thread that runs it and the calls that watch it share it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use egressd_sandbox_launch::{Signaller, Usage};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::sync::watch;

use super::events::{SessionEvent, Tallied};
use super::output::Output;

/// Between SIGTERM and SIGKILL.
pub(super) const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Command {
    pub(super) id: String,
    /// In microseconds since the Unix epoch.
    pub(super) began_at: i64,
    pub(super) began: Instant,
    pub(super) progress: watch::Sender<Progress>,
    events: Mutex<Tallied>,
    /// Its events are kept only for an answer.
    is_followed: AtomicBool,
    control: Mutex<Control>,
    runtime: tokio::runtime::Handle,
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) has_started: bool,
    /// Standard output and standard error.
    pub(super) output: [Output; 2],
    pub(super) ending: Option<Ending>,
}

#[derive(Clone, Default)]
pub(super) struct Ending {
    pub(super) exit: u8,
    pub(super) took: Duration,
    pub(super) usage: Option<Usage>,
    /// What went wrong beside the command's own status, with no secret in it.
    pub(super) trouble: Option<(Trouble, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trouble {
    Denied,
    TimedOut,
    Killed,
    Limit,
    NotFound,
    NotExecutable,
    NoFolder,
    NoSandbox,
}

#[derive(Default)]
struct Control {
    signaller: Option<Signaller>,
    terminal: Option<OwnedFd>,
    stopped_because: Option<&'static str>,
}

impl Command {
    pub(super) fn new(id: String) -> Arc<Self> {
        Arc::new(Self {
            id,
            began_at: super::now(),
            began: Instant::now(),
            progress: watch::Sender::default(),
            events: Mutex::default(),
            is_followed: AtomicBool::new(true),
            control: Mutex::default(),
            runtime: tokio::runtime::Handle::current(),
        })
    }

    pub(super) fn write(&self, stream: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.progress
                .send_modify(|progress| progress.output[stream].add(bytes));
        }
    }

    pub(super) fn kept_bytes(&self) -> usize {
        self.progress.borrow().output.iter().map(Output::kept).sum()
    }

    pub(super) fn note(&self, event: Arc<SessionEvent>) {
        if self.is_followed.load(SeqCst) {
            self.events.lock().add(event);
        }
    }

    /// The last command or output that was refused.
    pub(super) fn refusal(&self) -> Option<Arc<SessionEvent>> {
        self.events.lock().refusal.clone()
    }

    /// For the one answer that reports them.
    pub(super) fn take_events(&self) -> Tallied {
        std::mem::take(&mut self.events.lock())
    }

    /// Hands over the way to end the command, which is killed at once if it has been told to stop.
    pub(super) fn arm(&self, signaller: Signaller, terminal: Option<OwnedFd>) {
        let mut control = self.control.lock();
        if control.stopped_because.is_some() {
            signaller.signal(Signal::KILL.as_raw());
        }
        (control.signaller, control.terminal) = (Some(signaller), terminal);
    }

    /// Says why it was stopped, if it was.
    pub(super) fn disarm(&self) -> Option<&'static str> {
        std::mem::take(&mut *self.control.lock()).stopped_because
    }

    /// Once it has started.
    pub(super) fn take_terminal(&self) -> Option<OwnedFd> {
        self.control.lock().terminal.take()
    }

    /// To its process group.
    pub(super) fn signal(&self, signal: Signal) {
        let signaller = self.control.lock().signaller.clone();
        signaller.inspect(|it| it.signal(signal.as_raw()));
    }

    /// Asks it to end, and kills it if it has not after a moment.
    pub(super) fn stop(self: &Arc<Self>, why: &'static str) {
        self.stop_with(Signal::TERM, why);
    }

    pub(super) fn stop_with(self: &Arc<Self>, signal: Signal, why: &'static str) {
        self.control.lock().stopped_because.get_or_insert(why);
        self.signal(signal);
        let command = Arc::downgrade(self);
        self.runtime.spawn(async move {
            tokio::time::sleep(GRACE).await;
            command
                .upgrade()
                .inspect(|command| command.signal(Signal::KILL));
        });
    }

    pub(super) fn kill(&self, why: &'static str) {
        self.control.lock().stopped_because.get_or_insert(why);
        self.signal(Signal::KILL);
    }

    /// Resolves when it has ended, or with `or_started` when it has started.
    pub(super) async fn wait(&self, or_started: bool) {
        let is_there = |now: &Progress| now.ending.is_some() || (or_started && now.has_started);
        let _ = self.progress.subscribe().wait_for(is_there).await;
    }
}

/// A client's interest in its command, which goes on without it.
pub(super) struct Following(pub(super) Arc<Command>);

impl Drop for Following {
    fn drop(&mut self) {
        self.0.is_followed.store(false, SeqCst);
        drop(self.0.take_events());
    }
}
