//! Reads the whole log in one snapshot, and stops at the first thing that is wrong.

use std::path::Path;

use rusqlite::Connection;

use crate::chain::Head;
use crate::error::Error;
use crate::keys::PublicKey;
use crate::outcome::{Damage, Fault, Outcome};
use crate::schema;
use crate::walk::Walk;

/// The most spans, each with a signature, that [`verify_newest`] checks.
const NEWEST_SPANS: usize = 2000;

/// Checks the log in `state` against installation `keys`, and against `heads` that it once had.
///
/// Take the heads before calling this. An error means that the log could not be checked.
pub fn verify(state: &Path, keys: &[PublicKey], heads: &[Head]) -> Result<Outcome, Error> {
    check(state, keys, heads, None)
}

/// As [`verify`], at a bounded cost: it checks about the newest `events`, and fewer where they are
/// spread thinly over many signatures. It does not check SQLite's own structures.
pub fn verify_newest(
    state: &Path,
    keys: &[PublicKey],
    heads: &[Head],
    events: u32,
) -> Result<Outcome, Error> {
    check(state, keys, heads, Some(events))
}

fn check(
    state: &Path,
    keys: &[PublicKey],
    heads: &[Head],
    newest: Option<u32>,
) -> Result<Outcome, Error> {
    let mut walk = Walk::new(heads.to_vec());
    // Asked before and after, since a run may end or begin around the snapshot.
    let running = crate::running(state);
    let walked = match schema::open_to_read(state) {
        Err(Error::NoLog(_)) if heads.iter().any(|head| head.id > 0) => nothing_is_cut_off(&walk),
        Err(error) => Err(error.into()),
        Ok(db) => read(&mut walk, &db, keys, newest),
    };
    let next = walk.next_id();
    walk.outcome.damage = match walked {
        Ok(()) => None,
        Err(Stop::Damage(damage)) => Some(damage),
        Err(Stop::Error(error)) if error.is_malformed() => {
            Some(Damage::new(Fault::Malformed, next, next, None))
        }
        Err(Stop::Error(error)) => return Err(error),
    };
    let mut outcome = walk.finish();
    outcome.note_running(&[running, crate::running(state)].concat());
    Ok(outcome)
}

enum Stop {
    Damage(Damage),
    Error(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// Damage that belongs to no single run.
fn damaged(fault: Fault, first: i64, last: i64) -> Result<(), Stop> {
    Err(Stop::Damage(Damage::new(fault, first, last, None)))
}

fn read(
    walk: &mut Walk,
    db: &Connection,
    keys: &[PublicKey],
    newest: Option<u32>,
) -> Result<(), Stop> {
    let _snapshot = db.unchecked_transaction()?;
    skip_removed(walk, db, keys)?;
    let first = match newest {
        Some(events) => skip_to_newest(walk, db, events)?,
        None => i64::MIN,
    };
    let mut events = db.prepare("SELECT id, link, body FROM events WHERE id >= ? ORDER BY id")?;
    let mut events = events.query([first])?;
    let mut spans = db.prepare(&schema::select_spans(
        "WHERE first_id >= ? ORDER BY first_id",
    ))?;
    for row in spans.query_map([first], schema::span)? {
        let (span, signature) = row?;
        if span.first_id() > walk.next_id() {
            let stray = events.next()?.map(|row| row.get(0)).transpose()?;
            return gap(walk, stray.unwrap_or(i64::MAX).min(span.first_id()));
        }
        let key = match walk.key_of(span.run) {
            None => schema::certified_key(db, span.run, keys)?,
            known => known,
        };
        let mut inside = walk.enter(&span, &signature, key).map_err(Stop::Damage)?;
        while inside.wants_more()
            && let Some(row) = events.next()?
        {
            let link = row.get_ref(1)?.as_i64().ok();
            let body = row.get_ref(2)?.as_blob().unwrap_or_default();
            (inside.event(row.get(0)?, link, body)).map_err(Stop::Damage)?;
        }
        inside.leave().map_err(Stop::Damage)?;
    }
    if let Some(row) = events.next()? {
        return gap(walk, row.get(0)?);
    }
    nothing_is_cut_off(walk)?;
    if newest.is_none() && !schema::is_sound(db)? {
        return damaged(Fault::Malformed, walk.oldest_id, walk.outcome.head.id);
    }
    Ok(())
}

/// Starts the walk where retention left off.
fn skip_removed(walk: &mut Walk, db: &Connection, keys: &[PublicKey]) -> Result<(), Stop> {
    let mut start = Head::default();
    if let Some((cut, signature)) = schema::cut(db)? {
        let rows: i64 = db.query_row("SELECT count(*) FROM cut", [], |row| row.get(0))?;
        let message = cut.message();
        if rows > 1 || !keys.iter().any(|key| key.signed(&message, &signature)) {
            return damaged(Fault::ForgedRetention, 1, cut.head.id.max(1));
        }
        start = cut.head;
        walk.oldest_id = start.id.saturating_add(1);
        walk.outcome.removed = start.id;
        walk.outcome.removed_at = Some(cut.time);
    }
    walk.skip_to(start).map_err(Stop::Damage)
}

/// Moves the walk's start to a span near the end, whose signature vouches for the head before it.
/// Gives the first id to read.
fn skip_to_newest(walk: &mut Walk, db: &Connection, events: u32) -> Result<i64, Stop> {
    let mut spans = db.prepare(&schema::select_spans("ORDER BY first_id DESC"))?;
    let (mut wanted, mut start) = (i64::from(events), None);
    for (taken, row) in spans.query_map([], schema::span)?.enumerate() {
        if let Some(start) = start.filter(|_| wanted <= 0 || taken == NEWEST_SPANS) {
            walk.skip_to(start).map_err(Stop::Damage)?;
            return Ok(walk.next_id());
        }
        let (span, _) = row?;
        (wanted, start) = (wanted.saturating_sub(span.events), Some(span.after));
    }
    Ok(i64::MIN)
}

/// No span starts with the next event, and the next thing in the log has the id `found`.
fn gap(walk: &Walk, found: i64) -> Result<(), Stop> {
    if found > walk.next_id() {
        damaged(Fault::Missing, walk.next_id(), found - 1)
    } else {
        damaged(Fault::Inserted, found, found)
    }
}

fn nothing_is_cut_off(walk: &Walk) -> Result<(), Stop> {
    match walk.unmet_id() {
        Some(id) => damaged(Fault::Missing, walk.next_id(), id),
        None => Ok(()),
    }
}
