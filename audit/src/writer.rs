//! The thread that takes batches from the queue to the store, and does the upkeep between them.

use std::path::PathBuf;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use crate::chain::RunId;
use crate::error::Error;
use crate::event::{Event, Kind, Verdict};
use crate::log::{MAX_WAIT, OnFull, Options};
use crate::queue::{Batch, Shared, wall_clock};
use crate::retention;
use crate::running::RunFile;
use crate::store::{Chain, Store};

/// How long an event waits for others to share its transaction.
const LINGER: Duration = Duration::from_millis(25);
/// How often a failed write is tried again.
const RETRY: Duration = Duration::from_millis(250);
/// How long written events may wait to be made safe from a power cut.
const SYNC: Duration = Duration::from_secs(1);
/// How often an idle writer looks for events that have grown too old.
const IDLE_UPKEEP: Duration = Duration::from_secs(60);
/// The size of SQLite's write-ahead log that brings on a checkpoint.
const WAL_BYTES: u64 = 4 << 20;
/// The size that brings on a checkpoint when the log is opened. Short runs never checkpoint otherwise, and
/// each reads the whole write-ahead log.
const WAL_BYTES_AT_OPEN: u64 = 1 << 20;

struct Writer<'a> {
    state: PathBuf,
    options: Options,
    shared: &'a Shared,
    chain: Chain,
    /// `None` while it cannot be opened.
    store: Option<Store>,
    /// Shows that this run is going. `None` until the log is open, or if it could not be made.
    own_file: Option<RunFile>,
    /// Runs that were found killed, which the next batch records.
    killed: Vec<RunFile>,
    /// Those that the batch records.
    noted_as_killed: Vec<RunFile>,
    /// Taken from the queue and not yet written.
    batch: Batch,
    /// How many of the batch's decisions only report earlier losses.
    noted_as_lost: u64,
    /// About how much of the database this run has filled.
    stored_bytes: u64,
    /// When the oldest write since the last checkpoint was made.
    unsynced: Option<Instant>,
    opened: Instant,
    next_upkeep: Instant,
    /// When failed upkeep was last reported.
    warned: Option<Instant>,
}

pub(crate) fn work(
    state: PathBuf,
    options: Options,
    run: RunId,
    shared: &Shared,
    report: &Sender<Result<(), Error>>,
) {
    let opened = Chain::new(run).and_then(|chain| {
        let mut writer = Writer {
            state,
            options,
            shared,
            chain,
            store: None,
            own_file: None,
            killed: Vec::new(),
            noted_as_killed: Vec::new(),
            batch: Batch::default(),
            unsynced: None,
            next_upkeep: Instant::now(),
            opened: Instant::now(),
            warned: None,
            noted_as_lost: 0,
            stored_bytes: 0,
        };
        writer.open().map(|()| writer)
    });
    // A report fails only when nobody waits for it any more.
    let _ = report.send(opened.and_then(|mut writer| {
        let _ = report.send(Ok(()));
        writer.upkeep(WAL_BYTES_AT_OPEN);
        while writer.wait() {
            writer.write_or_fail();
            writer.upkeep(WAL_BYTES);
        }
        writer.close()
    }));
}

