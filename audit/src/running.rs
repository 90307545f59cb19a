//! Tells a run that is going from one that was killed. Each holds the lock on a file of its own, and
//! removes the file when it has signed its end.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::chain::RunId;
use crate::keys::{KEY_FOLDER, private_file};

/// The locked file of one run.
pub(crate) struct RunFile {
    pub(crate) run: RunId,
    path: PathBuf,
    _lock: File,
}

impl RunFile {
    /// The caller must hold the writers' lock, so that nobody finds the file before it is locked.
    pub(crate) fn create(state: &Path, run: RunId) -> Option<Self> {
        let folder = folder(state);
        let _ = DirBuilder::new().mode(0o700).create(&folder);
        let path = folder.join(run.to_string());
        let _lock = private_file().open(&path).ok()?;
        // Only a reader can have it, and only for a moment.
        _lock.lock().ok()?;
        Some(Self { run, path, _lock })
    }

    /// Takes the files that killed runs have left. The caller must hold the writers' lock.
    pub(crate) fn of_killed(state: &Path) -> Vec<Self> {
        let take = |(run, path, _lock): (_, _, File)| {
            _lock.try_lock().ok()?;
            Some(Self { run, path, _lock })
        };
        files(state).filter_map(take).take(MAX_TAKEN).collect()
    }

    pub(crate) fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}

/// The most killed runs that one run records. Later runs record the rest.
const MAX_TAKEN: usize = 256;

fn folder(state: &Path) -> PathBuf {
    state.join(KEY_FOLDER).join("open")
}

fn files(state: &Path) -> impl Iterator<Item = (RunId, PathBuf, File)> {
    let entries = fs::read_dir(folder(state)).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let run = hex::FromHex::from_hex(entry.file_name().as_encoded_bytes()).ok()?;
        Some((RunId(run), entry.path(), File::open(entry.path()).ok()?))
    })
}

fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// The runs whose processes are writing the log in `state` now.
pub fn running(state: &Path) -> Vec<RunId> {
    let locked = files(state).filter(|(.., file)| is_locked(file));
    locked.map(|(run, ..)| run).collect()
}

/// Whether a run was killed and no later one has recorded that. Opening and closing the log records it.
pub fn has_unrecorded_kill(state: &Path) -> bool {
    files(state).any(|(.., file)| !is_locked(&file))
}
