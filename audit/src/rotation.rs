//! Sets the database aside, whatever state it is in, and goes on with the chain in a new one.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use crate::chain::Cut;
use crate::error::Error;
use crate::head_file::HeadFile;
use crate::keys::{self, KEY_FOLDER, SigningKey};
use crate::queue::wall_clock;
use crate::schema::{self, DATABASE, SHARED_INDEX, WRITE_AHEAD_LOG};

/// In the state folder. Each old log has a numbered folder in it.
const OLD_LOGS: &str = "audit-old";
const DRAFT: &str = "audit.db.new";

/// Moves the log in `state` to a folder that can be read as a state folder, and returns that. The
/// new log begins with a signed cut at the old one's head, as after retention, so writers that are
/// running carry on in it.
pub fn rotate(state: &Path) -> Result<PathBuf, Error> {
    let state = &std::path::absolute(state).map_err(Error::file(state))?;
    let database = state.join(DATABASE);
    if database.symlink_metadata().is_err() {
        return Err(Error::NoLog(database));
    }
    crate::store::make_folders(state)?;
    let head_file = HeadFile::create(state)?;
    let turn = head_file.take_turn()?;
    let key = SigningKey::install(state)?;

    // Everything that needs disk space is done before any file is moved.
    let draft = state.join(DRAFT);
    (keys::private_file().truncate(true).open(&draft)).map_err(Error::file(&draft))?;
    let db = Connection::open(&draft)?;
    schema::lay_out(&db)?;
    db.execute_batch("PRAGMA synchronous = FULL")?;
    if let Some(head) = turn.head()? {
        let time = wall_clock();
        schema::put_cut(&db, &Cut { head, time }, &key)?;
    }
    db.close().map_err(|(_, error)| error)?;
    let old = new_folder(&state.join(OLD_LOGS)).map_err(Error::file(state))?;
    copy_keys(state, &old).map_err(Error::file(&old))?;

    for name in [DATABASE, WRITE_AHEAD_LOG, SHARED_INDEX] {
        match fs::rename(state.join(name), old.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.map_err(Error::file(&state.join(name)))?,
        }
    }
    fs::rename(&draft, &database).map_err(Error::file(&database))?;
    Ok(old)
}

fn new_folder(parent: &Path) -> io::Result<PathBuf> {
    let mut number = 1u64;
    while parent.join(number.to_string()).try_exists()? {
        number += 1;
    }
    let folder = parent.join(number.to_string());
    (DirBuilder::new().recursive(true).mode(0o700)).create(folder.join(KEY_FOLDER))?;
    Ok(folder)
}

/// With the key and the head of that moment, the old log verifies by itself.
fn copy_keys(state: &Path, old: &Path) -> io::Result<()> {
    for name in [keys::KEY_FILE, crate::head_file::HEAD_FILE] {
        let [from, to] = [state, old].map(|folder| folder.join(KEY_FOLDER).join(name));
        fs::copy(from, to)?;
    }
    Ok(())
}
