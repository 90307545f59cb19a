//! The folder on the host that holds one container's socket, masks and generated files.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A younger folder may not have been locked yet.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// Removed when dropped.
pub(super) struct Stage {
    path: PathBuf,
    name: String,
    lock: File,
}

impl Stage {
    pub(super) fn create(state: &Path) -> io::Result<Self> {
        let parent = state.join("containers");
        (DirBuilder::new().recursive(true).mode(0o700)).create(&parent)?;
        let parent = parent.canonicalize()?;
        remove_abandoned(&parent);
        let random = fs::read_to_string("/proc/sys/kernel/random/uuid")?;
        let name = format!("egressd-{random:.13}");
        let path = parent.join(&name);
        fs::create_dir(&path)?;
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self { path, name, lock })
    }

    /// Also the container's.
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// By way of a descriptor, since a socket's path may have only 107 bytes.
    pub(super) fn listen(&self, name: &str) -> io::Result<UnixListener> {
        UnixListener::bind(format!("/proc/self/fd/{}/{name}", self.lock.as_raw_fd()))
    }

    /// With no content, a folder.
    pub(super) fn add(&self, name: &Path, content: Option<&[u8]>) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match content {
            Some(content) => fs::write(&path, content)?,
            None => fs::create_dir_all(&path)?,
        }
        Ok(path)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Those of supervisors that were killed.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let changed = entry.metadata().and_then(|found| found.modified());
        let is_old =
            changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER));
        if is_old && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
