//! Kinds of file, attributes and times, between the server's terms and the kernel's.

use std::time::{Duration, SystemTime};

use fuser::{FileAttr, INodeNo, TimeOrNow};
use rustix::fs::{FileType, StatxTimestamp, Timespec, UTIME_NOW, UTIME_OMIT};

use crate::backing;
use crate::workspace::Entry;

/// The sandbox knows one user, and the kernel lets nobody write to a file whose owner it does not
/// know. The host's kernel still checks each operation against the real owner.
static OWNER: std::sync::LazyLock<(u32, u32)> = std::sync::LazyLock::new(|| {
    (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    )
});

pub(super) fn kind(kind: FileType) -> fuser::FileType {
    match kind {
        FileType::Directory => fuser::FileType::Directory,
        FileType::Symlink => fuser::FileType::Symlink,
        FileType::Fifo => fuser::FileType::NamedPipe,
        FileType::Socket => fuser::FileType::Socket,
        FileType::CharacterDevice => fuser::FileType::CharDevice,
        FileType::BlockDevice => fuser::FileType::BlockDevice,
        FileType::RegularFile | FileType::Unknown => fuser::FileType::RegularFile,
    }
}

/// The attributes of an empty file or folder.
pub(super) fn blank(id: u64, of_kind: FileType) -> FileAttr {
    FileAttr {
        ino: INodeNo(id),
        size: 0,
        blocks: 0,
        atime: SystemTime::UNIX_EPOCH,
        mtime: SystemTime::UNIX_EPOCH,
        ctime: SystemTime::UNIX_EPOCH,
        crtime: SystemTime::UNIX_EPOCH,
        kind: kind(of_kind),
        // Writable, so that it is the server that refuses a change, and records that.
        perm: if of_kind.is_dir() { 0o755 } else { 0o644 },
        nlink: 1,
        uid: OWNER.0,
        gid: OWNER.1,
        rdev: 0,
        blksize: 4096,
        flags: 0,
    }
}

pub(super) fn attributes(
    Entry {
        id, stat, is_mask, ..
    }: &Entry,
) -> FileAttr {
    match backing::kind(stat) {
        FileType::Directory if *is_mask => blank(*id, FileType::Directory),
        _ if *is_mask => blank(*id, FileType::RegularFile),
        kind => FileAttr {
            size: stat.stx_size,
            blocks: stat.stx_blocks,
            atime: time(stat.stx_atime),
            mtime: time(stat.stx_mtime),
            ctime: time(stat.stx_ctime),
            perm: stat.stx_mode & 0o7777,
            nlink: stat.stx_nlink,
            blksize: stat.stx_blksize,
            ..blank(*id, kind)
        },
    }
}

fn time(stamp: StatxTimestamp) -> SystemTime {
    let (epoch, seconds) = (
        SystemTime::UNIX_EPOCH,
        Duration::from_secs(stamp.tv_sec.unsigned_abs()),
    );
    let whole = if stamp.tv_sec < 0 {
        epoch.checked_sub(seconds)
    } else {
        epoch.checked_add(seconds)
    };
    whole
        .and_then(|whole| whole.checked_add(Duration::from_nanos(stamp.tv_nsec.into())))
        .unwrap_or(epoch)
}

pub(super) fn timespec(time: Option<TimeOrNow>) -> Timespec {
    const SECOND: i128 = 1_000_000_000;
    let nanoseconds = match time {
        None => {
            return Timespec {
                tv_sec: 0,
                tv_nsec: UTIME_OMIT,
            };
        }
        Some(TimeOrNow::Now) => {
            return Timespec {
                tv_sec: 0,
                tv_nsec: UTIME_NOW,
            };
        }
        Some(TimeOrNow::SpecificTime(time)) => match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        },
    };
    Timespec {
        tv_sec: nanoseconds.div_euclid(SECOND) as _,
        tv_nsec: nanoseconds.rem_euclid(SECOND) as _,
    }
}
