//! The file that makes a log a spool: it tells every writer how far retention may go.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::keys::{self, KEY_FOLDER};

/// The id is padded to this size, so that one write replaces it whole.
const DIGITS: usize = 20;

pub(crate) fn path(state: &Path) -> PathBuf {
    state.join(KEY_FOLDER).join("shipped")
}

/// The last event that the archive has. `None` if the log is not a spool.
pub(crate) fn read(state: &Path) -> Option<i64> {
    let mut text = String::new();
    match File::open(path(state)).and_then(|f| f.take(DIGITS as u64).read_to_string(&mut text)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        // If the mark cannot be read, retention keeps every event.
        _ => Some(text.parse().unwrap_or(0)),
    }
}

pub(super) fn write(state: &Path, id: i64) -> Result<(), Error> {
    let path = path(state);
    (keys::private_file().open(&path))
        .and_then(|file| file.write_all_at(format!("{id:0DIGITS$}\n").as_bytes(), 0))
        .map_err(Error::file(&path))
}
