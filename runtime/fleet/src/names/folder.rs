//! The name server's latest answers, in an SQLite file that an old and a new process can share.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use egressd_proxy::NameKey;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use crate::Error;

const MAX_ROWS: i64 = 200_000;
const LOCK_LIMIT: Duration = Duration::from_millis(500);
const LAYOUT: &str = "
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS names (caller TEXT, address INTEGER, name TEXT, UNIQUE (caller, address));";

pub(super) struct Folder(Connection);

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            // Made here, since SQLite would let others read it.
            let _ = (OpenOptions::new().write(true).create_new(true).mode(0o600)).open(path);
            let db = Connection::open(path)?;
            db.busy_timeout(LOCK_LIMIT)?;
            db.execute_batch(LAYOUT).map(|()| Self(db))
        };
        let opened = open().or_else(|error| match error.sqlite_error_code() {
            // It is only a cache.
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                let _ = std::fs::remove_file(path);
                open()
            }
            _ => Err(error),
        });
        opened.map_err(Error::Names)
    }

    /// Stores `kept`, and gives the name of each of `sought`.
    pub(super) fn exchange(
        &mut self,
        kept: &[(NameKey, Arc<str>)],
        sought: &[NameKey],
    ) -> Result<Vec<Option<String>>, Error> {
        let mut exchange = || {
            if !kept.is_empty() {
                let db = self.0.transaction()?;
                for (NameKey { caller, address }, name) in kept {
                    db.prepare_cached("INSERT OR REPLACE INTO names VALUES (?, ?, ?)")?
                        .execute(params![caller.to_string(), address.to_bits(), &**name])?;
                }
                let trim = "DELETE FROM names WHERE rowid <= last_insert_rowid() - ?";
                db.execute(trim, [MAX_ROWS])?;
                db.commit()?;
            }
            let find = "SELECT name FROM names WHERE caller = ? AND address = ?";
            let mut find = self.0.prepare_cached(find)?;
            let name = |NameKey { caller, address }: &NameKey| {
                let key = params![caller.to_string(), address.to_bits()];
                find.query_row(key, |row| row.get(0)).optional()
            };
            sought.iter().map(name).collect::<Result<_, _>>()
        };
        exchange().map_err(Error::Names)
    }
}
