//! Walks the whole log in one snapshot, and stops at the first thing that is wrong.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use rusqlite::{Connection, Rows};

use crate::chain::{self, Head, RunId, Signature, Span};
use crate::encoding;
use crate::error::Error;
use crate::keys::PublicKey;
use crate::outcome::{Damage, Fault, Outcome};
use crate::schema;

/// The most spans, each with a signature, that [`verify_newest`] checks.
const NEWEST_SPANS: usize = 2000;

/// Checks the log in `state` against installation `keys`, and against `heads` that it once had.
///
/// Take the heads before calling this. An error means that the log could not be checked.
pub fn verify(state: &Path, keys: &[PublicKey], heads: &[Head]) -> Result<Outcome, Error> {
    walk(state, keys, heads, None)
}

/// As [`verify`], at a bounded cost: it checks about the newest `events`, and fewer where they are
/// spread thinly over many signatures. It does not check SQLite's own structures.
pub fn verify_newest(
    state: &Path,
    keys: &[PublicKey],
    heads: &[Head],
    events: u32,
) -> Result<Outcome, Error> {
    walk(state, keys, heads, Some(events))
}

fn walk(
    state: &Path,
    keys: &[PublicKey],
    heads: &[Head],
    newest: Option<u32>,
) -> Result<Outcome, Error> {
    let mut heads = heads.to_vec();
    heads.sort_unstable_by_key(|head| std::cmp::Reverse(head.id));
    let mut walk = Walk {
        keys,
        heads,
        runs: HashMap::new(),
        outcome: Outcome::default(),
    };
    let walked = match schema::open_to_read(state) {
        Err(Error::NoLog(_)) if walk.heads.iter().any(|head| head.id > 0) => {
            walk.nothing_is_cut_off()
        }
        Err(error) => Err(error.into()),
        Ok(db) => walk.log(&db, newest),
    };
    let Walk {
        runs, mut outcome, ..
    } = walk;
    let next = outcome.head.id.saturating_add(1);
    outcome.damage = match walked {
        Ok(()) => None,
        Err(Stop::Damage(damage)) => Some(damage),
        Err(Stop::Error(error)) if error.is_malformed() => {
            Some(Damage::new(Fault::Malformed, next, next, None))
        }
        Err(Stop::Error(error)) => return Err(error),
    };
    outcome.runs = runs.len();
    let mut open: Vec<_> = runs.into_iter().filter(|(_, run)| !run.closed).collect();
    open.sort_unstable_by_key(|(_, run)| run.first_id);
    outcome.open_runs = open.into_iter().map(|(id, _)| id).collect();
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

fn damaged<T>(fault: Fault, first: i64, last: i64, run: Option<RunId>) -> Result<T, Stop> {
    Err(Stop::Damage(Damage::new(fault, first, last, run)))
}

struct Run {
    key: PublicKey,
    first_id: i64,
    closed: bool,
}

struct Walk<'a> {
    keys: &'a [PublicKey],
    /// Yet to be met, the nearest last.
    heads: Vec<Head>,
    runs: HashMap<RunId, Run>,
    outcome: Outcome,
}

