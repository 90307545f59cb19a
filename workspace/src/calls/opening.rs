//! Opens that can change a file, or make one.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use egressd_history::{Kind, Stat};
use egressd_supervisor::{Call, Workers, by_descriptor};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::changes::is_read_only;
use super::decode::{Open, Wanted};
use super::locate::Target;
use super::{Answer, Mediator, RefusedWrite, caller, hand_over};
use crate::{Creation, Spot, host};

/// How often a FIFO is tried that has no reader yet.
const FIFO_INTERVAL: Duration = Duration::from_millis(2);

impl Mediator {
    pub(super) fn open(
        &self,
        call: &Call,
        Open {
            at,
            flags,
            mode,
            resolve,
        }: Open,
    ) -> Result<Answer> {
        let (from, path) = (at.0, call.memory().path(at.1)?);
        let creation = || {
            Ok::<_, Errno>(Creation {
                mode,
                umask: call.umask()?,
            })
        };
        let answer = |file: Result<OwnedFd>| {
            file.map_or_else(
                |errno| Answer::Done(Err(errno)),
                |file| Answer::File(file, flags),
            )
        };
        if path == Path::new("/dev/null") && self.mediation.has_backstop {
            return Ok(Answer::Pass);
        }
        if flags.contains(OFlags::TMPFILE) {
            let folder = call.find_file(from, &path)?;
            let (folder, name, path) =
                (folder.as_fd(), ".".as_ref(), &self.path_of(call, &folder)?);
            return Ok(match self.mediates(path) {
                true => answer(self.workspace.open(
                    Spot { folder, name, path },
                    flags,
                    creation()?,
                    caller(call),
                )),
                false => Answer::Pass,
            });
        }
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let follows = !is_exclusive && !flags.contains(OFlags::NOFOLLOW);
        let target = match follows {
            _ if !resolve.is_empty() => {
                self.follow_within(call, (from, &path), follows, resolve)?
            }
            true => self.follow(call, from, &path)?,
            false => self
                .look_at(call, call.find_entry(from, &path)?)?
                .map(Target::Named),
        };
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let change = |found: Option<Stat>| match found {
            Some(found) => {
                (writes && !is_exclusive && found.is_file()).then_some(RefusedWrite::Content)
            }
            None => flags
                .contains(OFlags::CREATE)
                .then_some(RefusedWrite::Entry),
        };
        let located = match target {
            Some(Target::Named(located))
                if self.takes(&located.path, change(located.found))
                    && !located.entry.has_trailing_slash =>
            {
                located
            }
            // A read-only mount does not close a FIFO, so without Landlock it falls to this.
            Some(Target::Named(located))
                if !self.mediation.has_backstop
                    && located.found.is_some_and(|it| it.kind == Some(Kind::Fifo))
                    && self.rules.may_change(&located.path).is_err()
                    && is_read_only(&located.entry.folder) =>
            {
                return Ok(Answer::Done(Err(Errno::ACCESS)));
            }
            Some(Target::Nameless(file)) if self.is_scratch(call, &file)? => {
                return Ok(answer(reopen(&file, flags)));
            }
            _ => return Ok(Answer::Pass),
        };
        let refusal = match located.found.map(|found| found.kind) {
            None if !flags.contains(OFlags::CREATE) => Err(Errno::NOENT),
            Some(_) if is_exclusive && !self.workspace.seems_deleted(&located.path) => {
                Err(Errno::EXIST)
            }
            Some(Some(Kind::Folder)) => Err(Errno::ISDIR),
            Some(Some(Kind::Link)) => Err(Errno::LOOP),
            Some(_) if flags.contains(OFlags::DIRECTORY) => Err(Errno::NOTDIR),
            Some(None) => return Ok(Answer::Pass),
            Some(_) if !writes => return self.look_up(call, at, follows, Wanted::Reading(flags)),
            Some(Some(Kind::File)) => self.check_mounts(&located).and_then(|()| {
                self.own_rules
                    .check(call, || host::open_place(located.spot()))
            }),
            _ => self.check_writable(call, &located),
        };
        Ok(match (refusal, located.found) {
            (Err(errno), _) => Answer::Done(Err(errno)),
            (_, Some(found)) if !found.is_file() => {
                Answer::Fifo(host::open_place(located.spot())?, flags)
            }
            (_, found) => {
                // It is used only if the host removes the file meanwhile.
                let creation =
                    found.map_or_else(creation, |_| Ok(Creation { mode, umask: 0o022 }))?;
                answer(
                    self.workspace
                        .open(located.spot(), flags, creation, caller(call)),
                )
            }
        })
    }

    /// Whether a file that has no name in the sandbox is the sandbox's alone to write.
    pub(super) fn is_scratch(&self, call: &Call, file: &OwnedFd) -> Result<bool> {
        let (path, found) = (self.path_of(call, file)?, Stat::of(file)?);
        Ok(found.is_file()
            && (found.links == 0 && self.mediates(&path) || self.workspace.is_stand_in(&path)))
    }
}

fn reopen(place: &OwnedFd, flags: OFlags) -> Result<OwnedFd> {
    let flags =
        flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW) | OFlags::CLOEXEC;
    rustix::fs::open(by_descriptor(place), flags, Mode::empty())
}

/// An open that blocked in the kernel would outlast a caller that is killed, and ignore its signals.
pub(super) fn await_reader(workers: &Workers, call: Call, fifo: OwnedFd, flags: OFlags) {
    let attempt = move || {
        let file =
            egressd_supervisor::without_capabilities(|| reopen(&fifo, flags | OFlags::NONBLOCK))?;
        rustix::fs::fcntl_setfl(&file, flags & (OFlags::APPEND | OFlags::NONBLOCK)).map(|()| file)
    };
    let finish = move |call: Call, outcome| match outcome {
        Ok(file) => _ = hand_over(call, &file, flags),
        Err(errno) => call.fail(errno),
    };
    match attempt() {
        Err(Errno::NXIO) if !flags.contains(OFlags::NONBLOCK) => {}
        outcome => return finish(call, outcome),
    }
    if let Err(errno) = workers.check_room() {
        return call.fail(errno);
    }
    let _ = workers.start(move || {
        let outcome = loop {
            std::thread::sleep(FIFO_INTERVAL);
            match call.check_signals().and_then(|()| attempt()) {
                Err(Errno::NXIO) => {}
                outcome => break outcome,
            }
        };
        finish(call, outcome);
    });
}
