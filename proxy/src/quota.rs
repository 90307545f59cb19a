//! Each client's quotas. A rate is a bucket that holds one period's amount and refills evenly.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use egressd_policy::{Client, Clients, Quotas, Rate};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::rejection::{Cause, Rejection};

#[derive(Default)]
pub(crate) struct Allowances(Mutex<HashMap<Arc<str>, Arc<Allowance>>>);

/// What one client has left.
pub(crate) struct Allowance(Mutex<Balance>);

struct Balance {
    quotas: Quotas,
    open: u64,
    requests: Bucket,
    upload: Bucket,
}

/// One visit under way, which counts against `connections` until it is dropped.
pub(crate) struct Seat(Arc<Allowance>);

/// Keeps what was spent rather than what is left, so that a reload may change the rate.
struct Bucket {
    spent: f64,
    at: Instant,
}

impl Allowances {
    pub(crate) fn of(&self, client: &Client) -> Option<Arc<Allowance>> {
        let quotas = Some(client.quotas()).filter(|quotas| *quotas != Quotas::default())?;
        let new = || Arc::new(Allowance::new(quotas));
        Some(
            self.0
                .lock()
                .entry(client.name().clone())
                .or_insert_with(new)
                .clone(),
        )
    }

    /// Follows a new policy: its clients keep what they have spent, under their new quotas.
    pub(crate) fn keep_only(&self, clients: &Clients) {
        self.0.lock().retain(|name, allowance| {
            let client = clients.named(name);
            client
                .inspect(|client| allowance.0.lock().quotas = client.quotas())
                .is_some()
        });
    }
}

impl Allowance {
    fn new(quotas: Quotas) -> Self {
        let full = || Bucket {
            spent: 0.0,
            at: Instant::now(),
        };
        Self(Mutex::new(Balance {
            quotas,
            open: 0,
            requests: full(),
            upload: full(),
        }))
    }

    pub(crate) async fn admit(self: &Arc<Self>) -> Result<Seat, Rejection> {
        let balance = &mut *self.0.lock();
        if balance
            .quotas
            .connections
            .is_some_and(|most| balance.open >= most)
        {
            return Err(exceeded("connections", Duration::from_secs(1)));
        }
        balance
            .requests
            .spend(balance.quotas.requests, 1)
            .map_err(|wait| exceeded("requests", wait))?;
        balance.open += 1;
        Ok(Seat(self.clone()))
    }
}

impl Seat {
    /// Asked before the bytes are sent, so that no more than the budget ever leaves.
    pub(crate) fn upload(&self, bytes: usize) -> Result<(), Rejection> {
        let balance = &mut *self.0.0.lock();
        balance
            .upload
            .spend(balance.quotas.upload, bytes)
            .map_err(|wait| exceeded("upload", wait))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.0.lock().open -= 1;
    }
}

impl Bucket {
    /// Spends all of `cost` or nothing. On failure, says how long until it could.
    fn spend(&mut self, rate: Option<Rate>, cost: usize) -> Result<(), Duration> {
        let Some(rate) = rate else { return Ok(()) };
        let (now, amount) = (Instant::now(), rate.amount as f64);
        let each_second = amount / rate.period.as_secs_f64();
        self.spent = (self.spent - each_second * (now - self.at).as_secs_f64()).max(0.0);
        self.at = now;
        let excess = self.spent + cost as f64 - amount;
        if excess > 0.0 {
            return Err(rate.period.mul_f64((excess / amount).min(1.0)));
        }
        self.spent += cost as f64;
        Ok(())
    }
}

fn exceeded(quota: &str, wait: Duration) -> Rejection {
    let denial = Rejection::denied(
        format!("quota:{quota}"),
        format_args!("the client's `{quota}` quota is used up"),
    );
    denial
        .remedy(format_args!("raise quotas.{quota}"))
        .with(|details| {
            details.cause = Cause::OverQuota;
            details.retry_after = wait;
        })
}

#[cfg(test)]
mod tests {
    use egressd_policy::Loader;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rate_allows_a_burst_and_then_refills_evenly() {
        let policy = Loader::new()
            .file("p", "clients: {default: {quotas: {requests: 10/m}}}")
            .load()
            .unwrap();
        let allowance = Allowances::default()
            .of(&policy.clients().all()[0])
            .unwrap();
        let admitted = async || {
            let mut count = 0;
            while allowance.admit().await.is_ok() {
                count += 1;
            }
            count
        };
        assert_eq!(admitted().await, 10);
        assert_eq!(
            allowance
                .admit()
                .await
                .err()
                .unwrap()
                .retry_after
                .as_secs_f64()
                .round(),
            6.0
        );
        tokio::time::advance(Duration::from_secs(19)).await;
        assert_eq!(admitted().await, 3);
        tokio::time::advance(Duration::from_hours(1)).await;
        assert_eq!(admitted().await, 10);
    }
}
