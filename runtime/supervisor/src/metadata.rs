//! The calls that change a mode, an owner, times, a length or an extended attribute. Each is made
//! here, through a descriptor, so that what was checked is what is changed.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use egressd_sandbox_launch::{Mounts, SYS_FCHMODAT2};
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::{Errno, Result};

use crate::address::field;
use crate::process::PLACE;
use crate::view::by_descriptor;
use crate::{Call, path_of};

/// The kernel's XATTR_NAME_MAX and XATTR_SIZE_MAX.
const MAX_NAME_BYTES: usize = 255;
const MAX_VALUE_BYTES: u64 = 64 << 10;

/// What a call changes.
#[derive(Clone, Copy)]
pub enum Attribute {
    Mode(u64),
    Owner(u64, u64),
    /// Where the two times are, and the nanoseconds in a unit of their second parts, if any.
    Times(u64, Option<i64>),
    Length(u64),
    SetExtended,
    RemoveExtended,
}

#[non_exhaustive]
pub struct Metadata {
    /// Opened with O_PATH.
    pub file: OwnedFd,
    pub attribute: Attribute,
}

impl Metadata {
    /// ENOSYS for any other call.
    pub fn of(call: &Call) -> Result<Self> {
        let [a, b, c, d, e, _] = call.arguments();
        let (here, no_follow) = (AT_FDCWD as u64, AT_SYMLINK_NOFOLLOW as u64);
        let at = |from: u64, path, flags: u64| find(call, from as i32, path, flags as i32);
        let open = |fd: u64| match fd as i32 {
            ..0 => Err(Errno::BADF),
            fd => call.place(fd),
        };
        let (file, attribute) = match call.number() {
            libc::SYS_fchmod => (open(a), Attribute::Mode(b)),
            libc::SYS_fchmodat => (at(a, b, 0), Attribute::Mode(c)),
            SYS_FCHMODAT2 => (at(a, b, d), Attribute::Mode(c)),
            libc::SYS_fchown => (open(a), Attribute::Owner(b, c)),
            libc::SYS_fchownat => (at(a, b, e), Attribute::Owner(c, d)),
            libc::SYS_utimensat if b == 0 => (open(a), Attribute::Times(c, Some(1))),
            libc::SYS_utimensat => (at(a, b, d), Attribute::Times(c, Some(1))),
            libc::SYS_truncate => (at(here, a, 0), Attribute::Length(b)),
            libc::SYS_setxattr => (at(here, a, 0), Attribute::SetExtended),
            libc::SYS_lsetxattr => (at(here, a, no_follow), Attribute::SetExtended),
            libc::SYS_fsetxattr => (open(a), Attribute::SetExtended),
            libc::SYS_removexattr => (at(here, a, 0), Attribute::RemoveExtended),
            libc::SYS_lremovexattr => (at(here, a, no_follow), Attribute::RemoveExtended),
            libc::SYS_fremovexattr => (open(a), Attribute::RemoveExtended),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (at(here, a, 0), Attribute::Mode(b)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => (at(here, a, 0), Attribute::Owner(b, c)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => (at(here, a, no_follow), Attribute::Owner(b, c)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utime => (at(here, a, 0), Attribute::Times(b, None)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utimes => (at(here, a, 0), Attribute::Times(b, Some(1000))),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_futimesat if b == 0 => (open(a), Attribute::Times(c, Some(1000))),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_futimesat => (at(a, b, 0), Attribute::Times(c, Some(1000))),
            _ => return Err(Errno::NOSYS),
        };
        Ok(Self {
            file: file?,
            attribute,
        })
    }

    /// Landlock governs none of these but truncation, so without mounts they are checked here.
    pub(crate) fn apply_if_writable(self, call: &Call, mounts: &Mounts) -> Result<()> {
        let (path, found) = (path_of(&self.file)?, rustix::fs::fstat(&self.file)?);
        // Pipes, sockets and files in memory are in no folder.
        let is_in_memory =
            found.st_nlink == 0 && path.as_os_str().as_bytes().starts_with(b"/memfd:");
        if !(mounts.writes_through(&path) || path.is_relative() || is_in_memory) {
            return Err(Errno::PERM);
        }
        self.attribute.apply(call, &self.file)
    }
}

impl Attribute {
    /// Makes the change that `call` asks for to `file`.
    pub fn apply(self, call: &Call, file: &impl AsFd) -> Result<()> {
        let ([_, b, c, d, e, _], found) = (call.arguments(), rustix::fs::fstat(file)?);
        // This link leads to the file itself, even if that is a symbolic link.
        let (name, follow) = (by_descriptor(file), AtFlags::empty());
        let attribute = || call.memory().string(b, MAX_NAME_BYTES)?.ok_or(Errno::RANGE);
        match (self, FileType::from_raw_mode(found.st_mode)) {
            (Attribute::Mode(_), FileType::Symlink) => Err(Errno::OPNOTSUPP),
            (Attribute::Mode(mode), _) => rustix::fs::chmod(name, Mode::from_raw_mode(mode as u32)),
            (Attribute::Owner(user, group), _) => {
                let given = |id: u64| Some(id as u32).filter(|&id| id != u32::MAX);
                let (user, group) = (given(user), given(group));
                rustix::fs::chown(name, user.map(Uid::from_raw), group.map(Gid::from_raw))
            }
            (Attribute::Times(pointer, unit), _) => {
                rustix::fs::utimensat(CWD, name, &read_times(call, pointer, unit)?, follow)
            }
            (Attribute::Length(length), FileType::RegularFile) => {
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                rustix::fs::ftruncate(rustix::fs::open(name, flags, Mode::empty())?, length)
            }
            (Attribute::Length(_), FileType::Directory) => Err(Errno::ISDIR),
            (Attribute::Length(_), _) => Err(Errno::INVAL),
            (Attribute::SetExtended, _) if d > MAX_VALUE_BYTES => Err(Errno::TOOBIG),
            (Attribute::SetExtended, _) => {
                let (mut value, flags) =
                    (vec![0; d as usize], XattrFlags::from_bits_retain(e as u32));
                call.read(c, &mut value)?;
                rustix::fs::setxattr(name, attribute()?, &value, flags)
            }
            (Attribute::RemoveExtended, _) => rustix::fs::removexattr(name, attribute()?),
        }
    }
}

fn find(call: &Call, from: i32, pointer: u64, flags: i32) -> Result<OwnedFd> {
    if flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 {
        return Err(Errno::INVAL);
    }
    let path = call.memory().path(pointer)?;
    if path.as_os_str().is_empty() && flags & AT_EMPTY_PATH != 0 {
        return call.place(from);
    }
    if flags & AT_SYMLINK_NOFOLLOW != 0 {
        let entry = call.find_entry(from, &path)?;
        if !entry.has_trailing_slash && !entry.name.is_empty() {
            let flags = PLACE | OFlags::NOFOLLOW;
            return rustix::fs::openat(entry.folder, entry.name, flags, Mode::empty());
        }
    }
    Ok(call.find(from, &path)?.file)
}

fn read_times(call: &Call, pointer: u64, unit: Option<i64>) -> Result<Timestamps> {
    let size = if unit.is_some() { 16 } else { 8 };
    let mut bytes = [0; 32];
    if pointer != 0 {
        call.read(pointer, &mut bytes[..2 * size])?;
    }
    let number = |at| field(&bytes, at).map(i64::from_ne_bytes);
    let time = |at| {
        let tv_nsec = match (pointer, unit) {
            (0, _) => rustix::fs::UTIME_NOW,
            (_, Some(unit)) => number(at + 8)?.checked_mul(unit).ok_or(Errno::INVAL)?,
            (_, None) => 0,
        };
        number(at).map(|tv_sec| Timespec { tv_sec, tv_nsec })
    };
    Ok(Timestamps {
        last_access: time(0)?,
        last_modification: time(size)?,
    })
}
