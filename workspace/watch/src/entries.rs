//! Looking names up, making them and deleting them.

use std::ffi::OsStr;
use std::os::fd::AsFd;

use egressd_policy::FileOperation::{Create, Delete, Read, Write};
use egressd_workspace::{Creation, New};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::action::{Attempt, Operation, Stop};
use crate::backing::{self, Place};
use crate::contents::passed_flags;
use crate::handles::Handle;
use crate::workspace::{Entry, OF_THE_FILE_ITSELF, Workspace};

/// The kernel has applied the command's umask.
pub(crate) fn creation(mode: u32) -> Creation {
    Creation { mode, umask: 0 }
}

impl Workspace {
    pub(crate) fn look_up(&self, parent: u64, name: &OsStr) -> Result<Option<Entry>, Errno> {
        let _paths = self.paths.read();
        let folder = self.find(parent)?;
        let path = folder.child(name)?;
        if folder.is_mask && !self.rules.is_passage(&path) {
            return Ok(None);
        }
        match self.backing.stat(&folder.place, &path) {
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
        let path = folder.child(name)?;
        let ruling = match new {
            New::Folder(_) => self.rules.decide_served(&[Create], &path),
            New::Node(_) => self.rules.decide_served(&[Create, Write], &path),
            New::SymbolicLink(_) => (self.rules.decide_served(&[Create, Write], &path))
                .or_stricter(self.rules.decide_link_at(&path)),
        };
        self.carry_out(attempt, Operation::new("create", &path), ruling, || {
            self.files
                .make(folder.spot(&path), new, self.files.process(attempt.pid))?;
            let place = self.backing.find(&path)?;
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
            let (how, by) = (
                passed_flags(flags) | OFlags::CREATE | OFlags::EXCL,
                self.files.process(attempt.pid),
            );
            let place = match self.files.open(folder.spot(&path), how, creation(mode), by) {
                // The host has just made it. The kernel looks again, and opens that.
                Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => Err(Errno::STALE),
                opened => Place::of(opened?),
            }?;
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
                let source = (file.place.fd.as_fd(), file.path.as_path());
                self.files
                    .link(source, folder.spot(&path), self.files.process(attempt.pid))?;
                Ok(self.enter(
                    parent,
                    &path,
                    self.backing.stat(&folder.place, &path)?,
                    false,
                ))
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
        let path = folder.child(name)?;
        let ruling = self.rules.decide_served(&[Delete], &path);
        self.carry_out(attempt, Operation::new("delete", &path), ruling, || {
            let stat = self.backing.stat(&folder.place, &path)?;
            self.files.remove(
                folder.spot(&path),
                is_folder,
                self.files.process(attempt.pid),
            )?;
            self.nodes.lock().drop_name(&stat, parent, name);
            Ok(())
        })
    }
}
