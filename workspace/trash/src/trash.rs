//! One sandbox's trash: which deletes and renames concern it.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use egressd_sandbox_launch::Mounts;
use egressd_supervisor::Call;
use parking_lot::Mutex;
use rustix::fs::{Mode, RenameFlags};
use rustix::io::Errno;

use crate::keeper::{Doomed, Halt, Keeper, Observer};
use crate::stat::{self, FOLDER, Stat, Time, open_folder};
use crate::writer::Pace;
use crate::{Cause, Event, Noise, Report, Store};

type Result<T, E = Errno> = std::result::Result<T, E>;

const OVERLAYFS_SUPER_MAGIC: u32 = 0x794C_7630;

pub struct Settings {
    pub store: Store,
    /// The id of the run or the session.
    pub run: String,
    /// What is born later is the run's own. Files are stamped by a clock that is a few
    /// milliseconds slow, so this should be that much before the command starts.
    pub started: SystemTime,
    /// With no symbolic link in its path.
    pub workspace: PathBuf,
    /// Nothing is kept from where these do not let the sandbox write.
    pub mounts: Mounts,
    /// Paths that the sandbox must not create, not by way of a restore either.
    pub reserved: Vec<PathBuf>,
    pub max_age: Duration,
    /// In bytes, for all the runs of this workspace.
    pub max_size: u64,
    /// Globs, relative to the workspace. Each covers what is in a folder, and `keep` wins.
    pub exclude: Vec<String>,
    pub keep: Vec<String>,
    /// Whether a delete fails when its file cannot be kept.
    pub refuses_when_full: bool,
}

/// Touches no file until the first delete.
pub struct Trash {
    rules: Arc<Rules>,
    observer: Observer,
    keeper: OnceLock<Mutex<Keeper>>,
}

/// What does not change during a run.
pub(crate) struct Rules {
    pub(crate) settings: Settings,
    pub(crate) started: Time,
    is_overlay: OnceLock<bool>,
    /// The /proc in which threads have the numbers that they are known by, if not this process's.
    processes: OnceLock<OwnedFd>,
}

/// A name in a folder as the sandbox sees it.
#[derive(Clone, Copy)]
pub(crate) struct Spot<'a> {
    pub(crate) folder: BorrowedFd<'a>,
    pub(crate) name: &'a OsStr,
    pub(crate) has_trailing_slash: bool,
}

/// A call that may take a name away.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    Delete { spot: Spot<'a>, is_rmdir: bool },
    Rename([Spot<'a>; 2], RenameFlags),
}

/// What a change does to files that may be older than the run.
#[derive(Default)]
struct Effects<'a> {
    doomed: Option<Doomed<'a>>,
    moves: Vec<(Spot<'a>, Stat, Spot<'a>)>,
}

impl Rules {
    /// Overlayfs gives a file a new birth when it is first changed.
    pub(crate) fn has_stable_births(&self) -> bool {
        !self.is_overlay.get_or_init(|| {
            rustix::fs::statfs(&self.settings.workspace)
                .is_ok_and(|found| found.f_type as u32 == OVERLAYFS_SUPER_MAGIC)
        })
    }

    /// Whether it is git at its own housekeeping. `git clean` removes whole repositories, which is none.
    pub(crate) fn is_git(&self, thread: u32) -> bool {
        let program = match self.processes.get() {
            Some(proc) => rustix::fs::readlinkat(proc, format!("{thread}/exe"), Vec::new()),
            None => rustix::fs::readlink(format!("/proc/{thread}/exe"), Vec::new()),
        };
        program.is_ok_and(|path| {
            let name = path.as_bytes().rsplit(|&byte| byte == b'/').next();
            name.is_some_and(|name| name == b"git" || name.starts_with(b"git-"))
        }) && !self.is_cleaning(thread)
    }