impl Writer<'_> {
    fn open(&mut self) -> Result<(), Error> {
        match self.patiently(Self::connect) {
            Err(error) if self.options.on_full == OnFull::Drop && error.is_full() => {
                self.fail(&error);
                Ok(())
            }
            other => other,
        }
    }

    /// Tries again while some other program holds the database's lock.
    fn patiently(&mut self, attempt: impl Fn(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        let deadline = Instant::now() + MAX_WAIT / 2;
        loop {
            match attempt(self) {
                Err(error) if error.is_busy() && Instant::now() < deadline => {
                    std::thread::sleep(LINGER)
                }
                other => return other,
            }
        }
    }

    fn connect(&mut self) -> Result<(), Error> {
        if self.store.as_ref().is_none_or(Store::has_moved) {
            self.store = None;
            let store = Store::open(&self.state, &self.chain, 2 * self.wal_limit(WAL_BYTES));
            let store = store.map_err(|error| error.with_remedy(&self.state))?;
            if self.own_file.is_none() {
                let _turn = store.head_file.take_turn()?;
                self.own_file = RunFile::create(&self.state, self.shared.run);
                self.killed.extend(RunFile::of_killed(&self.state));
            }
            self.store = Some(store);
        }
        Ok(())
    }

    fn wal_limit(&self, at_most: u64) -> u64 {
        at_most.min(self.options.max_size / 8)
    }

    /// Sleeps until there is work. False when it is time to close.
    fn wait(&self) -> bool {
        let stuck = self.shared.failing.load(Relaxed) || !self.batch.is_empty();
        let retry = Instant::now() + RETRY;
        let mut queue = self.shared.lock();
        while !queue.closing {
            let until = match queue.since {
                _ if stuck => retry,
                Some(since) => self.next_upkeep.min(since + LINGER),
                None => self.next_upkeep,
            };
            let Some(left) = until.checked_duration_since(Instant::now()) else {
                queue.writer_idle = false;
                return true;
            };
            queue.writer_idle = !stuck && queue.since.is_none();
            let woken = self.shared.wake_writer.wait_timeout(queue, left);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        false
    }

    /// Fills an empty batch from the queue, with a note of any events that were lost and runs that were killed.
    fn refill(&mut self) {
        let mut queue = self.shared.lock();
        queue.take(&mut self.batch);
        while queue.lost > 0 {
            let count = u32::try_from(queue.lost).unwrap_or(u32::MAX);
            let note = Event::new(Kind::Lost, Verdict::Report).count(count);
            self.batch.push(
                &note.reason("the audit log could not be written"),
                wall_clock(),
            );
            queue.lost -= u64::from(count);
            self.noted_as_lost += u64::from(count);
        }
        // They wait for this run's first events, so that its start comes first.
        if self.batch.is_empty() && !queue.closing {
            return;
        }
        for file in self.killed.drain(..) {
            let (note, run) = (
                Event::new(Kind::Lost, Verdict::Report),
                file.run.to_string(),
            );
            let note = note.reason("that run was killed, and may lack its last events");
            self.batch.push(&note.target(&run).count(0), wall_clock());
            self.noted_as_killed.push(file);
        }
    }

    fn append(&mut self, close: bool) -> Result<(), Error> {
        self.connect()?;
        let Some(store) = &self.store else {
            return Ok(());
        };
        (store.append(&mut self.chain, &self.batch, close))
            .map_err(|error| error.with_remedy(&self.state))
    }

    fn write(&mut self, close: bool) -> Result<(), Error> {
        match self.append(close) {
            // The log was rotated while this writer waited for its turn.
            Err(Error::NoLog(_)) => self.append(close)?,
            other => other?,
        }
        self.stored_bytes += self
            .batch
            .bodies()
            .map(retention::size_on_disk)
            .sum::<u64>();
        self.shared
            .written
            .fetch_add(self.batch.len() as u64, Relaxed);
        self.batch.clear();
        self.noted_as_lost = 0;
        self.noted_as_killed.drain(..).for_each(RunFile::remove);
        self.unsynced.get_or_insert_with(Instant::now);
        Ok(())
    }

    fn write_or_fail(&mut self) {
        if self.batch.is_empty() {
            self.refill();
        }
        if self.batch.is_empty() {
            return;
        }
        let room = (self.store.as_ref().filter(|store| !store.has_moved()))
            .map_or(Ok(()), |store| {
                retention::require_room(store, &self.options)
            });
        let room = room.and_then(|()| retention::require_share(self.stored_bytes, &self.options));
        match room.and_then(|()| self.write(false)) {
            Ok(()) => {
                self.shared.caught_up();
                if self.shared.failing.swap(false, Relaxed) {
                    tracing::warn!("the audit log can be written again");
                }
            }
            // The lag grows, which pauses admission.
            Err(error) if error.is_busy() => {}
            Err(error) => self.fail(&error),
        }
    }

    fn fail(&mut self, error: &Error) {
        let is_too_large = matches!(error, Error::RunTooLarge);
        self.shared.is_too_large.store(is_too_large, Relaxed);
        if let Ok(mut failure) = self.shared.failure.lock() {
            *failure = error.to_string();
        }
        if !self.shared.failing.swap(true, Relaxed) {
            let effect = match self.options.on_full {
                OnFull::Refuse => "new traffic is refused",
                OnFull::Drop => "events are dropped and counted",
            };
            tracing::error!("{error}; {effect} until the audit log can be written");
        }
        if self.options.on_full == OnFull::Drop {
            let dropped = self.batch.decisions();
            self.shared.lock().lost += dropped;
            self.shared
                .lost
                .fetch_add(dropped - std::mem::take(&mut self.noted_as_lost), Relaxed);
            self.batch.clear();
            self.killed.append(&mut self.noted_as_killed);
            self.shared.caught_up();
        }
        self.shared.progress.notify_waiters();
    }

    /// One step of retention, and a checkpoint if one is due.
    fn upkeep(&mut self, wal_bytes: u64) {
        let now = Instant::now();
        self.next_upkeep = now + IDLE_UPKEEP;
        let wal_limit = self.wal_limit(wal_bytes);
        let Some(store) = &self.store else { return };
        let failing = self.shared.failing.load(Relaxed);
        let pruned = retention::step(store, &self.options, wall_clock());
        let is_long = || (store.wal_backlog()).is_ok_and(|bytes| bytes > wal_limit);
        let synced = if self
            .unsynced
            .take_if(|since| now >= *since + SYNC)
            .is_some()
        {
            store.sync()
        } else if failing || is_long() {
            // On a full disk, a checkpoint may let the write-ahead log's room be used again.
            let checkpoint = store.checkpoint();
            checkpoint.map(|is_whole| self.unsynced = self.unsynced.filter(|_| !is_whole))
        } else {
            Ok(())
        };
        if matches!(pruned, Ok(true)) {
            self.unsynced.get_or_insert(now);
            // The next step waits a little, so that other writers get their turns.
            self.next_upkeep = Instant::now() + LINGER / 5;
        } else if let Some(since) = self.unsynced {
            self.next_upkeep = since + SYNC;
        }
        let trouble = pruned
            .and(synced)
            .err()
            .filter(|error| !error.is_busy() && !failing);
        if let Some(error) = trouble
            && self.warned.is_none_or(|then| now >= then + IDLE_UPKEEP)
        {
            self.warned = Some(now);
            tracing::warn!("upkeep of the audit log failed: {error}");
        }
    }

    fn close(mut self) -> Result<(), Error> {
        let mut result = Ok(());
        if !self.batch.is_empty() {
            result = self.patiently(|writer| writer.write(false));
        }
        let stranded = self.batch.decisions();
        self.batch.clear();
        self.killed.append(&mut self.noted_as_killed);
        self.refill();
        let result = result.and_then(|()| self.patiently(|writer| writer.write(true)));
        if let Some(file) = self.own_file.take_if(|_| result.is_ok()) {
            file.remove();
        }
        // A run this long does not notice the wait. If it fails, the events are still stored.
        if let Some(store) = self.store.as_ref().filter(|_| self.opened.elapsed() > SYNC) {
            let _ = store.sync();
        }
        let events = stranded + self.batch.decisions();
        self.shared.caught_up();
        match result.map_err(|cause| Error::Unwritten {
            events,
            cause: cause.into(),
        }) {
            Err(error) if self.options.on_full == OnFull::Drop => {
                self.shared
                    .lost
                    .fetch_add(events - self.noted_as_lost, Relaxed);
                tracing::warn!("{error}");
                Ok(())
            }
            other => other,
        }
    }
}
