//! The arithmetic of one client's quotas.

use std::time::Duration;

use egressd_policy::{Quotas, Rate};
use tokio::time::Instant;

use super::ledger::{BATCH_WAIT, Spending};

/// The share of a quota that all the replicas' leases add up to, and so the most by which a burst can
/// exceed it. The excess is deducted from later refills, so over time the quota holds exactly.
const LEASED: f64 = 0.05;
/// Bytes cannot wait for an exchange, and about this many can pass during one. Where the lease
/// is smaller, a request must start from a fresh balance.
const BYTES_PER_EXCHANGE: f64 = (8 << 20) as f64;
const CONNECTIONS_RETRY: Duration = Duration::from_secs(1);

/// What this replica knows about the other replicas. A gateway that runs alone has none to reach.
#[derive(Clone, Copy)]
pub(super) struct Fleet {
    pub(super) replicas: u32,
    pub(super) is_reachable: bool,
}

impl Fleet {
    fn lease(self, quota: u64) -> f64 {
        quota as f64 * LEASED / f64::from(self.replicas)
    }

    /// A replica that is cut off assumes that the others are as busy as itself.
    fn weight(self) -> u32 {
        if self.is_reachable { 1 } else { self.replicas }
    }
}

pub(super) enum Quota {
    Requests,
    Connections,
    /// The connection quota is exceeded only if the connections on other replicas are counted.
    ConnectionsElsewhere,
    Upload,
    Tokens,
}

/// Which quota, and how long until it has room.
pub(super) struct Exceeded(pub(super) Quota, pub(super) Duration);

#[derive(Default)]
pub(super) struct Balance {
    pub(super) quotas: Quotas,
    pub(super) open: u64,
    /// The number of open connections that was last reported to the fleet.
    pub(super) open_as_told: u64,
    pub(super) open_elsewhere: u64,
    pub(super) requests: Bucket,
    pub(super) upload: Bucket,
    pub(super) tokens: Bucket,
    pub(super) is_queued: bool,
    pub(super) exchanges_begun: u64,
    pub(super) exchanges_ended: u64,
    /// When the last exchange succeeded, and in which of the ledger's sessions.
    pub(super) last_exchange: Option<(Instant, u64)>,
}

impl Balance {
    pub(super) fn new(quotas: Quotas) -> Self {
        Self {
            quotas,
            ..Self::default()
        }
    }

    /// Charges for one flow. True if the charge must be reported to the fleet before [`Self::confirm`]
    /// decides.
    pub(super) fn admit(&mut self, connections: u64, fleet: Fleet) -> Result<bool, Exceeded> {
        self.has_room_for(self.open + connections, fleet)?;
        let spent = self.requests.spend(self.quotas.requests, 1, fleet);
        spent.map_err(|wait| Exceeded(Quota::Requests, wait))?;
        self.open += connections;
        let needs_fresh_budget =
            |rate: Rate| fleet.lease(rate.amount) < BYTES_PER_EXCHANGE && self.is_stale();
        Ok(fleet.is_reachable
            && (self.overdraws(fleet, 1.0) || self.quotas.upload.is_some_and(needs_fresh_budget)))
    }

    /// Whether other replicas may have reported spending since this one last heard.
    pub(super) fn is_stale(&self) -> bool {
        (self.last_exchange).is_none_or(|(at, _)| at.elapsed() > 2 * BATCH_WAIT)
    }

    /// Fails if no tokens are left, apart from those that the caller's `own` request has been charged.
    pub(super) fn has_tokens(&mut self, own: u64, fleet: Fleet) -> Result<(), Exceeded> {
        let Some(rate) = self.quotas.tokens else {
            return Ok(());
        };
        self.tokens.refill(rate);
        let (amount, own) = (rate.amount as f64, own as f64 * f64::from(fleet.weight()));
        let excess = self.tokens.spent - own + 1.0 - amount;
        if excess <= 0.0 {
            return Ok(());
        }
        let wait = Duration::try_from_secs_f64(rate.period.as_secs_f64() * excess / amount);
        Err(Exceeded(Quota::Tokens, wait.unwrap_or(rate.period)))
    }

    /// Tokens are known only once they are used, so this may leave a debt. Below zero, it gives some back.
    pub(super) fn charge_tokens(&mut self, tokens: i64, fleet: Fleet) {
        let Some(rate) = self.quotas.tokens else {
            return;
        };
        self.tokens.refill(rate);
        self.tokens.spent += tokens as f64 * f64::from(fleet.weight());
        if fleet.is_reachable {
            self.tokens.untold += tokens as f64;
        }
    }

