//! The operations that change files. Each is written to the journal, and then carried out by `act`.
//!
//! Paths are absolute, and have no symbolic link before their last name.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::io::Result;

use crate::format::{Origin, State};
use crate::keeper::{Keeper, Operation};
use crate::open_files::OpenFiles;
use crate::stat::Stat;
use crate::{Cause, Event, Kind, Report, Store};

/// A file that is written again and again gets a new version at most this often.
const BURST: Duration = Duration::from_secs(2);
/// Further names of one file are not followed.
const MAX_OTHER_NAMES: usize = 8;

pub struct Settings {
    pub store: Store,
    /// The id of the run or the session.
    pub run: String,
    pub origin: Origin,
    /// With no symbolic link in its path.
    pub workspace: PathBuf,
    pub max_age: Duration,
    /// In bytes, for all the runs of this workspace.
    pub max_size: u64,
    /// Globs, relative to the workspace. Each covers what is in a folder, and `keep` wins.
    pub exclude: Vec<String>,
    pub keep: Vec<String>,
    /// Whether a change fails when what it destroys cannot be kept.
    pub refuses_when_full: bool,
}

/// What the maker of a change knows about it. It is asked only where the answer matters.
pub trait Actor {
    /// Whether it is git at its own housekeeping.
    fn is_git(&self) -> bool {
        false
    }

    /// Whether the file holds the user's settings, whatever its name suggests.
    fn is_setting(&self) -> bool {
        false
    }
}

impl Actor for () {}

/// Touches no file until the first change.
pub struct Recorder {
    pub(crate) keeper: Keeper,
    open_files: OpenFiles,
}

impl Recorder {
    /// `observer` must not block.
    pub fn new(settings: Settings, observer: impl Fn(Event) + Send + 'static) -> Self {
        Self {
            keeper: Keeper::new(settings, Box::new(observer)),
            open_files: OpenFiles::default(),
        }
    }

    /// Opens the file at `path` for writing. `found` is what is there, and `mode` is for a new one.
    pub fn open(
        &mut self,
        path: &Path,
        found: Option<&Stat>,
        mode: u32,
        actor: &dyn Actor,
        act: impl FnOnce() -> Result<OwnedFd>,
    ) -> Result<OwnedFd> {
        let names = self.names_of(path, found);
        let Some(first) = names.first() else {
            return act();
        };
        self.catch_up();
        if let Some(stat) = found
            && let known = self.keeper.identify(stat)
            && (known.is_open || known.is_own && !known.is_stored && known.since.elapsed() < BURST)
        {
            let file = act()?;
            self.open_files.follow(&mut self.keeper, file.as_fd(), None);
            return Ok(file);
        }
        // Otherwise an earlier change relies on this one to tell what became of the content.
        let is_untouched = found.is_some_and(|stat| self.keeper.identify(stat).last_seen == 0);
        let mut operation = Operation::new(actor);
        let before = found.map(|stat| {
            self.keeper
                .save(&mut operation, first, stat, Cause::Overwritten)
        });
        let before = before.transpose()?;
        let after = self
            .keeper
            .new_state(Kind::File, found.map_or(mode, |stat| stat.mode));
        for name in &names {
            operation.change(name, before.clone(), Some(after.clone()));
        }
        let (file, done) = self.keeper.carry_out(operation, act)?;
        if let Ok(stat) = Stat::of(&file) {
            let known = self.keeper.claim(found, &stat, after.version);
            known.is_noise = done.is_noise;
            let opening = found.filter(|_| is_untouched).map(|old| (*old, done));
            self.open_files
                .follow(&mut self.keeper, file.as_fd(), opening);
        }
        Ok(file)
    }

    /// Deletes what is at `path`. If that is a folder, it is empty.
    pub fn remove<T>(
        &mut self,
        path: &Path,
        stat: &Stat,
        actor: &dyn Actor,
        act: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if stat.kind.is_none() || self.keeper.excludes(path, stat.is_folder()) {
            return act();
        }
        self.catch_up();
        let mut operation = Operation::new(actor);
        let before = self
            .keeper
            .save(&mut operation, path, stat, Cause::Deleted)?;
        operation.change(path, Some(before), None);
        let (outcome, _) = self.keeper.carry_out(operation, act)?;
        self.keeper.forget(stat);
        Ok(outcome)
    }

    /// Makes a folder, a FIFO, or a symbolic link to `target`.
    pub fn make(
        &mut self,
        path: &Path,
        (kind, mode): (Kind, u32),
        target: &Path,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.keeper.excludes(path, kind == Kind::Folder) {
            return act();
        }
        let mut operation = Operation::new(&());
        let after = State {
            target: target.into(),
            ..self.keeper.new_state(kind, mode)
        };
        let version = after.version;
        operation.change(path, None, Some(after));
        self.keeper.carry_out(operation, act)?;
        if let Ok(Some(stat)) = Stat::find(path) {
            self.keeper.claim(None, &stat, version);
        }
        Ok(())
    }

