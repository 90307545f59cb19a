//! One command of a session, as the thread that runs it and the calls that watch it share it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use egressd_sandbox_launch::{Switch, Usage};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::events::{SessionEvent, Tallied};
use super::output::Output;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Command {
    pub(super) id: String,
    /// In microseconds since the Unix epoch.
    pub(super) began_at: i64,
    pub(super) began: Instant,
    pub(super) progress: watch::Sender<Progress>,
    events: Mutex<Tallied>,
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
    switch: Option<Switch>,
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
        self.events.lock().add(event);
    }

    /// The last command or output that was refused.
    pub(super) fn refusal(&self) -> Option<Arc<SessionEvent>> {
        self.events.lock().refusal.clone()
    }

    /// For the one answer that reports them.
    pub(super) fn take_events(&self) -> Tallied {
        std::mem::take(&mut self.events.lock())
    }

    /// Hands over the way to end the command, or takes it back. Says why, if it is to stop.
    pub(super) fn arm(&self, switch: Option<Switch>) -> Option<&'static str> {
        let mut control = self.control.lock();
        control.switch = switch;
        control.stopped_because
    }

    /// Asks it to end, and kills it if it has not after a moment.
    pub(super) fn stop(self: &Arc<Self>, why: &'static str) {
        let mut control = self.control.lock();
        if control.stopped_because.is_none() {
            control.stopped_because = Some(why);
            control.switch.iter().for_each(Switch::terminate);
            let command = Arc::downgrade(self);
            self.runtime.spawn(async move {
                tokio::time::sleep(GRACE).await;
                command.upgrade().inspect(|command| command.kill(why));
            });
        }
    }

    pub(super) fn kill(&self, why: &'static str) {
        let mut control = self.control.lock();
        control.stopped_because.get_or_insert(why);
        control.switch.iter().for_each(Switch::kill);
    }

    /// Resolves when it has ended, or with `or_started` when it has started.
    pub(super) async fn wait(&self, or_started: bool) {
        let is_there = |now: &Progress| now.ending.is_some() || (or_started && now.has_started);
        let _ = self.progress.subscribe().wait_for(is_there).await;
    }
}

/// A client's hold on its command, which is stopped if the client leaves before its end.
pub(super) struct KillOnDrop(pub(super) Arc<Command>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if self.0.progress.borrow().ending.is_none() {
            self.0.stop("its client left");
        }
        drop(self.0.take_events());
    }
}
