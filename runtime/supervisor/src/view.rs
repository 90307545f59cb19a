//! Following a path as the caller would: from its root, through its mounts, with its /proc/self.
//!
//! The rights are this process's, which may be more than the caller's, and Landlock has no say. An
//! error is the one that the kernel would give the caller, so it can be the call's answer.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, StatxFlags};
use rustix::io::{Errno, Result};

use crate::Call;
use crate::process::{PLACE, Status};

/// The kernel's MAXSYMLINKS.
pub(crate) const MAX_LINKS: usize = 40;
const PROC_ROOT_INODE: u64 = 1;

/// Where a path leads.
#[derive(Debug)]
pub(crate) struct Found {
    /// Opened with O_PATH, on the sandbox's own mount.
    pub(crate) file: OwnedFd,
    /// Each symbolic link that the last component was on the way, by its path in the sandbox.
    pub(crate) links: Vec<PathBuf>,
}

impl Found {
    pub(crate) fn new(file: OwnedFd) -> Self {
        let links = Vec::new();
        Self { file, links }
    }
}

/// The last component of a path, which need not exist, and the folder that holds it.
#[derive(Debug)]
pub struct Entry {
    /// Opened with O_PATH, on the sandbox's own mount.
    pub folder: OwnedFd,
    /// May be `.` or `..`, and is empty for the root.
    pub name: OsString,
    pub has_trailing_slash: bool,
}

/// The path of an open file or folder in the sandbox, whatever chroot the caller is in. It ends in
/// ` (deleted)` if the file has lost that name.
pub fn path_of(file: impl AsFd) -> Result<PathBuf> {
    let link = by_descriptor(&file);
    Ok(OsString::from_vec(rustix::fs::readlink(link, Vec::new())?.into_bytes()).into())
}