    fn is_cleaning(&self, thread: u32) -> bool {
        let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::CLOEXEC;
        let file = match self.processes.get() {
            Some(proc) => {
                rustix::fs::openat(proc, format!("{thread}/cmdline"), flags, Mode::empty())
            }
            None => rustix::fs::open(format!("/proc/{thread}/cmdline"), flags, Mode::empty()),
        };
        let mut line = [0; 4096];
        let length = file
            .and_then(|file| rustix::io::read(file, &mut line))
            .unwrap_or(0);
        let words: Vec<_> = line[..length].split(|&byte| byte == 0).collect();
        let is_verb =
            |pair: &&[&[u8]]| !pair[1].starts_with(b"-") && !matches!(pair[0], b"-C" | b"-c");
        words
            .windows(2)
            .find(is_verb)
            .is_some_and(|pair| pair[1] == b"clean")
    }

    fn is_new(&self, stat: &Stat) -> bool {
        stat.id.born.is_some_and(|born| born >= self.started) && self.has_stable_births()
    }

    /// For a file that is not known to be new.
    pub(crate) fn doubt(&self, stat: &Stat) -> Option<Noise> {
        let mut times = stat.id.born.into_iter().chain([stat.modified]);
        (times.all(|time| time >= self.started)).then_some(Noise::Unsure)
    }
}

impl Trash {
    /// `observer` must not block.
    pub fn new(settings: Settings, observer: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self {
            rules: Arc::new(Rules {
                started: stat::time_of(settings.started),
                settings,
                is_overlay: OnceLock::new(),
                processes: OnceLock::new(),
            }),
            observer: Arc::new(observer),
            keeper: OnceLock::new(),
        }
    }

    /// A file server knows threads by their numbers in the sandbox. The sandbox's first `call`, of
    /// any sort, shows the way to the /proc that has those.
    pub fn find_processes(&self, call: &Call) {
        let open = |root| rustix::fs::openat(root, "proc", FOLDER, Mode::empty());
        if self.rules.processes.get().is_none()
            && let Ok(proc) = call.root().and_then(open)
        {
            let _ = self.rules.processes.set(proc);
        }
    }

    /// For a file server that deletes on behalf of `thread`: keeps what is at `path` in the
    /// workspace, and then calls `delete`.
    pub fn delete<T>(
        &self,
        path: &Path,
        is_rmdir: bool,
        thread: u32,
        delete: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let folder = self.folder_of(path)?;
        let spot = Spot::last_of(path, folder.as_fd());
        self.around(Change::Delete { spot, is_rmdir }, thread, delete)
    }

    /// As [`Self::delete`], for a rename.
    pub fn rename<T>(
        &self,
        from: &Path,
        to: &Path,
        flags: RenameFlags,
        thread: u32,
        rename: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (source, target) = (self.folder_of(from)?, self.folder_of(to)?);
        let spots = [
            Spot::last_of(from, source.as_fd()),
            Spot::last_of(to, target.as_fd()),
        ];
        self.around(Change::Rename(spots, flags), thread, rename)
    }

    /// To be called once the sandbox has ended.
    pub fn finish(&self) -> Report {
        let report = self.keeper.get().map(|keeper| keeper.lock().finish());
        self.rules.settings.store.expire();
        report.unwrap_or_default()
    }

    fn folder_of(&self, path: &Path) -> Result<OwnedFd> {
        let parent = path.parent().ok_or(Errno::BUSY)?;
        open_folder(&self.rules.settings.workspace.join(parent))
    }

    fn around<T>(&self, change: Change, thread: u32, act: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(effects) = self.effects(change)? else {
            return act();
        };
        let mut keeper = self.keeper().lock();
        if let Err(Halt::Refuse(errno) | Halt::CannotKeep(errno)) =
            effects.apply(&mut keeper, thread, Pace::Patient)
        {
            return Err(errno);
        }
        let outcome = act();
        keeper.review(|_| true);
        outcome
    }

