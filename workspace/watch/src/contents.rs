//! Opening, reading and writing files. Rules are applied when a file is opened.

use std::io::IoSlice;
use std::os::fd::{AsFd, OwnedFd};

use egressd_file_policy::Ruling;
use egressd_policy::Action;
use egressd_policy::FileOperation::{Read, Write};
use egressd_workspace::Spot;
use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::{Errno, ReadWriteFlags, retry_on_intr};

use crate::action::{Attempt, Operation, Stop};
use crate::backing;
use crate::entries::creation;
use crate::handles::Handle;
use crate::nodes::{Inode, Stamp};
use crate::workspace::{Found, Workspace};

/// The process number of whoever is not in the sandbox.
const OUTSIDER: u32 = 0;

pub(crate) struct Opened {
    pub(crate) handle: u64,
    /// Whether what the kernel has cached of the file is still right.
    pub(crate) is_unchanged: bool,
}

/// The kernel truncates by a request of its own, and says with each write whether it appends.
pub(crate) fn passed_flags(flags: OFlags) -> OFlags {
    flags & (OFlags::WRONLY | OFlags::RDWR)
}

impl Workspace {
    pub(crate) fn open_file(
        &self,
        attempt: &Attempt,
        id: u64,
        flags: OFlags,
    ) -> Result<Opened, Stop> {
        let _paths = self.paths.read();
        let found = self.find_or_deleted(id)?;
        let flags = passed_flags(flags);
        let (verb, operations): (_, &[_]) = match flags {
            OFlags::RDONLY => ("read", &[Read]),
            OFlags::WRONLY => ("write", &[Write]),
            _ => ("read-write", &[Write, Read]),
        };
        let is_writable = flags != OFlags::RDONLY;
        let ruling = match found.is_mask && !is_writable {
            true => Ruling::new(Action::Allow, "hide", "it is hidden, and reads as empty"),
            false => self.rule_on_file(operations, &found),
        };
        let open = || {
            self.handles.check_room()?;
            let open = || match is_writable {
                true => self.open_to_write(attempt, &found, flags),
                false => found.place.reopen(flags),
            };
            (!found.is_mask).then(open).transpose()
        };
        // The supervisor looks at each program before it runs, on a thread that must not wait. The
        // command's own open follows, and is the one that is asked about and recorded.
        let file = match attempt.pid == OUTSIDER && !is_writable && ruling.action != Action::Deny {
            true => open()?,
            false => self.carry_out(attempt, Operation::new(verb, &found.path), ruling, open)?,
        };

        // Whoever opens a file sees all that the host has written to it.
        let stamp = Stamp::of(&found.place.stat);
        let before = self
            .nodes
            .lock()
            .get(id)
            .map(|node| (node.told, node.cached.replace(stamp)));
        if before.is_some_and(|(told, _)| told != stamp) {
            self.expire_attributes(id);
        }
        Ok(Opened {
            handle: self.add_handle(
                id,
                Handle {
                    file,
                    path: found.path,
                    is_writable,
                },
            ),
            is_unchanged: before.is_some_and(|(_, cached)| cached == Some(stamp)),
        })
    }

    pub(crate) fn open_to_write(
        &self,
        attempt: &Attempt,
        found: &Found,
        flags: OFlags,
    ) -> Result<OwnedFd, Errno> {
        let (path, stat) = (found.path.as_path(), &found.place.stat);
        let Some((above, name)) = path
            .parent()
            .zip(path.file_name())
            .filter(|_| stat.stx_nlink > 0)
        else {
            return found.place.reopen(flags);
        };
        let folder = self.backing.find(above)?;
        let (folder, by) = (folder.fd.as_fd(), self.files.process(attempt.pid));
        let file = self
            .files
            .open(Spot { folder, name, path }, flags, creation(0), by)?;
        // A guarded file has just got its stand-in. The kernel looks again, and opens that.
        let is_the_node = Inode::of(&backing::stat(&file)?) == Inode::of(stat);
        is_the_node.then_some(file).ok_or(Errno::STALE)
    }

    /// Short only at the file's end, which is how the kernel takes it.
    pub(crate) fn read(&self, handle: u64, offset: u64, size: usize) -> Result<Vec<u8>, Errno> {
        let handle = self.handles.get(handle)?;
        let Some(file) = &handle.file else {
            return Ok(Vec::new());
        };
        let (mut data, mut length) = (vec![0; size], 0);
        while length < size {
            let at = offset.saturating_add(length as u64);
            match retry_on_intr(|| rustix::io::pread(file, &mut data[length..], at))? {
                0 => break,
                count => length += count,
            }
        }
        data.truncate(length);
        Ok(data)
    }

    /// An append goes to the file's real end, which the host may have moved.
    pub(crate) fn write(
        &self,
        handle: u64,
        offset: u64,
        data: &[u8],
        appends: bool,
    ) -> Result<usize, Errno> {
        let handle = self.handles.get(handle)?;
        let flags = if appends {
            ReadWriteFlags::APPEND
        } else {
            ReadWriteFlags::empty()
        };
        let mut length = 0;
        while length < data.len() {
            let (rest, at) = (
                [IoSlice::new(&data[length..])],
                offset.saturating_add(length as u64),
            );
            match retry_on_intr(|| rustix::io::pwritev2(handle.file()?, &rest, at, flags)) {
                Ok(count @ 1..) => length += count,
                Err(error) if length == 0 => return Err(error),
                _ => break,
            }
        }
        Ok(length)
    }

    pub(crate) fn sync(&self, handle: u64, is_data_only: bool) -> Result<(), Errno> {
        match &self.handles.get(handle)?.file {
            Some(file) if is_data_only => rustix::fs::fdatasync(file),
            Some(file) => rustix::fs::fsync(file),
            None => Ok(()),
        }
    }

    pub(crate) fn allocate(
        &self,
        handle: u64,
        offset: u64,
        length: u64,
        mode: u32,
    ) -> Result<(), Errno> {
        let mode = FallocateFlags::from_bits_retain(mode);
        rustix::fs::fallocate(self.handles.get(handle)?.file()?, mode, offset, length)
    }
}
