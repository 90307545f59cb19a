//! The memory, descriptors and disk that traffic may hold, and how clients share them.
//!
//! A [`Charge`] is an amount that a [`Holder`], usually a client's connection, holds of one resource.
//! It counts against that client's [`Account`], and against the process's [`Budget`].
//!
//! Nothing is divided in advance. Up to three quarters of a budget, anyone may take more. Past that, the
//! client that holds most is refused. Past seven eighths, its connections are closed to make room. So
//! an idle client costs nothing, and those that want more than there is end up with similar amounts.

mod account;
mod defaults;
mod holder;
mod metrics;
mod unpacking;

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub(crate) use egressd_payload::Resource;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::account::Account;
pub(crate) use self::holder::{Charge, Holder};
pub(crate) use self::unpacking::BodyMeter;
use self::unpacking::Lanes;
use crate::limits;

const RESOURCES: [Resource; 3] = [Resource::Memory, Resource::Descriptors, Resource::Disk];

// The levels of a budget, in sixteenths.
/// Past this, each client keeps only a few idle upstream connections.
const IDLE_TRIMMED: usize = 8;
/// Past this, the client that holds most gets no more.
const CONTENDED: usize = 12;
/// Past this, no idle upstream connection is kept.
const IDLE_CLOSED: usize = 13;
/// Past this, the client that holds most loses connections.
const RECLAIMED: usize = 14;
const WHOLE: usize = 16;

/// A client with less than this part of a budget is not compared with the others, which takes a search.
const SMALL_PART: usize = 64;
/// The pause after a search that found no connection to close.
const FUTILE_PAUSE: Duration = Duration::from_millis(10);

/// An amount of each resource.
#[derive(Default)]
struct Amounts([AtomicUsize; 3]);

impl Amounts {
    fn get(&self, resource: Resource) -> usize {
        self.0[resource as usize].load(Relaxed)
    }

    /// Returns the amount before.
    fn add(&self, resource: Resource, amount: usize) -> usize {
        self.0[resource as usize].fetch_add(amount, Relaxed)
    }

