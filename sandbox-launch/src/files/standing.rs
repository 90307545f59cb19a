//! A read-only path that exists is guarded by a mount, which goes when the host deletes the file or
//! its folder. What stands there afterwards may be the command's.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::resolve::read_file;
use crate::Mounts;

/// A larger file is not remembered, and so never counts as put back unchanged.
const MAX_REMEMBERED_BYTES: u64 = 64 << 10;

pub(super) struct Standing {
    pub(super) path: PathBuf,
    folders: Vec<Option<(u64, Option<SystemTime>)>>,
    content: Option<Vec<u8>>,
}

impl Standing {
    pub(super) fn note(path: &Path, mounts: &Mounts) -> Self {
        Self {
            path: path.to_owned(),
            folders: folders_above(path, mounts),
            content: read_file(path, MAX_REMEMBERED_BYTES),
        }
    }

    /// `vacated` are the paths that the launcher has seen empty.
    pub(super) fn is_in_doubt(&self, vacated: &[PathBuf], mounts: &Mounts) -> bool {
        let was_open =
            vacated.contains(&self.path) || self.folders != folders_above(&self.path, mounts);
        let is_as_before = || {
            self.content.is_some()
                && self.path.canonicalize().is_ok_and(|real| real == self.path)
                && super::set_aside::is_lone_file(&self.path)
                && self.content == read_file(&self.path, MAX_REMEMBERED_BYTES)
        };
        was_open && !is_as_before()
    }
}

/// Which folders lie between `path` and the top of the writable one. A number may be used again, so
/// each comes with its time of birth.
fn folders_above(path: &Path, mounts: &Mounts) -> Vec<Option<(u64, Option<SystemTime>)>> {
    let is_inner = |folder: &&Path| {
        mounts
            .covering(folder)
            .is_some_and(|(top, _)| top != *folder)
    };
    let identity = |folder: &Path| {
        let found = folder.symlink_metadata().ok()?;
        Some((found.ino(), found.created().ok()))
    };
    path.ancestors()
        .skip(1)
        .take_while(is_inner)
        .map(identity)
        .collect()
}
