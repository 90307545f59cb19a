//! Copies a spool to the archive, exactly once.
//!
//! The archive alone knows how far it has got. One transaction stores a parcel and moves that
//! position, so a crash, a lost reply or a second shipper can neither repeat nor skip an event.

use std::time::{Duration, SystemTime};

use egressd_audit::Head;
use egressd_audit::shipping::{Parcel, Position, Seal, Spool};
use prometheus::{Gauge, IntCounter, IntGauge, Registry};
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, GenericClient, Transaction};

use super::{connect, tables};
use crate::worker::{self, Health, Worker, register};
use crate::{Endpoint, Error};

/// How often the spool is looked at, and the first wait after a failure.
const INTERVAL: Duration = Duration::from_millis(250);
const MAX_RETRY_WAIT: Duration = Duration::from_secs(4);
/// How many looks at an idle spool pass before the archive is asked whether it still has it all.
const IDLE_LOOKS: u32 = 20;
/// The longest that one parcel may take, with connecting.
const PARCEL_LIMIT: Duration = Duration::from_secs(30);
/// The longest that the last events may take at exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(10);

/// Ships in the background, through outages.
#[derive(Debug)]
pub struct Shipper(Worker);

impl Shipper {
    /// Fails if the endpoint's settings are wrong. It does not connect.
    pub fn check(endpoint: &Endpoint) -> Result<(), Error> {
        connect::settings(endpoint).map(drop)
    }

    /// Start it once the log is open. `name` tells people which replica this is.
    pub fn start(
        spool: Spool,
        endpoint: Endpoint,
        name: String,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let metrics = Metrics::new(registry)?;
        let mut courier = Courier::new(spool, endpoint, name);
        let worker = Worker::start("archive", async move |stop| {
            tokio::select! {
                _ = stop => {}
                () = courier.keep_shipping(metrics) => {}
            }
            let flush = async {
                // The first failure may only be that of a connection which has gone stale.
                match courier.ship_all().await {
                    Err(_) => courier.ship_all().await,
                    shipped => shipped,
                }
            };
            match timeout(FLUSH_LIMIT, flush).await {
                Ok(Ok(_)) => Ok(()),
                Ok(Err(cause)) => Err(courier.unshipped(cause)),
                Err(_) => Err(courier.unshipped(connect::timed_out())),
            }
        });
        worker.map(Self)
    }

    /// Ships what is left, for up to 10 s. Call it once the log is closed.
    pub fn finish(self) -> Result<(), Error> {
        self.0.finish()
    }
}

/// Ships all that waits in `spool`, and says how many events that was. Blocks.
pub fn ship(spool: Spool, endpoint: Endpoint, name: String) -> Result<u64, Error> {
    worker::runtime()?.block_on(Courier::new(spool, endpoint, name).ship_all())
}

struct Courier {
    spool: Spool,
    endpoint: Endpoint,
    name: String,
    /// Taken out while in use, so that a failed or cancelled attempt drops it.
    link: Option<Link>,
}

struct Link {
    client: Client,
    log: i32,
    can_pulse: bool,
    /// `None` when the archive must be asked.
    position: Option<Position>,
}

impl Courier {
    fn new(spool: Spool, endpoint: Endpoint, name: String) -> Self {
        Self {
            spool,
            endpoint,
            name,
            link: None,
        }
    }

    async fn keep_shipping(&mut self, mut metrics: Metrics) {
        let (mut retry_wait, mut idle_looks) = (INTERVAL, 0);
        loop {
            let shipped = self.ship_parcel().await;
            let backlog = metrics.measure(&self.spool);
            match shipped {
                Ok(events) => {
                    metrics.events.inc_by(events.unwrap_or(0));
                    metrics.health.works(|| match self.spool.key() {
                        Ok(key) => {
                            format!("shipping the audit log to PostgreSQL; its key is {key}")
                        }
                        Err(error) => error.to_string(),
                    });
                    retry_wait = INTERVAL;
                    idle_looks = events.map_or((idle_looks + 1) % IDLE_LOOKS, |_| 1);
                    if let Some(link) = self.link.as_mut().filter(|_| idle_looks == 0) {
                        link.position = None;
                    }
                    if events.is_none() || backlog < INTERVAL {
                        sleep(INTERVAL).await;
                    }
                }
                Err(error) => {
                    metrics
                        .health
                        .fails(&error, "audit events wait in the state folder");
                    sleep(retry_wait).await;
                    retry_wait = MAX_RETRY_WAIT.min(retry_wait * 2);
                }
            }
        }
    }

