//! Guarded files: those that could make the host run code.
//!
//! The sandbox never gets a descriptor that can write the host's own. It writes a *stand-in* in the
//! [`HeldStore`], and from then on sees that in the file's place. Content that the `judge` finds good
//! is copied to the host, and the rest stays held. A delete goes through, since it runs nothing.

mod blob;
mod commits;
mod excludes;
mod git_config;
mod judge;
mod moving;
mod showing;
mod store;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use egressd_file_policy::{GuardedPaths, Role};
use egressd_history::{Kind, Stat, tag};
use egressd_sandbox_launch::Dialer;
use egressd_sandbox_launch::files::Layout;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::actor::Guarded;
use crate::host::{self, Host};
use crate::{Creation, Process};
pub(crate) use blob::Blob;
use commits::Commits;
use excludes::Excludes;
use judge::Judge;
use showing::Shown;
pub use store::{Accepted, HeldFile, HeldStore};

/// With so many stand-ins, another fails with "No space left on device".
const MAX_SHOWN: usize = 10_000;
/// The host's deleted guarded files are remembered up to so much in all.
const MAX_REMEMBERED_BYTES: usize = 64 << 20;

/// A change that a run has left held.
#[derive(Debug)]
#[non_exhaustive]
pub struct Held {
    pub path: PathBuf,
    /// Where the sandbox's version is.
    pub content: PathBuf,
    /// Of a git configuration, the settings that the host lacks.
    pub settings: Vec<String>,
    /// `HEAD` has it, so the host's git takes the host's version for a change.
    pub is_committed: bool,
}

pub(crate) struct Guard {
    paths: GuardedPaths,
    /// egressd's own files, such as the policy.
    own_files: Vec<PathBuf>,
    /// Those of them that git believes it has deleted, in order to write them anew.
    unlinked: HashSet<PathBuf>,
    /// For a sandbox that makes its own changes: what must not be there when it ends.
    absent: Vec<PathBuf>,
    store: HeldStore,
    run: String,
    /// In microseconds since the Unix epoch.
    started: i64,
    judge: Judge,
    shown: BTreeMap<PathBuf, Shown>,
    excludes: Excludes,
    /// What the host had before the sandbox deleted it. It gets that back if the next is held.
    deleted: HashMap<PathBuf, Blob>,
    deleted_bytes: usize,
    made_folders: HashSet<PathBuf>,
    dialer: Option<Arc<Dialer>>,
    presence: Option<File>,
    /// The new files that earlier runs left held, and that this one has destroyed.
    pub(crate) displaced: HashSet<PathBuf>,
}

impl Guard {
    pub(crate) fn new(layout: &Layout, store: HeldStore, run: &str) -> Self {
        let checkout = layout.checkout();
        let lists = store
            .state
            .join("held/commits")
            .join(tag(&checkout.common_folder));
        let commits = Commits::new(checkout, lists, layout.mounts());
        Self {
            paths: GuardedPaths::new(layout),
            own_files: layout.own_files().into(),
            unlinked: HashSet::new(),
            absent: layout
                .reserved()
                .iter()
                .cloned()
                .chain(layout.mounts().guarded().map(Into::into))
                .collect(),
            judge: Judge::new(commits, layout.workspace(), store.folder.join("seen")),
            store,
            run: run.into(),
            started: store::now(),
            shown: BTreeMap::new(),
            excludes: Excludes::new(checkout),
            deleted: HashMap::new(),
            deleted_bytes: 0,
            made_folders: HashSet::new(),
            dialer: None,
            presence: None,
            displaced: HashSet::new(),
        }
    }

    pub(crate) fn is_showing(&self) -> bool {
        !self.shown.is_empty() || self.excludes.is_shown()
    }

    pub(crate) fn stand_in(&self, path: &Path) -> Option<PathBuf> {
        let held = self.shown.get(path).map(|shown| shown.file.content_path());
        held.or_else(|| self.excludes.stand_in(path, &self.store))
    }

    pub(crate) fn shows_name(&self, name: &OsStr) -> bool {
        const MAX_SEARCHED: usize = 64;
        self.shown.len() > MAX_SEARCHED
            || self.excludes.is_shown() && name == "exclude"
            || self.shown.keys().any(|path| path.file_name() == Some(name))
    }

    pub(crate) fn stores(&self, path: &Path) -> bool {
        path.ends_with("content") && path.starts_with(&self.store.folder)
    }

    pub(crate) fn seems_deleted(&self, path: &Path) -> bool {
        self.unlinked.contains(path)
    }

    fn role(&self, host: &Host, path: &Path, is_link: bool) -> Option<Role> {
        self.paths
            .role(path, is_link)
            .filter(|_| host.mounts.writes_through(path))
    }

    /// Whether a new file or link at `path` is the guard's business. Every change asks this first.
    pub(crate) fn takes(&mut self, host: &Host, path: &Path, is_link: bool) -> bool {
        // If this fails, the sandbox's commits may count as old in a later run.
        let _ = self.judge.commits.before_change(path, &host.mounts);
        self.shown.contains_key(path) || self.role(host, path, is_link).is_some()
    }

    /// The same for what is `found` there.
    pub(crate) fn has(&mut self, host: &Host, path: &Path, found: &Stat) -> bool {
        let is_link = found.kind == Some(Kind::Link);
        self.takes(host, path, is_link) && (is_link || found.is_file())
    }

    pub(crate) fn note_folder(&mut self, path: &Path) {
        if self.paths.is_near(path)
            && !self.paths.is_in_git(path)
            && self.made_folders.len() < MAX_SHOWN
        {
            self.made_folders.insert(path.into());
        }
    }

    /// What the sandbox sees at `path`.
    pub(crate) fn read(&self, path: &Path) -> Result<Option<Blob>> {
        Blob::read(self.stand_in(path).as_deref().unwrap_or(path))
    }

