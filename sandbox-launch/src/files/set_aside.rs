//! A read-only path that does not exist cannot be mounted on without leaving a stray file. If the
//! command creates it, it is renamed afterwards, so that nothing on the host picks it up.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::git_config::Git;
use super::resolve::read_small_file;
use crate::{Mount, Mounts};

const SUFFIX: &str = ".set-aside";

/// Something that appeared at a read-only path.
#[derive(Debug)]
#[non_exhaustive]
pub struct SetAside {
    pub path: PathBuf,
    /// Where it is now, or why it is still in place.
    pub moved_to: io::Result<PathBuf>,
}

/// Walks down to `guarded`, which had no symbolic link in it when the command started.
pub(super) fn check(guarded: &Path, mounts: &Mounts, git: &Git) -> Option<SetAside> {
    unless(guarded, mounts, |path| is_harmless(path, git))
}

pub(super) fn unless(
    guarded: &Path,
    mounts: &Mounts,
    may_stay: impl Fn(&Path) -> bool,
) -> Option<SetAside> {
    let is_root = |path: &&Path| mounts.covering(path) == Some((path, &Mount::Write));
    let mut path = guarded.ancestors().find(is_root)?.to_owned();
    // Without mounts, a writable folder inside another can be swapped for a link.
    if mounts.lies_in_writable(&path) && fs::canonicalize(&path).ok()? != path {
        return None;
    }
    for name in guarded.strip_prefix(&path).ok()? {
        path.push(name);
        let found = with_access(&path, || path.symlink_metadata()).ok()?;
        let is_planted = match path == guarded {
            true => found.is_symlink() || !may_stay(&path),
            // A `.git` file sends git to a folder of its choosing.
            false => found.is_symlink() || (name == ".git" && !found.is_dir()),
        };
        if is_planted {
            return Some(move_away(path));
        }
    }
    None
}

/// What `git init` leaves.
fn is_harmless(path: &Path, git: &Git) -> bool {
    if path.ends_with(".git/config") {
        let is_inert = |config: Vec<u8>| git.is_inert(&config, &|_| false);
        return is_lone_file(path) && read_small_file(path).is_some_and(is_inert);
    }
    path.ends_with(".git/hooks") && has_only_samples(path)
}

/// Through another hard link, a later command could change the file under its mount.
pub(super) fn is_lone_file(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|found| found.is_file() && found.nlink() == 1)
}

pub(super) fn has_only_samples(hooks: &Path) -> bool {
    let is_sample = |entry: io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| entry.file_name().as_encoded_bytes().ends_with(b".sample"))
    };
    !hooks.is_symlink() && fs::read_dir(hooks).is_ok_and(|mut entries| entries.all(is_sample))
}

pub(super) fn move_away(path: PathBuf) -> SetAside {
    SetAside {
        moved_to: with_access(&path, || rename(&path)),
        path,
    }
}

fn rename(path: &Path) -> io::Result<PathBuf> {
    let mut number = 1u64;
    loop {
        let mut aside = path.as_os_str().to_owned();
        aside.push(if number == 1 {
            SUFFIX.into()
        } else {
            format!("{SUFFIX}-{number}")
        });
        if fs::symlink_metadata(&aside).is_err() {
            return fs::rename(path, &aside).map(|()| aside.into());
        }
        number += 1;
    }
}

/// The command may have taken the user's own access to the folder away, to keep `path` in it.
pub(super) fn with_access<T>(path: &Path, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (action(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mode = folder.metadata()?.permissions().mode();
            fs::set_permissions(folder, Permissions::from_mode(mode | 0o700))?;
            action()
        }
        (outcome, _) => outcome,
    }
}