    async fn ship_all(&mut self) -> Result<u64, Error> {
        let mut total = 0;
        while let Some(events) = self.ship_parcel().await? {
            total += events;
        }
        Ok(total)
    }

    /// How many events it shipped, or `None` if the archive has everything.
    async fn ship_parcel(&mut self) -> Result<Option<u64>, Error> {
        let attempt = async {
            let mut link = match self.link.take() {
                Some(link) => link,
                None => self.connect().await?,
            };
            let shipped = link.ship_parcel(&self.spool).await?;
            self.link = Some(link);
            Ok(shipped)
        };
        (timeout(PARCEL_LIMIT, attempt).await).unwrap_or_else(|_| Err(connect::timed_out()))
    }

    async fn connect(&self) -> Result<Link, Error> {
        let key = self.spool.key()?.to_string();
        let mut client = connect::connect(&self.endpoint).await?;
        tables::lay_out(&mut client).await?;
        let can_pulse = tables::extend(&mut client).await.unwrap_or(false);
        if !can_pulse {
            tracing::warn!(
                "the archive lacks the view egressd_audit, or this role may not write egressd_pulses; \
                 run `egressd audit ship` as the tables' owner, and grant SELECT, INSERT and UPDATE on that"
            );
        }
        let sql = "INSERT INTO egressd_logs (key, name, head, open) VALUES ($1, $2, $3, '{}')
                   ON CONFLICT (key) DO UPDATE SET key = excluded.key RETURNING log";
        let start = Head::default().to_string();
        let row = client.query_one(sql, &[&key, &self.name, &start]).await?;
        Ok(Link {
            log: row.try_get(0)?,
            client,
            can_pulse,
            position: None,
        })
    }

    fn unshipped(&self, cause: Error) -> Error {
        Error::Unshipped {
            events: self.spool.backlog().map_or(0, |backlog| backlog.events),
            cause: cause.into(),
        }
    }
}

impl Link {
    async fn ship_parcel(&mut self, spool: &Spool) -> Result<Option<u64>, Error> {
        let (from, is_news) = match self.position.take() {
            Some(known) => (known, false),
            None => (self.ask_position().await?, true),
        };
        let parcel = spool.parcel(&from)?;
        if is_news {
            // Only now is it known that the archive has this log's history, and not another's.
            spool.release(&from)?;
        }
        let Some(parcel) = parcel else {
            if is_news && self.can_pulse {
                store_pulse(&self.client, self.log, spool, &from).await?;
            }
            self.position = Some(from);
            return Ok(None);
        };
        let db = self.client.transaction().await?;
        // The row stays locked, so a replica that vanishes here must not keep its successor out.
        db.batch_execute("SET LOCAL idle_in_transaction_session_timeout = '30s'")
            .await?;
        let sql = "UPDATE egressd_logs SET head = $3, open = $4 WHERE log = $1 AND head = $2";
        let [old, new] = [&from, &parcel.reaches].map(|position| position.head.to_string());
        if db
            .execute(sql, &[&self.log, &old, &new, &parcel.reaches.open])
            .await?
            == 0
        {
            // Another process that shares the state folder was first.
            return Ok(Some(0));
        }
        store(&db, self.log, &parcel).await?;
        if self.can_pulse {
            store_pulse(&db, self.log, spool, &parcel.reaches).await?;
        }
        db.commit().await?;
        if let Some(gap) = parcel.gap {
            let (first, last) = (from.head.id() + 1, gap.last_id());
            tracing::warn!(
                "the archive lacks events {first} to {last}, which retention has removed"
            );
        }
        spool.release(&parcel.reaches)?;
        self.position = Some(parcel.reaches);
        Ok(Some(parcel.entries.len() as u64))
    }

