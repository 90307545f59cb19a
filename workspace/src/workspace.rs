//! One sandbox's changes: each goes to the guard or to the host, one at a time.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use egressd_history::{Kind, Recorder, Report, Stat};
use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Dialer, Mediation, Mounts};
use egressd_supervisor::Call;
use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use crate::covers::{Covers, Translation};
use crate::guard::{Blob, Guard};
use crate::host::{self, Host};
use crate::settler::Settler;
use crate::{Creation, Held, HeldStore, New, Process, Spot};

/// The host may make or remove a file between the look at it and the open.
const MAX_TRIES: usize = 4;

/// What a sandbox has left behind.
#[derive(Default)]
#[non_exhaustive]
pub struct Outcome {
    pub history: Report,
    /// The guarded files that it changed, and that the host did not get.
    pub held: Vec<Held>,
}

/// Is told of changes to the files' content, on the thread of the call that makes them.
pub trait Observer: Send + Sync {
    /// What the sandbox sees at `path` is about to be written, replaced or deleted.
    fn losing(&self, path: &Path);
    /// `path` is about to get other content.
    fn writing(&self, path: &Path);
    /// The file or folder at `from` is about to be renamed.
    fn moving(&self, from: &Path, to: &Path);
    /// A program is about to start, which may read what has been written.
    fn starting(&self);
}

pub(crate) struct Files {
    pub(crate) host: Host,
    pub(crate) guard: Guard,
    pub(crate) covers: Covers,
}

impl Files {
    pub(crate) fn is_showing(&self) -> bool {
        self.guard.is_showing() || !self.covers.is_empty()
    }
}

/// Paths are absolute, and have no symbolic link before their last name. The caller has checked
/// that the sandbox may change them.
pub struct Workspace {
    pub(crate) files: Arc<Mutex<Files>>,
    is_showing: AtomicBool,
    is_unmediated: AtomicBool,
    processes: OnceLock<OwnedFd>,
    settler: Settler,
    observer: OnceLock<Arc<dyn Observer>>,
}

impl Workspace {
    /// `mounts` are those that the sandbox really gets. Touches no file.
    pub fn new(
        layout: &Layout,
        mounts: Mounts,
        (store, run): (HeldStore, &str),
        recorder: Option<Recorder>,
    ) -> Self {
        let files = Files {
            host: Host::new(recorder, mounts, layout.workspace()),
            covers: Covers::new(&store.state),
            guard: Guard::new(layout, store, run),
        };
        Self {
            files: Arc::new(Mutex::new(files)),
            is_showing: AtomicBool::new(false),
            is_unmediated: AtomicBool::new(false),
            processes: OnceLock::new(),
            settler: Settler::default(),
            observer: OnceLock::new(),
        }
    }

    /// Shows the sandbox what earlier runs left held, and returns what could not be shown.
    ///
    /// With no `mediation` the sandbox makes its own changes. The guarded files that exist are
    /// read-only there, and those that it creates are held when it has ended.
    pub fn start(
        &self,
        mediation: Option<Mediation>,
        dialer: &Arc<Dialer>,
    ) -> Vec<(PathBuf, Errno)> {
        self.is_unmediated
            .store(mediation.is_none(), Ordering::Relaxed);
        self.with(
            |Files {
                 host,
                 guard,
                 covers,
             }| match mediation {
                Some(mediation) => {
                    let dialer = mediation.can_mount.then(|| dialer.clone());
                    covers.allow(dialer.clone());
                    guard.start(host, dialer)
                }
                None => {
                    guard.note_absent();
                    Vec::new()
                }
            },
        )
    }

    /// Gives the sandbox a translated copy in place of the file at `path`, which need not exist. Call
    /// this after [`Self::start`], and before any command starts.
    pub fn cover(&self, path: &Path, translation: Box<dyn Translation>) -> std::io::Result<()> {
        self.with(|files| files.covers.add(path, translation))
    }

