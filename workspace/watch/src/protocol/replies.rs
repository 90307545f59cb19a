//! The outcome of an operation as the kernel's reply.

use std::time::Duration;

use fuser::{
    FileHandle, FopenFlags, Generation, INodeNo, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory,
    ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyXattr,
};
use rustix::fs::StatVfs;
use rustix::io::Errno;

use super::values::{attributes, blank, kind};
use crate::contents::Opened;
use crate::folders::Listed;
use crate::workspace::Entry;

/// How long the kernel may keep a name, its absence, or a file's attributes. So this is how late
/// the command may see what the host changes.
pub(super) const KEPT: Duration = Duration::from_secs(1);

pub(super) fn errno(error: Errno) -> fuser::Errno {
    // To the kernel, ENOSYS would mean that the operation need never be asked about again.
    let error = if error == Errno::NOSYS {
        Errno::OPNOTSUPP
    } else {
        error
    };
    fuser::Errno::from_i32(error.raw_os_error())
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

pub(super) fn created(reply: ReplyCreate, outcome: Result<(Entry, u64), Errno>) {
    match outcome {
        Ok((entry, handle)) => {
            let (generation, flags) = (Generation(entry.generation), FopenFlags::empty());
            reply.created(
                &KEPT,
                &attributes(&entry),
                generation,
                FileHandle(handle),
                flags,
            );
        }
        Err(error) => reply.error(errno(error)),
    }
}

pub(super) fn opened(reply: ReplyOpen, outcome: Result<Opened, Errno>) {
    match outcome {
        Ok(opened) => {
            let mut flags = FopenFlags::empty();
            flags.set(FopenFlags::FOPEN_KEEP_CACHE, opened.is_unchanged);
            reply.opened(FileHandle(opened.handle), flags);
        }
        Err(error) => reply.error(errno(error)),
    }
}

pub(super) fn data(reply: ReplyData, outcome: Result<Vec<u8>, Errno>) {
    match outcome {
        Ok(data) => reply.data(&data),
        Err(error) => reply.error(errno(error)),
    }
}

pub(super) fn disk(reply: ReplyStatfs, outcome: Result<StatVfs, Errno>) {
    match outcome {
        Ok(disk) => reply.statfs(
            disk.f_blocks,
            disk.f_bfree,
            disk.f_bavail,
            disk.f_files,
            disk.f_ffree,
            disk.f_bsize as u32,
            disk.f_namemax as u32,
            disk.f_frsize as u32,
        ),
        Err(error) => reply.error(errno(error)),
    }
}

/// True if the reply is full.
pub(super) fn add_name(reply: &mut ReplyDirectory, listed: &Listed) -> bool {
    let (id, kind) = (INodeNo(listed.number), kind(listed.kind));
    reply.add(id, listed.next, kind, listed.name)
}

/// The same, with attributes. The kernel looks up neither `.` nor `..`; any other name without
/// them has gone.
pub(super) fn add_entry(reply: &mut ReplyDirectoryPlus, listed: &Listed, kept: Duration) -> bool {
    let Listed { name, next, .. } = *listed;
    let (told, generation) = match listed.entry {
        Some(entry) => (attributes(entry), entry.generation),
        None if name == "." || name == ".." => (blank(listed.number, listed.kind), 0),
        None => return false,
    };
    reply.add(told.ino, next, name, &kept, &told, Generation(generation))
}
