//! The archive's tables, and the statements that more than one job needs.

use egressd_audit::PublicKey;
use egressd_audit::shipping::Entry;
use tokio_postgres::{Client, GenericClient, Row};

use crate::error::Error;

const FORMAT: i32 = 1;
/// The advisory lock under which tables are made: "egrd".
const LAYOUT_LOCK: i64 = 0x6567_7264;

/// A span's columns repeat what its seal says, for queries. Verification compares them.
const TABLES: &str = r#"
CREATE TABLE egressd_format (version integer NOT NULL);
CREATE TABLE egressd_logs (log integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  key text NOT NULL UNIQUE, name text NOT NULL, head text NOT NULL, open bigint[] NOT NULL);
CREATE TABLE egressd_events (id bigint, link bigint NOT NULL, log integer, body bytea NOT NULL,
  PRIMARY KEY (log, id));
CREATE TABLE egressd_spans (log integer, first_id bigint, last_id bigint NOT NULL,
  run text COLLATE "C" NOT NULL, begins_run boolean NOT NULL, earliest bigint NOT NULL,
  latest bigint NOT NULL, seal bytea NOT NULL, PRIMARY KEY (log, first_id));
CREATE INDEX ON egressd_spans (run);
CREATE INDEX ON egressd_spans (earliest);
CREATE INDEX ON egressd_spans (latest);
CREATE TABLE egressd_gaps (log integer, last_id bigint, note bytea NOT NULL,
  PRIMARY KEY (log, last_id));
"#;

/// One state folder's log.
pub(super) struct Log {
    pub(super) number: i32,
    pub(super) key: PublicKey,
    pub(super) name: String,
    pub(super) head: egressd_audit::Head,
}

pub(super) async fn exist(db: &impl GenericClient) -> Result<bool, Error> {
    // Not to_regclass, whose cache may be older than the lock that was just taken.
    let sql = "SELECT 1 FROM pg_tables
               WHERE tablename = 'egressd_format' AND schemaname = ANY (current_schemas(false))";
    if db.query(sql, &[]).await?.is_empty() {
        return Ok(false);
    }
    let row = db
        .query_one("SELECT version FROM egressd_format", &[])
        .await?;
    match row.try_get(0)? {
        FORMAT => Ok(true),
        other => Err(Error::NewerFormat(other)),
    }
}

/// Makes the tables, unless they exist or another replica is first.
pub(super) async fn lay_out(client: &mut Client) -> Result<(), Error> {
    if exist(client).await? {
        return Ok(());
    }
    let db = client.transaction().await?;
    db.execute("SELECT pg_advisory_xact_lock($1)", &[&LAYOUT_LOCK])
        .await?;
    if !exist(&db).await? {
        let sql = format!("{TABLES} INSERT INTO egressd_format VALUES ({FORMAT})");
        db.batch_execute(&sql).await?;
    }
    Ok(db.commit().await?)
}

pub(super) async fn logs(db: &impl GenericClient) -> Result<Vec<Log>, Error> {
    let sql = "SELECT log, key, name, head FROM egressd_logs ORDER BY log";
    let read = |row: &Row| {
        Ok(Log {
            number: row.try_get(0)?,
            key: parsed(row, 1)?,
            name: row.try_get(2)?,
            head: parsed(row, 3)?,
        })
    };
    db.query(sql, &[]).await?.iter().map(read).collect()
}

pub(super) fn parsed<T: std::str::FromStr>(row: &Row, column: usize) -> Result<T, Error> {
    let text: &str = row.try_get(column)?;
    text.parse().map_err(|_| Error::Damaged)
}

/// Reads a row that starts with an event's id, link and body.
pub(super) fn entry(row: &Row) -> Result<Entry, Error> {
    Ok(Entry {
        id: row.try_get(0)?,
        link: row.try_get(1)?,
        body: row.try_get(2)?,
    })
}

/// The first id of the last span that, like all before it, is wholly older than `time`.
pub(super) async fn last_span_before(
    db: &impl GenericClient,
    log: i32,
    time: i64,
) -> Result<Option<i64>, Error> {
    let sql = "SELECT max(first_id) FROM egressd_spans WHERE log = $1 AND first_id < coalesce(
               (SELECT min(first_id) FROM egressd_spans WHERE log = $1 AND latest >= $2), $3::bigint)";
    Ok(db
        .query_one(sql, &[&log, &time, &i64::MAX])
        .await?
        .try_get(0)?)
}
