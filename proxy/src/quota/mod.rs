//! Each client's quotas. A rate is a bucket that holds one period's amount and refills evenly.
//!
//! In a fleet, each replica decides by its own copy of what the whole fleet has spent. It may spend a small
//! lease before that copy must be updated, which another task does in batches through [`Ledger`]. Only a
//! request that overdraws the lease waits for the update.

mod balance;
mod ledger;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use egressd_policy::Quotas;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::balance::{Balance, Exceeded, Quota};
use self::ledger::{BATCH_WAIT, Exchange};
use crate::rejection::{Cause, Rejection};

pub(crate) use self::ledger::Allowances;
pub use self::ledger::{Ledger, Report, Spending, Totals};

/// The longest that a request waits for one exchange. It is then decided by what is known.
const EXCHANGE_LIMIT: Duration = Duration::from_secs(1);

/// An SDK waits about this long for a rate limit to pass. For a longer wait, it is told to give up.
const LONGEST_TOKEN_WAIT: Duration = Duration::from_secs(60);
pub(crate) const TOKENS_RULE: &str = "quota:tokens";

/// What one client has left.
pub(crate) struct Allowance {
    client: Arc<str>,
    balance: Mutex<Balance>,
    exchange: Arc<Exchange>,
    settled: Notify,
}

/// Counts one flow against the `connections` quota until it is dropped. The number is the amount charged.
pub(crate) struct QuotaPermit(Arc<Allowance>, u64);

impl Allowance {
    fn new(client: Arc<str>, quotas: Quotas, exchange: Arc<Exchange>) -> Self {
        Self {
            client,
            balance: Mutex::new(Balance::new(quotas)),
            exchange,
            settled: Notify::new(),
        }
    }

    pub(crate) async fn admit(
        self: &Arc<Self>,
        connections: u64,
    ) -> Result<QuotaPermit, Rejection> {
        let mut admitted = self.try_admit(connections).await;
        if let Err(Exceeded(Quota::ConnectionsElsewhere, _)) = admitted {
            // The connection that this one follows may have just ended on another replica.
            // Boxed, so that rare waits do not enlarge every connection's future.
            admitted = Box::pin(async {
                sleep(2 * BATCH_WAIT).await;
                self.catch_up().await;
                self.try_admit(connections).await
            })
            .await;
        }
        admitted.map_err(|exceeded| self.refuse(exceeded))
    }

    async fn try_admit(self: &Arc<Self>, connections: u64) -> Result<QuotaPermit, Exceeded> {
        let is_overdrawn = self.change(|balance, fleet| balance.admit(connections, fleet))?;
        let quota_permit = QuotaPermit(self.clone(), connections);
        if is_overdrawn {
            Box::pin(self.catch_up()).await;
            self.balance.lock().confirm(self.exchange.fleet())?;
        }
        Ok(quota_permit)
    }

    pub(crate) fn limits_tokens(&self) -> bool {
        self.balance.lock().quotas.tokens.is_some()
    }

    /// One reply can use more than any lease, and takes far longer than an exchange, so each request to a
    /// model starts from the fleet's totals.
    pub(crate) async fn refresh_tokens(self: &Arc<Self>) {
        if self.limits_tokens() && self.balance.lock().is_stale() {
            self.catch_up().await;
        }
    }

    pub(crate) fn check_tokens(&self, own: u64) -> Result<(), Rejection> {
        let checked = self.balance.lock().has_tokens(own, self.exchange.fleet());
        checked.map_err(|exceeded| self.refuse(exceeded))
    }

    pub(crate) fn charge_tokens(self: &Arc<Self>, tokens: i64) {
        if self.limits_tokens() {
            self.change(|balance, fleet| balance.charge_tokens(tokens, fleet));
        }
    }

    fn refuse(&self, Exceeded(quota, wait): Exceeded) -> Rejection {
        let cause = match quota {
            Quota::Tokens if wait > LONGEST_TOKEN_WAIT => Cause::OverBudget,
            _ => Cause::OverQuota,
        };
        let [requests, connections, upload, tokens] = &self.exchange.refusals;
        let (quota, refusals) = match quota {
            Quota::Requests => ("requests", requests),
            Quota::Connections | Quota::ConnectionsElsewhere => ("connections", connections),
            Quota::Upload => ("upload", upload),
            Quota::Tokens => ("tokens", tokens),
        };
        refusals.inc();
        let denial = Rejection::denied(
            format!("quota:{quota}"),
            format_args!("the client's `{quota}` quota is used up"),
        );
        denial
            .remedy(format_args!("raise quotas.{quota}"))
            .with(|details| {
                details.cause = cause;
                details.retry_after = wait;
            })
    }

    /// Changes the balance, and queues the change to be reported to the fleet.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Balance, balance::Fleet) -> T) -> T {
        let (fleet, balance) = (self.exchange.fleet(), &mut *self.balance.lock());
        let outcome = change(balance, fleet);
        if fleet.is_reachable {
            let is_urgent = balance.overdraws(fleet, 0.5);
            self.exchange.enqueue(self, balance, is_urgent);
        }
        outcome
    }

    /// Waits for an exchange that begins after this moment.
    async fn catch_up(self: &Arc<Self>) {
        let wanted = {
            let balance = &mut *self.balance.lock();
            if !self.exchange.enqueue(self, balance, true) {
                return;
            }
            balance.exchanges_begun + 1
        };
        self.exchange.waits.fetch_add(1, Relaxed);
        let ended = async {
            loop {
                let news = self.settled.notified();
                if self.balance.lock().exchanges_ended >= wanted {
                    return;
                }
                news.await;
            }
        };
        let _ = timeout(EXCHANGE_LIMIT, ended).await;
    }
}

impl QuotaPermit {
    /// Called before the bytes are sent, so that one replica never lets more than the budget leave.
    pub(crate) fn upload(&self, bytes: usize) -> Result<(), Rejection> {
        let spent = self.0.change(|balance, fleet| balance.upload(bytes, fleet));
        spent.map_err(|exceeded| self.0.refuse(exceeded))
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        self.0.change(|balance, _| balance.open -= self.1);
    }
}
