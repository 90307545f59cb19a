//! The tables of audit.db, and how their rows map to the values of the chain.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row};

use crate::chain::{self, Cut, Head, RunId, Signature, Span};
use crate::error::Error;
use crate::keys::{PublicKey, SigningKey};

/// The log's file name in the state folder.
pub const DATABASE: &str = "audit.db";
/// The files that SQLite keeps beside it.
pub(crate) const WRITE_AHEAD_LOG: &str = "audit.db-wal";
pub(crate) const SHARED_INDEX: &str = "audit.db-shm";
/// "egrd", in SQLite's header.
const APPLICATION_ID: i64 = 0x6567_7264;
const FORMAT: i64 = 1;

const TABLES: &str = "
CREATE TABLE events (id INTEGER PRIMARY KEY, link INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE spans (first_id INTEGER PRIMARY KEY, run BLOB NOT NULL, first_seq INTEGER NOT NULL,
  events INTEGER NOT NULL, earliest INTEGER NOT NULL, latest INTEGER NOT NULL,
  head_before BLOB NOT NULL, chain_before BLOB NOT NULL, chain BLOB NOT NULL,
  closed INTEGER NOT NULL, signature BLOB NOT NULL);
CREATE INDEX spans_by_run ON spans (run);
CREATE TABLE runs (run BLOB PRIMARY KEY, key BLOB NOT NULL, certificate BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE cut (last_id INTEGER NOT NULL, head BLOB NOT NULL, time INTEGER NOT NULL,
  signature BLOB NOT NULL);
";

/// Whether the database has its tables yet. An error if it is not a log that this release reads.
pub(crate) fn is_laid_out(db: &Connection, path: &Path) -> Result<bool, Error> {
    let number = |pragma| db.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
    match (number("application_id")?, number("user_version")?) {
        (APPLICATION_ID, FORMAT) => Ok(true),
        (APPLICATION_ID, newer) if newer > FORMAT => Err(Error::NewerFormat(newer)),
        (0, 0) if number("schema_version")? == 0 => Ok(false),
        _ => Err(Error::NotALog(path.to_owned())),
    }
}

/// Whether the tables are as they were made, and SQLite finds its own structures sound. If not, a
/// query might see other rows than verification did.
pub(crate) fn is_sound(db: &Connection) -> Result<bool, Error> {
    let mut defined = db.prepare("SELECT 1 FROM sqlite_schema WHERE sql = ?")?;
    for definition in TABLES.trim().split_terminator(';') {
        if !defined.exists([definition.trim()])? {
            return Ok(false);
        }
    }
    Ok(db.query_row("PRAGMA integrity_check(1)", [], |row| {
        row.get::<_, String>(0)
    })? == "ok")
}

/// Opens the log in `state` for reading.
pub(crate) fn open_to_read(state: &Path) -> Result<Connection, Error> {
    let path = std::path::absolute(state.join(DATABASE)).map_err(Error::file(state))?;
    if !path.try_exists().map_err(Error::file(&path))? {
        return Err(Error::NoLog(path));
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(&path, flags)?;
    // A view put in a table's place could run for ever.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    let snapshot = db.unchecked_transaction()?;
    if !is_laid_out(&snapshot, &path)? {
        return Err(Error::NoLog(path));
    }
    drop(snapshot);
    Ok(db)
}

/// SQLite holds no lock on this file, so closing it here drops none.
pub(crate) fn sync_write_ahead_log(state: &Path) -> Result<(), Error> {
    let path = state.join(WRITE_AHEAD_LOG);
    (File::open(&path).and_then(|file| file.sync_data())).map_err(Error::file(&path))
}

/// Removes SQLite's side files before a new database is made. SQLite finds them by name, so the new
/// database would share them with a process that still has the removed one open, and each would corrupt the
/// other.
pub(crate) fn remove_companions(state: &Path) -> Result<(), Error> {
    for path in [WRITE_AHEAD_LOG, SHARED_INDEX].map(|name| state.join(name)) {
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.map_err(Error::file(&path))?,
        }
    }
    Ok(())
}

/// The key of `run` and its certificate, unchecked.
pub(crate) fn run_key(
    db: &Connection,
    run: RunId,
) -> Result<Option<(PublicKey, Signature)>, Error> {
    let mut find = db.prepare_cached("SELECT key, certificate FROM runs WHERE run = ?")?;
    let row = find.query_row([run.0], |row| Ok((PublicKey(row.get(0)?), row.get(1)?)));
    Ok(row.optional()?)
}

/// The key of `run`, if one of `installations` certified it.
pub(crate) fn certified_key(
    db: &Connection,
    run: RunId,
    installations: &[PublicKey],
) -> Result<Option<PublicKey>, Error> {
    Ok(run_key(db, run)?.and_then(|(key, certificate)| {
        let message = chain::certificate(run, &key);
        installations
            .iter()
            .any(|installation| installation.signed(&message, &certificate))
            .then_some(key)
    }))
}

pub(crate) fn lay_out(db: &Connection) -> Result<(), Error> {
    Ok(db.execute_batch(&format!(
        "PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
         BEGIN IMMEDIATE; {TABLES}
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; COMMIT"
    ))?)
}

/// A query whose rows [`span`] reads. No query may ask for `*`: the names of its columns would come
/// from the file, and rusqlite panics at one that is not UTF-8.
pub(crate) fn select_spans(clauses: &str) -> String {
    format!(
        "SELECT first_id, run, first_seq, events, earliest, latest, head_before, chain_before, chain,
         closed, signature FROM spans {clauses}"
    )
}

pub(crate) fn span(row: &Row<'_>) -> rusqlite::Result<(Span, Signature)> {
    let span = Span {
        after: Head {
            id: row.get::<_, i64>(0)?.saturating_sub(1),
            hash: row.get(6)?,
        },
        run: RunId(row.get(1)?),
        first_seq: row.get(2)?,
        events: row.get(3)?,
        earliest: row.get(4)?,
        latest: row.get(5)?,
        chain_before: row.get(7)?,
        chain: row.get(8)?,
        closed: match row.get(9)? {
            0 => false,
            1 => true,
            other => return Err(rusqlite::Error::IntegralValueOutOfRange(9, other)),
        },
    };
    Ok((span, row.get(10)?))
}

pub(crate) fn put_span(db: &Connection, span: &Span, signature: &Signature) -> Result<(), Error> {
    db.prepare_cached("REPLACE INTO spans VALUES (?,?,?,?,?,?,?,?,?,?,?)")?
        .execute((
            span.first_id(),
            span.run.0,
            span.first_seq,
            span.events,
            span.earliest,
            span.latest,
            span.after.hash,
            span.chain_before,
            span.chain,
            span.closed,
            signature,
        ))?;
    Ok(())
}

pub(crate) fn put_cut(db: &Connection, cut: &Cut, key: &SigningKey) -> Result<(), Error> {
    db.execute("DELETE FROM cut", [])?;
    let signature = key.sign(&cut.message());
    let row = (cut.head.id, cut.head.hash, cut.time, signature);
    db.execute("INSERT INTO cut VALUES (?,?,?,?)", row)?;
    Ok(())
}

/// Where retention last cut the log, if it ever did.
pub(crate) fn cut(db: &Connection) -> rusqlite::Result<Option<(Cut, Signature)>> {
    db.query_row(
        "SELECT last_id, head, time, signature FROM cut",
        [],
        |row| {
            let head = Head {
                id: row.get(0)?,
                hash: row.get(1)?,
            };
            Ok((
                Cut {
                    head,
                    time: row.get(2)?,
                },
                row.get(3)?,
            ))
        },
    )
    .optional()
}