    /// Gets ready for a call that the kernel is about to carry out. True if a [`Self::review`] is due.
    pub(crate) fn prepare(&self, change: Change, thread: u32, pace: Pace) -> Result<bool, Halt> {
        let Some(effects) = self.effects(change).map_err(Halt::Refuse)? else {
            return Ok(false);
        };
        let mut keeper = self.keeper().lock();
        // A thread that makes a new call is done with its last.
        keeper.review(|earlier| earlier == thread || has_ended(earlier));
        effects.apply(&mut keeper, thread, pace)?;
        Ok(keeper.is_waiting())
    }

    /// Looks at how the calls that were let through have turned out.
    pub(crate) fn review(&self) {
        self.keeper().lock().review(has_ended);
    }

    /// Counts a call that could not be looked into.
    pub(crate) fn note_unseen(&self, error: Errno) {
        self.keeper().lock().note_unseen(error);
    }

    fn keeper(&self) -> &Mutex<Keeper> {
        self.keeper
            .get_or_init(|| Mutex::new(Keeper::new(self.rules.clone(), self.observer.clone())))
    }

    /// `None` if the change concerns only the run's own files, or is certain to fail.
    fn effects<'a>(&self, change: Change<'a>) -> Result<Option<Effects<'a>>> {
        let is_old = |stat: &Stat| stat.kind.is_some() && !self.rules.is_new(stat);
        let mut effects = Effects::default();
        match change {
            Change::Delete { spot, is_rmdir } => {
                let stat = spot.look()?;
                let stat = stat.filter(|stat| stat.is_folder() == is_rmdir && is_old(stat));
                effects.doomed = stat.map(|stat| Doomed::new(spot, stat, Cause::Deleted));
            }
            Change::Rename([from, to], flags) => {
                let Some(source) = from.look()? else {
                    return Ok(None);
                };
                let target = to.look()?;
                if target.is_some_and(|target| target.id == source.id) {
                    return Ok(None);
                }
                effects
                    .moves
                    .extend(is_old(&source).then_some((from, source, to)));
                match target {
                    Some(_) if flags.contains(RenameFlags::NOREPLACE) => return Ok(None),
                    Some(target) if !is_old(&target) => {}
                    Some(target) if flags.contains(RenameFlags::EXCHANGE) => {
                        effects.moves.push((to, target, from));
                    }
                    Some(target) if target.is_folder() == source.is_folder() => {
                        effects.doomed = Some(Doomed::new(to, target, Cause::Replaced));
                    }
                    _ => {}
                }
                if !effects.is_empty() && Stat::of(from.folder)?.mount != Stat::of(to.folder)?.mount
                {
                    return Ok(None);
                }
            }
        }
        Ok(Some(effects).filter(|effects| !effects.is_empty()))
    }
}

impl Effects<'_> {
    fn is_empty(&self) -> bool {
        self.doomed.is_none() && self.moves.is_empty()
    }

    fn apply(&self, keeper: &mut Keeper, thread: u32, pace: Pace) -> Result<(), Halt> {
        if let Some(doomed) = &self.doomed {
            keeper.keep(doomed, thread, pace)?;
        }
        keeper.note_moves(&self.moves);
        Ok(())
    }
}

impl<'a> Spot<'a> {
    fn last_of(path: &'a Path, folder: BorrowedFd<'a>) -> Self {
        Self {
            folder,
            name: path.file_name().unwrap_or_default(),
            has_trailing_slash: false,
        }
    }

    /// `None` if there is nothing here that a call could take away.
    fn look(self) -> Result<Option<Stat>> {
        if matches!(self.name.as_encoded_bytes(), b"" | b"." | b"..") {
            return Ok(None);
        }
        match Stat::at(self.folder, self.name) {
            Ok(stat) => Ok(Some(stat).filter(|stat| stat.is_folder() || !self.has_trailing_slash)),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn has_ended(thread: u32) -> bool {
    rustix::fs::stat(format!("/proc/{thread}")).is_err_and(|error| error == Errno::NOENT)
}
