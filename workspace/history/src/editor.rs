//! Changes files for the user, as a run of its own, so that this too can be undone.
//!
//! The folders may be hostile, and in use: no symbolic link is followed.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::copy::{self, Name};
use crate::format::Key;
use crate::keeper::MAX_PACKED_BYTES;
use crate::stat::{Stat, now, open_folder, open_parent, timestamps};
use crate::version::{Content, Version};
use crate::{Kind, Origin, Recorder, Settings, Store, exclusions};

const MIN_AGE: Duration = Duration::from_hours(24);

pub struct Editor {
    recorder: Recorder,
    /// Second names for files in use, whose first may be about to go.
    held: HashMap<PathBuf, PathBuf>,
    /// Where each file was first put, for its other hard links.
    put: HashMap<Key, PathBuf>,
}

impl Editor {
    /// What it displaces is kept for `max_age`, or a day if that is longer, and is under no cap.
    pub fn new(
        store: &Store,
        workspace: &Path,
        (run, origin): (&str, Origin),
        max_age: Duration,
    ) -> Self {
        let settings = Settings {
            store: store.clone(),
            run: run.into(),
            origin,
            workspace: workspace.into(),
            max_age: max_age.max(MIN_AGE),
            max_size: u64::MAX >> 1,
            exclude: Vec::new(),
            keep: vec![".".into(), "**".into()],
            refuses_when_full: true,
        };
        Self {
            recorder: Recorder::new(settings, |_| {}),
            held: HashMap::new(),
            put: HashMap::new(),
        }
    }

    /// This run's folder in the store, for what else must last as long.
    pub fn folder(&mut self) -> io::Result<PathBuf> {
        self.recorder.folder()
    }

    /// Keeps the content of `version` within reach, whatever becomes of its path.
    pub(crate) fn hold(&mut self, version: &Version) {
        let (Content::Live(path), Ok(folder)) = (&version.content, self.folder()) else {
            return;
        };
        let spare = folder.join(format!("spare-{}", self.held.len()));
        let attempt = || {
            let (parent, name) = open_parent(path)?;
            rustix::fs::linkat(&parent, name, CWD, &spare, AtFlags::empty())
                .map_err(io::Error::from)
                .or_else(|_| {
                    copy::duplicate(
                        (parent.as_fd(), name),
                        &Stat::at(&parent, name)?,
                        (CWD, spare.as_os_str()),
                    )
                })
        };
        if !self.held.contains_key(path) && attempt().is_ok() {
            self.held.insert(path.clone(), spare);
        }
    }

    pub(crate) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let (folder, name) = open_parent(path)?;
        let stat = Stat::at(&folder, name)?;
        let flags = if stat.is_folder() {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        Ok(self.recorder.remove(path, &stat, &(), || {
            rustix::fs::unlinkat(&folder, name, flags)
        })?)
    }

    /// Moves what is build output in the folder `from` to the folder `to`, unless that has its own.
    pub(crate) fn move_build_output(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (source, target) = (open_folder(from)?, open_folder(to)?);
        for entry in from.read_dir()? {
            let name = entry?.file_name();
            if exclusions::is_build_output(&from.join(&name)) {
                let flags = RenameFlags::NOREPLACE;
                rustix::fs::renameat_with(&source, &name, &target, &name, flags)?;
            }
        }
        Ok(())
    }

