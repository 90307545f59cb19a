//! The file that holds the log's latest head. Writers lock it to take turns.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::chain::Head;
use crate::error::Error;
use crate::keys::{KEY_FOLDER, private_file};

pub(crate) const HEAD_FILE: &str = "head";
/// A head is padded to this size, so that one write replaces it whole.
const HEAD_BYTES: usize = 96;
const MAX_REREADS: usize = 100;

/// The log's latest head, kept beside the key so that a truncated log is detected. Its lock also makes
/// writers take turns, which SQLite's own lock does only by sleeping and retrying.
pub(crate) struct HeadFile {
    file: File,
    path: PathBuf,
}

/// The sole right to write the log, until dropped.
pub(crate) struct Turn<'a>(&'a HeadFile);

impl HeadFile {
    pub(crate) fn create(state: &Path) -> Result<Self, Error> {
        let path = state.join(KEY_FOLDER).join(HEAD_FILE);
        let file = private_file().open(&path).map_err(Error::file(&path))?;
        Ok(Self { file, path })
    }

    pub(crate) fn take_turn(&self) -> Result<Turn<'_>, Error> {
        self.file.lock().map_err(Error::file(&self.path))?;
        Ok(Turn(self))
    }

    /// `None` until the first event, or if a power cut left the file blank.
    fn read(&self) -> Result<Option<Head>, Error> {
        let mut text = [0; HEAD_BYTES];
        let length = self
            .file
            .read_at(&mut text, 0)
            .map_err(Error::file(&self.path))?;
        Ok(str::from_utf8(&text[..length])
            .ok()
            .and_then(|text| text.parse().ok()))
    }
}

impl Head {
    /// The head that this state folder's writers noted last, if they noted any.
    pub fn of_installation(state: &Path) -> Result<Option<Self>, Error> {
        let path = state.join(KEY_FOLDER).join(HEAD_FILE);
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => HeadFile {
                file: other.map_err(Error::file(&path))?,
                path,
            },
        };
        // Taking the lock could wait for ever on a stopped writer. So it reads until two reads are equal,
        // which shows that neither was torn.
        let mut head = file.read()?;
        for _ in 0..MAX_REREADS {
            if std::mem::replace(&mut head, file.read()?) == head {
                break;
            }
        }
        Ok(head)
    }
}

impl Turn<'_> {
    pub(crate) fn head(&self) -> Result<Option<Head>, Error> {
        self.0.read()
    }

    pub(crate) fn set_head(&self, head: &Head) -> Result<(), Error> {
        let line = format!("{:<1$}\n", head.to_string(), HEAD_BYTES - 1);
        self.0
            .file
            .write_all_at(line.as_bytes(), 0)
            .map_err(Error::file(&self.0.path))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // Unlocking an open file cannot fail, and closing it would unlock it too.
        let _ = self.0.file.unlock();
    }
}
