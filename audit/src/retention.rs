//! Removes the oldest spans, and leaves a signed note of where the log now starts.

use std::cell::LazyCell;

use rusqlite::Connection;

use crate::chain::{Cut, Signature, Span};
use crate::error::Error;
use crate::keys::{PublicKey, SigningKey};
use crate::log::{OnFull, Options};
use crate::schema;
use crate::shipping::mark;
use crate::store::Store;

/// One step removes about this many events at most, so that no writer waits long for its turn.
const STEP_EVENTS: i64 = 32_768;
/// One step gives at most this many free pages back to the file system.
const STEP_PAGES: u64 = 1024;

/// The database's size, in pages.
struct Pages {
    total: u64,
    used: u64,
    allowed: u64,
}

impl Pages {
    fn of(db: &Connection, options: &Options) -> Result<Self, Error> {
        let number = |pragma| -> rusqlite::Result<u64> {
            db.prepare_cached(pragma)?
                .query_row([], |row| row.get::<_, u32>(0).map(u64::from))
        };
        let total = number("PRAGMA page_count")?;
        Ok(Self {
            total,
            used: total.saturating_sub(number("PRAGMA freelist_count")?),
            allowed: options.max_size / number("PRAGMA page_size")?.max(1),
        })
    }

    /// Removal starts a little short of the limit, so that new events reuse pages and the file
    /// need not grow and shrink.
    fn excess(&self) -> u64 {
        self.used.saturating_sub(self.allowed - self.allowed / 16)
    }
}

/// Does one bounded step of what is due at `now`. True if it did anything, so more may be due.
pub(crate) fn step(store: &Store, options: &Options, now: i64) -> Result<bool, Error> {
    let db = &store.db;
    let pages = Pages::of(db, options)?;
    if due(store, options, &pages, now)?.is_some() {
        return remove(store, options, now);
    }
    if pages.total <= pages.allowed || pages.total == pages.used {
        return Ok(false);
    }
    let _turn = store.head_file.take_turn()?;
    let surplus = (pages.total - pages.allowed).min(STEP_PAGES);
    db.pragma(None, "incremental_vacuum", surplus as i64, |_| Ok(()))?;
    Ok(Pages::of(db, options)?.total < pages.total)
}

/// Fails while the log is at its size limit and retention can remove nothing, because its oldest events
/// have not been shipped.
pub(crate) fn require_room(store: &Store, options: &Options) -> Result<(), Error> {
    let pages = Pages::of(&store.db, options)?;
    if pages.used < pages.allowed {
        return Ok(());
    }
    let sql = "SELECT 1 FROM (SELECT first_id, events FROM spans ORDER BY first_id LIMIT 1) WHERE first_id + events - 1 > ?";
    match mark::read(&store.state) {
        Some(shipped) if store.db.prepare_cached(sql)?.exists([shipped])? => Err(Error::SpoolFull),
        _ => Ok(()),
    }
}

/// Fails once a run that must keep its own events has had its share of the log.
pub(crate) fn require_share(stored_bytes: u64, options: &Options) -> Result<(), Error> {
    let is_bound = options.keeps_own_events && options.on_full == OnFull::Refuse;
    match is_bound && stored_bytes > options.max_size / 2 {
        true => Err(Error::RunTooLarge),
        false => Ok(()),
    }
}

/// The space that an event takes in the database, including its share of its page's unused space.
pub(crate) fn size_on_disk(body: &[u8]) -> u64 {
    const PAGE: u64 = 4096;
    const ROW_OVERHEAD: u64 = 32;
    let row = body.len() as u64 + ROW_OVERHEAD;
    (PAGE.checked_div(PAGE / row)).unwrap_or_else(|| row.next_multiple_of(PAGE))
}

fn remove(store: &Store, options: &Options, now: i64) -> Result<bool, Error> {
    let db = &store.db;
    let key = SigningKey::of_installation(&store.state)?;
    let _turn = store.head_file.take_turn()?;
    let transaction = store.begin()?;
    // Another writer may have done it while this one waited.
    let Some(last) = due(store, options, &Pages::of(db, options)?, now)? else {
        return Ok(false);
    };
    let cut = Cut {
        head: last.head(),
        time: now,
    };
    db.execute("DELETE FROM events WHERE id <= ?", [cut.head.id])?;
    let mut runs = db
        .prepare("DELETE FROM spans WHERE first_id <= ? RETURNING run")?
        .query_map([last.first_id()], |row| row.get(0))?
        .collect::<Result<Vec<[u8; 8]>, _>>()?;
    runs.sort_unstable();
    runs.dedup();
    for run in runs {
        db.prepare_cached(
            "DELETE FROM runs WHERE run = ?1 AND NOT EXISTS (SELECT 1 FROM spans WHERE run = ?1)",
        )?
        .execute([run])?;
    }
    schema::put_cut(db, &cut, &key)?;
    transaction.commit()?;
    Ok(true)
}

/// The last span that this step should remove.
fn due(store: &Store, options: &Options, pages: &Pages, now: i64) -> Result<Option<Span>, Error> {
    let db = &store.db;
    let max_age = i64::try_from(options.max_age.as_micros()).unwrap_or(i64::MAX);
    let oldest_kept = now.saturating_sub(max_age);
    let mut extent = db.prepare_cached(
        "SELECT ifnull((SELECT min(first_id) FROM spans), 0), ifnull((SELECT max(first_id) FROM spans), 0)",
    )?;
    let (first, newest): (i64, i64) = extent.query_row([], |row| row.try_into())?;
    let share = pages.excess() as f64 / pages.used.max(1) as f64;
    let too_many = (newest.saturating_sub(first) as f64 * share).ceil() as i64;

    let shipped = LazyCell::new(|| mark::read(&store.state));
    let (mut for_size, mut for_age) = (None, None);
    let mut spans = db.prepare_cached(&schema::select_spans("ORDER BY first_id"))?;
    for row in spans.query_map([], schema::span)? {
        let (span, signature) = row?;
        let before = span.first_id().saturating_sub(first);
        let is_surplus = before < too_many && span.first_id() < newest;
        if before >= STEP_EVENTS
            || !(is_surplus || span.latest < oldest_kept)
            || shipped.is_some_and(|shipped| span.last_id() > shipped)
        {
            break;
        } else if is_surplus {
            for_size = Some(span);
        } else {
            for_age = Some((span, signature));
        }
    }
    // A tampered time must not trick the installation key into signing the removal of events.
    match for_age {
        Some((span, signature)) if is_genuine(store, &span, &signature)? => Ok(Some(span)),
        _ => Ok(for_size),
    }
}

fn is_genuine(store: &Store, span: &Span, signature: &Signature) -> Result<bool, Error> {
    let installation = PublicKey::of_installation(&store.state)?;
    let key = schema::certified_key(&store.db, span.run, &[installation])?;
    Ok(key.is_some_and(|key| key.signed(&span.message(), signature)))
}
