//! The side of the log that traffic sees: admission, recording and health.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::chain::RunId;
use crate::event::Event;
use crate::log::OnFull;
use crate::queue::Shared;

/// Admission pauses while the oldest unwritten event is older than this.
const MAX_LAG: Duration = Duration::from_millis(100);
/// A pause this long ends in a refusal.
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Why a new action must be refused: it could not be recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    #[error("the audit log is too far behind")]
    Behind,
    #[error("the audit log cannot be written; its disk may be full")]
    Full,
    #[error(
        "this run has filled its half of the audit log; start a new run, or raise audit.max_size"
    )]
    RunTooLarge,
    #[error("the audit log is closed")]
    Closed,
}

/// Figures for metrics. The counters only grow.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The age of the oldest unwritten event.
    pub lag: Duration,
    /// Events in the database.
    pub written: u64,
    /// Decisions that were not kept.
    pub lost: u64,
    /// Calls of [`Recorder::reserve`] that failed.
    pub refused: u64,
    /// The last write failed.
    pub failing: bool,
}

/// Records events in a [`Log`](crate::Log). Cheap to clone.
#[derive(Clone)]
pub struct Recorder(pub(crate) Arc<Shared>);

/// A reservation for one event. It may be held for any time, or dropped unused.
#[derive(Debug)]
#[must_use]
pub struct Slot(Recorder);

impl Slot {
    pub fn record(self, event: &Event<'_>) {
        self.0.0.push(event, true);
    }
}

impl Recorder {
    /// Takes room for an event, before its action is decided or begun. Instant, unless the writer
    /// is 100 ms behind: then it waits for up to 2 s.
    pub async fn reserve(&self) -> Result<Slot, Unavailable> {
        let admitted = match self.admits(MAX_LAG) {
            // Boxed, so that the rare wait does not enlarge every connection's future.
            Err(Unavailable::Behind) => Box::pin(self.pause()).await,
            other => other,
        };
        if admitted.is_err() {
            self.0.refused.fetch_add(1, Relaxed);
        }
        admitted.map(|()| Slot(self.clone()))
    }

    async fn pause(&self) -> Result<(), Unavailable> {
        let wait = async {
            loop {
                let progress = self.0.progress.notified();
                match self.admits(MAX_LAG) {
                    Err(Unavailable::Behind) => progress.await,
                    other => return other,
                }
            }
        };
        tokio::time::timeout(MAX_PAUSE, wait)
            .await
            .unwrap_or(Err(Unavailable::Behind))
    }

    /// Records what follows from an action that was already admitted. It never waits. Only when
    /// 64 MiB of events are unwritten is the event lost, and then the chain counts it.
    pub fn record(&self, event: &Event<'_>) {
        self.0.push(event, false);
    }

    /// For readiness: an error while new actions are being refused, not merely paused.
    pub fn health(&self) -> Result<(), Unavailable> {
        self.admits(MAX_PAUSE)
    }

    /// Gives every later event the detail `replica`. Only the first name counts.
    pub fn name_replica(&self, name: &str) {
        let _ = self.0.replica.set(name.to_owned());
    }

    /// The run that its events are recorded under.
    pub fn run(&self) -> RunId {
        self.0.run
    }

    /// Why the log cannot be written, while it cannot.
    pub fn failure(&self) -> Option<String> {
        let failure = self.0.failure.lock().ok()?;
        self.0.failing.load(Relaxed).then(|| failure.clone())
    }

    pub fn stats(&self) -> Stats {
        Stats {
            lag: self.0.lag(),
            written: self.0.written.load(Relaxed),
            lost: self.0.lost.load(Relaxed),
            refused: self.0.refused.load(Relaxed),
            failing: self.0.failing.load(Relaxed),
        }
    }

    fn admits(&self, max_lag: Duration) -> Result<(), Unavailable> {
        if self.0.closed.load(Relaxed) {
            Err(Unavailable::Closed)
        } else if self.0.failing.load(Relaxed) {
            match self.0.on_full {
                OnFull::Refuse if self.0.is_too_large.load(Relaxed) => {
                    Err(Unavailable::RunTooLarge)
                }
                OnFull::Refuse => Err(Unavailable::Full),
                OnFull::Drop => Ok(()),
            }
        } else if self.0.lag() > max_lag {
            Err(Unavailable::Behind)
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(&self.stats()).finish()
    }
}
