//! The host's files. The server has the user's rights, so each path is opened from the workspace's
//! own descriptor, through no symbolic link, and is then used only by descriptor.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use egressd_workspace::Workspace as Files;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::io::{Errno, Result};

/// How many of a folder's names are tried, to tell whether case matters in it.
const MAX_CASE_PROBES: usize = 16;

pub(crate) struct Backing {
    path: PathBuf,
    pub(crate) root: Place,
    files: Arc<Files>,
}

/// A file of any kind that has been found, and not opened.
pub(crate) struct Place {
    pub(crate) fd: OwnedFd,
    pub(crate) stat: Statx,
}

impl Backing {
    pub(crate) fn open(path: &Path, files: Arc<Files>) -> Result<Self> {
        Ok(Self {
            files,
            path: path.to_owned(),
            root: Place::open(CWD, path, ResolveFlags::empty())?,
        })
    }

    pub(crate) fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        match path.strip_prefix(&self.path) {
            Ok(rest) if rest.as_os_str().is_empty() => Path::new("."),
            Ok(rest) => rest,
            Err(_) => path,
        }
    }

    /// What is at `path`, which lies in `folder`.
    pub(crate) fn stat(&self, folder: &Place, path: &Path) -> Result<Statx> {
        match self.files.stand_in(path) {
            Some(stand_in) => stat_in(CWD, stand_in.as_os_str()),
            None => stat_in(&folder.fd, path.file_name().unwrap_or_default()),
        }
    }

    pub(crate) fn find(&self, path: &Path) -> Result<Place> {
        if let Some(stand_in) = self.files.stand_in(path) {
            return Place::open(CWD, &stand_in, ResolveFlags::empty());
        }
        let place = Place::open(&self.root.fd, self.relative(path), ResolveFlags::BENEATH)?;
        // In a /proc that is mounted in the workspace, `self` would be the supervisor.
        if device(&place.stat) != device(&self.root.stat)
            && rustix::fs::fstatfs(&place.fd)?.f_type == rustix::fs::PROC_SUPER_MAGIC
        {
            return Err(Errno::ACCESS);
        }
        Ok(place)
    }

    /// The names in a folder, each with its kind.
    pub(crate) fn list(
        &self,
        path: &Path,
    ) -> Result<impl Iterator<Item = Result<(OsString, FileType)>> + use<>> {
        let folder = self.find(path)?;
        let entries = Dir::new(folder.reopen(OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        let named = entries.map(move |entry| {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                FileType::Unknown => kind(&stat_in(&folder.fd, name)?),
                known => known,
            };
            Ok((name.to_owned(), kind))
        });
        Ok(named.filter(|entry| !matches!(entry, Ok((name, _)) if name == "." || name == "..")))
    }

    /// Whether a name also answers to another case. The workspace's own is tried if it is empty.
    pub(crate) fn ignores_case(&self) -> bool {
        let entries = self.list(&self.path).into_iter().flatten().flatten();
        let paths = entries
            .take(MAX_CASE_PROBES)
            .map(|(name, _)| self.path.join(name));
        let mut verdicts = paths.chain([self.path.clone()]).filter_map(|path| {
            let name = path.file_name()?;
            let flip = |byte: &u8| {
                if byte.is_ascii_alphabetic() {
                    byte ^ 0x20
                } else {
                    *byte
                }
            };
            let other = OsString::from_vec(name.as_bytes().iter().map(flip).collect());
            let is_listed = || {
                let mut entries = path
                    .parent()
                    .and_then(|folder| folder.read_dir().ok())
                    .into_iter()
                    .flatten()
                    .flatten();
                entries.any(|entry| entry.file_name() == other)
            };
            (other != name)
                .then(|| path.with_file_name(&other).symlink_metadata().is_ok() && !is_listed())
        });
        verdicts.next() == Some(true)
    }
}

impl Place {
    fn open(folder: impl AsFd, path: &Path, resolve: ResolveFlags) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolve = resolve | ResolveFlags::NO_SYMLINKS;
        Self::of(rustix::fs::openat2(
            folder,
            path,
            flags,
            Mode::empty(),
            resolve,
        )?)
    }

    pub(crate) fn of(fd: OwnedFd) -> Result<Self> {
        Ok(Self {
            stat: stat(&fd)?,
            fd,
        })
    }

    /// A name for this very file, for the calls that take no descriptor of this kind.
    pub(crate) fn link(&self) -> String {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd())
    }

    /// Opening a FIFO or a device could wait, or have effects.
    pub(crate) fn reopen(&self, flags: OFlags) -> Result<OwnedFd> {
        match kind(&self.stat) {
            FileType::RegularFile | FileType::Directory => {
                rustix::fs::open(self.link(), flags | OFlags::CLOEXEC, Mode::empty())
            }
            _ => Err(Errno::STALE),
        }
    }
}

pub(crate) fn stat(fd: impl AsFd) -> Result<Statx> {
    stat_in(fd, OsStr::new(""))
}

fn stat_in(folder: impl AsFd, name: &OsStr) -> Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    rustix::fs::statx(
        folder,
        name,
        flags,
        StatxFlags::BASIC_STATS | StatxFlags::BTIME,
    )
}

pub(crate) fn kind(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

pub(crate) fn device(stat: &Statx) -> (u32, u32) {
    (stat.stx_dev_major, stat.stx_dev_minor)
}
