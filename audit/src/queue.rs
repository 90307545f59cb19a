//! Encoded events on their way to the writer, in one shared buffer.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

use crate::chain::RunId;
use crate::encoding;
use crate::event::{Event, MAX_DETAILS, Value, Verdict};
use crate::log::OnFull;

/// In one batch, identical denials beyond this many are added to the count of the last.
const LIKE_DENIALS_KEPT: u32 = 8;
/// The most kinds of denial that one batch keeps track of.
const DENIALS_TRACKED: usize = 4096;
/// With this much waiting, events that took no slot are only counted, as lost.
const MAX_QUEUE_BYTES: usize = 64 << 20;
/// A buffer that a burst made larger than this is freed.
const KEPT_CAPACITY: usize = 4 << 20;
/// Stands for "nothing is waiting" in [`Shared::oldest`].
const NEVER: u64 = u64::MAX;

/// Microseconds since the Unix epoch.
pub(crate) fn wall_clock() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(elapsed.as_micros()).unwrap_or(i64::MAX)
}

/// Encoded events, end to end.
#[derive(Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    places: Vec<Range<usize>>,
}

impl Batch {
    pub(crate) fn push(&mut self, event: &Event<'_>, time: i64) -> Range<usize> {
        let start = self.bytes.len();
        encoding::encode(event, time, &mut self.bytes);
        self.places.push(start..self.bytes.len());
        start..self.bytes.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub(crate) fn bodies(&self) -> impl Iterator<Item = &[u8]> {
        self.places.iter().map(|place| &self.bytes[place.clone()])
    }

    /// How many decisions the events stand for.
    pub(crate) fn decisions(&self) -> u64 {
        self.bodies()
            .filter_map(encoding::count_of)
            .map(u64::from)
            .sum()
    }

    pub(crate) fn clear(&mut self) {
        if self.bytes.capacity() > KEPT_CAPACITY {
            *self = Self::default();
        }
        self.bytes.clear();
        self.places.clear();
    }

    /// Folds the newest event into the one at `earlier`, if they are alike.
    fn merge_last(&mut self, earlier: Range<usize>) -> Option<()> {
        let start = self.places.last()?.start;
        let (before, last) = self.bytes.split_at_mut(start);
        let earlier = &mut before[earlier];
        if encoding::substance(earlier) != encoding::substance(last) {
            return None;
        }
        encoding::add_count(earlier, encoding::count_of(last)?)?;
        self.bytes.truncate(start);
        self.places.pop().map(drop)
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    batch: Batch,
    /// By the hash of a denial: how many are in the batch, and where the last is.
    denials: HashMap<u64, (u32, Range<usize>)>,
    /// When the first event of the batch came.
    pub(crate) since: Option<Instant>,
    /// Decisions that were not kept, and that no `lost` event reports yet.
    pub(crate) lost: u64,
    pub(crate) closing: bool,
    /// The writer sleeps until it is woken.
    pub(crate) writer_idle: bool,
}

impl Queue {
    fn push(&mut self, event: &Event<'_>) {
        let place = self.batch.push(event, wall_clock());
        // Byte counts do not add up in a merged event, so denials that moved data stay apart.
        if event.verdict != Verdict::Deny || event.bytes_up != 0 || event.bytes_down != 0 {
            return;
        }
        let substance = encoding::substance(&self.batch.bytes[place.clone()]);
        let hash = self.denials.hasher().hash_one(substance);
        if let Some((seen, last)) = self.denials.get_mut(&hash) {
            if *seen < LIKE_DENIALS_KEPT || self.batch.merge_last(last.clone()).is_none() {
                (*seen, *last) = (seen.saturating_add(1), place);
            }
        } else if self.denials.len() < DENIALS_TRACKED {
            self.denials.insert(hash, (1, place));
        }
    }

    /// Swaps the waiting events for the `empty` batch.
    pub(crate) fn take(&mut self, empty: &mut Batch) {
        std::mem::swap(&mut self.batch, empty);
        self.denials.clear();
        self.since = None;
    }
}

/// What recorders and the writer share.
pub(crate) struct Shared {
    queue: Mutex<Queue>,
    pub(crate) wake_writer: Condvar,
    /// Wakes those who wait for a slot.
    pub(crate) progress: Notify,
    epoch: Instant,
    /// When the oldest unwritten event came, in microseconds after `epoch`. Changed under the lock.
    oldest: AtomicU64,
    pub(crate) run: RunId,
    pub(crate) on_full: OnFull,
    /// The detail `replica` of every event.
    pub(crate) replica: OnceLock<String>,
    pub(crate) failing: AtomicBool,
    /// Why the last write that failed did.
    pub(crate) failure: Mutex<String>,
    /// Whether writing fails because the run has used its share of the log.
    pub(crate) is_too_large: AtomicBool,
    pub(crate) closed: AtomicBool,
    pub(crate) written: AtomicU64,
    pub(crate) lost: AtomicU64,
    pub(crate) refused: AtomicU64,
}

impl Shared {
    pub(crate) fn new(run: RunId, on_full: OnFull) -> Self {
        Self {
            run,
            queue: Mutex::default(),
            wake_writer: Condvar::new(),
            progress: Notify::new(),
            epoch: Instant::now(),
            oldest: NEVER.into(),
            on_full,
            replica: OnceLock::new(),
            failing: false.into(),
            failure: Mutex::default(),
            is_too_large: false.into(),
            closed: false.into(),
            written: 0.into(),
            lost: 0.into(),
            refused: 0.into(),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn push(&self, event: &Event<'_>, has_slot: bool) {
        let mut details = [("", Value::Absent); MAX_DETAILS];
        let event = &self.replica.get().map_or(*event, |replica| {
            let own = event
                .details
                .iter()
                .filter(|(_, value)| *value != Value::Absent);
            let all = [("replica", replica.as_str().into())]
                .into_iter()
                .chain(own.copied());
            details
                .iter_mut()
                .zip(all)
                .for_each(|(place, detail)| *place = detail);
            event.details(&details)
        });
        let mut queue = self.lock();
        if queue.closing || (!has_slot && queue.batch.bytes.len() >= MAX_QUEUE_BYTES) {
            if !queue.closing {
                queue.lost += u64::from(event.count);
            }
            self.lost.fetch_add(event.count.into(), Relaxed);
            return;
        }
        queue.push(event);
        if queue.since.is_none() {
            let now = Instant::now();
            queue.since = Some(now);
            self.oldest.fetch_min(self.micros(now), Relaxed);
            if queue.writer_idle {
                drop(queue);
                self.wake_writer.notify_one();
            }
        }
    }

    /// Notes that the writer has finished with every event that it took.
    pub(crate) fn caught_up(&self) {
        let queue = self.lock();
        self.oldest.store(
            queue.since.map_or(NEVER, |since| self.micros(since)),
            Relaxed,
        );
        drop(queue);
        self.progress.notify_waiters();
    }

    /// The age of the oldest unwritten event.
    pub(crate) fn lag(&self) -> Duration {
        Duration::from_micros(
            self.micros(Instant::now())
                .saturating_sub(self.oldest.load(Relaxed)),
        )
    }

    fn micros(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.epoch).as_micros() as u64
    }
}
