//! The changes that reach the disk as they were asked for, each by way of the history.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use egressd_history::{Actor, Kind, Recorder, Stat};
use egressd_sandbox_launch::Mounts;
use egressd_supervisor::{Call, by_descriptor};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

/// Where a policy shares one of these whole, what is in it is not worth a history.
const SCRATCH_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// A name in an open folder.
#[derive(Clone, Copy)]
pub struct Spot<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a OsStr,
    /// Absolute, with no symbolic link before its last name.
    pub path: &'a Path,
}

impl Spot<'_> {
    pub(crate) fn look(&self) -> Result<Option<Stat>> {
        match Stat::at(self.folder, self.name) {
            Err(Errno::NOENT) => Ok(None),
            found => found.map(Some),
        }
    }
}

/// The mode that a new file is asked to have, and its maker's umask.
#[derive(Clone, Copy)]
pub struct Creation {
    pub mode: u32,
    pub umask: u32,
}

impl Creation {
    pub(crate) fn mode(self) -> u32 {
        self.mode & 0o7777 & !self.umask
    }
}

/// What a new name is to be, other than an open file.
pub enum New {
    Folder(Creation),
    /// By `mknod`: the mode holds the kind.
    Node(Creation),
    SymbolicLink(PathBuf),
}

pub(crate) struct Host {
    pub(crate) recorder: Option<Recorder>,
    pub(crate) mounts: Mounts,
    workspace: PathBuf,
    umask: Option<u32>,
}

impl Host {
    pub(crate) fn new(recorder: Option<Recorder>, mounts: Mounts, workspace: &Path) -> Self {
        Self {
            recorder,
            mounts,
            workspace: workspace.into(),
            umask: None,
        }
    }

    pub(crate) fn recorder_for(&mut self, path: &Path) -> Option<&mut Recorder> {
        let is_scratch = |rule: &Path| {
            rule != self.workspace && SCRATCH_FOLDERS.iter().any(|one| rule == Path::new(one))
        };
        let rule = self
            .mounts
            .covering(path)
            .filter(|(_, mount)| **mount == egressd_sandbox_launch::Mount::Write);
        rule.filter(|(rule, _)| !is_scratch(rule))
            .and(self.recorder.as_mut())
    }

    /// The mode to ask the kernel for, and whether this process's umask will take too much of it.
    /// If the two umasks agree the kernel does it all, since it ignores them under a default ACL.
    fn asked_mode(&mut self, creation: Creation) -> (Mode, bool) {
        let own = *self
            .umask
            .get_or_insert_with(|| Call::own_umask().unwrap_or(0o777));
        match own == creation.umask {
            true => (Mode::from_raw_mode(creation.mode & 0o7777), false),
            false => (
                Mode::from_raw_mode(creation.mode()),
                creation.mode() & own != 0,
            ),
        }
    }

    /// Opens the regular file `found`, or with a `creation` makes one.
    pub(crate) fn open(
        &mut self,
        spot: Spot,
        found: Option<&Stat>,
        flags: OFlags,
        creation: Creation,
        actor: &dyn Actor,
    ) -> Result<OwnedFd> {
        let mut flags = flags | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
        let is_new = found.is_none();
        let is_nameless = flags.contains(OFlags::TMPFILE);
        if !is_nameless {
            flags.set(OFlags::CREATE | OFlags::EXCL, is_new);
        }
        let (mode, needs_more) = self.asked_mode(creation);
        let act = || {
            let file = rustix::fs::openat(spot.folder, spot.name, flags, mode)?;
            if is_new && needs_more {
                let _ = rustix::fs::fchmod(&file, mode);
            }
            Ok(file)
        };
        match self.recorder_for(spot.path).filter(|_| !is_nameless) {
            Some(recorder) => recorder.open(spot.path, found, creation.mode(), actor, act),
            None => act(),
        }
    }

