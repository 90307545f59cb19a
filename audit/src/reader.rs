//! Queries. Spans are the index: they say which stretch of events has which run and times.

use std::ops::ControlFlow;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension};

use crate::chain::{RunId, Span};
use crate::encoding::{Decoder, Outline};
use crate::error::Error;
use crate::event::{Event, Kind, Verdict};
use crate::schema;

/// One transaction reads about this much before its events are handed over. A slow consumer thus
/// holds no snapshot open, which would make the write-ahead log grow.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_EVENTS: i64 = 1 << 18;

/// A stored event.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Record<'a> {
    /// Its place in the whole log, from 1.
    pub id: i64,
    pub run: RunId,
    /// Its place in its run, from 1.
    pub seq: i64,
    /// Microseconds since the Unix epoch.
    pub time: i64,
    pub event: Event<'a>,
}

/// Shows `visit` the record that is stored as `body`.
pub(crate) fn with_record<T>(
    (id, run, seq): (i64, RunId, i64),
    body: &[u8],
    visit: impl FnOnce(&Record<'_>) -> T,
) -> Result<T, Error> {
    let (time, event, rest) = Decoder::event(body).ok_or(Error::Damaged(id))?;
    let details = rest.details().ok_or(Error::Damaged(id))?;
    let event = event.details(&details);
    Ok(visit(&Record {
        id,
        run,
        seq,
        time,
        event,
    }))
}

/// Which events to read. An empty list or `None` lets all through.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// At or after this many microseconds since the Unix epoch.
    pub since: Option<i64>,
    /// Before this time.
    pub until: Option<i64>,
    pub run: Option<RunId>,
    pub clients: Vec<String>,
    pub kinds: Vec<Kind>,
    pub verdicts: Vec<Verdict>,
    /// Canonical hosts (IPv6 without brackets), or `*.name` for every name below one.
    pub hosts: Vec<String>,
}

impl Filter {
    pub(crate) fn admits(&self, event: &Outline<'_>) -> bool {
        fn any<T>(choices: &[T], matches: impl FnMut(&T) -> bool) -> bool {
            choices.is_empty() || choices.iter().any(matches)
        }
        self.since.is_none_or(|since| event.time >= since)
            && self.until.is_none_or(|until| event.time < until)
            && any(&self.kinds, |kind| *kind == event.kind)
            && any(&self.verdicts, |verdict| *verdict == event.verdict)
            && any(&self.clients, |client| client.as_bytes() == event.client)
            && any(&self.hosts, |host| match (host.as_bytes(), event.host) {
                ([b'*', suffix @ ..], name) => name.ends_with(suffix),
                (host, [b'[', name @ .., b']'] | name) => host == name,
            })
    }
}

/// Reads the log while others write it. It checks nothing: [`verify`](crate::verify()) does.
#[derive(Debug)]
pub struct Reader {
    db: Connection,
}

impl Reader {
    pub fn open(state: &Path) -> Result<Self, Error> {
        Ok(Self {
            db: schema::open_to_read(state)?,
        })
    }

    /// The run that began last, of those whose beginning is still in the log.
    pub fn last_run(&self) -> Result<Option<RunId>, Error> {
        let sql = "SELECT run FROM spans ORDER BY first_seq = 1 DESC, first_id DESC LIMIT 1";
        Ok(self
            .db
            .query_row(sql, [], |row| row.get(0).map(RunId))
            .optional()?)
    }

    /// The one run whose id starts with `prefix`.
    pub fn find_run(&self, prefix: &str) -> Result<RunId, Error> {
        let sql = "SELECT run FROM runs WHERE instr(hex(run), upper(?)) = 1 LIMIT 2";
        let mut find = self.db.prepare(sql)?;
        let runs = find.query_map([prefix], |row| row.get(0).map(RunId))?;
        match runs.collect::<Result<Vec<_>, _>>()?[..] {
            [run] if !prefix.is_empty() => Ok(run),
            [_, _] if !prefix.is_empty() => Err(Error::AmbiguousRun(prefix.to_owned())),
            _ => Err(Error::NoSuchRun(prefix.to_owned())),
        }
    }