impl Walk<'_> {
    fn log(&mut self, db: &Connection, newest: Option<u32>) -> Result<(), Stop> {
        let _snapshot = db.unchecked_transaction()?;
        self.cut(db)?;
        let first = match newest {
            Some(events) => self.skip_to_newest(db, events)?,
            None => i64::MIN,
        };
        let mut events =
            db.prepare("SELECT id, link, body FROM events WHERE id >= ? ORDER BY id")?;
        let mut events = events.query([first])?;
        let mut spans = db.prepare("SELECT * FROM spans WHERE first_id >= ? ORDER BY first_id")?;
        for row in spans.query_map([first], schema::span)? {
            let (span, signature) = row?;
            if span.first_id() > self.next_id() {
                let stray = events.next()?.map(|row| row.get(0)).transpose()?;
                return self.gap(stray.unwrap_or(i64::MAX).min(span.first_id()));
            }
            self.signature(db, &span, &signature)?;
            self.events(&span, &mut events)?;
        }
        if let Some(row) = events.next()? {
            return self.gap(row.get(0)?);
        }
        self.nothing_is_cut_off()?;
        if newest.is_none() && !schema::is_sound(db)? {
            return damaged(
                Fault::Malformed,
                self.outcome.removed + 1,
                self.outcome.head.id,
                None,
            );
        }
        Ok(())
    }

    /// Moves the walk's start to a span near the end, whose signature vouches for the head before
    /// it. Gives the first id to read.
    fn skip_to_newest(&mut self, db: &Connection, events: u32) -> Result<i64, Stop> {
        let mut spans = db.prepare("SELECT * FROM spans ORDER BY first_id DESC")?;
        let (mut wanted, mut start) = (i64::from(events), None);
        for (taken, row) in spans.query_map([], schema::span)?.enumerate() {
            if let Some(start) = start.filter(|_| wanted <= 0 || taken == NEWEST_SPANS) {
                self.start_at(start)?;
                return Ok(self.next_id());
            }
            let (span, _) = row?;
            (wanted, start) = (wanted.saturating_sub(span.events), Some(span.after));
        }
        Ok(i64::MIN)
    }

    fn next_id(&self) -> i64 {
        self.outcome.head.id.saturating_add(1)
    }

    /// No span starts with the next event, and the next thing in the log has the id `found`.
    fn gap(&self, found: i64) -> Result<(), Stop> {
        if found > self.next_id() {
            damaged(Fault::Missing, self.next_id(), found - 1, None)
        } else {
            damaged(Fault::Inserted, found, found, None)
        }
    }

    /// Starts the walk where retention left off.
    fn cut(&mut self, db: &Connection) -> Result<(), Stop> {
        if let Some((cut, signature)) = schema::cut(db)? {
            let rows: i64 = db.query_row("SELECT count(*) FROM cut", [], |row| row.get(0))?;
            if rows > 1
                || !self
                    .keys
                    .iter()
                    .any(|key| key.signed(&cut.message(), &signature))
            {
                return damaged(Fault::ForgedRetention, 1, cut.head.id.max(1), None);
            }
            self.outcome.head = cut.head;
            self.outcome.removed = cut.head.id;
            self.outcome.removed_at = Some(cut.time);
        }
        self.start_at(self.outcome.head)
    }

    fn start_at(&mut self, start: Head) -> Result<(), Stop> {
        self.outcome.head = start;
        while let Some(head) = self.heads.pop_if(|head| head.id < start.id) {
            self.outcome.expired_heads.push(head);
        }
        self.meet(start)
    }

    /// Compares the heads that were given for this place with the one that the log has.
    fn meet(&mut self, actual: Head) -> Result<(), Stop> {
        while let Some(head) = self.heads.pop_if(|head| head.id == actual.id) {
            if head != actual {
                let first = self.outcome.removed.saturating_add(1).min(head.id);
                return damaged(Fault::OtherHistory, first, head.id, None);
            }
        }
        Ok(())
    }

    fn signature(
        &mut self,
        db: &Connection,
        span: &Span,
        signature: &Signature,
    ) -> Result<(), Stop> {
        let (first, last) = (span.first_id(), span.last_id().max(span.first_id()));
        let run = match self.runs.entry(span.run) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => match schema::certified_key(db, span.run, self.keys)? {
                Some(key) => new.insert(Run {
                    key,
                    first_id: first,
                    closed: false,
                }),
                None => return damaged(Fault::UnknownKey, first, last, Some(span.run)),
            },
        };
        if !run.key.signed(&span.message(), signature) {
            return damaged(Fault::BadSignature, first, last, Some(span.run));
        }
        if run.closed || span.after != self.outcome.head {
            return damaged(Fault::OtherHistory, first, last, Some(span.run));
        }
        run.closed = span.closed;
        Ok(())
    }

    fn events(&mut self, span: &Span, rows: &mut Rows<'_>) -> Result<(), Stop> {
        let run = Some(span.run);
        let mut hash = span.chain_before;
        for id in span.first_id()..=span.last_id() {
            let Some(row) = rows.next()? else {
                return damaged(Fault::Missing, id, span.last_id(), run);
            };
            let found: i64 = row.get(0)?;
            if found < id {
                return damaged(Fault::Inserted, found, found, None);
            } else if found > id {
                return damaged(Fault::Missing, id, span.last_id().min(found - 1), run);
            }
            let body = row.get_ref(2)?.as_blob().unwrap_or_default();
            hash = chain::extend(&hash, body);
            if row.get_ref(1)?.as_i64().ok() != Some(chain::link(&hash)) {
                return damaged(Fault::Altered, id, id, run);
            }
            if id == span.last_id() && hash != span.chain {
                return damaged(Fault::BadSignature, span.first_id(), id, run);
            }
            if self.heads.last().is_some_and(|head| head.id == id) {
                self.meet(span.after.then(span.run, id, &hash))?;
            }
            self.outcome.lost = self.outcome.lost.saturating_add(encoding::losses_in(body));
        }
        self.outcome.events += span.events.unsigned_abs();
        self.outcome.head = span.head();
        Ok(())
    }

    fn nothing_is_cut_off(&self) -> Result<(), Stop> {
        match self.heads.first() {
            Some(head) => damaged(Fault::Missing, self.next_id(), head.id, None),
            None => Ok(()),
        }
    }
}
