//! All clients' allowances, and the queue of those that must be reported to the fleet.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use egressd_policy::{Client, Policy, Quotas};
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::Allowance;
use super::balance::{Balance, Fleet};
use crate::metrics::Metrics;

/// How long spending that is well within its lease waits, so that more can be reported in the same
/// exchange.
pub(super) const BATCH_WAIT: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Allowances {
    by_client: Arc<Mutex<HashMap<Arc<str>, Arc<Allowance>>>>,
    /// Locked before `by_client`, never after.
    roster: Arc<Mutex<Roster>>,
    exchange: Arc<Exchange>,
}

/// The policy in force, and the place among its clients at which the next survey starts.
#[derive(Default)]
struct Roster {
    policy: Option<Arc<Policy>>,
    next: usize,
}

pub(super) struct Exchange {
    /// Holds each allowance once at most. Locked after a balance, never before.
    queue: Mutex<VecDeque<Arc<Allowance>>>,
    /// Changes only while the queue is locked.
    is_reachable: AtomicBool,
    replicas: AtomicU32,
    /// Counts how often the connection to the fleet has been established.
    session: AtomicU64,
    is_urgent: AtomicBool,
    has_news: Notify,
    pub(super) waits: AtomicU64,
    pub(super) refusals: [IntCounter; 4],
}

impl Allowances {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        let exchange = Exchange {
            queue: Mutex::default(),
            is_reachable: false.into(),
            replicas: 1.into(),
            session: 0.into(),
            is_urgent: false.into(),
            has_news: Notify::new(),
            waits: 0.into(),
            refusals: metrics.quota_refusals.clone(),
        };
        Self {
            by_client: Arc::default(),
            roster: Arc::default(),
            exchange: exchange.into(),
        }
    }

    pub(crate) fn of(&self, client: &Client) -> Option<Arc<Allowance>> {
        self.of_account(client.name(), client.quotas())
    }

    /// What has been spent under this name is kept, under these quotas.
    pub(crate) fn of_account(&self, name: &Arc<str>, quotas: Quotas) -> Option<Arc<Allowance>> {
        let quotas = Some(quotas).filter(|quotas| *quotas != Quotas::default())?;
        let new = || Arc::new(Allowance::new(name.clone(), quotas, self.exchange.clone()));
        let allowance = self
            .by_client
            .lock()
            .entry(name.clone())
            .or_insert_with(new)
            .clone();
        allowance.balance.lock().quotas = quotas;
        Some(allowance)
    }

    pub(crate) fn close_if_unused(&self, name: &str) {
        let mut all = self.by_client.lock();
        if all.get(name).is_some_and(|it| Arc::strong_count(it) == 1) {
            all.remove(name);
        }
    }

    /// Follows a new policy: its clients keep what they have spent, under their new quotas. Accounts
    /// that the last policy did not list are not its to close.
    pub(crate) fn follow(&self, policy: &Arc<Policy>) {
        let mut roster = self.roster.lock();
        let last = roster.policy.replace(policy.clone());
        self.by_client.lock().retain(|name, allowance| {
            let client = policy.clients().named(name);
            client.inspect(|client| allowance.balance.lock().quotas = client.quotas());
            client.is_some()
                || last
                    .as_ref()
                    .is_none_or(|it| it.clients().named(name).is_none())
        });
    }

    pub(crate) fn ledger(&self) -> Ledger {
        Ledger(self.clone())
    }
}

impl Exchange {
    pub(super) fn fleet(&self) -> Fleet {
        Fleet {
            replicas: self.replicas.load(Relaxed).max(1),
            is_reachable: self.is_reachable.load(Relaxed),
        }
    }

    /// False if no exchange will follow.
    pub(super) fn enqueue(
        &self,
        allowance: &Arc<Allowance>,
        balance: &mut Balance,
        is_urgent: bool,
    ) -> bool {
        let mut is_news = false;
        if !balance.is_queued {
            let mut queue = self.queue.lock();
            if !self.is_reachable.load(Relaxed) {
                return false;
            }
            is_news = queue.is_empty();
            queue.push_back(allowance.clone());
            balance.is_queued = true;
        }
        if (is_urgent && !self.is_urgent.swap(true, Relaxed)) || is_news {
            self.has_news.notify_one();
        }
        true
    }
}

/// An instance's quotas, for the one task that shares them with other replicas.
pub struct Ledger(Allowances);

impl Ledger {
    /// While the fleet is out of reach, this replica allows one part in `count` of each quota.
    pub fn set_replicas(&self, count: u32) {
        self.0.exchange.replicas.store(count, Relaxed);
    }

    pub fn replicas(&self) -> u32 {
        self.0.exchange.fleet().replicas
    }

    /// From now on, spending is reported. The fleet may have forgotten all it was told before.
    pub fn connect(&self) {
        let exchange = &self.0.exchange;
        exchange.session.fetch_add(1, Relaxed);
        let queue = exchange.queue.lock();
        exchange.is_reachable.store(true, Relaxed);
        drop(queue);
        self.report_open_connections();
    }