    /// To be called once nothing can write any more.
    pub fn finish(&self) -> Outcome {
        self.settler.stop();
        let Files {
            host,
            guard,
            covers,
        } = &mut *self.files.lock();
        if self.is_unmediated.swap(false, Ordering::Relaxed) {
            guard.hold_created(host);
        }
        covers.finish(host);
        let held = guard.finish(host);
        let history = host.recorder.take().map(|mut recorder| recorder.finish());
        let mut history = history.unwrap_or_default();
        history.counts.deleted += guard.displaced.drain().count() as u64;
        Outcome { history, held }
    }

    /// A file server knows threads by their ids in the sandbox. The sandbox's first `call`, of any
    /// sort, shows the way to the /proc that has those.
    pub fn find_processes(&self, call: &Call) {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = |root| rustix::fs::openat(root, "proc", flags, rustix::fs::Mode::empty());
        if self.processes.get().is_none()
            && let Ok(proc) = call.root().and_then(open)
        {
            let _ = self.processes.set(proc);
        }
    }

    /// The thread that has this id in the sandbox.
    pub fn process(&self, thread: u32) -> Process<'_> {
        let proc = self.processes.get().map(AsFd::as_fd);
        Process { proc, thread }
    }

    /// It takes one at most.
    pub fn observe(&self, observer: Arc<dyn Observer>) {
        let _ = self.observer.set(observer);
    }

    /// To be called before each exec.
    pub fn before_exec(&self) {
        self.observer.get().inspect(|observer| observer.starting());
    }

    fn announce_write(&self, path: &Path) {
        if let Some(observer) = self.observer.get() {
            observer.losing(path);
            observer.writing(path);
        }
    }

    /// Opens the file that is at `path` for writing, unseen by the [`Observer`].
    pub fn rewrite(&self, path: &Path) -> Result<OwnedFd> {
        let (creation, by) = (Creation { mode: 0, umask: 0 }, self.process(0));
        host::at(path, |spot| {
            self.open_unseen(spot, OFlags::WRONLY, creation, by)
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Files) -> T) -> T {
        let mut files = self.files.lock();
        let outcome = work(&mut files);
        self.is_showing.store(files.is_showing(), Ordering::Release);
        self.settler.follow(&self.files, &files);
        outcome
    }

    /// False if no path has a [stand-in](Self::stand_in).
    pub fn is_showing(&self) -> bool {
        self.is_showing.load(Ordering::Acquire)
    }

    /// The file that the sandbox is to see at `path`, if not the host's.
    pub fn stand_in(&self, path: &Path) -> Option<PathBuf> {
        let Files { guard, covers, .. } = &mut *self.is_showing().then(|| self.files.lock())?;
        covers.stand_in(path).or_else(|| guard.stand_in(path))
    }

    /// Whether a path that ends in `name` may have a stand-in.
    pub(crate) fn may_stand_in(&self, name: &std::ffi::OsStr) -> bool {
        let files = self.is_showing().then(|| self.files.lock());
        files.is_some_and(|files| files.guard.shows_name(name) || files.covers.have_name(name))
    }

    pub(crate) fn is_stand_in(&self, path: &Path) -> bool {
        let files = self.is_showing().then(|| self.files.lock());
        files.is_some_and(|files| files.guard.stores(path) || files.covers.store(path))
    }

    pub(crate) fn seems_deleted(&self, path: &Path) -> bool {
        let mut files = self.files.lock();
        files.guard.seems_deleted(path) || files.covers.seem_deleted(path)
    }

    /// Opens a regular file to change it, or creates one.
    pub fn open(
        &self,
        spot: Spot,
        flags: OFlags,
        creation: Creation,
        by: Process,
    ) -> Result<OwnedFd> {
        self.announce_write(spot.path);
        self.open_unseen(spot, flags, creation, by)
    }

    fn open_unseen(
        &self,
        spot: Spot,
        flags: OFlags,
        creation: Creation,
        by: Process,
    ) -> Result<OwnedFd> {
        self.with(
            |Files {
                 host,
                 guard,
                 covers,
             }| {
                if flags.contains(OFlags::TMPFILE) {
                    return host.open(spot, None, flags, creation, &by);
                }
                covers.settle_beside(host, spot.path);
                if let Some(cover) = covers.at(spot.path) {
                    return cover.open(host, flags);
                }
                guard.make_way(host, spot.path);
                if guard.takes(host, spot.path, false) {
                    return guard.open(host, spot.path, flags, creation, by);
                }
                for _ in 0..MAX_TRIES {
                    let found = spot.look()?;
                    match found {
                        None if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
                        Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => {
                            return Err(Errno::EXIST);
                        }
                        Some(found) if !found.is_file() => return Err(Errno::STALE),
                        _ => {}
                    }
                    match host.open(spot, found.as_ref(), flags, creation, &by) {
                        Err(Errno::EXIST) => {}
                        Err(Errno::NOENT) if found.is_some() => {}
                        outcome => return outcome,
                    }
                }
                Err(Errno::STALE)
            },
        )
    }

    pub fn make(&self, spot: Spot, new: &New, by: Process) -> Result<()> {
        if let New::Node(creation) = *new
            && (creation.mode & libc::S_IFMT == 0
                || FileType::from_raw_mode(creation.mode).is_file())
        {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            return self.open(spot, flags, creation, by).map(drop);
        }
        self.with(
            |Files {
                 host,
                 guard,
                 covers,
             }| {
                if spot.look()?.is_some() {
                    return Err(Errno::EXIST);
                }
                covers.settle_beside(host, spot.path);
                if covers.lie_within(spot.path) && !matches!(new, New::Folder(_)) {
                    return Err(Errno::PERM);
                }
                match (
                    new,
                    guard.takes(host, spot.path, matches!(new, New::SymbolicLink(_))),
                ) {
                    (New::SymbolicLink(target), true) => {
                        guard.put(host, spot.path, &Blob::link(target), by)
                    }
                    // Through a FIFO, the command could feed the host whatever it liked.
                    (New::Node(_), true) => Err(Errno::PERM),
                    (New::Folder(_), _) => host
                        .make(spot, new)
                        .inspect(|()| guard.note_folder(spot.path)),
                    _ => host.make(spot, new),
                }
            },
        )
    }

    /// Gives the name `to` to the open file that is at `from`, or has no name.
    pub fn link(&self, (file, from): (BorrowedFd, &Path), to: Spot, by: Process) -> Result<()> {
        self.with(
            |Files {
                 host,
                 guard,
                 covers,
             }| {
                let stat = Stat::of(file)?;
                if to.look()?.is_some() {
                    return Err(Errno::EXIST);
                }
                if covers.lie_within(from) || covers.lie_within(to.path) {
                    return Err(Errno::XDEV);
                }
                // A second name would be a way to write the host's guarded file, so it gets a copy.
                let is_link = stat.kind == Some(Kind::Link);
                match [from, to.path].map(|path| guard.takes(host, path, is_link)) {
                    _ if stat.is_folder() => Err(Errno::PERM),
                    [false, false] => host.link((file, from), to),
                    [true, _] => {
                        guard.put(host, to.path, &guard.read(from)?.ok_or(Errno::NOENT)?, by)
                    }
                    [false, true] => guard.put(host, to.path, &Blob::of(file)?, by),
                }
            },
        )
    }

    pub fn remove(&self, spot: Spot, is_folder: bool, by: Process) -> Result<()> {
        self.observer
            .get()
            .inspect(|observer| observer.losing(spot.path));
        self.with(
            |Files {
                 host,
                 guard,
                 covers,
             }| {
                covers.settle_beside(host, spot.path);
                let cover = covers.at(spot.path).filter(|_| !is_folder);
                if let Some(outcome) = cover.and_then(|cover| cover.remove(host)) {
                    return outcome;
                }
                guard.make_way(host, spot.path);
                let found = spot.look()?.ok_or(Errno::NOENT)?;
                match (is_folder, found.is_folder()) {
                    (true, false) => Err(Errno::NOTDIR),
                    (false, true) => Err(Errno::ISDIR),
                    _ if guard.has(host, spot.path, &found) => guard.remove(host, spot.path, by),
                    _ => host.remove(spot, &found, &by),
                }
            },
        )
    }

    pub fn rename(&self, from: Spot, to: Spot, flags: RenameFlags, by: Process) -> Result<()> {
        self.announce_write(to.path);
        self.observer
            .get()
            .inspect(|observer| observer.moving(from.path, to.path));
        self.with(
            |Files {
                 host,
                 guard,
                 covers,
             }| {
                guard.make_way(host, from.path);
                guard.make_way(host, to.path);
                let (source, target) = (from.look()?.ok_or(Errno::NOENT)?, to.look()?);
                let is_exchange = flags == RenameFlags::EXCHANGE;
                match target {
                    _ if !is_exchange && !RenameFlags::NOREPLACE.contains(flags) => {
                        return Err(Errno::INVAL);
                    }
                    None if is_exchange => return Err(Errno::NOENT),
                    Some(_) if flags == RenameFlags::NOREPLACE => return Err(Errno::EXIST),
                    Some(target) if target.id == source.id => return Ok(()),
                    _ if source.is_folder() && to.path.starts_with(from.path) => {
                        return Err(Errno::INVAL);
                    }
                    _ if is_exchange => {}
                    Some(target) if target.is_folder() && !source.is_folder() => {
                        return Err(Errno::ISDIR);
                    }
                    Some(target) if source.is_folder() && !target.is_folder() => {
                        return Err(Errno::NOTDIR);
                    }
                    Some(target) if target.is_folder() && host::has_entries(to) => {
                        return Err(Errno::NOTEMPTY);
                    }
                    _ => {}
                }
                match covers.lie_within(from.path) {
                    false if !covers.lie_within(to.path) => {}
                    false if source.is_file() && !is_exchange => {
                        // A login that is a symbolic link is saved where it leads.
                        let real = to
                            .path
                            .canonicalize()
                            .ok()
                            .filter(|it| covers.lie_within(it));
                        let cover = covers.at(real.as_deref().unwrap_or(to.path));
                        let cover = cover.ok_or(Errno::PERM)?;
                        return cover.replace_with(host, (from, &source), &by);
                    }
                    // Not EXDEV, on which `mv` would keep the placeholders and delete the login.
                    _ => return Err(Errno::PERM),
                }
                guard.rename(host, (from, &source), (to, target.as_ref()), flags, by)
            },
        )
    }

    pub fn set_mode(
        &self,
        (file, path): (BorrowedFd, &Path),
        mode: u32,
        by: Process,
    ) -> Result<()> {
        self.with(
            |Files {
                 host,
                 guard,
                 covers,
             }| match guard.has(host, path, &Stat::of(file)?) {
                // Its mode is the owner's business.
                _ if covers.at(path).is_some() => Ok(()),
                true => guard.set_mode(host, path, mode & 0o7777, by),
                false => host.set_mode((file, path), mode & 0o7777),
            },
        )
    }

    pub fn truncate(&self, path: &Path, length: u64, by: Process) -> Result<()> {
        let creation = Creation { mode: 0, umask: 0 };
        let file = host::at(path, |spot| self.open(spot, OFlags::WRONLY, creation, by))?;
        rustix::fs::ftruncate(file, length)
    }

    /// `act` sets the times of the file that it is given.
    pub fn set_times(
        &self,
        (file, path): (BorrowedFd, &Path),
        act: impl FnOnce(BorrowedFd) -> Result<()>,
    ) -> Result<()> {
        self.with(
            |Files {
                 host,
                 guard,
                 covers,
             }| match (
                covers.stand_in(path).or_else(|| guard.stand_in(path)),
                host.recorder_for(path),
            ) {
                (Some(stand_in), _) => act(host::at(&stand_in, host::open_place)?.as_fd()),
                (None, Some(recorder)) => recorder.set_times(file, || act(file)),
                (None, None) => act(file),
            },
        )
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.finish();
    }
}
