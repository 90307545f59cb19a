//! Where a call's path leads, as the caller sees the files.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use egressd_history::{Kind, Stat};
use egressd_supervisor::{Call, Entry, path_of};
use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};
use rustix::io::{Errno, Result};

use super::Mediator;
use crate::Spot;

/// The kernel's MAXSYMLINKS.
const MAX_LINKS: usize = 40;

pub(super) struct Located {
    pub(super) entry: Entry,
    pub(super) path: PathBuf,
    pub(super) stand_in: Option<PathBuf>,
    /// Of the stand-in, if there is one.
    pub(super) found: Option<Stat>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "it lasts for one call, and is not worth an allocation"
)]
pub(super) enum Target {
    Named(Located),
    /// Reached through /proc: a pipe, a deleted file, or one that lies elsewhere.
    Nameless(OwnedFd),
}

impl Located {
    pub(super) fn spot(&self) -> Spot<'_> {
        Spot {
            folder: self.entry.folder.as_fd(),
            name: &self.entry.name,
            path: &self.path,
        }
    }
}

impl Mediator {
    /// A last name of `.` or `..` gives `None`: no call can change that.
    pub(super) fn look_at(&self, call: &Call, entry: Entry) -> Result<Option<Located>> {
        if matches!(entry.name.as_encoded_bytes(), b"" | b"." | b"..") {
            return Ok(None);
        }
        let path = self.path_of(call, &entry.folder)?.join(&entry.name);
        let stand_in = self.workspace.stand_in(&path);
        let mut located = Located {
            entry,
            path,
            stand_in,
            found: None,
        };
        located.found = match &located.stand_in {
            Some(stand_in) => Stat::find(stand_in)?,
            None => located.spot().look()?,
        };
        Ok(Some(located))
    }

    /// The same, and then through each symbolic link at the end.
    pub(super) fn follow(&self, call: &Call, from: i32, path: &Path) -> Result<Option<Target>> {
        let mut entry = call.find_entry(from, path)?;
        for _ in 0..MAX_LINKS {
            let located = match self.look_at(call, entry)? {
                Some(located)
                    if located
                        .found
                        .is_some_and(|found| found.kind == Some(Kind::Link)) =>
                {
                    located
                }
                other => return Ok(other.map(Target::Named)),
            };
            let Entry {
                folder,
                name,
                has_trailing_slash,
            } = &located.entry;
            if rustix::fs::fstatfs(folder)?.f_type == PROC_SUPER_MAGIC {
                return self.name(call, call.find_file(from, path)?).map(Some);
            }
            let target = match &located.stand_in {
                Some(stand_in) => rustix::fs::readlink(stand_in, Vec::new()),
                None => rustix::fs::readlinkat(folder, name, Vec::new()),
            };
            let target: std::ffi::OsString =
                std::os::unix::ffi::OsStringExt::from_vec(target?.into_bytes());
            let is_folder = *has_trailing_slash;
            entry = call.follow(located.entry, target.as_ref())?;
            entry.has_trailing_slash |= is_folder;
        }
        Err(Errno::LOOP)
    }

    /// Finds the name that an open file has.
    pub(super) fn name(&self, call: &Call, file: OwnedFd) -> Result<Target> {
        let (path, id) = (path_of(&file)?, Stat::of(&file)?.id);
        let entry = path
            .is_absolute()
            .then(|| call.find_entry(libc::AT_FDCWD, &path).ok())
            .flatten();
        let located = entry.and_then(|entry| self.look_at(call, entry).ok()?);
        let is_it = |located: &Located| {
            located.stand_in.is_some() || located.found.is_some_and(|found| found.id == id)
        };
        Ok(located
            .filter(is_it)
            .map_or(Target::Nameless(file), Target::Named))
    }

    /// For an openat2 that limits where its path may lead: the file, or else its folder.
    pub(super) fn follow_within(
        &self,
        call: &Call,
        (from, path): (i32, &Path),
        follows: bool,
        resolve: ResolveFlags,
    ) -> Result<Option<Target>> {
        let is_from_root = path.is_absolute()
            && !resolve.intersects(ResolveFlags::IN_ROOT | ResolveFlags::BENEATH);
        let (start, resolve) = match is_from_root {
            true => (call.root()?, resolve | ResolveFlags::IN_ROOT),
            false => (call.place(from)?, resolve | ResolveFlags::NO_MAGICLINKS),
        };
        let open = |path: &Path, flags| {
            rustix::fs::openat2(
                &start,
                path,
                OFlags::PATH | OFlags::CLOEXEC | flags,
                Mode::empty(),
                resolve,
            )
        };
        match open(
            path,
            if follows {
                OFlags::empty()
            } else {
                OFlags::NOFOLLOW
            },
        ) {
            Err(Errno::NOENT) => {
                let (above, name) = path.parent().zip(path.file_name()).ok_or(Errno::NOENT)?;
                let entry = Entry {
                    folder: open(&Path::new(".").join(above), OFlags::DIRECTORY)?,
                    name: name.into(),
                    has_trailing_slash: path.as_os_str().as_encoded_bytes().ends_with(b"/"),
                };
                Ok(self.look_at(call, entry)?.map(Target::Named))
            }
            file => self.name(call, file?).map(Some),
        }
    }
}