    /// From now on, this replica keeps to its share, and no request waits.
    pub fn disconnect(&self) {
        let queue = self.0.exchange.queue.lock();
        self.0.exchange.is_reachable.store(false, Relaxed);
        drop(queue);
        drop(self.take_reports(usize::MAX));
    }

    /// Queues every client that has connections open, though nothing has changed.
    pub fn report_open_connections(&self) {
        let all: Vec<_> = self.0.by_client.lock().values().cloned().collect();
        for allowance in &all {
            let balance = &mut *allowance.balance.lock();
            if balance.quotas.connections.is_some() && balance.open + balance.open_as_told > 0 {
                self.0.exchange.enqueue(allowance, balance, false);
            }
        }
    }

    /// Queues the next clients that have a rate, in turn, whether or not they have come here.
    /// A replica that is cut off then knows what they spent elsewhere. Says how many it queued.
    pub fn survey(&self, at_most: usize) -> usize {
        let Roster { policy, next } = &mut *self.0.roster.lock();
        let clients = policy.as_ref().map_or(&[][..], |it| it.clients().all());
        let (earlier, later) = clients.split_at((*next).min(clients.len()));
        let has_rate = |client: &&Client| {
            client
                .quotas()
                .requests
                .or(client.quotas().upload)
                .or(client.quotas().tokens)
                .is_some()
        };
        let mut queued = 0;
        for client in later.iter().chain(earlier).filter(has_rate).take(at_most) {
            *next = client.position() + 1;
            if let Some(allowance) = self.0.of(client) {
                let balance = &mut *allowance.balance.lock();
                queued += usize::from(self.0.exchange.enqueue(&allowance, balance, true));
            }
        }
        queued
    }

    /// Resolves when there are reports that should wait no longer.
    pub async fn due(&self) {
        let exchange = &self.0.exchange;
        while exchange.queue.lock().is_empty() {
            exchange.has_news.notified().await;
        }
        let urgent = async {
            while !exchange.is_urgent.swap(false, Relaxed) {
                exchange.has_news.notified().await;
            }
        };
        let _ = timeout(BATCH_WAIT, urgent).await;
    }

    /// Settle or drop these before taking more.
    pub fn take_reports(&self, at_most: usize) -> Vec<Report> {
        let exchange = &self.0.exchange;
        let mut queue = exchange.queue.lock();
        let count = at_most.min(queue.len());
        let taken: Vec<_> = queue.drain(..count).collect();
        exchange.is_urgent.fetch_or(!queue.is_empty(), Relaxed);
        drop(queue);
        let session = exchange.session.load(Relaxed);
        taken
            .into_iter()
            .map(|allowance| Report::new(allowance, session))
            .collect()
    }

    /// How many times a request has waited for an exchange.
    pub fn waits(&self) -> u64 {
        self.0.exchange.waits.load(Relaxed)
    }
}

/// What one client has done here since its last report. `None` stands for a quota it lacks.
pub struct Report {
    allowance: Arc<Allowance>,
    session: u64,
    pub requests: Option<Spending>,
    pub upload: Option<Spending>,
    pub tokens: Option<Spending>,
    /// The connections that are open here.
    pub open: Option<u64>,
    /// The fleet may have missed some spending, so its totals must be raised to those known here.
    pub is_first: bool,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Spending {
    /// How fast the quota refills.
    pub each_second: f64,
    /// Spent since the last report. Below zero if charges were given back.
    pub news: f64,
    /// What this replica knows the fleet to have spent, including this report.
    pub known_total: f64,
}

/// The fleet's answer to a [`Report`].
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub requests: f64,
    pub upload: f64,
    pub tokens: f64,
    pub open_elsewhere: u64,
}

impl Report {
    fn new(allowance: Arc<Allowance>, session: u64) -> Self {
        let mut balance = allowance.balance.lock();
        let quotas = balance.quotas;
        balance.is_queued = false;
        balance.exchanges_begun += 1;
        Self {
            requests: balance.requests.report(quotas.requests),
            upload: balance.upload.report(quotas.upload),
            tokens: balance.tokens.report(quotas.tokens),
            open: quotas.connections.map(|_| balance.open),
            is_first: balance.last_exchange.is_none_or(|last| last.1 != session),
            session,
            allowance: allowance.clone(),
        }
    }

    pub fn client(&self) -> &str {
        &self.allowance.client
    }

    pub fn settle(self, totals: Totals) {
        let balance = &mut *self.allowance.balance.lock();
        balance.requests.settle(totals.requests);
        balance.upload.settle(totals.upload);
        balance.tokens.settle(totals.tokens);
        balance.open_as_told = self.open.unwrap_or(0);
        balance.open_elsewhere = totals.open_elsewhere;
        balance.last_exchange = Some((Instant::now(), self.session));
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.allowance.balance.lock().exchanges_ended += 1;
        self.allowance.settled.notify_waiters();
    }
}
