//! The archive: every replica's audit log in one PostgreSQL database.

mod browse;
mod connect;
mod query;
mod ship;
mod tables;
mod verify;

use egressd_audit::RunId;
use egressd_audit::shipping::Seal;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, IsolationLevel, Transaction};

pub use browse::Browsed;
pub use query::Cursor;
pub use ship::{Shipper, ship};
pub use verify::{Expectations, Verified};

use crate::{Endpoint, Error, worker};

/// How many spans are fetched at once.
const SPANS_PER_FETCH: i32 = 256;

/// Reads, verifies and prunes the archive. Its calls block.
#[derive(Debug)]
pub struct Archive {
    client: Client,
    runtime: Runtime,
}

impl Archive {
    pub fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let runtime = worker::runtime()?;
        let client = runtime.block_on(async {
            let client = connect::connect(endpoint).await?;
            let exists = tables::exist(&client).await?;
            exists.then_some(client).ok_or(Error::NoArchive)
        })?;
        Ok(Self { client, runtime })
    }

    /// The run that began last, of those whose beginning is in the archive.
    pub fn last_run(&self) -> Result<Option<RunId>, Error> {
        let sql = "SELECT seal FROM egressd_spans WHERE begins_run ORDER BY earliest DESC LIMIT 1";
        let row = self.runtime.block_on(self.client.query_opt(sql, &[]))?;
        row.map(|row| Ok(seal(&row)?.run())).transpose()
    }

    /// The one run whose id starts with `prefix`.
    pub fn find_run(&self, prefix: &str) -> Result<RunId, Error> {
        let sql = "SELECT DISTINCT ON (run) seal FROM egressd_spans
                   WHERE $1 <> '' AND run >= lower($1) AND run < lower($1) || 'g' LIMIT 2";
        match &self.runtime.block_on(self.client.query(sql, &[&prefix]))?[..] {
            [row] => Ok(seal(row)?.run()),
            [] => Err(egressd_audit::Error::NoSuchRun(prefix.into()).into()),
            _ => Err(egressd_audit::Error::AmbiguousRun(prefix.into()).into()),
        }
    }

    /// Removes events from before `time`, and says how many. Each log keeps the last span that is
    /// wholly older, whose signature shows a verifier that nothing newer went.
    pub fn prune(&self, time: i64) -> Result<u64, Error> {
        // One statement, so that events and their spans go together; a step at a time, so that no
        // transaction is long.
        let step = "
            WITH gone AS (DELETE FROM egressd_spans WHERE log = $1 AND first_id IN (SELECT first_id
                FROM egressd_spans WHERE log = $1 AND first_id < $2 ORDER BY first_id LIMIT 64)
              RETURNING first_id, last_id)
            DELETE FROM egressd_events WHERE log = $1
              AND id BETWEEN (SELECT min(first_id) FROM gone) AND (SELECT max(last_id) FROM gone)";
        self.runtime.block_on(async {
            let mut removed = 0;
            for log in tables::logs(&self.client).await? {
                let kept = tables::last_span_before(&self.client, log.number, time).await?;
                let kept = kept.unwrap_or(0);
                while let count @ 1.. = self.client.execute(step, &[&log.number, &kept]).await? {
                    removed += count;
                }
            }
            Ok(removed)
        })
    }
}

async fn snapshot(client: &mut Client) -> Result<Transaction<'_>, Error> {
    let builder = client.build_transaction().read_only(true);
    let builder = builder.isolation_level(IsolationLevel::RepeatableRead);
    Ok(builder.start().await?)
}

fn seal(row: &tokio_postgres::Row) -> Result<Seal, Error> {
    Seal::from_bytes(row.try_get("seal")?).ok_or(Error::Damaged)
}
