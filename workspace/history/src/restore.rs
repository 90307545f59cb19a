//! Puts entries back. The workspace may be hostile, and in use: each name is opened from its
//! folder's descriptor, and no link is followed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;

use crate::copy::{self, Name};
use crate::format::{Header, VERSION};
use crate::run::file_name;
use crate::stat::{FOLDER, Identity, Stat, micros, now, open_folder, timestamps};
use crate::writer::{Failure, Writer};
use crate::{Cause, Entry, Item, Kind, Origin, Run, Store};

#[derive(Debug)]
pub enum Outcome {
    Restored,
    /// This path, the entry's own or one above it, is taken. The entry stays in the trash.
    Blocked(PathBuf),
    Failed(io::Error),
}

impl<E: Into<io::Error>> From<E> for Outcome {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

type Step<T> = Result<T, Outcome>;

/// Restores beneath one folder.
pub struct Restorer {
    root_path: PathBuf,
    root: Rc<OwnedFd>,
    /// Entries come sorted, so most share the last one's folder.
    last_folder: Option<(PathBuf, Rc<OwnedFd>)>,
    /// What the trash knows of folders, for those that must be made on the way to an entry.
    known_folders: HashMap<PathBuf, Entry>,
    /// Folders that get their mode and times once they are filled.
    unfinished: Vec<Entry>,
    /// Where each file with several names was first copied to.
    copied: HashMap<Identity, PathBuf>,
    /// Where what is in the way goes, if it is to be replaced.
    displaced: Option<Writer>,
}

impl Restorer {
    /// `root` has no symbolic link in its path.
    pub fn new(root: &Path) -> io::Result<Self> {
        Ok(Self {
            root_path: root.into(),
            root: Rc::new(open_folder(root)?),
            last_folder: None,
            known_folders: HashMap::new(),
            unfinished: Vec::new(),
            copied: HashMap::new(),
            displaced: None,
        })
    }

    /// Has whatever is in the way go to the trash itself, as a run with this id.
    pub fn displace(&mut self, store: &Store, id: &str, like: &Run) -> io::Result<()> {
        let header = Header {
            version: VERSION,
            run: id.into(),
            workspace: self.root_path.clone(),
            started: micros(now()),
            max_age: like.max_age().max(Duration::from_hours(24)).as_secs(),
            origin: Origin::Restore,
        };
        self.displaced = Some(Writer::create(store, &header, u64::MAX >> 1)?);
        Ok(())
    }

    /// How many things have been displaced.
    pub fn displaced(&self) -> u64 {
        self.displaced.as_ref().map_or(0, Writer::held)
    }

    /// Restores `items`, of which the first for each path wins, and takes them out of the trash.
    /// `folders` lend their modes to the folders that must be made above them.
    pub fn restore(
        &mut self,
        mut items: Vec<Item>,
        folders: impl IntoIterator<Item = Entry>,
        mut tell: impl FnMut(&Item, &Outcome),
    ) -> io::Result<()> {
        items.sort_by(|one, other| one.entry.path.cmp(&other.entry.path));
        items.dedup_by(|later, first| later.entry.path == first.entry.path);
        let folders = (items.iter().map(|item| item.entry.clone())).chain(folders);
        for folder in folders.filter(|entry| entry.kind == Kind::Folder) {
            (self.known_folders.entry(folder.path.clone())).or_insert(folder);
        }

        let mut sources: HashMap<&Path, Source> = HashMap::new();
        for item in &items {
            let run = &item.run;
            if !sources.contains_key(run.folder()) {
                sources.insert(run.folder(), Source::open(run)?);
            }
            let Some(source) = sources.get_mut(run.folder()) else {
                continue;
            };
            let outcome = match self.put_back(&item.entry, source.files.as_fd()) {
                Ok(()) => {
                    source.restored.push(&item.entry);
                    Outcome::Restored
                }
                Err(outcome) => outcome,
            };
            tell(item, &outcome);
        }
        let finished = self.finish_folders();
        if !self.copied.is_empty() {
            // The copies must be on the disk before the originals go.
            rustix::fs::syncfs(self.open_readable("".as_ref())?)?;
        }
        for source in sources.into_values() {
            source.run.discard(source.restored)?;
        }
        finished
    }

