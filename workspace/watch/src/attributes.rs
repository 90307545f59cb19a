//! A file's size, mode, times and extended attributes.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use egressd_policy::Action;
use egressd_policy::FileOperation::{Attributes, Read, Write};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Statx, Timestamps, XattrFlags};
use rustix::io::Errno;

use crate::action::{Attempt, Operation, Stop};
use crate::backing;
use crate::nodes::Stamp;
use crate::workspace::{Entry, Found, Workspace};

/// The others hold access lists, labels and capabilities, in terms of the host's users.
const SERVED: &[u8] = b"user.";
/// The kernel's own limit, for a value and for the list of names.
const MAX_XATTR_BYTES: usize = 64 << 10;

pub(crate) struct Change {
    pub(crate) mode: Option<u32>,
    pub(crate) times: Option<Timestamps>,
    pub(crate) size: Option<u64>,
    /// It can only be the owner that the file has.
    pub(crate) names_owner: bool,
}

impl Workspace {
    pub(crate) fn attributes(&self, id: u64) -> Result<Entry, Errno> {
        // An open file is found at once, wherever it has gone.
        if let Some(handle) = self.handle_of(id, |handle| {
            handle.file.is_some() && !self.rules.hides(&handle.path)
        }) {
            return Ok(self.tell(id, backing::stat(handle.file()?)?, false));
        }
        let _paths = self.paths.read();
        let found = self.find(id)?;
        Ok(self.tell(id, found.place.stat, found.is_mask))
    }

    fn tell(&self, id: u64, stat: Statx, is_mask: bool) -> Entry {
        if let Some(node) = self.nodes.lock().get(id) {
            node.told = Stamp::of(&stat);
        }
        Entry {
            id,
            generation: 0,
            stat,
            is_mask,
        }
    }

    pub(crate) fn change(
        &self,
        attempt: &Attempt,
        id: u64,
        change: &Change,
    ) -> Result<Entry, Stop> {
        if let Some(size) = change.size {
            self.truncate(attempt, id, size)?;
        }
        // Any chown clears these bits, and the kernel leaves that to the server.
        if change.names_owner && runs_as_its_owner(&self.attributes(id)?) {
            self.change_attributes(attempt, id, |found| {
                rustix::fs::chown(found.place.link(), None, None)
            })?;
        }
        if change.mode.is_some() || change.times.is_some() {
            self.change_attributes(attempt, id, |found| {
                let file = (found.place.fd.as_fd(), found.path.as_path());
                match change.mode {
                    Some(mode) if found.place.stat.stx_nlink == 0 => {
                        rustix::fs::chmod(found.place.link(), Mode::from_raw_mode(mode))?
                    }
                    Some(mode) => {
                        self.files
                            .set_mode(file, mode, self.files.process(attempt.pid))?
                    }
                    None => {}
                }
                change.times.iter().try_for_each(|times| {
                    let link = |file: BorrowedFd| format!("/proc/self/fd/{}", file.as_raw_fd());
                    self.files.set_times(file, |file| {
                        rustix::fs::utimensat(CWD, link(file), times, AtFlags::empty())
                    })
                })
            })?;
        }
        Ok(self.attributes(id)?)
    }

    fn truncate(&self, attempt: &Attempt, id: u64, size: u64) -> Result<(), Stop> {
        // For O_TRUNC the kernel names no handle, though the open has just been ruled on.
        if let Some(handle) = self.handle_of(id, |handle| handle.is_writable) {
            return Ok(rustix::fs::ftruncate(handle.file()?, size)?);
        }
        let _paths = self.paths.read();
        let found = self.find_or_deleted(id)?;
        let ruling = self.rule_on_file(&[Write], &found);
        self.carry_out(
            attempt,
            Operation::new("write", &found.path),
            ruling,
            || rustix::fs::ftruncate(self.open_to_write(attempt, &found, OFlags::WRONLY)?, size),
        )
    }

    fn change_attributes(
        &self,
        attempt: &Attempt,
        id: u64,
        work: impl FnOnce(&Found) -> Result<(), Errno>,
    ) -> Result<(), Stop> {
        let _paths = self.paths.read();
        let found = self.find_or_deleted(id)?;
        let mut ruling = self.rule_on_file(&[Attributes], &found);
        // `touch` and `cp -p` go on to set times, which is not worth a second question.
        if ruling.action == Action::Ask
            && self.rule_on_file(&[Write], &found).action == Action::Ask
            && self.handle_of(id, |handle| handle.is_writable).is_some()
        {
            ruling.decision.action = Action::Allow;
        }
        let action = Operation::new("attributes", &found.path);
        self.carry_out(attempt, action, ruling, || work(&found))
    }

    /// With no value, the attribute is removed.
    pub(crate) fn set_xattr(
        &self,
        attempt: &Attempt,
        id: u64,
        name: &OsStr,
        value: Option<(&[u8], XattrFlags)>,
    ) -> Result<(), Stop> {
        if !name.as_bytes().starts_with(SERVED) {
            return Err(Errno::OPNOTSUPP.into());
        }
        self.change_attributes(attempt, id, |found| match value {
            Some((value, flags)) => rustix::fs::setxattr(found.place.link(), name, value, flags),
            None => rustix::fs::removexattr(found.place.link(), name),
        })
    }

    pub(crate) fn xattr(&self, id: u64, name: &OsStr) -> Result<Vec<u8>, Errno> {
        if !name.as_bytes().starts_with(SERVED) {
            return Err(Errno::NODATA);
        }
        let found = self.find_readable(id)?.ok_or(Errno::NODATA)?;
        let mut value = vec![0; MAX_XATTR_BYTES];
        let length = rustix::fs::getxattr(found.place.link(), name, &mut value[..])?;
        value.truncate(length);
        Ok(value)
    }

    pub(crate) fn xattr_names(&self, id: u64) -> Result<Vec<u8>, Errno> {
        let Some(found) = self.find_readable(id)? else {
            return Ok(Vec::new());
        };
        let mut names = vec![0; MAX_XATTR_BYTES];
        let length = rustix::fs::listxattr(found.place.link(), &mut names[..])?;
        let names = names[..length].split_inclusive(|&byte| byte == 0);
        Ok(names
            .filter(|name| name.starts_with(SERVED))
            .flatten()
            .copied()
            .collect())
    }

    /// `ls` reads attributes, and must cause neither a question nor a denial: a file that cannot be
    /// read freely has none.
    fn find_readable(&self, id: u64) -> Result<Option<Found>, Errno> {
        let _paths = self.paths.read();
        let found = self.find_or_deleted(id)?;
        Ok((self.rule_on_file(&[Read], &found).action == Action::Allow).then_some(found))
    }
}

fn runs_as_its_owner(Entry { stat, is_mask, .. }: &Entry) -> bool {
    let bits = Mode::from_raw_mode(stat.stx_mode.into());
    !is_mask && backing::kind(stat).is_file() && bits.intersects(Mode::SUID | Mode::SGID)
}
