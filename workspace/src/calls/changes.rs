//! The calls that make, move or remove a name, or change a file's mode, length or times.

use std::os::fd::{AsFd, OwnedFd};

use egressd_history::{Kind, Stat};
use egressd_supervisor::{Attribute, Call, Metadata};
use libc::{AT_EMPTY_PATH, AT_SYMLINK_FOLLOW};
use rustix::fs::{RenameFlags, StatVfsMountFlags};
use rustix::io::{Errno, Result};

use super::decode::{Operand, Request};
use super::locate::{Located, Target};
use super::{Answer, Mediator, RefusedWrite, caller};
use crate::{Creation, New, host};

pub(super) fn is_read_only(file: &OwnedFd) -> bool {
    rustix::fs::fstatvfs(file).is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::RDONLY))
}

impl Mediator {
    fn locate(&self, call: &Call, (from, address): Operand) -> Result<Option<Located>> {
        self.look_at(call, call.find_entry(from, &call.memory().path(address)?)?)
    }

    /// A guarded file is not changed through the caller's mounts, so a nested sandbox's are checked here.
    pub(super) fn check_mounts(&self, located: &Located) -> Result<()> {
        self.rules.may_change(&located.path)?;
        let is_closed = || match located.found {
            Some(_) => host::open_place(located.spot()).is_ok_and(|place| is_read_only(&place)),
            None => is_read_only(&located.entry.folder),
        };
        (self.mediation.has_backstop || !is_closed())
            .then_some(())
            .ok_or(Errno::ROFS)
    }

    /// For making or removing the name.
    pub(super) fn check_writable(&self, call: &Call, located: &Located) -> Result<()> {
        self.check_mounts(located)?;
        self.own_rules.check(call, || {
            rustix::io::fcntl_dupfd_cloexec(&located.entry.folder, 0)
        })
    }

    fn check_unlinkable(&self, call: &Call, located: &Located) -> Result<()> {
        self.rules.may_unlink(&located.path)?;
        let mount = Stat::of(&located.entry.folder)?.mount;
        match located.found {
            Some(found) if located.stand_in.is_none() && found.mount != mount => Err(Errno::BUSY),
            _ => self.check_writable(call, located),
        }
    }

    pub(super) fn make(&self, call: &Call, request: Request) -> Result<Answer> {
        let (Request::MakeFolder(at, _) | Request::MakeNode(at, _) | Request::Symlink(at, _)) =
            request
        else {
            return Ok(Answer::Pass);
        };
        let what = match request {
            Request::MakeFolder(..) => RefusedWrite::NewFolder,
            _ => RefusedWrite::Entry,
        };
        let Some(located) = self
            .locate(call, at)?
            .filter(|it| self.takes(&it.path, it.found.is_none().then_some(what)))
        else {
            return Ok(Answer::Pass);
        };
        let creation = |mode| {
            Ok::<_, Errno>(Creation {
                mode,
                umask: call.umask()?,
            })
        };
        let new = match request {
            _ if located.found.is_some() => return Ok(Err(Errno::EXIST).into()),
            Request::MakeFolder(_, mode) => New::Folder(creation(mode & 0o1777)?),
            _ if located.entry.has_trailing_slash => return Ok(Err(Errno::NOENT).into()),
            Request::Symlink(_, target) => New::SymbolicLink(call.memory().path(target)?),
            Request::MakeNode(_, mode) => New::Node(creation(mode)?),
            _ => return Ok(Answer::Pass),
        };
        let kind = matches!(new, New::SymbolicLink(_)).then_some(Kind::Link);
        let allowed = self
            .rules
            .may_supply(&located.path, kind, "".as_ref())
            .and_then(|()| self.check_writable(call, &located));
        Ok(allowed
            .and_then(|()| self.workspace.make(located.spot(), &new, caller(call)))
            .into())
    }

    pub(super) fn remove(&self, call: &Call, at: Operand, is_folder: bool) -> Result<Answer> {
        let Some(located) = self
            .locate(call, at)?
            .filter(|it| self.takes(&it.path, it.found.map(|_| RefusedWrite::Entry)))
        else {
            return Ok(Answer::Pass);
        };
        let allowed = match located.found {
            None => Err(Errno::NOENT),
            Some(found) if located.entry.has_trailing_slash && !found.is_folder() => {
                Err(Errno::NOTDIR)
            }
            Some(found) if is_folder && found.is_folder() && host::has_entries(located.spot()) => {
                Err(Errno::NOTEMPTY)
            }
            Some(_) => self.check_unlinkable(call, &located),
        };
        Ok(allowed
            .and_then(|()| {
                self.workspace
                    .remove(located.spot(), is_folder, caller(call))
            })
            .into())
    }