    fn put_back(&mut self, entry: &Entry, files: BorrowedFd) -> Step<()> {
        if entry.kind == Kind::Folder {
            self.folder(&entry.path)?;
            if self.displaced.is_some() {
                self.unfinished.push(entry.clone());
            }
            return Ok(());
        }
        let folder = self.folder(entry.path.parent().unwrap_or("".as_ref()))?;
        let target = (folder.as_fd(), entry.path.file_name().unwrap_or_default());
        let source = (files, &*file_name(entry.number));
        let kept = Stat::at(source.0, source.1)?;
        match Stat::at(target.0, target.1) {
            // Its run was killed before the delete took place.
            Ok(present) if present.id == kept.id => return Ok(()),
            Ok(present) => self.clear(&entry.path, target, &present)?,
            Err(Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
        match move_unless_taken(source, target) {
            Ok(()) => Ok(()),
            Err(Errno::XDEV) => self.copy_back(entry, source, &kept, target),
            Err(Errno::EXIST) => Err(Outcome::Blocked(entry.path.clone())),
            Err(error) => Err(error.into()),
        }
    }

    /// The file appears whole or not at all.
    fn copy_back(&mut self, entry: &Entry, source: Name, kept: &Stat, target: Name) -> Step<()> {
        let link_to = |first: &Path| {
            let folder = self.open_beneath(first.parent().ok_or(Errno::NOENT)?, FOLDER)?;
            let name = first.file_name().unwrap_or_default();
            rustix::fs::linkat(folder, name, target.0, target.1, AtFlags::empty())
        };
        if (self.copied.get(&kept.id)).is_some_and(|first| link_to(first).is_ok()) {
            return Ok(());
        }
        let draft = copy::draft_name();
        copy::duplicate(source, kept, (target.0, &draft))?;
        if let Err(error) = move_unless_taken((target.0, &draft), target) {
            let _ = rustix::fs::unlinkat(target.0, &draft, AtFlags::empty());
            return Err(error.into());
        }
        self.copied.insert(kept.id, entry.path.clone());
        Ok(())
    }

    /// Moves what is at `path` to the trash, if that was asked for. A folder must be empty.
    fn clear(&mut self, path: &Path, place: Name, present: &Stat) -> Step<()> {
        let blocked = || Outcome::Blocked(path.into());
        let writer = self.displaced.as_mut().ok_or_else(blocked)?;
        let mut entry =
            Writer::describe(path.into(), present, Cause::Displaced).ok_or_else(blocked)?;
        match writer.add(&mut entry, place, present) {
            Ok(()) => writer.is_worth_keeping = true,
            Err(Failure::Io(error)) => return Err(error.into()),
            Err(Failure::Full) => return Err(Errno::NOSPC.into()),
        }
        let flags = match present.is_folder() {
            true => AtFlags::REMOVEDIR,
            false => AtFlags::empty(),
        };
        let removed = rustix::fs::unlinkat(place.0, place.1, flags);
        Ok(removed.inspect_err(|_| writer.withdraw(&entry))?)
    }

    /// Opens the folder at `path`, making what is missing of it.
    fn folder(&mut self, path: &Path) -> Step<Rc<OwnedFd>> {
        let (mut reached, mut here) = match self.last_folder.clone() {
            Some((last, folder)) if path.starts_with(&last) => (last, folder),
            _ => (PathBuf::new(), self.root.clone()),
        };
        for name in path.iter().skip(reached.iter().count()) {
            reached.push(name);
            here = Rc::new(self.enter(here.as_fd(), name, &reached)?);
        }
        self.last_folder = Some((reached, here.clone()));
        Ok(here)
    }

    fn enter(&mut self, parent: BorrowedFd, name: &OsStr, path: &Path) -> Step<OwnedFd> {
        let open = || rustix::fs::openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty());
        match open() {
            Err(Errno::NOENT) => {}
            Err(Errno::NOTDIR | Errno::LOOP) => {
                self.clear(path, (parent, name), &Stat::at(parent, name)?)?;
            }
            folder => return Ok(folder?),
        }
        let known = self.known_folders.get(path);
        let mode = if known.is_some() { 0o700 } else { 0o777 };
        rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(mode))?;
        self.unfinished.extend(known.cloned());
        Ok(open()?)
    }

    /// The deepest first, since a mode may shut a folder.
    fn finish_folders(&mut self) -> io::Result<()> {
        let mut folders = std::mem::take(&mut self.unfinished);
        folders.sort_by(|one, other| other.path.cmp(&one.path));
        folders.dedup_by(|one, other| one.path == other.path);
        let finish = |entry: &Entry| {
            let folder = self.open_readable(&entry.path)?;
            rustix::fs::futimens(&folder, &timestamps(entry.accessed, entry.modified))?;
            copy::set_owner_and_mode(&folder, entry.owner, entry.mode)
        };
        // One that fails does not stop the others.
        let outcomes: Vec<_> = folders.iter().map(finish).collect();
        outcomes.into_iter().collect()
    }

    fn open_readable(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(self.open_beneath(path, flags)?.into())
    }

    fn open_beneath(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (path, resolve) = (Path::new(".").join(path), ResolveFlags::NO_SYMLINKS);
        rustix::fs::openat2(&*self.root, path, flags, Mode::empty(), resolve)
    }
}

/// A run that entries are taken from.
struct Source<'a> {
    run: &'a Arc<Run>,
    files: OwnedFd,
    restored: Vec<&'a Entry>,
}

impl<'a> Source<'a> {
    fn open(run: &'a Arc<Run>) -> io::Result<Self> {
        Ok(Self {
            run,
            files: run.files()?,
            restored: Vec::new(),
        })
    }
}

pub(crate) fn move_unless_taken(from: Name, to: Name) -> Result<(), Errno> {
    match rustix::fs::renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE) {
        // NFS has no such rename.
        Err(Errno::INVAL) => {
            rustix::fs::linkat(from.0, from.1, to.0, to.1, AtFlags::empty())?;
            rustix::fs::unlinkat(from.0, from.1, AtFlags::empty())
        }
        outcome => outcome,
    }
}
