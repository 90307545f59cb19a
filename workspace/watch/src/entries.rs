//! Looking names up, making them and deleting them.

use std::ffi::OsStr;
use std::path::PathBuf;

use egressd_policy::FileOperation::{Create, Delete, Read, Write};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::action::{Attempt, Operation, Stop};
use crate::backing::{self, Place, stat_in};
use crate::contents::passed_flags;
use crate::handles::Handle;
use crate::workspace::{Entry, OF_THE_FILE_ITSELF, Workspace};

/// What a new name is to be, other than an open file.
pub(crate) enum New {
    Folder(u32),
    /// By `mknod`: the mode holds the kind.
    Node(u32),
    SymbolicLink(PathBuf),
}

impl Workspace {
    pub(crate) fn look_up(&self, parent: u64, name: &OsStr) -> Result<Option<Entry>, Errno> {
        let _paths = self.paths.read();
        let folder = self.find(parent)?;
        let path = folder.child(name)?;
        if folder.is_mask && !self.rules.is_passage(&path) {
            return Ok(None);
        }
        match stat_in(&folder.place.fd, name) {
            Ok(stat) => Ok(Some(self.enter(parent, &path, stat, false))),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn read_link(&self, id: u64) -> Result<Vec<u8>, Errno> {
        let _paths = self.paths.read();
        let found = Some(self.find(id)?)
            .filter(|found| !found.is_mask)
            .ok_or(Errno::INVAL)?;
        Ok(rustix::fs::readlinkat(&found.place.fd, "", Vec::new())?.into_bytes())
    }

    pub(crate) fn make(
        &self,
        attempt: &Attempt,
        parent: u64,
        name: &OsStr,
        new: &New,
    ) -> Result<Entry, Stop> {
        let _paths = self.paths.read();
        let folder = self.find(parent)?;
        let (path, at) = (folder.child(name)?, &folder.place.fd);
        let ruling = match new {
            New::Folder(_) => self.rules.decide_served(&[Create], &path),
            New::Node(_) => self.rules.decide_served(&[Create, Write], &path),
            New::SymbolicLink(_) => (self.rules.decide_served(&[Create, Write], &path))
                .or_stricter(self.rules.decide_link_at(&path)),
        };
        self.carry_out(attempt, Operation::new("create", &path), ruling, || {
            let mode = match *new {
                New::Folder(mode) => {
                    rustix::fs::mkdirat(at, name, permissions(mode)).map(|()| mode)
                }
                New::Node(mode) => match FileType::from_raw_mode(mode) {
                    kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket) => {
                        rustix::fs::mknodat(at, name, kind, permissions(mode), 0).map(|()| mode)
                    }
                    _ => Err(Errno::PERM),
                },
                New::SymbolicLink(ref target) => {
                    rustix::fs::symlinkat(target, at, name).map(|()| 0)
                }
            }?;
            let mut place = self.backing.find(&path)?;
            undo_umask(&mut place, mode);
            Ok(self.enter(parent, &path, place.stat, true))
        })
    }

    /// Gives the new file and its handle.
    pub(crate) fn create(
        &self,
        attempt: &Attempt,
        parent: u64,
        name: &OsStr,
        mode: u32,
        flags: OFlags,
    ) -> Result<(Entry, u64), Stop> {
        let _paths = self.paths.read();
        let folder = self.find(parent)?;
        let path = folder.child(name)?;
        let ruling = match flags.contains(OFlags::WRONLY) {
            true => self.rules.decide_served(&[Create, Write], &path),
            false => self.rules.decide_served(&[Create, Write, Read], &path),
        };
        self.carry_out(attempt, Operation::new("create", &path), ruling, || {
            self.handles.check_room()?;
            let how = passed_flags(flags) | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut place = match rustix::fs::openat(&folder.place.fd, name, how, permissions(mode))
            {
                // The host has just made it. The kernel looks again, and opens that.
                Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => Err(Errno::STALE),
                opened => Place::of(opened?),
            }?;
            undo_umask(&mut place, mode);
            let entry = self.enter(parent, &path, place.stat, true);
            let handle = Handle {
                file: Some(place.fd),
                path: path.clone(),
                is_writable: flags.intersects(OFlags::WRONLY | OFlags::RDWR),
            };
            let handle = self.add_handle(entry.id, handle);
            Ok((entry, handle))
        })
    }

    /// A second name opens a file to whatever either name allows, so both must allow all of it.
    pub(crate) fn link(
        &self,
        attempt: &Attempt,
        id: u64,
        parent: u64,
        name: &OsStr,
    ) -> Result<Entry, Stop> {
        let _paths = self.paths.read();
        let (file, folder) = (self.find(id)?, self.find(parent)?);
        let path = folder.child(name)?;
        let mut ruling = (self.rule_on_file(&OF_THE_FILE_ITSELF, &file))
            .or_stricter(self.rules.decide_served(&[Create], &path))
            .or_stricter(self.rules.decide_served(&OF_THE_FILE_ITSELF, &path));
        if backing::kind(&file.place.stat).is_symlink() {
            ruling = ruling.or_stricter(self.rules.decide_link_at(&path));
        }
        self.carry_out(
            attempt,
            Operation::new("link", &file.path).to(&path),
            ruling,
            || {
                rustix::fs::linkat(
                    CWD,
                    file.place.link(),
                    &folder.place.fd,
                    name,
                    AtFlags::SYMLINK_FOLLOW,
                )?;
                Ok(self.enter(parent, &path, backing::stat(&file.place.fd)?, false))
            },
        )
    }

    pub(crate) fn delete(
        &self,
        attempt: &Attempt,
        parent: u64,
        name: &OsStr,
        is_folder: bool,
    ) -> Result<(), Stop> {
        let _paths = self.paths.read();
        let folder = self.find(parent)?;
        let (path, at) = (folder.child(name)?, &folder.place.fd);
        let ruling = self.rules.decide_served(&[Delete], &path);
        self.carry_out(attempt, Operation::new("delete", &path), ruling, || {
            let stat = stat_in(at, name)?;
            let flags = if is_folder {
                AtFlags::REMOVEDIR
            } else {
                AtFlags::empty()
            };
            let unlink = || rustix::fs::unlinkat(at, name, flags);
            match &self.trash {
                Some(trash) => {
                    trash.delete(self.backing.relative(&path), is_folder, attempt.pid, unlink)
                }
                None => unlink(),
            }?;
            self.nodes.lock().drop_name(&stat, parent, name);
            Ok(())
        })
    }
}

pub(crate) fn permissions(mode: u32) -> Mode {
    Mode::from_raw_mode(mode & 0o7777)
}

/// The kernel has applied the command's umask; the supervisor's own must not count too.
fn undo_umask(place: &mut Place, mode: u32) {
    let got = u32::from(place.stat.stx_mode);
    let lost = mode & 0o777 & !got;
    if lost != 0 && rustix::fs::chmod(place.link(), permissions(got | lost)).is_ok() {
        place.stat = backing::stat(&place.fd).unwrap_or(place.stat);
    }
}
