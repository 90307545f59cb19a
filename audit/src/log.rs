//! Opens and closes one run's part of the log.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use crate::chain::RunId;
use crate::error::Error;
use crate::queue::Shared;
use crate::recorder::Recorder;
use crate::{keys, store, writer};

/// The longest that opening or closing waits for the writer.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(10);

/// What happens to new actions while the log cannot be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFull {
    #[default]
    Refuse,
    /// They go ahead, and the chain later tells how many events were lost.
    Drop,
}

/// The policy's `audit` section. Start from `Options::default()`: 1 GiB, 30 days, refuse.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// In bytes.
    pub max_size: u64,
    pub max_age: Duration,
    pub on_full: OnFull,
    /// For one agent's run: the log counts as full before the run could push its own events out.
    pub keeps_own_events: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_size: 1 << 30,
            max_age: Duration::from_hours(30 * 24),
            on_full: OnFull::Refuse,
            keeps_own_events: false,
        }
    }
}

/// One run's chain in the log of a state folder. Dropping it closes it too, but hides any error.
#[derive(Debug)]
pub struct Log {
    run: RunId,
    recorder: Recorder,
    /// The writer reports twice: when it has opened the log, and when it has closed it.
    reports: std::sync::Mutex<Receiver<Result<(), Error>>>,
}

/// A log that is being opened in the background.
#[derive(Debug)]
#[must_use]
pub struct Opening(Log);

impl Opening {
    /// Events may be recorded already; they wait in memory.
    pub fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }

    pub fn run(&self) -> RunId {
        self.0.run
    }

    /// Waits until the log has proved that it can be written.
    pub fn finish(mut self) -> Result<Log, Error> {
        let opened = self.0.next_report();
        if opened.is_err() {
            self.0.tell_writer_to_close();
        }
        opened.map(|()| self.0)
    }
}

impl Log {
    /// Opens the log in `state`, making the folder, the key and the database as needed.
    pub fn open(state: &Path, options: Options) -> Result<Self, Error> {
        Self::begin(state, options)?.finish()
    }

    /// Like [`Log::open`], but returns at once, so that other start-up work can overlap with it.
    /// The state folder and its key folder exist by then.
    pub fn begin(state: &Path, options: Options) -> Result<Opening, Error> {
        match store::make_folders(state) {
            Err(error) if options.on_full == OnFull::Drop && error.is_full() => {}
            other => other?,
        }
        // Absolute, since SQLite reads a name that starts with "file:" as a URI.
        let state = std::path::absolute(state).map_err(Error::file(state))?;
        let run = RunId(keys::random()?);
        let shared = Arc::new(Shared::new(run, options.on_full));
        let recorder = Recorder(shared.clone());
        let (report, reports) = mpsc::channel();
        thread::Builder::new()
            .name("audit".into())
            .spawn(move || writer::work(state, options, run, &shared, &report))
            .map_err(Error::System)?;
        Ok(Opening(Self {
            run,
            recorder,
            reports: reports.into(),
        }))
    }

    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    pub fn run(&self) -> RunId {
        self.run
    }

    /// Writes what is waiting, signs the end of the chain and destroys the run's key. Blocks.
    pub fn close(mut self) -> Result<(), Error> {
        self.tell_writer_to_close();
        self.next_report()
    }

    /// Returns false if the writer had already been told to close.
    fn tell_writer_to_close(&self) -> bool {
        let shared = &self.recorder.0;
        shared.closed.store(true, Relaxed);
        let told_before = std::mem::replace(&mut shared.lock().closing, true);
        shared.wake_writer.notify_one();
        shared.progress.notify_waiters();
        !told_before
    }

    fn next_report(&mut self) -> Result<(), Error> {
        let reports = self.reports.get_mut().map_err(|_| Error::Stalled)?;
        reports
            .recv_timeout(MAX_WAIT)
            .unwrap_or(Err(Error::Stalled))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if self.tell_writer_to_close() {
            // Two reports may be due. The channel closes when the writer is done.
            while self.next_report().is_ok() {}
        }
    }
}
