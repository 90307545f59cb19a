//! Without mounts, nothing keeps a path inside a writable folder read-only. So such paths are noted
//! before the command starts; afterwards what differs is set aside, and the original is put back.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::git_config::Git;
use super::resolve::read_small_file;
use super::{Aftermath, SetAside, set_aside};
use crate::{Error, Mount, Mounts};

const MAX_PATHS: usize = 20_000;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_KEPT_BYTES: u64 = 32 << 20;

#[derive(PartialEq, Eq)]
enum Original {
    Folder,
    Link(PathBuf),
    File {
        mode: u32,
        content: Vec<u8>,
    },
    /// Too large to keep, or not a plain file: its inode, and when that last changed.
    Stamp(u64, i64, i64),
}

pub(super) struct Originals(BTreeMap<PathBuf, Original>);

impl Originals {
    pub(super) fn note(mounts: &Mounts) -> Result<Self, Error> {
        let guarded = mounts.iter().filter(|(path, mount)| {
            matches!(mount, Mount::ReadOnly | Mount::Draft) && mounts.lies_in_writable(path)
        });
        let mut ahead: Vec<_> = guarded.map(|(path, _)| path.to_owned()).collect();
        ahead.extend(
            (mounts.pinned().map(PathBuf::from))
                .filter(|path| mounts.lies_in_writable(path) && path.is_symlink()),
        );
        let (mut originals, mut room) = (BTreeMap::new(), MAX_KEPT_BYTES);
        while let Some(path) = ahead.pop() {
            if originals.len() == MAX_PATHS {
                let why = format!(
                    "without user namespaces, the workspace can have {MAX_PATHS} read-only files"
                );
                return Err(Error::rule(path.display(), why));
            }
            let Some(original) = look_at(&path, room.min(MAX_FILE_BYTES)) else {
                continue;
            };
            match &original {
                Original::Folder => ahead.extend(guarded_entries(&path, mounts)),
                Original::File { content, .. } => room = room.saturating_sub(content.len() as u64),
                _ => {}
            }
            originals.insert(path, original);
        }
        Ok(Self(originals))
    }

    /// To be called when no process of the sandbox is left. A folder comes before its content.
    pub(super) fn restore(&self, mounts: &Mounts, git: &Git, aftermath: &mut Aftermath) {
        for (path, original) in &self.0 {
            // What is reached through a new link may be changed later by way of its real name.
            if let Some(folder) = path.parent() {
                let link = set_aside::unless(folder, mounts, |folder| folder.is_dir());
                aftermath.set_aside.extend(link);
            }
            let limit = match original {
                Original::File { .. } => MAX_FILE_BYTES,
                _ => 0,
            };
            if look_at(path, limit).as_ref() != Some(original) {
                put_back(path, original, mounts, git, aftermath);
            } else if *original == Original::Folder {
                let new = guarded_entries(path, mounts).filter(|path| !self.0.contains_key(path));
                for path in new.collect::<Vec<_>>() {
                    let new = set_aside::unless(&path, mounts, |_| false);
                    aftermath.set_aside.extend(new);
                }
            }
        }
    }
}

fn guarded_entries<'m>(
    folder: &Path,
    mounts: &'m Mounts,
) -> impl Iterator<Item = PathBuf> + use<'m> {
    let entries = set_aside::with_access(&folder.join("any"), || fs::read_dir(folder));
    let paths = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    paths.filter(|path| !mounts.writes_through(path) && !mounts.conceals(path))
}

fn look_at(path: &Path, max_bytes: u64) -> Option<Original> {
    let found = set_aside::with_access(path, || path.symlink_metadata()).ok()?;
    if found.is_dir() {
        return Some(Original::Folder);
    }
    if found.is_symlink() {
        return fs::read_link(path).ok().map(Original::Link);
    }
    let is_small = found.is_file() && found.len() <= max_bytes;
    Some(match is_small.then(|| read_small_file(path)).flatten() {
        Some(content) => Original::File {
            mode: found.mode() & 0o777,
            content,
        },
        None => Original::Stamp(found.ino(), found.ctime(), found.ctime_nsec()),
    })
}

fn put_back(
    path: &Path,
    original: &Original,
    mounts: &Mounts,
    git: &Git,
    aftermath: &mut Aftermath,
) {
    let aside = set_aside::unless(path, mounts, |_| false);
    if let Err(cause) = write(path, original) {
        aftermath.not_restored.push((path.to_owned(), cause));
    } else if let Original::File { content, .. } = original
        && mounts.covering(path) == Some((path, &Mount::Draft))
        && let Some(SetAside {
            moved_to: Ok(changed),
            ..
        }) = &aside
        && let Some(after) = read_small_file(changed)
        && let Ok(dropped) = git.carry_back(path, content, &after)
    {
        // Otherwise it stays, since a setting may have been made on the host.
        if dropped.is_empty() && fs::remove_file(changed).is_ok() {
            return;
        }
        aftermath.dropped_git_settings.extend(dropped);
    }
    aftermath.set_aside.extend(aside);
}

fn write(path: &Path, original: &Original) -> io::Result<()> {
    // A `.git` that has gone is not made anew around its hooks.
    let folder = path.parent().unwrap_or(path);
    if fs::canonicalize(folder)? != folder {
        return Err(io::Error::other("its folder has become a link"));
    }
    set_aside::with_access(path, || match original {
        Original::Folder => fs::create_dir(path),
        Original::Link(target) => std::os::unix::fs::symlink(target, path),
        Original::File { mode, content } => {
            let mut file = File::create_new(path)?;
            file.write_all(content)?;
            file.set_permissions(Permissions::from_mode(*mode))
        }
        Original::Stamp(..) => Err(io::Error::other("it was too large to keep")),
    })
}