    /// What the host has at `path`.
    fn read_host(&mut self, path: &Path) -> Result<Option<Blob>> {
        let found = Blob::read(path)?;
        let role = self.paths.role(path, true).unwrap_or(Role::Plain);
        self.judge.note(path, role, found.as_ref());
        Ok(found)
    }

    fn check_own_file(&self, path: &Path, by: Process, refusal: Errno) -> Result<bool> {
        match self
            .own_files
            .iter()
            .any(|own| own.as_os_str().eq_ignore_ascii_case(path))
        {
            true if !by.runs_git() => Err(refusal),
            is_own => Ok(is_own),
        }
    }

    fn actor(&self, path: &Path) -> Guarded {
        let is_routine = self.paths.role(path, false).is_some_and(Role::is_routine);
        Guarded { is_routine }
    }

    pub(crate) fn open(
        &mut self,
        host: &mut Host,
        path: &Path,
        flags: OFlags,
        creation: Creation,
        by: Process,
    ) -> Result<OwnedFd> {
        self.check_own_file(path, by, Errno::ROFS)?;
        self.catch_up(host, path);
        let found = match self.shown.contains_key(path) {
            _ if self.unlinked.remove(path) => None,
            true => Some(None),
            false => self.read_host(path)?.map(Some),
        };
        let how =
            flags.difference(OFlags::CREATE | OFlags::EXCL) | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let open = |path: &Path, how, mode| rustix::fs::open(path, how, Mode::from_raw_mode(mode));
        match found {
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => Err(Errno::EXIST),
            None if !flags.contains(OFlags::CREATE) => Err(Errno::NOENT),
            Some(None) => open(&self.claim(host, path)?, how, 0),
            Some(Some(blob)) => {
                rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?;
                self.hold(host, path, |file| {
                    file.set_content(&blob)
                        .and_then(|()| open(&file.content_path(), how, 0))
                })
            }
            None => self.hold(host, path, |file| {
                let new = open(
                    &file.content_path(),
                    how | OFlags::CREATE | OFlags::EXCL,
                    0o600,
                )?;
                rustix::fs::fchmod(&new, Mode::from_raw_mode(creation.mode() & 0o777)).map(|()| new)
            }),
        }
    }

    /// Puts a whole file or link at `path`, guarded or not, in place of whatever is there.
    pub(crate) fn put(
        &mut self,
        host: &mut Host,
        path: &Path,
        blob: &Blob,
        by: Process,
    ) -> Result<()> {
        let is_own = self.check_own_file(path, by, Errno::BUSY)?;
        self.catch_up(host, path);
        let Some(role) = self.role(host, path, blob.mode.is_none()) else {
            self.drop_stand_in(host, path);
            return blob.replace(host, path, &by);
        };
        let base = self
            .read_host(path)?
            .or_else(|| self.deleted.get(path).cloned());
        let good = (!is_own)
            .then(|| {
                self.judge.good_part(
                    (path, role),
                    base.as_ref(),
                    blob,
                    (&self.paths, &host.mounts),
                )
            })
            .flatten();
        if good.as_ref() == Some(blob) {
            self.drop_stand_in(host, path);
            self.deleted_bytes -= self.deleted.remove(path).map_or(0, |blob| blob.bytes.len());
            return blob.replace(host, path, &self.actor(path));
        }
        self.hold(host, path, |file| file.set_content(blob))?;
        self.publish(host, path);
        Ok(())
    }

    pub(crate) fn remove(&mut self, host: &mut Host, path: &Path, by: Process) -> Result<()> {
        let is_own = self.check_own_file(path, by, Errno::BUSY)?;
        self.catch_up(host, path);
        // Without its policy, the next run would have fewer rules.
        if is_own {
            self.unlinked.insert(path.into());
        } else if !blob::is_placeholder(&Stat::find(path)?.ok_or(Errno::NOENT)?) {
            self.remember(path);
            let is_routine = egressd_history::Actor::is_git(&by) && self.paths.is_in_git(path);
            host::at(path, |spot| {
                host.remove(
                    spot,
                    &spot.look()?.ok_or(Errno::NOENT)?,
                    &Guarded { is_routine },
                )
            })?;
        }
        self.drop_stand_in(host, path);
        Ok(())
    }

    /// For a file that the host is about to lose.
    fn remember(&mut self, path: &Path) {
        if let Ok(Some(blob)) = self.read_host(path)
            && self.deleted_bytes + blob.bytes.len() <= MAX_REMEMBERED_BYTES
        {
            self.deleted_bytes += blob.bytes.len();
            let earlier = self.deleted.insert(path.into(), blob);
            self.deleted_bytes -= earlier.map_or(0, |blob| blob.bytes.len());
        }
    }

    pub(crate) fn set_mode(
        &mut self,
        host: &mut Host,
        path: &Path,
        mode: u32,
        by: Process,
    ) -> Result<()> {
        self.check_own_file(path, by, Errno::ROFS)?;
        self.catch_up(host, path);
        let found =
            Stat::find(self.stand_in(path).as_deref().unwrap_or(path))?.ok_or(Errno::NOENT)?;
        let mode = mode & 0o777;
        if !found.is_file() {
            Err(Errno::OPNOTSUPP)
        } else if found.mode == mode {
            Ok(())
        } else if self.shown.contains_key(path) {
            rustix::fs::chmod(self.claim(host, path)?, Mode::from_raw_mode(mode))
        } else {
            let blob = self.read_host(path)?.ok_or(Errno::NOENT)?;
            self.hold(host, path, |file| {
                file.set_content(&Blob {
                    mode: Some(mode),
                    ..blob
                })
            })
        }
    }
}
