//! Keeps a file before its delete, and finds out afterwards whether the delete took place.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use egressd_sandbox_launch::Mount;
use rustix::fs::{Access, AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::exclusions::Exclusions;
use crate::format::{Header, VERSION};
use crate::places::{Folder, Places};
use crate::stat::{Stat, micros};
use crate::trash::{Rules, Spot};
use crate::writer::{Failure, Pace, Writer};
use crate::{Cause, Entry, Kind, Noise};

/// Calls whose outcome is not known yet. Beyond this, the oldest is taken to have succeeded.
const MAX_AWAITED: usize = 32;
const STICKY_BIT: u32 = 0o1000;

/// Paths are relative to the workspace.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Kept(&'a Entry),
    /// It could not be kept, so its delete was made to fail.
    Refused {
        path: &'a Path,
        why: &'a str,
    },
    /// It could not be kept, and its delete went ahead.
    Lost {
        path: &'a Path,
        why: &'a str,
    },
}

pub(crate) type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// What a run has put in the trash, noise apart.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Links and FIFOs too.
    pub files: u64,
    pub folders: u64,
    pub bytes: u64,
    /// Entries of [`Noise::Unsure`].
    pub unsure: u64,
    /// Deletes that went ahead though nothing could be kept, and why the first did.
    pub lost: u64,
    pub first_loss: Option<String>,
    /// Older runs that were removed to make room.
    pub evicted: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Halt {
    /// As the kernel would.
    Refuse(Errno),
    /// For the trash's own sake.
    CannotKeep(Errno),
    /// Try again with [`Pace::Patient`].
    Slow,
}

/// A file that is about to lose its name.
pub(crate) struct Doomed<'a> {
    spot: Spot<'a>,
    stat: Stat,
    cause: Cause,
}

impl<'a> Doomed<'a> {
    pub(crate) fn new(spot: Spot<'a>, stat: Stat, cause: Cause) -> Self {
        Self { spot, stat, cause }
    }
}

/// A call that was let through.
struct Awaited {
    thread: u32,
    folder: Arc<Folder>,
    name: OsString,
    stat: Stat,
    entry: Entry,
}

pub(crate) struct Keeper {
    rules: Arc<Rules>,
    observer: Observer,
    places: Places,
    exclusions: Exclusions,
    writer: Option<Writer>,
    awaited: Vec<Awaited>,
    report: Report,
    /// Whether it holds more than the index and the refs that git has replaced.
    is_worth_keeping: bool,
}

impl Keeper {
    pub(crate) fn new(rules: Arc<Rules>, observer: Observer) -> Self {
        Self {
            places: Places::new(rules.settings.workspace.clone(), rules.has_stable_births()),
            exclusions: Exclusions::new(&rules.settings),
            rules,
            observer,
            writer: None,
            awaited: Vec::new(),
            report: Report::default(),
            is_worth_keeping: false,
        }
    }

    pub(crate) fn keep(&mut self, doomed: &Doomed, thread: u32, pace: Pace) -> Result<(), Halt> {
        let &Doomed { spot, stat, .. } = doomed;
        let folder = match self.folder_of(spot) {
            Ok(Some(folder)) => folder,
            Ok(None) => return Ok(()),
            Err(error) => return self.give_up(doomed, spot.name.as_ref(), error.into(), None),
        };
        let Some(origin) = self.places.origin(&folder, spot.name, &stat) else {
            return Ok(());
        };
        let path = folder.path.join(spot.name);
        // The mounts give these same errors, except in the moment after the host knocks one off.
        match self.rules.settings.mounts.covering(&path) {
            Some((_, Mount::Write)) => {}
            // Without mounts, git replaces its real configuration, which is put right at the end.
            Some((_, Mount::Cache { .. } | Mount::Private | Mount::Draft)) | None => return Ok(()),
            Some((rule, _)) if rule == path => return Err(Halt::Refuse(Errno::BUSY)),
            Some(_) => return Err(Halt::Refuse(Errno::ROFS)),
        }
        if self.exclusions.covers(&origin, stat.is_folder())
            || self.is_reserved(&origin, &stat)
            || stat.is_folder() && has_entries(spot)
        {
            return Ok(());
        }
        // A call that was interrupted and is made again, or two threads after the same file.
        let is_same = |other: &&mut Awaited| {
            (other.stat.id, &other.folder.path, &*other.name) == (stat.id, &folder.path, spot.name)
        };
        if let Some(awaited) = self.awaited.iter_mut().find(is_same) {
            awaited.thread = thread;
            return Ok(());
        }
        let Some(mut entry) = self.describe(doomed, origin, &path, thread) else {
            return Ok(());
        };
        let source = (folder.host.as_fd(), spot.name);
        let added =
            (self.writer(pace)).and_then(|writer| writer.add(&mut entry, source, &stat, pace));
        if let Err(failure) = added {
            return self.give_up(doomed, &entry.path, failure, entry.noise);
        }
        if self.awaited.len() >= MAX_AWAITED {
            let oldest = self.awaited.remove(0);
            self.confirm(&oldest);
        }
        self.awaited.push(Awaited {
            thread,
            folder,
            name: spot.name.into(),
            stat,
            entry,
        });
        Ok(())
    }

