//! The server's values in the kernel's terms.

use std::time::{Duration, SystemTime};

use fuser::{
    FileAttr, Generation, INodeNo, ReplyAttr, ReplyEmpty, ReplyEntry, ReplyXattr, TimeOrNow,
};
use rustix::fs::{FileType, StatxTimestamp, Timespec, UTIME_NOW, UTIME_OMIT};
use rustix::io::Errno;

use crate::backing;
use crate::workspace::Entry;

/// How long the kernel may keep a name, its absence, or a file's attributes. So this is how late
/// the command may see what the host changes.
pub(super) const KEPT: Duration = Duration::from_secs(1);

/// The sandbox knows one user, and the kernel lets nobody write to a file whose owner it does not
/// know. The host's kernel still checks each operation against the real owner.
static OWNER: std::sync::LazyLock<(u32, u32)> = std::sync::LazyLock::new(|| {
    (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    )
});

pub(super) fn errno(error: Errno) -> fuser::Errno {
    // To the kernel, ENOSYS would mean that the operation need never be asked about again.
    let error = if error == Errno::NOSYS {
        Errno::OPNOTSUPP
    } else {
        error
    };
    fuser::Errno::from_i32(error.raw_os_error())
}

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

pub(super) fn entry(reply: ReplyEntry, outcome: Result<Entry, Errno>, kept: Duration) {
    match outcome {
        Ok(entry) => reply.entry_with_ttls(
            &kept,
            &KEPT,
            &attributes(&entry),
            Generation(entry.generation),
        ),
        Err(error) => reply.error(errno(error)),
    }
}

pub(super) fn attr(reply: ReplyAttr, outcome: Result<Entry, Errno>, kept: Duration) {
    match outcome {
        Ok(entry) => reply.attr(&kept, &attributes(&entry)),
        Err(error) => reply.error(errno(error)),
    }
}

pub(super) fn empty(reply: ReplyEmpty, outcome: Result<(), Errno>) {
    match outcome {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(errno(error)),
    }
}

/// With no room, the caller asks how much it needs.
pub(super) fn xattr(reply: ReplyXattr, outcome: Result<Vec<u8>, Errno>, room: u32) {
    match outcome {
        Ok(value) if room == 0 => reply.size(value.len() as u32),
        Ok(value) if value.len() <= room as usize => reply.data(&value),
        Ok(_) => reply.error(errno(Errno::RANGE)),
        Err(error) => reply.error(errno(error)),
    }
}
