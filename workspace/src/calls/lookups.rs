//! Where no mount can put a stand-in in a guarded file's place, the calls that look at it do.

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use egressd_sandbox_launch::{stat_bytes, statx_bytes};
use egressd_supervisor::{Call, interpreter_of, without_capabilities};
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::decode::{Operand, Wanted};
use super::locate::Target;
use super::{Answer, Mediator};
use crate::host::{self, errno};

/// More than the kernel reads to tell a file's format.
const HEAD_BYTES: u64 = 512;

impl Mediator {
    /// The file that `path` leads to, if that is not what the kernel would find.
    fn redirected(
        &self,
        call: &Call,
        from: i32,
        path: &Path,
        follows: bool,
    ) -> Result<Option<PathBuf>> {
        let is_candidate = !self.mediation.can_mount
            && path
                .file_name()
                .is_some_and(|name| self.workspace.may_stand_in(name));
        let first = is_candidate
            .then(|| self.look_at(call, call.find_entry(from, path)?))
            .transpose()?
            .flatten();
        let Some(first) =
            first.filter(|first| !first.entry.has_trailing_slash && self.mediates(&first.path))
        else {
            return Ok(None);
        };
        if !follows || first.stand_in.is_none() {
            return Ok(first.stand_in);
        }
        match self.follow(call, from, path)? {
            // This process could read more than the caller may.
            Some(Target::Named(last))
                if self.mediates(&last.path) && self.rules.may_change(&last.path).is_ok() =>
            {
                Ok(Some(last.stand_in.unwrap_or(last.path)))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn look_up(
        &self,
        call: &Call,
        (from, address): Operand,
        follows: bool,
        wants: Wanted,
    ) -> Result<Answer> {
        let Some(file) = self.redirected(call, from, &call.memory().path(address)?, follows)?
        else {
            return Ok(Answer::Pass);
        };
        let place = match host::at(&file, host::open_place) {
            Ok(place) => place,
            Err(errno) => return Ok(Answer::Done(Err(errno))),
        };
        let fill =
            |address, bytes: std::io::Result<Vec<u8>>| call.write(address, &bytes.map_err(errno)?);
        Ok(match wants {
            Wanted::Stat(buffer) => fill(buffer, stat_bytes(place.as_fd())).into(),
            Wanted::Statx(buffer, mask) => fill(buffer, statx_bytes(place.as_fd(), mask)).into(),
            Wanted::Access(mode) => rustix::fs::accessat(
                CWD,
                &file,
                Access::from_bits_retain(mode as _),
                AtFlags::EACCESS | AtFlags::SYMLINK_NOFOLLOW,
            )
            .into(),
            Wanted::Target(buffer, room) => {
                Answer::Done(rustix::fs::readlink(&file, Vec::new()).and_then(|target| {
                    let length = target
                        .count_bytes()
                        .min(usize::try_from(room).map_err(|_| Errno::INVAL)?);
                    call.write(buffer, &target.as_bytes()[..length])
                        .map(|()| length as i64)
                }))
            }
            Wanted::Reading(flags) => {
                // A descriptor that is only a path cannot be handed over.
                let how = flags.difference(OFlags::PATH | OFlags::CREATE)
                    | OFlags::NOFOLLOW
                    | OFlags::NONBLOCK
                    | OFlags::CLOEXEC;
                let opened = host::at(&file, |spot| {
                    rustix::fs::openat(spot.folder, spot.name, how, Mode::empty())
                });
                opened.map_or_else(
                    |errno| Answer::Done(Err(errno)),
                    |file| Answer::File(file, flags),
                )
            }
        })
    }

    /// For an execve of a stand-in: the words to run instead, or why it fails. `None` for any other.
    pub(super) fn redirect_exec(&self, call: &Call) -> Option<Result<Vec<OsString>>> {
        if self.mediation.can_mount
            || !self.workspace.is_showing()
            || call.number() != libc::SYS_execve
        {
            return None;
        }
        let path = call.memory().path(call.arguments()[0]).ok()?;
        let file =
            without_capabilities(|| self.redirected(call, libc::AT_FDCWD, &path, true)).ok()??;
        Some(without_capabilities(|| {
            rustix::fs::accessat(CWD, &file, Access::EXEC_OK, AtFlags::EACCESS)?;
            let mut head = Vec::new();
            egressd_history::open_to_read(&file)?
                .take(HEAD_BYTES)
                .read_to_end(&mut head)
                .map_err(|_| Errno::ACCESS)?;
            // The kernel can run a compiled program only from a place that the sandbox can read.
            let unrunnable = if head.starts_with(b"\x7fELF") {
                Errno::ACCESS
            } else {
                Errno::NOEXEC
            };
            Ok(interpreter_of(&head)
                .ok_or(unrunnable)?
                .into_iter()
                .chain([path.into()])
                .collect())
        }))
    }
}
