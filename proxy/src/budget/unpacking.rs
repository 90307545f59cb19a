//! Runs the heavy steps of reading a body off the threads that carry traffic, and shares their time.
//!
//! Each client has one lane of its own, in which its steps run one after another, and all clients share
//! the lanes of the other cores. So a client's steps never queue behind another's. A long step also gives
//! its core away every few kilobytes, since the kernel would let it run for milliseconds.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use egressd_payload::{Meter, metered};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Account, Budget, Holder, Resource};
use crate::limits;
use crate::rejection::{Cause, Rejection};

/// How often a step that was refused memory asks again.
const RETRY: Duration = Duration::from_millis(10);

pub(super) struct Lanes {
    shared: Arc<Semaphore>,
    threads: Arc<Semaphore>,
    pub(super) waiting: AtomicUsize,
    pub(super) microseconds: AtomicU64,
}

impl Budget {
    pub(super) fn lanes(&self) -> &Lanes {
        self.lanes.get_or_init(|| {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            Lanes {
                shared: Arc::new(Semaphore::new(cores - 1)),
                threads: Arc::new(Semaphore::new(limits::UNPACKING_THREADS)),
                waiting: AtomicUsize::new(0),
                microseconds: AtomicU64::new(0),
            }
        })
    }
}

/// What the readers of one body hold.
pub(crate) struct BodyMeter {
    holder: Arc<Holder>,
    account: Arc<Account>,
    memory: AtomicUsize,
    /// While a step runs on a thread of its own: when it may next give its core away.
    next_yield: Mutex<Option<Instant>>,
    has_started: AtomicBool,
    /// Set if nobody waits for the step any more.
    is_abandoned: AtomicBool,
}

/// Calls a function when it is dropped.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl BodyMeter {
    pub(crate) fn new(holder: &Arc<Holder>) -> Arc<Self> {
        Arc::new(Self {
            holder: holder.clone(),
            account: holder.account(),
            memory: AtomicUsize::new(0),
            next_yield: Mutex::new(None),
            has_started: AtomicBool::new(false),
            is_abandoned: AtomicBool::new(false),
        })
    }

    /// Runs `work`, which keeps no decoder when it returns.
    pub(crate) async fn run<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        let lane = self.lane(true).await?;
        self.run_in(lane, work).await
    }

    /// Runs a step of an upload, whose decoders stay until more of it comes. While the client's other
    /// uploads hold much, one that holds little waits. Those that hold much never do, so they can finish.
    pub(crate) async fn run_upload_step<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        // A first step shows how large a window is. Side by side, many could start before any counts.
        let has_started = self.has_started.swap(true, Relaxed);
        let admitted = async {
            loop {
                if !self.may_start() {
                    self.wait_for_others().await;
                }
                let lane = self.lane(has_started).await;
                if self.may_start() {
                    return lane;
                }
            }
        };
        let Ok(lane) = tokio::time::timeout(limits::UNPACKING_WAIT, admitted).await else {
            self.holder.budget.refusals.add(Resource::Memory, 1);
            return Err(Rejection::no_room(Resource::Memory));
        };
        self.run_in(lane?, work).await
    }

    fn may_start(&self) -> bool {
        let most = self.holder.budget.limit(Resource::Memory) / limits::UNPACKING_PART;
        self.memory.load(Relaxed) >= limits::LARGE_BODY_BYTES
            || self.account.unpacking.load(Relaxed) < most
    }

    async fn wait_for_others(&self) {
        let waiting = &self.holder.budget.lanes().waiting;
        waiting.fetch_add(1, Relaxed);
        let _counted = OnDrop(|| _ = waiting.fetch_sub(1, Relaxed));
        loop {
            let fell = pin!(self.account.unpacking_fell.notified());
            if self.may_start() {
                return;
            }
            fell.await;
        }
    }

    async fn lane(&self, may_share: bool) -> Result<[OwnedSemaphorePermit; 2], Rejection> {
        let lanes = self.holder.budget.lanes();
        let lane = tokio::select! {
            biased;
            own = self.account.lane.clone().acquire_owned() => own,
            shared = lanes.shared.clone().acquire_owned(), if may_share => shared,
        };
        let thread = lanes.threads.clone().acquire_owned().await;
        Ok([lane.map_err(failed)?, thread.map_err(failed)?])
    }

    async fn run_in<T: Send + 'static>(
        self: Arc<Self>,
        lane: [OwnedSemaphorePermit; 2],
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        let meter = self.clone();
        let abandon = OnDrop(|| self.is_abandoned.store(true, Relaxed));
        let step = tokio::task::spawn_blocking(move || {
            let start = Instant::now();
            *meter.next_yield.lock() = Some(start);
            let result = metered(meter.clone(), work);
            *meter.next_yield.lock() = None;
            let spent = start.elapsed().as_micros() as u64;
            (meter.holder.budget.lanes().microseconds).fetch_add(spent, Relaxed);
            drop(lane);
            result
        });
        let result = step.await.map_err(failed)?;
        std::mem::forget(abandon);
        Ok(result)
    }

    /// Asks until the client's other steps have given some back. Only a thread of its own may wait.
    fn insist(&self, resource: Resource, amount: usize) -> bool {
        if self.holder.try_add(resource, amount) {
            return true;
        }
        let start = Instant::now();
        while self.next_yield.lock().is_some()
            && start.elapsed() < limits::STEP_WAIT
            && !self.is_abandoned.load(Relaxed)
        {
            std::thread::sleep(RETRY);
            if self.holder.try_add(resource, amount) {
                return true;
            }
        }
        self.holder.budget.refusals.add(resource, 1);
        false
    }
}

/// The part of a body's memory that makes its client's other uploads wait.
fn large(bytes: usize) -> usize {
    bytes * usize::from(bytes >= limits::LARGE_BODY_BYTES)
}

impl Meter for BodyMeter {
    fn take(&self, resource: Resource, amount: usize) -> bool {
        if resource != Resource::Memory {
            return self.insist(resource, amount);
        }
        if large(self.memory.load(Relaxed) + amount) == 0 {
            self.holder.add(resource, amount);
        } else if !self.insist(resource, amount) {
            return false;
        }
        let before = self.memory.fetch_add(amount, Relaxed);
        (self.account.unpacking).fetch_add(large(before + amount) - large(before), Relaxed);
        true
    }

    fn give_back(&self, resource: Resource, amount: usize) {
        self.holder.subtract(resource, amount);
        if resource == Resource::Memory {
            let before = self.memory.fetch_sub(amount, Relaxed);
            let fall = large(before) - large(before - amount);
            if fall > 0 {
                self.account.unpacking.fetch_sub(fall, Relaxed);
                self.account.unpacking_fell.notify_waiters();
            }
        }
    }

    fn pause(&self) -> bool {
        if let Some(due) = &mut *self.next_yield.lock() {
            let start = Instant::now();
            if start >= *due {
                std::thread::yield_now();
                // It then runs for as long as it waited, so a busy machine cannot starve it.
                *due = start + 2 * start.elapsed();
            }
        }
        !self.is_abandoned.load(Relaxed)
    }
}

fn failed<E>(_: E) -> Rejection {
    Rejection::new(Cause::Overloaded, "scanning it failed")
}
