//! The archive as the source of an index, which is how the page reads it.

use std::ops::RangeInclusive;
use std::time::Duration;

use egressd_audit::index::{LogEnds, Source, SourceError, Stretch};
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::{Archive, connect, seal};
use crate::{Endpoint, Error};

/// The longest wait for one statement.
const STATEMENT_LIMIT: Duration = Duration::from_secs(20);

/// It connects at its first use, and again after a failure. Its calls block, and it only reads.
pub struct Browsed {
    endpoint: Endpoint,
    archive: Option<Archive>,
}

impl Browsed {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            archive: None,
        }
    }

    fn rows(
        &mut self,
        sql: &str,
        params: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, Error> {
        let archive = match self.archive.take() {
            Some(archive) => archive,
            None => Archive::open(&self.endpoint)?,
        };
        let rows = archive.runtime.block_on(async {
            tokio::time::timeout(STATEMENT_LIMIT, archive.client.query_typed(sql, params)).await
        });
        let rows = rows.map_err(|_| connect::timed_out())??;
        self.archive = Some(archive);
        Ok(rows)
    }
}

impl Source for Browsed {
    fn logs(&mut self) -> Result<Vec<LogEnds>, SourceError> {
        let sql = "SELECT l.log, name, (SELECT min(first_id) FROM egressd_spans WHERE log = l.log), seal
            FROM egressd_logs l, LATERAL
              (SELECT seal FROM egressd_spans WHERE log = l.log ORDER BY first_id DESC LIMIT 1) AS last";
        let read = |row: &Row| {
            Ok(LogEnds {
                number: row.try_get(0)?,
                name: row.try_get(1)?,
                first_id: row.try_get(2)?,
                last: seal(row)?.stretch(),
            })
        };
        match self.rows(sql, &[]) {
            Err(Error::NoArchive) => Ok(Vec::new()),
            rows => rows?.iter().map(read).collect(),
        }
    }

    fn spans(&mut self, log: i32, id: i64, limit: u32) -> Result<Vec<Stretch>, SourceError> {
        let sql = "SELECT seal FROM egressd_spans WHERE log = $1 AND last_id >= $2 AND first_id >= coalesce(
            (SELECT max(first_id) FROM egressd_spans WHERE log = $1 AND first_id <= $2), 0)
            ORDER BY first_id LIMIT $3";
        let limit = i64::from(limit);
        let rows = self.rows(
            sql,
            &[(&log, Type::INT4), (&id, Type::INT8), (&limit, Type::INT8)],
        )?;
        rows.iter().map(|row| Ok(seal(row)?.stretch())).collect()
    }

    fn read(
        &mut self,
        log: i32,
        ids: RangeInclusive<i64>,
        visit: &mut dyn FnMut(i64, &[u8]),
    ) -> Result<(), SourceError> {
        let sql = "SELECT id, body FROM egressd_events WHERE log = $1 AND id BETWEEN $2 AND $3 ORDER BY id";
        let (first, last) = ids.into_inner();
        for row in self.rows(
            sql,
            &[
                (&log, Type::INT4),
                (&first, Type::INT8),
                (&last, Type::INT8),
            ],
        )? {
            visit(row.try_get(0)?, row.try_get(1)?);
        }
        Ok(())
    }

    fn fetch(
        &mut self,
        wanted: &[(i32, i64)],
        visit: &mut dyn FnMut(i32, i64, &[u8]),
    ) -> Result<(), SourceError> {
        let sql = "SELECT log, id, body FROM unnest($1, $2) AS wanted (log, id)
            JOIN egressd_events USING (log, id)";
        let (logs, ids): (Vec<i32>, Vec<i64>) = wanted.iter().copied().unzip();
        for row in self.rows(sql, &[(&logs, Type::INT4_ARRAY), (&ids, Type::INT8_ARRAY)])? {
            visit(row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        }
        Ok(())
    }
}