    /// Makes what is missing of it.
    pub(crate) fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        self.folder_at(path).map(drop)
    }

    fn folder_at(&mut self, path: &Path) -> io::Result<OwnedFd> {
        if let (Err(Errno::NOENT), Some((above, name))) =
            (open_folder(path), path.parent().zip(path.file_name()))
        {
            let parent = self.folder_at(above)?;
            let make = || rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o777));
            self.recorder
                .make(path, (Kind::Folder, 0o755), "".as_ref(), make)?;
        }
        Ok(open_folder(path)?)
    }

    pub(crate) fn set_mode(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        let (folder, name) = open_parent(path)?;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let place = rustix::fs::openat(folder, name, flags, Mode::empty())?;
        let link = format!("/proc/self/fd/{}", place.as_raw_fd());
        let act = || rustix::fs::chmod(link, Mode::from_raw_mode(mode));
        Ok(self
            .recorder
            .set_mode(path, &Stat::of(&place)?, mode, act)?)
    }

    /// Puts a file, link or FIFO at `path`, whole or not at all.
    pub fn put(&mut self, path: &Path, version: &Version) -> io::Result<()> {
        let (above, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
        let folder = self.folder_at(above)?;
        let found = Stat::at(&folder, name).ok();
        let mut version = version.clone();
        if let Content::Live(source) = &version.content {
            version.content = Content::Kept(self.held.get(source).unwrap_or(source).clone());
        }
        // It was written in place, and so under its other names too.
        let is_shared =
            |found: &Stat| found.links > 1 && version.key.is_some_and(|key| key.0 == found.inode());
        if let Some(found) = found.filter(is_shared) {
            let (mut content, flags) = (
                version.open()?,
                OFlags::WRONLY
                    | OFlags::TRUNC
                    | OFlags::NOFOLLOW
                    | OFlags::NONBLOCK
                    | OFlags::CLOEXEC,
            );
            let open = || rustix::fs::openat(&folder, name, flags, Mode::empty());
            io::copy(
                &mut content,
                &mut File::from(self.recorder.open(path, Some(&found), 0, &(), open)?),
            )?;
            return self.set_mode(path, version.mode);
        }
        let draft = copy::draft_name();
        let outcome = self
            .draft((folder.as_fd(), &draft), &version, found.is_some())
            .and_then(|()| {
                let act = || match found {
                    Some(_) => rustix::fs::renameat(&folder, &draft, &folder, name),
                    None => crate::restore::move_unless_taken(
                        (folder.as_fd(), &draft),
                        (folder.as_fd(), name),
                    ),
                };
                Ok(self.recorder.replace(&above.join(&draft), path, &(), act)?)
            });
        // A rename onto another name of the same file leaves both.
        let _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty());
        self.put.extend(
            version
                .key
                .filter(|_| outcome.is_ok())
                .map(|key| (key, path.into())),
        );
        outcome
    }

    fn draft(&self, to: Name, version: &Version, replaces: bool) -> io::Result<()> {
        let mode = Mode::from_raw_mode(version.mode);
        if let Some(Ok((folder, name))) = version
            .key
            .and_then(|key| self.put.get(&key))
            .map(|first| open_parent(first))
            && rustix::fs::linkat(folder, name, to.0, to.1, AtFlags::empty()).is_ok()
        {
            return Ok(());
        }
        let file = match (&version.content, version.kind) {
            (Content::Target(target), _) => return Ok(rustix::fs::symlinkat(target, to.0, to.1)?),
            (_, Kind::Fifo) => {
                return Ok(rustix::fs::mknodat(to.0, to.1, FileType::Fifo, mode, 0)?);
            }
            (Content::Kept(path), _) => {
                let (folder, name) = open_parent(path)?;
                copy::duplicate((folder.as_fd(), name), &Stat::at(&folder, name)?, to)?;
                copy::open(to, OFlags::RDONLY)?
            }
            _ => {
                let mut file = copy::open(to, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                if io::copy(&mut version.open()?, &mut file)? != version.size() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                file
            }
        };
        rustix::fs::fchmod(&file, mode)?;
        // With its old time, a build would take a source file for unchanged.
        let is_source = replaces && version.size() <= MAX_PACKED_BYTES;
        let modified = version
            .key
            .filter(|_| !is_source)
            .map_or_else(now, |key| key.2);
        Ok(rustix::fs::futimens(&file, &timestamps(now(), modified))?)
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        self.held
            .values()
            .for_each(|spare| _ = std::fs::remove_file(spare));
        self.recorder.finish();
    }
}