    async fn ask_position(&self) -> Result<Position, Error> {
        let sql = "SELECT head, open FROM egressd_logs WHERE log = $1";
        let row = self.client.query_one(sql, &[&self.log]).await?;
        Ok(Position {
            head: tables::parsed(&row, 0)?,
            open: row.try_get(1)?,
        })
    }
}

fn column<'a, R, T>(rows: &'a [R], value: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}

async fn store(db: &Transaction<'_>, log: i32, parcel: &Parcel) -> Result<(), Error> {
    let (entries, seals) = (&parcel.entries, &parcel.seals);
    db.execute(
        "INSERT INTO egressd_events (log, id, link, body)
         SELECT $1, * FROM unnest($2::bigint[], $3::bigint[], $4::bytea[])",
        &[
            &log,
            &column(entries, |entry| entry.id),
            &column(entries, |entry| entry.link),
            &column(entries, |entry| &entry.body),
        ],
    )
    .await?;
    db.execute(
        "INSERT INTO egressd_spans (log, first_id, last_id, run, begins_run, earliest, latest, seal)
         SELECT $1, * FROM unnest($2::bigint[], $3::bigint[], $4::text[], $5::boolean[],
           $6::bigint[], $7::bigint[], $8::bytea[])
         ON CONFLICT (log, first_id) DO UPDATE SET last_id = excluded.last_id,
           earliest = excluded.earliest, latest = excluded.latest, seal = excluded.seal",
        &[
            &log,
            &column(seals, Seal::first_id),
            &column(seals, Seal::last_id),
            &column(seals, |seal| seal.run().to_string()),
            &column(seals, Seal::begins_run),
            &column(seals, Seal::earliest),
            &column(seals, Seal::latest),
            &column(seals, Seal::to_bytes),
        ],
    )
    .await?;
    if let Some(gap) = parcel.gap {
        let sql = "INSERT INTO egressd_gaps VALUES ($1, $2, $3)";
        db.execute(sql, &[&log, &gap.last_id(), &gap.to_bytes()])
            .await?;
    }
    Ok(())
}

async fn store_pulse(
    db: &impl GenericClient,
    log: i32,
    spool: &Spool,
    position: &Position,
) -> Result<(), Error> {
    let sql = "INSERT INTO egressd_pulses VALUES ($1, $2)
               ON CONFLICT (log) DO UPDATE SET pulse = excluded.pulse";
    db.execute(sql, &[&log, &spool.pulse(position)?]).await?;
    Ok(())
}

struct Metrics {
    health: Health,
    events: IntCounter,
    backlog: IntGauge,
    lag: Gauge,
}

impl Metrics {
    fn new(registry: &Registry) -> Result<Self, Error> {
        let up = IntGauge::new("egressd_archive_up", "1 while events reach PostgreSQL");
        let events = IntCounter::new("egressd_archive_events_total", "Events shipped");
        let backlog = IntGauge::new("egressd_archive_backlog_events", "Events yet to be shipped");
        let lag = Gauge::new(
            "egressd_archive_lag_seconds",
            "Age of the oldest unshipped event",
        );
        Ok(Self {
            health: Health::new(register(registry, up)?),
            events: register(registry, events)?,
            backlog: register(registry, backlog)?,
            lag: register(registry, lag)?,
        })
    }

    /// Gives the age of the oldest event that waits.
    fn measure(&self, spool: &Spool) -> Duration {
        let Ok(backlog) = spool.backlog() else {
            return Duration::ZERO;
        };
        let lag = backlog.since.and_then(|micros| {
            let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;
            now.checked_sub(Duration::from_micros(micros.try_into().ok()?))
        });
        self.backlog.set(backlog.events as i64);
        self.lag.set(lag.unwrap_or_default().as_secs_f64());
        lag.unwrap_or_default()
    }
}