    /// Each is a file, where it is, and where it is about to go.
    pub(crate) fn note_moves(&mut self, moves: &[(Spot, Stat, Spot)]) {
        for (from, stat, to) in moves {
            let folder = self.folder_of(*from).ok().flatten();
            let origin = folder.and_then(|folder| self.places.origin(&folder, from.name, stat));
            // What is moved out of the build's output is kept under its new name.
            let origin = origin.filter(|origin| !self.exclusions.covers(origin, stat.is_folder()));
            if let (Some(origin), Ok(target)) = (origin, Stat::of(to.folder)) {
                self.places.note_move(stat, origin, (&target, to.name));
            }
        }
    }

    pub(crate) fn note_unseen(&mut self, error: Errno) {
        let why = format!("the call could not be examined: {}", io::Error::from(error));
        self.lose("".as_ref(), &why);
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// A file that is still in place is taken out of the trash once its thread's call `is_over`.
    pub(crate) fn review(&mut self, is_over: impl Fn(u32) -> bool) {
        for awaited in std::mem::take(&mut self.awaited) {
            if !self.is_in_place(&awaited) {
                self.confirm(&awaited);
            } else if !is_over(awaited.thread) || !self.is_in_place(&awaited) {
                self.awaited.push(awaited);
            } else if let Some(writer) = &mut self.writer {
                writer.withdraw(&awaited.entry);
            }
        }
    }

    pub(crate) fn finish(&mut self) -> Report {
        self.review(|_| true);
        for awaited in std::mem::take(&mut self.awaited) {
            self.confirm(&awaited);
        }
        if let Some(writer) = self.writer.take() {
            self.report.evicted = writer.evicted;
            // Else each `git status` would leave a run behind.
            if !self.is_worth_keeping {
                writer.abandon();
            }
        }
        std::mem::take(&mut self.report)
    }

    fn folder_of(&mut self, spot: Spot) -> Result<Option<Arc<Folder>>, Errno> {
        self.places.folder(spot.folder, &Stat::of(spot.folder)?)
    }

    /// A link or a file above a reserved path would decide what is found there.
    fn is_reserved(&self, relative: &Path, stat: &Stat) -> bool {
        let settings = &self.rules.settings;
        let path = settings.workspace.join(relative);
        let (path, is_folder) = (path.as_os_str().as_encoded_bytes(), stat.is_folder());
        let lies_in = |inner: &[u8], outer: &[u8]| {
            (inner.strip_prefix(outer)).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
        };
        settings.reserved.iter().any(|reserved| {
            let reserved = reserved.as_os_str().as_encoded_bytes();
            lies_in(path, reserved) || !is_folder && lies_in(reserved, path)
        })
    }

    fn describe(&self, doomed: &Doomed, origin: PathBuf, at: &Path, thread: u32) -> Option<Entry> {
        let stat = match doomed.stat.is_folder() {
            true => self.places.first_state(&doomed.stat),
            false => doomed.stat,
        };
        let mut entry = Writer::describe(origin, &stat, doomed.cause)?;
        if let Ok(last) = at.strip_prefix(&self.rules.settings.workspace)
            && last.as_os_str() != entry.path.as_os_str()
            && !self.is_reserved(last, &stat)
        {
            entry.moved_to = last.into();
        }
        let is_gits = entry.path.parent()?.iter().any(|part| part == ".git")
            && (doomed.cause == Cause::Replaced || self.rules.is_git(thread));
        entry.noise = (self.rules.doubt(&stat)).or(is_gits.then_some(Noise::Git));
        // Where age cannot be told, these are git's lock files and the like.
        (!is_gits || entry.noise == Some(Noise::Git)).then_some(entry)
    }

    fn writer(&mut self, pace: Pace) -> Result<&mut Writer, Failure> {
        let (settings, started) = (&self.rules.settings, self.rules.started);
        match &mut self.writer {
            Some(writer) => Ok(writer),
            None if pace == Pace::Hurried => Err(Failure::Slow),
            absent => {
                let header = Header {
                    version: VERSION,
                    run: settings.run.clone(),
                    workspace: settings.workspace.clone(),
                    started: micros(started),
                    max_age: settings.max_age.as_secs(),
                };
                Ok(absent.insert(Writer::create(&settings.store, &header, settings.max_size)?))
            }
        }
    }

    fn give_up(
        &mut self,
        doomed: &Doomed,
        path: &Path,
        failure: Failure,
        noise: Option<Noise>,
    ) -> Result<(), Halt> {
        let (errno, why) = match failure {
            Failure::Slow => return Err(Halt::Slow),
            Failure::Full => (Errno::NOSPC, "the trash is full".into()),
            Failure::Io(error) => {
                let errno = match Errno::from_io_error(&error) {
                    Some(Errno::NOSPC | Errno::DQUOT) => Errno::NOSPC,
                    _ => Errno::PERM,
                };
                (errno, format!("it could not be put in the trash: {error}"))
            }
        };
        // Another thread was quicker.
        if Stat::at(doomed.spot.folder, doomed.spot.name).is_err_and(|why| why == Errno::NOENT) {
            return Ok(());
        }
        if let Some(errno) = ordinary_error(doomed) {
            return Err(Halt::Refuse(errno));
        }
        if self.rules.settings.refuses_when_full && noise.is_none() {
            (self.observer)(Event::Refused { path, why: &why });
            return Err(Halt::CannotKeep(errno));
        }
        match noise {
            // A warning after every commit would drown those that matter.
            Some(Noise::Git) => (self.observer)(Event::Lost { path, why: &why }),
            _ => self.lose(path, &why),
        }
        Ok(())
    }

    fn lose(&mut self, path: &Path, why: &str) {
        self.report.lost += 1;
        self.report.first_loss.get_or_insert_with(|| why.into());
        (self.observer)(Event::Lost { path, why });
    }

    fn is_in_place(&self, awaited: &Awaited) -> bool {
        let (before, id) = (&awaited.stat, self.places.id(&awaited.stat));
        Stat::at(&awaited.folder.host, &awaited.name).is_ok_and(|now| {
            // Without a time of birth, a new file may have the same number.
            let is_alike = id.born.is_some() || now.is_folder() || now.modified == before.modified;
            self.places.id(&now) == id && is_alike
        })
    }

    fn confirm(&mut self, Awaited { stat, entry, .. }: &Awaited) {
        if stat.is_folder() {
            self.places.forget(stat);
        }
        self.is_worth_keeping |= (entry.noise, entry.cause) != (Some(Noise::Git), Cause::Replaced);
        match (entry.noise, entry.kind) {
            (None, Kind::Folder) => self.report.folders += 1,
            (None, _) => {
                self.report.files += 1;
                self.report.bytes = self.report.bytes.saturating_add(entry.size);
            }
            (Some(Noise::Unsure), _) => self.report.unsure += 1,
            (Some(Noise::Git), _) => {}
        }
        (self.observer)(Event::Kept(entry));
    }
}

/// How the call would fail anyway, in which case the trash is not to blame.
fn ordinary_error(Doomed { spot, stat, .. }: &Doomed) -> Option<Errno> {
    let folder = Stat::of(spot.folder).ok()?;
    let user = rustix::process::geteuid().as_raw();
    let is_sticky =
        folder.mode & STICKY_BIT != 0 && ![folder.owner.0, stat.owner.0].contains(&user);
    let access = rustix::fs::accessat(spot.folder, ".", Access::WRITE_OK, AtFlags::empty());
    access.err().or(is_sticky.then_some(Errno::PERM))
}

/// Git tries to remove each folder that it has taken a file from.
fn has_entries(spot: Spot) -> bool {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = rustix::fs::openat(spot.folder, spot.name, flags, Mode::empty());
    folder.and_then(Dir::new).is_ok_and(|entries| {
        let mut entries = entries.map_while(Result::ok);
        entries.any(|entry| !matches!(entry.file_name().to_bytes(), b"." | b".."))
    })
}
