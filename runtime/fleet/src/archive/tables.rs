//! The archive's tables, and the statements that more than one job needs.

use std::collections::HashMap;

use egressd_audit::shipping::Entry;
use egressd_audit::{Kind, PublicKey, Verdict};
use tokio_postgres::{Client, GenericClient, Row};

use crate::error::Error;

const FORMAT: i32 = 1;
/// The advisory lock under which tables are made: "egrd".
const LAYOUT_LOCK: i64 = 0x6567_7264;

/// Past this size, indexing the events would hold every replica's shipping up for too long.
const MAX_BYTES_TO_INDEX: i64 = 256 << 20;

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

/// Adds the view and the table of pulses if they are missing, and says whether this role can store a pulse.
/// Shipping needs neither.
pub(super) async fn extend(client: &mut Client) -> Result<bool, Error> {
    if may(client, "SELECT").await?.is_none() {
        let names = |names: Vec<&str>| format!("'{}'", names.join("', '"));
        let sql = include_str!("additions.sql")
            .replace(
                "KINDS",
                &names(Kind::ALL.iter().map(|it| it.as_str()).collect()),
            )
            .replace(
                "VERDICTS",
                &names(Verdict::ALL.iter().map(|it| it.as_str()).collect()),
            );
        let db = client.transaction().await?;
        db.execute("SELECT pg_advisory_xact_lock($1)", &[&LAYOUT_LOCK])
            .await?;
        // Looked for again, since another replica may have been first.
        if may(&db, "SELECT").await?.is_none() {
            db.batch_execute(&sql).await?;
            let can_index = "SELECT pg_relation_size(oid) < $1 AND pg_has_role(relowner, 'USAGE')
                             FROM pg_class WHERE oid = 'egressd_events'::regclass";
            if db
                .query_one(can_index, &[&MAX_BYTES_TO_INDEX])
                .await?
                .try_get(0)?
            {
                db.batch_execute(include_str!("time_index.sql")).await?;
            }
        }
        db.commit().await?;
    }
    for right in ["SELECT", "INSERT", "UPDATE"] {
        if may(client, right).await? != Some(true) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether this role has `right` on the table of pulses. None if there is no such table.
async fn may(db: &impl GenericClient, right: &str) -> Result<Option<bool>, Error> {
    let sql =
        "SELECT has_table_privilege(format('%I.%I', schemaname, tablename), $1) FROM pg_tables
               WHERE tablename = 'egressd_pulses' AND schemaname = ANY (current_schemas(false))";
    let rows = db.query(sql, &[&right]).await?;
    Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
}

/// By the number of their log.
pub(super) async fn pulses(db: &impl GenericClient) -> Result<HashMap<i32, Vec<u8>>, Error> {
    if may(db, "SELECT").await? != Some(true) {
        return Ok(HashMap::new());
    }
    let read = |row: &Row| Ok((row.try_get(0)?, row.try_get(1)?));
    let rows = db
        .query("SELECT log, pulse FROM egressd_pulses", &[])
        .await?;
    rows.iter().map(read).collect()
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