    pub(crate) fn make(&mut self, spot: Spot, new: &New) -> Result<()> {
        let Spot { folder, name, path } = spot;
        let (kind, creation, target) = match *new {
            New::Folder(creation) => (FileType::Directory, creation, Path::new("")),
            New::Node(creation) => (
                FileType::from_raw_mode(creation.mode),
                creation,
                Path::new(""),
            ),
            New::SymbolicLink(ref target) => (
                FileType::Symlink,
                Creation {
                    mode: 0o777,
                    umask: 0,
                },
                &**target,
            ),
        };
        let (mode, needs_more) = self.asked_mode(creation);
        let act = || {
            match (new, kind) {
                (New::SymbolicLink(_), _) => return rustix::fs::symlinkat(target, folder, name),
                (New::Folder(_), _) => rustix::fs::mkdirat(folder, name, mode),
                (_, FileType::Fifo | FileType::Socket) => {
                    rustix::fs::mknodat(folder, name, kind, mode, 0)
                }
                _ => Err(Errno::PERM),
            }?;
            if needs_more
                && let Ok(place) = open_place(spot)
                && let Ok(made) = Stat::of(&place)
            {
                let _ =
                    rustix::fs::chmod(by_descriptor(&place), Mode::from_raw_mode(made.mode) | mode);
            }
            Ok(())
        };
        let kind = match kind {
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Link,
            FileType::Fifo => Kind::Fifo,
            _ => return act(),
        };
        match self.recorder_for(path) {
            Some(recorder) => recorder.make(path, (kind, creation.mode()), target, act),
            None => act(),
        }
    }

    pub(crate) fn link(&mut self, (file, from): (BorrowedFd, &Path), to: Spot) -> Result<()> {
        let act = || {
            rustix::fs::linkat(
                CWD,
                by_descriptor(&file),
                to.folder,
                to.name,
                AtFlags::SYMLINK_FOLLOW,
            )
        };
        match self.recorder_for(to.path) {
            Some(recorder) => recorder.link((from, file), to.path, act),
            None => act(),
        }
    }

    pub(crate) fn remove(&mut self, spot: Spot, found: &Stat, actor: &dyn Actor) -> Result<()> {
        let flags = if found.is_folder() {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        let act = || rustix::fs::unlinkat(spot.folder, spot.name, flags);
        match self.recorder_for(spot.path) {
            // Git tries to remove each folder that it has taken a file from.
            Some(recorder) if !(found.is_folder() && has_entries(spot)) => {
                recorder.remove(spot.path, found, actor, act)
            }
            _ => act(),
        }
    }

    pub(crate) fn rename(
        &mut self,
        (from, source): (Spot, &Stat),
        (to, target): (Spot, Option<&Stat>),
        flags: RenameFlags,
        actor: &dyn Actor,
    ) -> Result<()> {
        let act = || rustix::fs::renameat_with(from.folder, from.name, to.folder, to.name, flags);
        let is_recorded = [from, to].map(|spot| self.recorder_for(spot.path).is_some());
        match &mut self.recorder {
            Some(recorder) if is_recorded != [false; 2] => {
                let is_exchange = flags.contains(RenameFlags::EXCHANGE);
                recorder.rename(
                    (from.path, source),
                    (to.path, target),
                    is_exchange,
                    actor,
                    act,
                )
            }
            _ => act(),
        }
    }

    pub(crate) fn set_mode(&mut self, (file, path): (BorrowedFd, &Path), mode: u32) -> Result<()> {
        let act = || rustix::fs::chmod(by_descriptor(&file), Mode::from_raw_mode(mode));
        match self.recorder_for(path) {
            Some(recorder) => recorder.set_mode(path, &Stat::of(file)?, mode, act),
            None => act(),
        }
    }
}

pub(crate) fn open_place(spot: Spot) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(spot.folder, spot.name, flags, Mode::empty())
}

/// Calls `work` with the spot at `path`, as the host sees it.
pub fn at<T>(path: &Path, work: impl FnOnce(Spot) -> Result<T>) -> Result<T> {
    let (folder, name) = egressd_history::open_parent(path)?;
    let folder = folder.as_fd();
    work(Spot { folder, name, path })
}

pub(crate) fn has_entries(spot: Spot) -> bool {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = rustix::fs::openat(spot.folder, spot.name, flags, Mode::empty());
    folder.and_then(rustix::fs::Dir::new).is_ok_and(|entries| {
        let mut entries = entries.map_while(Result::ok);
        entries.any(|entry| !matches!(entry.file_name().to_bytes(), b"." | b".."))
    })
}

pub(crate) fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