    /// Refunds a request's charge if the fleet's latest totals show that it exceeded the quota.
    pub(super) fn confirm(&mut self, fleet: Fleet) -> Result<(), Exceeded> {
        let confirmed = self.has_room_for(self.open, fleet).and_then(|()| {
            let is_in_debt = self.requests.spend(self.quotas.requests, 0, fleet);
            is_in_debt.map_err(|wait| Exceeded(Quota::Requests, wait))
        });
        if confirmed.is_err() && self.quotas.requests.is_some() {
            self.requests.spent -= 1.0;
            self.requests.untold -= 1.0;
        }
        confirmed
    }

    pub(super) fn upload(&mut self, bytes: usize, fleet: Fleet) -> Result<(), Exceeded> {
        let spent = self.upload.spend(self.quotas.upload, bytes, fleet);
        spent.map_err(|wait| Exceeded(Quota::Upload, wait))
    }

    fn has_room_for(&self, open: u64, fleet: Fleet) -> Result<(), Exceeded> {
        match self.quotas.connections {
            Some(most) if open > (most / u64::from(fleet.weight())).max(1) => {
                Err(Exceeded(Quota::Connections, CONNECTIONS_RETRY))
            }
            Some(most) if fleet.is_reachable && open.saturating_add(self.open_elsewhere) > most => {
                Err(Exceeded(Quota::ConnectionsElsewhere, CONNECTIONS_RETRY))
            }
            _ => Ok(()),
        }
    }

    /// Whether the unreported spending is more than `part` of any lease.
    pub(super) fn overdraws(&self, fleet: Fleet, part: f64) -> bool {
        let exceeds = |used: f64, quota: Option<u64>| {
            quota.is_some_and(|quota| used > part * fleet.lease(quota))
        };
        let amount = |rate: Option<Rate>| rate.map(|rate| rate.amount);
        exceeds(self.requests.unheard(), amount(self.quotas.requests))
            || exceeds(self.upload.unheard(), amount(self.quotas.upload))
            || exceeds(self.tokens.unheard(), amount(self.quotas.tokens))
            || exceeds(
                self.open.abs_diff(self.open_as_told) as f64,
                self.quotas.connections,
            )
    }
}

/// Keeps what was spent rather than what is left, so that a reload may change the rate.
pub(super) struct Bucket {
    /// Spent by the whole fleet, as far as this replica knows.
    spent: f64,
    at: Instant,
    /// Spent here and not yet reported.
    untold: f64,
    /// Reported, with no answer yet.
    in_transit: f64,
}

impl Default for Bucket {
    fn default() -> Self {
        Self {
            spent: 0.0,
            at: Instant::now(),
            untold: 0.0,
            in_transit: 0.0,
        }
    }
}

impl Bucket {
    fn refill(&mut self, rate: Rate) {
        let now = Instant::now();
        let each_second = rate.amount as f64 / rate.period.as_secs_f64();
        self.spent = (self.spent - each_second * (now - self.at).as_secs_f64()).max(0.0);
        self.at = now;
    }

    /// Spends all of `cost` or nothing. On failure, says how long until it could.
    fn spend(&mut self, rate: Option<Rate>, cost: usize, fleet: Fleet) -> Result<(), Duration> {
        let Some(rate) = rate else { return Ok(()) };
        self.refill(rate);
        let (cost, amount) = (cost as f64, rate.amount as f64);
        // The weighted cost is capped at the quota, so a request that fits the whole quota still passes
        // once in a period.
        let weighted = (cost * f64::from(fleet.weight())).min(amount).max(cost);
        let excess = self.spent + weighted - amount;
        if excess > 0.0 {
            return Err(rate.period.mul_f64((excess / amount).min(1.0)));
        }
        self.spent += weighted;
        if fleet.is_reachable {
            self.untold += cost;
        }
        Ok(())
    }

    fn unheard(&self) -> f64 {
        self.untold + self.in_transit
    }

    pub(super) fn report(&mut self, rate: Option<Rate>) -> Option<Spending> {
        self.in_transit = std::mem::take(&mut self.untold);
        let rate = rate?;
        self.refill(rate);
        Some(Spending {
            each_second: rate.amount as f64 / rate.period.as_secs_f64(),
            news: self.in_transit,
            known_total: self.spent,
        })
    }

    /// Takes the fleet's `total`, which includes the last report and nothing later from here.
    pub(super) fn settle(&mut self, total: f64) {
        (self.spent, self.at) = ((total + self.untold).max(0.0), Instant::now());
        self.in_transit = 0.0;
    }
}