    fn subtract(&self, resource: Resource, amount: usize) {
        self.0[resource as usize].fetch_sub(amount, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Budget {
    /// Derived at first use unless it is set, so that a run with no traffic reads no cgroup file.
    memory: OnceLock<usize>,
    descriptors: usize,
    used: Amounts,
    /// The accounts that have a connection, by their addresses.
    active: Mutex<HashMap<usize, Arc<Account>>>,
    /// For connections that have not yet shown whose they are.
    strangers: Arc<Account>,
    /// For connections that were closed, until their tasks have let go of what they held.
    leaving: Arc<Account>,
    /// The one account of a gateway whose policy has no clients.
    everyone: OnceLock<Arc<Account>>,
    /// Locked while connections are being closed. It holds when the next search may start.
    reclaiming: Mutex<[Option<Instant>; 3]>,
    /// Notified when [`idle_allowed`](Self::idle_allowed) falls.
    pub(crate) idle_cut: Notify,
    lanes: OnceLock<Lanes>,
    next_holder: AtomicU64,
    refusals: Amounts,
    evictions: Amounts,
}

impl Budget {
    /// The descriptor limit at this moment sets that budget.
    pub(crate) fn new() -> Self {
        Self {
            descriptors: defaults::descriptors(),
            ..Self::default()
        }
    }

    /// It has no effect once there has been traffic.
    pub(crate) fn set_memory(&self, bytes: usize) {
        let _ = self.memory.set(bytes);
    }

    pub(crate) fn limit(&self, resource: Resource) -> usize {
        match resource {
            Resource::Memory => *self.memory.get_or_init(defaults::memory),
            Resource::Descriptors => self.descriptors,
            Resource::Disk => limits::SPOOLED_BYTES.try_into().unwrap_or(usize::MAX),
        }
    }

    fn level(&self, resource: Resource, sixteenths: usize) -> usize {
        (self.limit(resource) as u64).saturating_mul(sixteenths as u64) as usize / 16
    }

    /// What is held by connections that stay.
    fn staying(&self, resource: Resource) -> usize {
        (self.used.get(resource)).saturating_sub(self.leaving.held.get(resource))
    }

    /// What one HTTP/2 stream may send ahead. All those of a connection can fill half the budget at most.
    pub(crate) fn http2_window(&self) -> u32 {
        let window = self.limit(Resource::Memory) / 2 / limits::HTTP2_STREAMS as usize;
        window.clamp(64 << 10, limits::HTTP2_STREAM_WINDOW as usize) as u32
    }

    /// How many idle upstream connections one client may keep now.
    pub(crate) fn idle_allowed(&self) -> usize {
        let is_past = |level| {
            [Resource::Memory, Resource::Descriptors]
                .into_iter()
                .any(|resource| self.used.get(resource) > self.level(resource, level))
        };
        match is_past(IDLE_TRIMMED) {
            false => limits::POOLED,
            true if is_past(IDLE_CLOSED) => 0,
            true => limits::POOLED_WHEN_SHORT,
        }
    }

    /// Whether a client that holds none would be turned away. One that has had its share does not count,
    /// since it would then take every replica out of service.
    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        let descriptors = Resource::Descriptors;
        let is_past = |level| {
            self.staying(descriptors) + limits::DESCRIPTORS_A_FLOW > self.level(descriptors, level)
        };
        let is_largest =
            |it: &Arc<Account>| 2 * it.held.get(descriptors) > self.staying(descriptors);
        is_past(WHOLE) || is_past(CONTENDED) && self.everyone.get().is_some_and(is_largest)
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.staying(Resource::Memory) >= self.limit(Resource::Memory)
    }

    /// Whether connections have been told to close, and have not yet.
    pub(crate) fn is_making_room(&self) -> bool {
        self.leaving.held.get(Resource::Descriptors) > 0
    }

    /// Whether a connection that was just accepted may stay. If those that have not shown whose they are
    /// hold most, the oldest of them makes way: an honest client shows it at once.
    pub(crate) fn admits_connection(&self) -> bool {
        let descriptors = Resource::Descriptors;
        let has_room = self.allows(&self.strangers, descriptors, 1)
            || self.evict_from(&self.strangers, descriptors);
        has_room && self.used.get(descriptors) < self.descriptors && !self.is_out_of_memory()
    }

    /// Whether `account` may take `amount` more. This may close other clients' connections to make room.
    fn allows(&self, account: &Account, resource: Resource, amount: usize) -> bool {
        let after = || self.staying(resource).saturating_add(amount);
        if after() <= self.level(resource, CONTENDED) {
            return true;
        }
        let wanted = account.held.get(resource).saturating_add(amount);
        if wanted > self.limit(resource) / SMALL_PART
            && (self.largest(resource)).is_none_or(|it| wanted > it.held.get(resource))
        {
            return false;
        }
        // Only a client with far more gives way, so two do not take turns at closing each other's.
        self.reclaim(resource, amount, wanted.saturating_mul(2));
        after() <= self.limit(resource)
    }

    fn largest(&self, resource: Resource) -> Option<Arc<Account>> {
        let active = self.active.lock();
        (active.values().max_by_key(|it| it.held.get(resource))).cloned()
    }

    /// Closes connections until `amount` more would fit. A client that holds up to `spared` loses none.
    fn reclaim(&self, resource: Resource, amount: usize, spared: usize) {
        let is_short = || self.staying(resource) + amount > self.level(resource, RECLAIMED);
        if !is_short() {
            return;
        }
        let next_search = &mut self.reclaiming.lock()[resource as usize];
        if next_search.is_some_and(|due| Instant::now() < due) {
            return;
        }
        let least = match resource {
            Resource::Descriptors => limits::SPARED_DESCRIPTORS,
            Resource::Memory | Resource::Disk => limits::SPARED_BYTES,
        };
        while is_short() {
            let largest = self.largest(resource);
            let Some(account) = largest.filter(|it| it.held.get(resource) > least) else {
                *next_search = Some(Instant::now() + FUTILE_PAUSE);
                return;
            };
            if account.held.get(resource) <= spared || !self.evict_from(&account, resource) {
                return;
            }
        }
    }

    /// Closes one connection: for descriptors a client's newest, which has the least work to lose.
    fn evict_from(&self, account: &Arc<Account>, resource: Resource) -> bool {
        let victim = {
            let connections = account.connections.lock();
            let mut all = connections.values();
            match resource {
                Resource::Descriptors if Arc::ptr_eq(account, &self.strangers) => all.next(),
                Resource::Descriptors => all.next_back(),
                _ => all.max_by_key(|holder| holder.held.get(resource)),
            }
            .filter(|holder| holder.held.get(resource) > 0)
            .cloned()
        };
        victim
            .inspect(|holder| holder.evict(resource))
            .inspect(|_| _ = self.evictions.add(resource, 1))
            .is_some()
    }

    /// Counts an amount that has been granted, or that cannot be refused.
    fn count(&self, resource: Resource, amount: usize) {
        let before = self.used.add(resource, amount);
        let passes = |level| (before..before + amount).contains(&self.level(resource, level));
        if passes(IDLE_TRIMMED) || passes(IDLE_CLOSED) {
            self.idle_cut.notify_waiters();
        }
        self.reclaim(resource, 0, 0);
    }
}

#[cfg(test)]
mod tests;