    pub(super) fn rename(
        &self,
        call: &Call,
        [from, to]: [Operand; 2],
        flags: RenameFlags,
    ) -> Result<Answer> {
        let Some((from, to)) = self.locate(call, from)?.zip(self.locate(call, to)?) else {
            return Ok(Answer::Pass);
        };
        let sides = [&from, &to]
            .map(|side| self.takes(&side.path, from.found.map(|_| RefusedWrite::Entry)));
        if sides == [false; 2] {
            return Ok(Answer::Pass);
        }
        let rename = || {
            let mount = |side: &Located| Stat::of(&side.entry.folder).map(|folder| folder.mount);
            if sides != [true; 2] || mount(&from)? != mount(&to)? {
                return Err(from.found.map_or(Errno::NOENT, |_| Errno::XDEV));
            }
            let source = from.found.ok_or(Errno::NOENT)?;
            if !source.is_folder() && (from.entry.has_trailing_slash || to.entry.has_trailing_slash)
            {
                return Err(Errno::NOTDIR);
            }
            self.check_unlinkable(call, &from)?;
            to.found.map_or_else(
                || self.check_writable(call, &to),
                |_| self.check_unlinkable(call, &to),
            )?;
            self.rules.may_supply(&to.path, source.kind, &from.path)?;
            if let Some(target) = to.found.filter(|_| flags == RenameFlags::EXCHANGE) {
                self.rules.may_supply(&from.path, target.kind, &to.path)?;
            }
            self.workspace
                .rename(from.spot(), to.spot(), flags, caller(call))
        };
        Ok(rename().into())
    }

    pub(super) fn link(&self, call: &Call, [from, to]: [Operand; 2], flags: i32) -> Result<Answer> {
        let to = self
            .locate(call, to)?
            .filter(|it| self.takes(&it.path, it.found.is_none().then_some(RefusedWrite::Entry)));
        let Some(to) = to.filter(|to| {
            flags & !(AT_EMPTY_PATH | AT_SYMLINK_FOLLOW) == 0 && !to.entry.has_trailing_slash
        }) else {
            return Ok(Answer::Pass);
        };
        let path = call.memory().path(from.1)?;
        let source = match flags & AT_SYMLINK_FOLLOW != 0 {
            _ if path.as_os_str().is_empty() && flags & AT_EMPTY_PATH != 0 => {
                Some(self.name(call, call.place(from.0)?)?)
            }
            true => self.follow(call, from.0, &path)?,
            false => self.locate(call, from)?.map(Target::Named),
        };
        let link = || {
            let (file, path) = match source.ok_or(Errno::PERM)? {
                Target::Named(located) => (host::open_place(located.spot())?, located.path),
                Target::Nameless(file)
                    if self.is_scratch(call, &file)? && Stat::of(&file)?.links == 0 =>
                {
                    let path = self.path_of(call, &file)?;
                    (file, path)
                }
                Target::Nameless(_) => return Err(Errno::XDEV),
            };
            if to.found.is_some() {
                return Err(Errno::EXIST);
            }
            let is_hosts = [&path, &to.path].map(|path| self.mounts.writes_through(path));
            if !self.mediates(&path)
                || self.rules.may_change(&path).is_err()
                || is_hosts[0] != is_hosts[1]
            {
                return Err(Errno::XDEV);
            }
            self.check_writable(call, &to)?;
            self.rules.may_supply(
                &to.path,
                Stat::of(&file)?.kind.filter(|&kind| kind == Kind::Link),
                &path,
            )?;
            self.workspace
                .link((file.as_fd(), &path), to.spot(), caller(call))
        };
        Ok(link().into())
    }

    pub(super) fn change_metadata(&self, call: &Call) -> Result<Answer> {
        let Metadata {
            file, attribute, ..
        } = Metadata::of(call)?;
        let (path, found) = (self.path_of(call, &file)?, Stat::of(&file)?);
        if self.workspace.is_stand_in(&path) {
            return Ok(attribute.apply(call, &file).into());
        }
        if !self.takes(&path, Some(RefusedWrite::Content)) || is_read_only(&file) {
            return Ok(Answer::Pass);
        }
        let change = || {
            self.rules.may_change(&path)?;
            if matches!(attribute, Attribute::Length(_)) {
                self.own_rules
                    .check(call, || rustix::io::fcntl_dupfd_cloexec(&file, 0))?;
            }
            let is_there = self.mounts.writes_through(&path)
                && (self.workspace.stand_in(&path).is_some()
                    || Stat::find(&path)?.is_some_and(|it| it.id == found.id));
            let place = (file.as_fd(), path.as_path());
            match attribute {
                // It is deleted, and the trash has its other name.
                Attribute::Length(_)
                    if !is_there && found.links > 0 && self.mounts.writes_through(&path) =>
                {
                    Err(Errno::NOENT)
                }
                Attribute::Mode(mode) if is_there && found.kind != Some(Kind::Link) => {
                    self.workspace.set_mode(place, mode as u32, caller(call))
                }
                Attribute::Length(length) if is_there && found.is_file() && length as i64 >= 0 => {
                    self.workspace.truncate(&path, length, caller(call))
                }
                Attribute::Times(..) if is_there => self
                    .workspace
                    .set_times(place, |file| attribute.apply(call, &file)),
                _ => attribute.apply(call, &file),
            }
        };
        Ok(change().into())
    }
}
