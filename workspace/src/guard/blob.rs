//! The whole of a guarded file. What is judged is this copy, and only this copy reaches the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use egressd_history::{Actor, Kind, Stat, Time};
use egressd_supervisor::by_descriptor;
use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use crate::host::{self, Host, errno};
use crate::{Creation, Spot};

/// A larger guarded file cannot be changed or moved.
const MAX_BYTES: u64 = 256 << 20;
/// Marks the empty file that stands on the host, during a run, where a new file is held.
const PLACEHOLDER_TIME: Time = (1, 0);
const NEW_FILE: OFlags = OFlags::WRONLY
    .union(OFlags::CREATE)
    .union(OFlags::EXCL)
    .union(OFlags::CLOEXEC);

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Blob {
    /// `None` for a symbolic link.
    pub(crate) mode: Option<u32>,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) fn is_placeholder(stat: &Stat) -> bool {
    stat.is_file() && stat.size == 0 && stat.modified == PLACEHOLDER_TIME
}

/// A mount needs a file to stand on, and a folder's listing needs the name.
pub(crate) fn make_placeholder(path: &Path) -> Result<()> {
    let open = |spot: Spot| {
        rustix::fs::openat(spot.folder, spot.name, NEW_FILE, Mode::from_raw_mode(0o644))
    };
    let time = Timespec {
        tv_sec: PLACEHOLDER_TIME.0,
        tv_nsec: 0,
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    rustix::fs::futimens(host::at(path, open)?, &times)
}

/// False if there is none.
pub(crate) fn remove_placeholder(path: &Path) -> bool {
    let remove = |spot: Spot| match spot.look()?.filter(is_placeholder) {
        Some(_) => rustix::fs::unlinkat(spot.folder, spot.name, AtFlags::empty()),
        None => Err(Errno::NOENT),
    };
    host::at(path, remove).is_ok()
}

impl Blob {
    pub(crate) fn link(target: &Path) -> Self {
        Self {
            mode: None,
            bytes: target.as_os_str().as_bytes().into(),
        }
    }

    /// `None` if nothing is at `path`, or a placeholder.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        match host::at(path, host::open_place) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            Ok(place) if is_placeholder(&Stat::of(&place)?) => Ok(None),
            place => Self::of(place?.as_fd()).map(Some),
        }
    }

    pub(crate) fn of(place: BorrowedFd) -> Result<Self> {
        let stat = Stat::of(place)?;
        let mut bytes = Vec::new();
        match stat.kind {
            Some(Kind::Link) => bytes = rustix::fs::readlinkat(place, "", bytes)?.into_bytes(),
            Some(Kind::File) if stat.size > MAX_BYTES => return Err(Errno::FBIG),
            Some(Kind::File) => {
                let file = File::open(by_descriptor(&place)).map_err(errno)?;
                file.take(MAX_BYTES)
                    .read_to_end(&mut bytes)
                    .map_err(errno)?;
            }
            Some(Kind::Folder) => return Err(Errno::ISDIR),
            _ => return Err(Errno::PERM),
        }
        let mode = stat.is_file().then_some(stat.mode & 0o777);
        Ok(Self { mode, bytes })
    }

    pub(crate) fn is_executable(&self) -> bool {
        self.mode.is_some_and(|mode| mode & 0o111 != 0)
    }

    /// Puts it at `path`, whole or not at all. `record` is given the draft's path, and the rename.
    pub(crate) fn write(
        &self,
        path: &Path,
        record: impl FnOnce(&Path, &dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let draft = format!(".egressd-new-{}", since.as_nanos());
        host::at(path, |Spot { folder, name, .. }| {
            let fill = || match self.mode {
                None => rustix::fs::symlinkat(OsStr::from_bytes(&self.bytes), folder, &draft),
                Some(mode) => {
                    let mut file =
                        File::from(rustix::fs::openat(folder, &draft, NEW_FILE, Mode::RUSR)?);
                    file.write_all(&self.bytes).map_err(errno)?;
                    rustix::fs::fchmod(file, Mode::from_raw_mode(mode))
                }
            };
            let rename = || rustix::fs::renameat(folder, &draft, folder, name);
            let outcome = fill().and_then(|()| record(&path.with_file_name(&draft), &rename));
            outcome.inspect_err(|_| _ = rustix::fs::unlinkat(folder, &draft, AtFlags::empty()))
        })
    }

    /// Replaces the host's file, by way of the history.
    pub(crate) fn replace(&self, host: &mut Host, path: &Path, actor: &dyn Actor) -> Result<()> {
        remove_placeholder(path);
        self.write(path, |draft, rename| match host.recorder_for(path) {
            Some(recorder) => recorder.replace(draft, path, actor, rename),
            None => rename(),
        })
    }

    /// Overwrites the host's file, so that a mount on it stays.
    pub(crate) fn overwrite(&self, host: &mut Host, path: &Path, actor: &dyn Actor) -> Result<()> {
        let mode = self.mode.ok_or(Errno::INVAL)?;
        host::at(path, |spot| {
            let found = spot
                .look()?
                .filter(|found| found.is_file() && found.links == 1)
                .ok_or(Errno::INVAL)?;
            let open = || {
                rustix::fs::openat(
                    spot.folder,
                    spot.name,
                    OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                    Mode::empty(),
                )
            };
            let file = File::from(match host.recorder_for(path) {
                Some(recorder) if is_placeholder(&found) => {
                    recorder.open(path, None, found.mode, actor, open)
                }
                _ => host.open(
                    spot,
                    Some(&found),
                    OFlags::WRONLY,
                    Creation { mode, umask: 0 },
                    actor,
                ),
            }?);
            file.write_all_at(&self.bytes, 0)
                .and_then(|()| file.set_len(self.bytes.len() as u64))
                .map_err(errno)?;
            host.set_mode((file.as_fd(), path), mode)
        })
    }
}
