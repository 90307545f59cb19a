//! A faithful copy of a file, link or FIFO, for where it cannot be given a second name.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, SeekFrom, Uid, XattrFlags};
use rustix::io::Errno;

use crate::Kind;
use crate::stat::{Stat, micros, now, timestamps};

/// The kernel's limit on a list of attribute names, and on one value.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
const SET_ID_BITS: u32 = 0o6000;

/// A name in an open folder.
pub(crate) type Name<'a> = (BorrowedFd<'a>, &'a OsStr);

/// For a file that is filled beside its place, so that it appears there whole.
pub(crate) fn draft_name() -> OsString {
    format!(".egressd-restore-{}", micros(now())).into()
}

/// Makes `to`, which must not exist, and leaves nothing there if it fails.
pub(crate) fn duplicate(from: Name, stat: &Stat, to: Name) -> io::Result<()> {
    match stat.kind {
        Some(Kind::File) => return duplicate_file(from, stat.size, to),
        Some(Kind::Link) => {
            let target = rustix::fs::readlinkat(from.0, from.1, Vec::new())?;
            rustix::fs::symlinkat(target, to.0, to.1)?;
        }
        Some(Kind::Fifo) => {
            rustix::fs::mknodat(to.0, to.1, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
            let fifo = open(to, OFlags::RDONLY)?;
            set_owner_and_mode(&fifo, stat.owner, stat.mode)?;
        }
        _ => return Err(Errno::OPNOTSUPP.into()),
    }
    let ((user, group), itself) = (ids(stat.owner), AtFlags::SYMLINK_NOFOLLOW);
    let _ = rustix::fs::chownat(to.0, to.1, user, group, itself);
    let _ = rustix::fs::utimensat(
        to.0,
        to.1,
        &timestamps(stat.accessed, stat.modified),
        itself,
    );
    Ok(())
}

/// Only root can give a file away. For others it becomes their own, and loses its set-id bits.
pub(crate) fn set_owner_and_mode(file: &File, owner: (u32, u32), mode: u32) -> io::Result<()> {
    let (user, group) = ids(owner);
    let mode = match rustix::fs::fchown(file, user, group) {
        Ok(()) => mode,
        Err(_) => {
            let _ = rustix::fs::fchown(file, None, group);
            mode & !SET_ID_BITS
        }
    };
    Ok(rustix::fs::fchmod(file, Mode::from_raw_mode(mode))?)
}

fn ids((user, group): (u32, u32)) -> (Option<Uid>, Option<Gid>) {
    (
        (user != u32::MAX).then(|| Uid::from_raw(user)),
        (group != u32::MAX).then(|| Gid::from_raw(group)),
    )
}

/// Neither follows a link nor waits for a FIFO that has taken the file's place.
pub(crate) fn open((folder, name): Name, flags: OFlags) -> io::Result<File> {
    let careful = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags | careful, Mode::RUSR | Mode::WUSR)?.into())
}

fn duplicate_file(from: Name, expected_size: u64, to: Name) -> io::Result<()> {
    let source = open(from, OFlags::RDONLY)?;
    let stat = Stat::of(&source)?;
    // Room was found for the file as it was. A log may have grown a little since.
    if stat.kind != Some(Kind::File) || stat.size / 2 > expected_size.max(1 << 20) {
        return Err(io::Error::other("it changed while it was being copied"));
    }
    let copy = open(to, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
    let fill = || {
        copy_content(&source, &stat, &copy)?;
        copy_attributes(&source, &copy);
        set_owner_and_mode(&copy, stat.owner, stat.mode)?;
        Ok(rustix::fs::futimens(
            &copy,
            &timestamps(stat.accessed, stat.modified),
        )?)
    };
    fill().inspect_err(|_| _ = rustix::fs::unlinkat(to.0, to.1, AtFlags::empty()))
}

/// Holes stay holes. The kernel shares the blocks where the file system can.
fn copy_content(source: &File, stat: &Stat, mut copy: &File) -> io::Result<()> {
    if stat.allocated >= stat.size {
        return io::copy(&mut source.take(stat.size), &mut copy).map(drop);
    }
    let mut end = 0;
    while end < stat.size {
        let start = match rustix::fs::seek(source, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        end = rustix::fs::seek(source, SeekFrom::Hole(start))?.max(start + 1);
        rustix::fs::seek(source, SeekFrom::Start(start))?;
        rustix::fs::seek(copy, SeekFrom::Start(start))?;
        let length = end.min(stat.size).saturating_sub(start);
        io::copy(&mut source.take(length), &mut copy)?;
    }
    copy.set_len(stat.size)
}

/// Extended attributes, and so access lists, as far as the other file system takes them.
fn copy_attributes(source: &File, copy: &File) {
    let Ok(1..) = rustix::fs::flistxattr(source, &mut [0u8; 0][..]) else {
        return;
    };
    let [mut names, mut value] = [(); 2].map(|()| vec![0u8; MAX_ATTRIBUTE_BYTES]);
    let length = rustix::fs::flistxattr(source, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0) {
        if let Ok(length) = rustix::fs::fgetxattr(source, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(copy, name, &value[..length], XattrFlags::empty());
        }
    }
}