    /// The id after which `filter` lets exactly `count` events through, or 0 if there are fewer.
    pub fn before_last(&self, filter: &Filter, count: usize) -> Result<i64, Error> {
        let _snapshot = self.db.unchecked_transaction()?;
        let (mut wanted, mut after) = (count, 0);
        self.spans(filter, 0, "DESC", |span| {
            let mut ids = Vec::new();
            self.events(span, 0, filter, |id, _| ids.push(id))?;
            if let Some(id) = ids.iter().rev().nth(wanted) {
                after = *id;
                return Ok(ControlFlow::Break(()));
            }
            wanted -= ids.len();
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(after)
    }

    /// Visits, in order, the events after the id `after` that `filter` lets through. Returns the
    /// id to go on from, for following the log.
    pub fn scan<E: From<Error>>(
        &self,
        filter: &Filter,
        mut after: i64,
        mut visit: impl FnMut(&Record<'_>) -> Result<(), E>,
    ) -> Result<i64, E> {
        let end = self.last_id()?;
        let mut page = Page::default();
        while after < end {
            after = self
                .fill(&mut page, filter, after)?
                .unwrap_or(end)
                .max(after + 1);
            let mut start = 0;
            for &(id, run, seq, end) in &page.places {
                with_record((id, run, seq), &page.bodies[start..end], &mut visit)??;
                after = after.max(id);
                start = end;
            }
        }
        Ok(after)
    }

    /// The id of the newest event, or 0.
    pub fn last_id(&self) -> Result<i64, Error> {
        let mut last = self
            .db
            .prepare_cached("SELECT ifnull(max(id), 0) FROM events")?;
        Ok(last.query_row([], |row| row.get(0))?)
    }

    /// Reads the next page. Returns the last id looked at, or `None` at the end of the log.
    fn fill(&self, page: &mut Page, filter: &Filter, after: i64) -> Result<Option<i64>, Error> {
        page.bodies.clear();
        page.places.clear();
        let _snapshot = self.db.unchecked_transaction()?;
        let (mut looked_at, mut stopped_at) = (0i64, None);
        self.spans(filter, after, "ASC", |span| {
            self.events(span, after, filter, |id, body| {
                page.bodies.extend_from_slice(body);
                page.places
                    .push((id, span.run, span.seq_of(id), page.bodies.len()));
            })?;
            looked_at = looked_at.saturating_add(span.events);
            if page.bodies.len() < PAGE_BYTES && looked_at < PAGE_EVENTS {
                return Ok(ControlFlow::Continue(()));
            }
            stopped_at = Some(span.last_id());
            Ok(ControlFlow::Break(()))
        })?;
        Ok(stopped_at)
    }

    /// Visits the spans that may hold events for `filter` after the id `after`.
    fn spans(
        &self,
        filter: &Filter,
        after: i64,
        order: &str,
        mut visit: impl FnMut(&Span) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let source = match filter.run {
            Some(_) => "INDEXED BY spans_by_run WHERE run = ?4",
            None => "NOT INDEXED WHERE ?4 IS NULL",
        };
        let mut spans = self.db.prepare_cached(&schema::select_spans(&format!(
            "{source} AND latest >= ?2 AND earliest < ?3
             AND first_id >= (SELECT ifnull(max(first_id), 0) FROM spans WHERE first_id <= ?1)
             AND first_id + events - 1 > ?1 ORDER BY first_id {order}"
        )))?;
        let (since, until) = (
            filter.since.unwrap_or(i64::MIN),
            filter.until.unwrap_or(i64::MAX),
        );
        for row in spans.query_map(
            (after, since, until, filter.run.map(|run| run.0)),
            schema::span,
        )? {
            if visit(&row?.0)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn events(
        &self,
        span: &Span,
        after: i64,
        filter: &Filter,
        mut visit: impl FnMut(i64, &[u8]),
    ) -> Result<(), Error> {
        let sql = "SELECT id, body FROM events NOT INDEXED WHERE id > ? AND id <= ? ORDER BY id";
        let mut events = self.db.prepare_cached(sql)?;
        let mut rows = events.query((after.max(span.after.id), span.last_id()))?;
        while let Some(row) = rows.next()? {
            let body = row.get_ref(1)?.as_blob().unwrap_or_default();
            let Some(outline) = Outline::of(body) else {
                return Err(Error::Damaged(row.get(0)?));
            };
            if filter.admits(&outline) {
                visit(row.get(0)?, body);
            }
        }
        Ok(())
    }
}

/// Events that were read and are yet to be visited.
#[derive(Default)]
struct Page {
    bodies: Vec<u8>,
    /// Each event's id, run and sequence number, and where its body ends.
    places: Vec<(i64, RunId, i64, usize)>,
}