/// A path by which this process can name what it has open.
pub fn by_descriptor(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

impl Call {
    /// Follows every link in `path`, which if relative starts at the caller's descriptor `from`, or
    /// at AT_FDCWD.
    pub(crate) fn find(&self, from: i32, path: &Path) -> Result<Found> {
        self.find_from(|| self.place(from), path)
    }

    fn find_from(&self, here: impl FnOnce() -> Result<OwnedFd>, path: &Path) -> Result<Found> {
        let path = path.as_os_str().as_bytes();
        let (start, confined) = match path {
            [] => return Err(Errno::NOENT),
            [b'/', ..] => (self.root()?, ResolveFlags::IN_ROOT),
            _ => (here()?, ResolveFlags::BENEATH),
        };
        let plain = confined | ResolveFlags::NO_SYMLINKS;
        match rustix::fs::openat2(&start, path, PLACE, Mode::empty(), plain) {
            // A link, a `..` above the start, or a rename meanwhile.
            Err(Errno::LOOP | Errno::XDEV | Errno::AGAIN) => self.walk(start, path),
            file => file.map(Found::new),
        }
    }

    /// Follows `path` up to its last component, as unlink and rename do.
    pub fn find_entry(&self, from: i32, path: &Path) -> Result<Entry> {
        self.find_entry_from(|| self.place(from), path)
    }

    /// Opens, with O_PATH, what `path` leads to.
    pub fn find_file(&self, from: i32, path: &Path) -> Result<OwnedFd> {
        Ok(self.find(from, path)?.file)
    }

    /// Where the symbolic link at `link` leads if it reads `target`.
    pub fn follow(&self, link: Entry, target: &Path) -> Result<Entry> {
        self.find_entry_from(|| Ok(link.folder), target)
    }

    fn find_entry_from(
        &self,
        here: impl FnOnce() -> Result<OwnedFd>,
        path: &Path,
    ) -> Result<Entry> {
        let whole = path.as_os_str().as_bytes();
        let end = whole.iter().rposition(|&byte| byte != b'/');
        let trimmed = &whole[..end.map_or(whole.len(), |last| last + 1)];
        let slash = trimmed.iter().rposition(|&byte| byte == b'/');
        let (folder, name) = trimmed.split_at(slash.map_or(0, |slash| slash + 1));
        Ok(Entry {
            folder: match (folder, name) {
                ([], [_, ..]) => here()?,
                _ => {
                    self.find_from(here, OsStr::from_bytes(folder).as_ref())?
                        .file
                }
            },
            name: OsStr::from_bytes(name).into(),
            has_trailing_slash: trimmed.len() < whole.len(),
        })
    }

    fn walk(&self, mut here: OwnedFd, path: &[u8]) -> Result<Found> {
        let (mut ahead, mut links, mut followed) = (Vec::new(), Vec::new(), 0);
        push_components(&mut ahead, path);
        while let Some(name) = ahead.pop() {
            if name == ".." && identity(&here)? == identity(&self.root()?)? {
                continue;
            }
            let target = match rustix::fs::readlinkat(&here, &name, Vec::new()) {
                Err(Errno::INVAL) => {
                    here = open(&here, &name, OFlags::NOFOLLOW)?;
                    continue;
                }
                target => target.map(|target| target.into_bytes()),
            };
            followed += 1;
            if followed > MAX_LINKS {
                return Err(Errno::LOOP);
            }
            let target = if rustix::fs::fstatfs(&here)?.f_type != PROC_SUPER_MAGIC {
                target?
            } else if rustix::fs::fstat(&here)?.st_ino != PROC_ROOT_INODE {
                target?;
                self.check_magic_link(&here)?;
                here = open(&here, &name, OFlags::empty())?;
                continue;
            } else if name == "self" || name == "thread-self" {
                self.own_folder(&here, &name)?.into_bytes()
            } else {
                target?
            };
            if ahead.is_empty() {
                links.push(path_of(&here)?.join(&name));
            }
            if target.starts_with(b"/") {
                here = self.root()?;
            }
            push_components(&mut ahead, &target);
        }
        Ok(Found { file: here, links })
    }

    /// What the link `name` in the root of a proc file system is to the caller.
    fn own_folder(&self, proc: &OwnedFd, name: &OsStr) -> Result<String> {
        let status = self.status()?;
        let column = namespace_depth(proc, &status)?.ok_or(Errno::NOENT)?;
        let id = |field| status.id(field, column).ok_or(Errno::NOENT);
        Ok(match name == "self" {
            true => id("NStgid")?.to_string(),
            false => format!("{}/task/{}", id("NStgid")?, id("NSpid")?),
        })
    }

    /// A link such as /proc/PID/cwd leads wherever that process can reach, so this process follows
    /// only those of processes that are as confined as the caller.
    fn check_magic_link(&self, folder: &OwnedFd) -> Result<()> {
        let status = Status::read(folder, "status").or_else(|_| Status::read(folder, "../status"));
        let owner = status.ok().and_then(|status| status.id("Tgid", 0));
        let mut proc = open(folder, "..".as_ref(), OFlags::empty())?;
        // The deepest of these links is PID/task/TID/fd/N.
        for _ in 0..3 {
            if rustix::fs::fstat(&proc)?.st_ino != PROC_ROOT_INODE {
                proc = open(&proc, "..".as_ref(), OFlags::empty())?;
            }
        }
        match (namespace_depth(&proc, &self.status()?)?, owner) {
            (Some(0), Some(owner)) if owner == self.process()? => Ok(()),
            // The first process of the sandbox is the launcher.
            (Some(1..) | None, Some(2..)) | (Some(2..), Some(1)) => Ok(()),
            _ => Err(Errno::ACCESS),
        }
    }
}

/// Which of the caller's PID namespaces a proc file system shows: 0 is this process's, 1 the
/// sandbox's, and a higher one a nested sandbox's. None if the caller is not in it.
fn namespace_depth(proc: &OwnedFd, caller: &Status) -> Result<Option<usize>> {
    match rustix::fs::readlinkat(proc, "self", Vec::new()) {
        Ok(id) if id.as_bytes() == std::process::id().to_string().as_bytes() => return Ok(Some(0)),
        Err(Errno::NOENT) => {}
        _ => return Err(Errno::ACCESS),
    }
    // There, the caller's status lists its ids from that namespace down.
    let ids = caller.ids("NStgid");
    let is_seen_from = |&depth: &usize| {
        let seen = Status::read(proc, &format!("{}/status", ids[depth]));
        seen.is_ok_and(|seen| seen.ids("NStgid") == ids[depth..])
    };
    Ok((1..ids.len()).find(is_seen_from))
}

/// The first component ends up on top. A trailing slash asks for a folder, as `/.` does.
fn push_components(ahead: &mut Vec<OsString>, path: &[u8]) {
    ahead.extend(path.ends_with(b"/").then(|| ".".into()));
    let components = path.rsplit(|&byte| byte == b'/');
    let named = components.filter(|name| !name.is_empty());
    ahead.extend(named.map(|name| OsStr::from_bytes(name).to_owned()));
}

fn open(folder: &OwnedFd, name: &OsStr, flags: OFlags) -> Result<OwnedFd> {
    rustix::fs::openat(folder, name, PLACE | flags, Mode::empty())
}

fn identity(folder: &OwnedFd) -> Result<(u64, u64)> {
    let wanted = StatxFlags::INO | StatxFlags::MNT_ID;
    let found = rustix::fs::statx(folder, "", AtFlags::EMPTY_PATH, wanted)?;
    Ok((found.stx_mnt_id, found.stx_ino))
}