    /// Gives the name `to` to the file at `from`, which keeps that name too.
    pub fn link(
        &mut self,
        (from, file): (&Path, BorrowedFd),
        to: &Path,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let stat = &Stat::of(file)?;
        let is_followed = [from, to].map(|path| !self.keeper.excludes(path, false));
        if stat.kind.is_none() || is_followed == [false; 2] {
            return act();
        }
        self.catch_up();
        // One that had no name is still open in its maker, who may write more.
        if stat.links == 0 && stat.is_file() && is_followed[1] {
            self.keeper.identify(stat).is_own = true;
            self.open_files.watch(&mut self.keeper, (file, stat), None);
        }
        let mut operation = Operation::new(&());
        if is_followed[1] {
            operation.change(to, None, Some(self.keeper.state(from, stat)));
        }
        self.keeper.carry_out(operation, act)?;
        let names = &mut self.keeper.identify(stat).names;
        for path in [from, to] {
            if names.len() < MAX_OTHER_NAMES && !names.iter().any(|name| name == path) {
                names.push(path.into());
            }
        }
        Ok(())
    }

    /// Puts the file at `draft`, which is not the run's to record, in place of whatever is at `path`.
    pub fn replace(
        &mut self,
        draft: &Path,
        path: &Path,
        actor: &dyn Actor,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (Some(stat), false) = (Stat::find(draft)?, self.keeper.excludes(path, false)) else {
            return act();
        };
        let mut operation = Operation::new(actor);
        let before = Stat::find(path)?.filter(|old| old.kind.is_some());
        let before = before.map(|old| {
            self.keeper
                .save(&mut operation, path, &old, Cause::Replaced)
        });
        let before = before.transpose()?;
        let after = self.keeper.state(draft, &stat);
        self.keeper.identify(&stat).is_own = true;
        self.keeper.pack(&stat, || crate::stat::open_to_read(draft));
        operation.change(path, before, Some(after));
        self.keeper.carry_out(operation, act).map(drop)
    }

    pub fn set_mode(
        &mut self,
        path: &Path,
        stat: &Stat,
        mode: u32,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if stat.kind.is_none() || stat.mode == mode {
            return act();
        }
        self.catch_up();
        let mut operation = Operation::new(&());
        for name in self.names_of(path, Some(stat)) {
            let before = self.keeper.state(&name, stat);
            if !self.keeper.identify(stat).is_own {
                operation.destroys(&name);
            }
            operation.change(&name, Some(before.clone()), Some(State { mode, ..before }));
        }
        self.keeper.carry_out(operation, act).map(drop)
    }

    /// A file's times are not history, but they are how its content is recognised.
    pub fn set_times(&mut self, file: BorrowedFd, act: impl FnOnce() -> Result<()>) -> Result<()> {
        self.catch_up();
        let before = Stat::of(file)?;
        act()?;
        self.keeper.retime(&before, &Stat::of(file)?);
        Ok(())
    }

    /// This run's folder in the store, for what else must last as long.
    pub fn folder(&mut self) -> std::io::Result<PathBuf> {
        self.keeper.keep_folder()
    }

    /// Whether a change has been refused, for the trash's sake, since this was last asked.
    pub fn take_refusal(&mut self) -> bool {
        std::mem::take(&mut self.keeper.has_refused)
    }

    /// Readable when a file that was open for writing has been closed. Call [`Self::catch_up`] then.
    pub fn closes(&self) -> Option<BorrowedFd<'_>> {
        self.open_files.events()
    }

    /// Notes what has been written. From then on, a change to such a file is someone else's.
    pub fn catch_up(&mut self) {
        self.open_files.catch_up(&mut self.keeper);
    }

    /// While a file is open, this is due a few times a second. After a kill, it tells the run's
    /// last writes from later ones.
    pub fn show_life(&mut self) {
        if !self.open_files.is_empty() {
            self.keeper.touch(Instant::now());
        }
    }

    /// To be called once nothing can write any more.
    pub fn finish(&mut self) -> Report {
        self.open_files.close_all(&mut self.keeper);
        self.keeper.finish()
    }

    /// The names under which a change to this file is recorded.
    fn names_of(&mut self, path: &Path, found: Option<&Stat>) -> Vec<PathBuf> {
        let mut names = vec![path.to_owned()];
        if let Some(stat) = found.filter(|stat| stat.links > 1 && stat.is_file()) {
            let is_other = |name: &&PathBuf| {
                *name != path && matches!(Stat::find(name), Ok(Some(other)) if other.id == stat.id)
            };
            names.extend(
                self.keeper
                    .other_names(stat)
                    .iter()
                    .filter(is_other)
                    .cloned(),
            );
        }
        names.retain(|name| {
            !self
                .keeper
                .excludes(name, found.is_some_and(Stat::is_folder))
        });
        names
    }
}
