//! Where an index reads: a state folder's log, or the many logs of an archive.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use rusqlite::{Connection, OptionalExtension};

use crate::chain::{RunId, Span};
use crate::error::Error;
use crate::schema;

pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// A log that has events.
#[derive(Clone, Debug)]
pub struct LogEnds {
    pub number: i32,
    pub name: String,
    pub first_id: i64,
    /// Its newest span.
    pub last: Stretch,
}

/// What an index needs of a span: consecutive events of one run.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub(super) run: RunId,
    pub(super) first_id: i64,
    pub(super) last_id: i64,
    pub(super) first_seq: i64,
    pub(super) earliest: i64,
    pub(super) latest: i64,
}

impl Stretch {
    pub(crate) fn of(span: &Span) -> Self {
        Self {
            run: span.run,
            first_id: span.first_id(),
            last_id: span.last_id(),
            first_seq: span.first_seq,
            earliest: span.earliest,
            latest: span.latest,
        }
    }
}

pub trait Source: Send {
    /// Each round of reading starts with this.
    fn logs(&mut self) -> Result<Vec<LogEnds>, SourceError>;

    /// In order, up to `limit` spans, from the one that holds the event `id` or else follows it.
    fn spans(&mut self, log: i32, id: i64, limit: u32) -> Result<Vec<Stretch>, SourceError>;

    /// Visits the ids and bodies of these events, in order.
    fn read(
        &mut self,
        log: i32,
        ids: RangeInclusive<i64>,
        visit: &mut dyn FnMut(i64, &[u8]),
    ) -> Result<(), SourceError>;

    /// Visits the events at these logs and ids, in any order.
    fn fetch(
        &mut self,
        wanted: &[(i32, i64)],
        visit: &mut dyn FnMut(i32, i64, &[u8]),
    ) -> Result<(), SourceError>;
}

/// The log of a state folder. Until there is one, it has no events.
pub struct StateFolder {
    state: PathBuf,
    db: Option<Connection>,
}

impl StateFolder {
    pub fn new(state: PathBuf) -> Self {
        Self { state, db: None }
    }

    fn db(&self) -> Result<&Connection, Error> {
        (self.db.as_ref()).ok_or_else(|| Error::NoLog(self.state.join(schema::DATABASE)))
    }
}

impl Source for StateFolder {
    fn logs(&mut self) -> Result<Vec<LogEnds>, SourceError> {
        // Opened anew, since the file may have been rotated.
        self.db = None;
        let db = match schema::open_to_read(&self.state) {
            Err(Error::NoLog(_)) => return Ok(Vec::new()),
            db => self.db.insert(db?),
        };
        let _snapshot = db.unchecked_transaction()?;
        let newest = schema::select_spans("ORDER BY first_id DESC LIMIT 1");
        let Some((last, _)) = db.query_row(&newest, [], schema::span).optional()? else {
            return Ok(Vec::new());
        };
        Ok(vec![LogEnds {
            number: 0,
            name: String::new(),
            first_id: db.query_row("SELECT min(first_id) FROM spans", [], |row| row.get(0))?,
            last: Stretch::of(&last),
        }])
    }

    fn spans(&mut self, _: i32, id: i64, limit: u32) -> Result<Vec<Stretch>, SourceError> {
        let mut spans = self.db()?.prepare_cached(&schema::select_spans(
            "NOT INDEXED WHERE first_id + events > ?1 AND first_id >=
             (SELECT ifnull(max(first_id), 0) FROM spans WHERE first_id <= ?1) ORDER BY first_id LIMIT ?2",
        ))?;
        let rows = spans.query_map((id, limit), |row| Ok(Stretch::of(&schema::span(row)?.0)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn read(
        &mut self,
        _: i32,
        ids: RangeInclusive<i64>,
        visit: &mut dyn FnMut(i64, &[u8]),
    ) -> Result<(), SourceError> {
        let sql = "SELECT id, body FROM events NOT INDEXED WHERE id BETWEEN ? AND ? ORDER BY id";
        let mut events = self.db()?.prepare_cached(sql)?;
        let mut rows = events.query(ids.into_inner())?;
        while let Some(row) = rows.next()? {
            visit(row.get(0)?, row.get_ref(1)?.as_blob().unwrap_or_default());
        }
        Ok(())
    }

    fn fetch(
        &mut self,
        wanted: &[(i32, i64)],
        visit: &mut dyn FnMut(i32, i64, &[u8]),
    ) -> Result<(), SourceError> {
        (wanted.iter()).try_for_each(|&(log, id)| {
            self.read(log, id..=id, &mut |id, body| visit(log, id, body))
        })
    }
}
