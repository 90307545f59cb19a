//! Makes each client's quotas hold across all replicas, by way of Redis or Valkey.

mod store;

use std::time::Duration;

use egressd_proxy::Ledger;
use prometheus::{IntCounter, IntGauge, Registry};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::store::connect;
use self::store::{CLIENT_LIFE, REPLICA_LIFE, Settings, Store};
use crate::worker::{Health, Worker, register};
use crate::{Endpoint, Error};

/// How often an idle replica says that it is alive, and any asks for a batch of clients' totals.
const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY_WAIT: Duration = Duration::from_millis(500);
/// The most clients in one exchange, which keeps the server busy for a few milliseconds.
const BATCH: usize = 256;
/// The longest that the last reports may take at exit.
const LEAVE_LIMIT: Duration = Duration::from_secs(1);

/// Exchanges a ledger's reports in the background, through outages.
#[derive(Debug)]
pub struct Sharer(Worker);

impl Sharer {
    /// Fails if the endpoint's settings are wrong. It does not connect.
    pub fn check(endpoint: &Endpoint) -> Result<(), Error> {
        Settings::read(endpoint).map(drop)
    }

    /// Resolves once the server has answered or failed to. No other replica may have this `id`.
    pub async fn start(
        ledger: Ledger,
        endpoint: Endpoint,
        id: String,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let (tried, has_tried) = oneshot::channel();
        let mut member = Member {
            metrics: Metrics::new(registry)?,
            ledger,
            endpoint,
            id,
            store: None,
            tried: Some(tried),
        };
        let worker = Worker::start("quotas", async move |stop| {
            tokio::select! {
                _ = stop => {}
                () = member.keep_sharing() => {}
            }
            // If this fails, the replica is forgotten a few seconds later.
            let _ = timeout(LEAVE_LIMIT, member.leave()).await;
            member.ledger.disconnect();
            Ok(())
        })?;
        let _ = has_tried.await;
        Ok(Self(worker))
    }

    /// Reports what is left, and leaves the fleet. Blocks.
    pub fn finish(self) -> Result<(), Error> {
        self.0.finish()
    }
}

struct Member {
    ledger: Ledger,
    endpoint: Endpoint,
    id: String,
    store: Option<Store>,
    metrics: Metrics,
    /// Dropped after the first attempt.
    tried: Option<oneshot::Sender<()>>,
}

impl Member {
    async fn keep_sharing(&mut self) {
        loop {
            let Err(error) = self.session().await;
            self.ledger.disconnect();
            let replicas = self.ledger.replicas();
            let effect = format!("this replica allows 1/{replicas} of each quota until it is back");
            self.metrics.health.fails(&error, &effect);
            self.metrics.replicas.set(replicas.into());
            (self.store, self.tried) = (None, None);
            sleep(RETRY_WAIT).await;
        }
    }

    async fn session(&mut self) -> Result<std::convert::Infallible, Error> {
        let store = self
            .store
            .insert(Store::open(&self.endpoint, &self.id).await?);
        let (mut joined, mut refreshed) = (None, Instant::now());
        let (mut reports, mut surveyed) = (Vec::new(), None::<Instant>);
        loop {
            let census = store.exchange(reports).await?;
            if census.was_forgotten || joined.is_none() {
                joined = Some(Instant::now());
                self.ledger.connect();
            }
            // A server that has just restarted has not heard from everyone yet.
            let is_complete = joined.is_some_and(|at| at.elapsed() > REPLICA_LIFE / 2);
            if is_complete || census.replicas > self.ledger.replicas() {
                self.ledger.set_replicas(census.replicas);
            }
            self.metrics.update(&self.ledger);
            let is_first = surveyed.is_none();
            let mut asked = 0;
            if surveyed.is_none_or(|at| at.elapsed() >= HEARTBEAT) {
                surveyed = Some(Instant::now());
                asked = self.ledger.survey(BATCH);
            }
            // A new replica takes no traffic until its first survey is answered.
            if !is_first || asked == 0 {
                self.tried = None;
            }
            if refreshed.elapsed() > CLIENT_LIFE / 3 {
                refreshed = Instant::now();
                self.ledger.report_open_connections();
            }
            let _ = timeout(HEARTBEAT, self.ledger.due()).await;
            reports = self.ledger.take_reports(BATCH);
        }
    }

    async fn leave(&mut self) -> Result<(), Error> {
        let Some(mut store) = self.store.take() else {
            return Ok(());
        };
        while let reports = self.ledger.take_reports(BATCH)
            && !reports.is_empty()
        {
            store.exchange(reports).await?;
        }
        store.leave().await
    }
}

struct Metrics {
    health: Health,
    replicas: IntGauge,
    exchanges: IntCounter,
    waits: IntCounter,
}

impl Metrics {
    fn new(registry: &Registry) -> Result<Self, Error> {
        let up = IntGauge::new(
            "egressd_quota_store_up",
            "1 while quotas are shared through Redis",
        );
        let replicas = IntGauge::new("egressd_quota_replicas", "The replicas that were last seen");
        let exchanges = IntCounter::new("egressd_quota_exchanges_total", "Batches sent to Redis");
        let waits = IntCounter::new(
            "egressd_quota_waits_total",
            "Requests that waited for Redis",
        );
        Ok(Self {
            health: Health::new(register(registry, up)?),
            replicas: register(registry, replicas)?,
            exchanges: register(registry, exchanges)?,
            waits: register(registry, waits)?,
        })
    }

    fn update(&mut self, ledger: &Ledger) {
        self.health.works(|| "sharing quotas through Redis".into());
        self.replicas.set(ledger.replicas().into());
        self.exchanges.inc();
        self.waits
            .inc_by(ledger.waits().saturating_sub(self.waits.get()));
    }
}
