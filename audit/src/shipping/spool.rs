//! Reads from a state folder's log what an archive does not have yet.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension};

use super::pulse::Pulse;
use super::{Entry, Gap, Seal, mark};
use crate::chain::{self, Head, Signature, Span};
use crate::error::Error;
use crate::keys::PublicKey;
use crate::{encoding, schema, store};

/// A parcel ends with the span that takes it past one of these limits.
const PARCEL_BYTES: usize = 2 << 20;
const PARCEL_SPANS: usize = 1024;

/// How much of a log an archive has. The archive stores it together with each parcel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub head: Head,
    /// The first ids of the seals that may yet be replaced by one that ends their run.
    pub open: Vec<i64>,
}

/// A batch of events and seals that takes an archive from one position to the next.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Parcel {
    pub gap: Option<Gap>,
    pub seals: Vec<Seal>,
    pub entries: Vec<Entry>,
    pub reaches: Position,
}

/// The events that wait for the archive.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Backlog {
    pub events: u64,
    /// The time of the first, in microseconds since the Unix epoch.
    pub since: Option<i64>,
}

/// A log from which retention removes only what has been shipped.
#[derive(Clone, Debug)]
pub struct Spool {
    state: PathBuf,
}

impl Spool {
    /// Makes the log in `state` a spool, for every writer, until its mark is removed. Call it
    /// before opening the log, since opening starts retention.
    pub fn claim(state: &Path) -> Result<Self, Error> {
        store::make_folders(state)?;
        if mark::read(state).is_none() {
            mark::write(state, 0)?;
        }
        Ok(Self::of(state))
    }

    /// Opens the log for shipping once. A log that is not a spool does not become one.
    pub fn of(state: &Path) -> Self {
        Self {
            state: state.to_owned(),
        }
    }

    /// The file that makes the log in `state` a spool, if it is one.
    pub fn mark_in(state: &Path) -> Option<PathBuf> {
        mark::read(state).map(|_| mark::path(state))
    }

    /// The installation key, which names this log in an archive.
    pub fn key(&self) -> Result<PublicKey, Error> {
        PublicKey::of_installation(&self.state)
    }

    /// Lets retention remove the events up to `position`, and no others.
    pub fn release(&self, position: &Position) -> Result<(), Error> {
        mark::read(&self.state).map_or(Ok(()), |_| mark::write(&self.state, position.head.id))
    }

    /// A signed statement of which runs are going, for an archive that has come to `position`.
    pub fn pulse(&self, position: &Position) -> Result<Vec<u8>, Error> {
        Pulse::signed(&self.state, position.head)
    }

    pub fn backlog(&self) -> Result<Backlog, Error> {
        let sql = "SELECT (SELECT max(id) FROM events) - id + 1, body FROM events
                   WHERE id > ? ORDER BY id LIMIT 1";
        let shipped = mark::read(&self.state).unwrap_or(0);
        let backlog = schema::open_to_read(&self.state)?.query_row(sql, [shipped], |row| {
            Ok(Backlog {
                events: row.get::<_, i64>(0)?.unsigned_abs(),
                since: row.get_ref(1)?.as_blob().ok().and_then(encoding::time_of),
            })
        });
        Ok(backlog.optional()?.unwrap_or_default())
    }

    /// What follows `from`, or `None` if the archive has it all.
    pub fn parcel(&self, from: &Position) -> Result<Option<Parcel>, Error> {
        // Opened anew, in case the file was replaced.
        let db = schema::open_to_read(&self.state)?;
        let snapshot = db.unchecked_transaction()?;
        let parcel = pack(&snapshot, from)?;
        drop(snapshot);
        if parcel.seals.is_empty() && parcel.gap.is_none() {
            return Ok(None);
        }
        // Were a power cut to undo shipped events, their ids would be given out again.
        schema::sync_write_ahead_log(&self.state)?;
        Ok(Some(parcel))
    }
}

fn pack(db: &Connection, from: &Position) -> Result<Parcel, Error> {
    let mut parcel = Parcel::default();
    let mut head = from.head;
    match schema::cut(db)? {
        Some((cut, signature)) if cut.head.id > head.id => {
            parcel.gap = Some(Gap { cut, signature });
            head = cut.head;
        }
        Some((cut, _)) if cut.head == head => {}
        _ if head.id == 0 || head_at(db, head.id)? == Some(head) => {}
        _ => return Err(Error::Diverged(head.id)),
    }

    let mut open = Vec::new();
    for first_id in &from.open {
        let sql = &schema::select_spans("WHERE first_id = ?");
        match db.query_row(sql, [first_id], schema::span).optional()? {
            // A span that has grown is sent later, with its new events.
            Some((span, signature)) if span.closed && span.last_id() <= head.id => {
                parcel.seals.push(seal(db, span, signature)?);
            }
            Some((span, _)) => open.push(span),
            None => {}
        }
    }

    let mut spans = db.prepare(&schema::select_spans(
        "WHERE first_id + events - 1 > ?1 AND first_id >=
         (SELECT ifnull(max(first_id), 0) FROM spans WHERE first_id <= ?1) ORDER BY first_id",
    ))?;
    let mut bytes = 0;
    for row in spans.query_map([head.id], schema::span)? {
        let (span, signature) = row?;
        for entry in entries(db, head.id, span.last_id())? {
            bytes += entry.body.len();
            parcel.entries.push(entry);
        }
        parcel.seals.push(seal(db, span, signature)?);
        head = span.head();
        open.retain(|earlier| earlier.run != span.run);
        open.extend((!span.closed).then_some(span));
        if bytes >= PARCEL_BYTES || parcel.seals.len() >= PARCEL_SPANS {
            break;
        }
    }
    let open = open.iter().map(Span::first_id).collect();
    parcel.reaches = Position { head, open };
    Ok(parcel)
}

/// The head that the log had when `id` was its last event.
fn head_at(db: &Connection, id: i64) -> Result<Option<Head>, Error> {
    let sql = &schema::select_spans("WHERE first_id <= ? ORDER BY first_id DESC LIMIT 1");
    Ok(match db.query_row(sql, [id], schema::span).optional()? {
        None => None,
        Some((span, _)) if span.last_id() == id => Some(span.head()),
        Some((span, _)) => {
            let entries = entries(db, span.after.id, id)?;
            let extend = |hash, entry: &Entry| chain::extend(&hash, &entry.body);
            let hash = entries.iter().fold(span.chain_before, extend);
            Some(span.after.then(span.run, id, &hash))
        }
    })
}

fn entries(db: &Connection, after: i64, last: i64) -> rusqlite::Result<Vec<Entry>> {
    let sql = "SELECT id, link, body FROM events WHERE id > ? AND id <= ? ORDER BY id";
    db.prepare_cached(sql)?
        .query_map([after, last], |row| {
            let (id, link, body) = row.try_into()?;
            Ok(Entry { id, link, body })
        })?
        .collect()
}

fn seal(db: &Connection, span: Span, signature: Signature) -> Result<Seal, Error> {
    // A log that lost a run's key is copied as it is, and verification reports it.
    let (key, certificate) =
        schema::run_key(db, span.run)?.unwrap_or((PublicKey([0; 32]), [0; 64]));
    Ok(Seal {
        span,
        signature,
        key,
        certificate,
    })
}
