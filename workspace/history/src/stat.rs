//! One look at a file, which never follows a link.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, StatxTimestamp, Timespec,
    Timestamps,
};
use rustix::io::{Errno, Result};

use crate::Kind;
use crate::format::Key;

/// Opens a folder as the start of a path, for which it need not be readable.
pub(crate) const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Seconds since the Unix epoch, and nanoseconds.
pub type Time = (i64, u32);

/// Tells files apart. An inode's number is soon used again, but not with the same time of birth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    device: (u32, u32),
    inode: u64,
    born: Option<Time>,
}

impl Identity {
    pub fn device(&self) -> (u32, u32) {
        self.device
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub id: Identity,
    pub mount: u64,
    /// `None` for a socket or a device, which holds nothing to keep.
    pub kind: Option<Kind>,
    pub mode: u32,
    pub(crate) owner: (u32, u32),
    pub links: u32,
    pub size: u64,
    /// The bytes that it takes on its disk.
    pub(crate) allocated: u64,
    pub modified: Time,
    /// When anything about it was last changed.
    pub changed: Time,
    pub(crate) accessed: Time,
}

impl Stat {
    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, "")
    }

    pub fn at(folder: impl AsFd, name: impl AsRef<OsStr>) -> Result<Self> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        let found = rustix::fs::statx(folder, name.as_ref(), flags, wanted)?;
        let time = |time: StatxTimestamp| (time.tv_sec, time.tv_nsec);
        let has_birth = found.stx_mask & StatxFlags::BTIME.bits() != 0;
        Ok(Self {
            id: Identity {
                device: (found.stx_dev_major, found.stx_dev_minor),
                inode: found.stx_ino,
                born: has_birth.then(|| time(found.stx_btime)),
            },
            mount: found.stx_mnt_id,
            kind: match FileType::from_raw_mode(found.stx_mode.into()) {
                FileType::RegularFile => Some(Kind::File),
                FileType::Symlink => Some(Kind::Link),
                FileType::Directory => Some(Kind::Folder),
                FileType::Fifo => Some(Kind::Fifo),
                _ => None,
            },
            mode: u32::from(found.stx_mode) & 0o7777,
            owner: (found.stx_uid, found.stx_gid),
            links: found.stx_nlink,
            size: found.stx_size,
            allocated: found.stx_blocks.saturating_mul(512),
            modified: time(found.stx_mtime),
            changed: time(found.stx_ctime),
            accessed: time(found.stx_atime),
        })
    }

    /// `None` if nothing is at `path`.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        match Self::at(CWD, path) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn inode(&self) -> u64 {
        self.id.inode
    }

    pub(crate) fn key(&self) -> Key {
        Key(self.id.inode, self.size, self.modified)
    }

    pub fn is_file(&self) -> bool {
        self.kind == Some(Kind::File)
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Some(Kind::Folder)
    }
}

/// Opens the folder at a path that has no symbolic link in it.
pub fn open_folder(path: &Path) -> Result<OwnedFd> {
    rustix::fs::openat2(CWD, path, FOLDER, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Opens the folder that `path` lies in, likewise, and gives the last name.
pub fn open_parent(path: &Path) -> Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
    Ok((open_folder(parent)?, name))
}

/// Opens a file to read, through no symbolic link, and waits for no FIFO that has taken its place.
pub fn open_to_read(path: &Path) -> Result<std::fs::File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(Into::into)
}

pub(crate) fn timestamps(accessed: Time, modified: Time) -> Timestamps {
    let spec = |(tv_sec, nanoseconds): Time| Timespec {
        tv_sec,
        tv_nsec: nanoseconds.into(),
    };
    Timestamps {
        last_access: spec(accessed),
        last_modification: spec(modified),
    }
}

pub(crate) fn now() -> Time {
    time_of(SystemTime::now())
}

pub(crate) fn time_of(time: SystemTime) -> Time {
    let since = time.duration_since(UNIX_EPOCH);
    since.map_or((0, 0), |since| {
        (since.as_secs() as i64, since.subsec_nanos())
    })
}

pub(crate) fn micros((seconds, nanoseconds): Time) -> i64 {
    seconds * 1_000_000 + i64::from(nanoseconds / 1000)
}
