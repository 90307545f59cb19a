//! The life of a stand-in: shown to the sandbox, copied to the host if it is good, and withdrawn
//! when the user changes the host's file.
//!
//! One that is good stays in place until the run ends, since git takes a file whose inode changes
//! for one that has been edited.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use egressd_history::{Identity, Stat, Time};
use egressd_sandbox_launch::Dialer;
use rustix::fs::{Access, AtFlags, CWD, Mode};
use rustix::io::{Errno, Result};

use super::blob::{self, Blob};
use super::{Guard, Held, HeldFile, MAX_SHOWN};
use crate::host::{self, Host, errno};

const MAX_LISTED_AT_ONCE: usize = 64;

/// Changes whenever a file does.
pub(super) type Stamp = Option<(Identity, u64, Time, u32)>;

pub(super) fn stamp(path: &Path) -> Stamp {
    let found = Stat::find(path).ok()??;
    Some((found.id, found.size, found.modified, found.mode))
}

pub(super) struct Shown {
    pub(super) file: HeldFile,
    /// Of the host's file, as the guard left it.
    host: Stamp,
    /// Of the stand-in: at the last look, and when it was last judged.
    seen: Stamp,
    judged: Stamp,
    is_this_runs: bool,
}

impl Guard {
    pub(crate) fn start(
        &mut self,
        host: &mut Host,
        dialer: Option<Arc<Dialer>>,
    ) -> Vec<(PathBuf, Errno)> {
        self.dialer = dialer;
        let files = self.store.list().into_iter();
        let unseen = files
            .filter_map(|file| Some((file.path.clone(), self.show(host, file).err()?)))
            .collect();
        self.list_placeholders(host);
        unseen
    }

    /// The commands of a session share an id.
    fn is_own_change(&self, file: &HeldFile) -> bool {
        file.run == self.run && file.time >= self.started
    }

    /// Makes a stand-in for `path`, which `fill` gives its content.
    pub(super) fn hold<T>(
        &mut self,
        host: &mut Host,
        path: &Path,
        fill: impl FnOnce(&HeldFile) -> Result<T>,
    ) -> Result<T> {
        if self.shown.len() >= MAX_SHOWN && !self.shown.contains_key(path) {
            return Err(Errno::NOSPC);
        }
        let mut base = self.read_host(path)?;
        if Stat::find(path)?.is_none() {
            rustix::fs::accessat(
                CWD,
                path.parent().ok_or(Errno::BUSY)?,
                Access::WRITE_OK,
                AtFlags::EACCESS,
            )?;
            // Git and editors replace a file by deleting it first.
            if let Some(deleted) = self.deleted.remove(path) {
                self.deleted_bytes -= deleted.bytes.len();
                deleted.replace(host, path, &self.actor(path))?;
                base = Some(deleted);
            }
        }
        if let Some(earlier) = self.store.find(path) {
            self.keep(host, &earlier, false);
        }
        self.withdraw(host, path);
        let file = self.store.create(path, &self.run)?;
        let outcome = file.set_base(base.as_ref()).and_then(|()| fill(&file));
        let shown =
            outcome.and_then(|outcome| self.mount(host, file.clone(), true).map(|()| outcome));
        // With more, the next round lists them all at once.
        if self.shown.len() <= MAX_LISTED_AT_ONCE {
            self.list_placeholders(host);
        }
        shown.inspect_err(|_| {
            file.remove();
            blob::remove_placeholder(path);
        })
    }

    /// Gives the history a held change that is about to be changed, or with `is_last` to end.
    fn keep(&mut self, host: &mut Host, file: &HeldFile, is_last: bool) {
        let is_own = self.is_own_change(file);
        if (is_last || !is_own)
            && file.differs()
            && let Some(recorder) = host.recorder_for(&file.path)
            && let Ok(folder) = recorder.folder()
            && file.copy_to(&folder, is_own).is_ok()
            // The history counts a change to a file that the host has.
            && !is_own
            && file.base() == Ok(None)
        {
            self.displaced.insert(file.path.clone());
        }
    }

    /// Marks a stand-in as changed by this run, and gives its path.
    pub(super) fn claim(&mut self, host: &mut Host, path: &Path) -> Result<PathBuf> {
        // Read anew, since another run may have changed it.
        let earlier = (self.store.find(path)).filter(|file| !self.is_own_change(file));
        earlier.iter().for_each(|file| self.keep(host, file, false));
        let shown = self.shown.get_mut(path).ok_or(Errno::NOENT)?;
        if !std::mem::replace(&mut shown.is_this_runs, true) || earlier.is_some() {
            shown.file.claim(&self.run)?;
        }
        // A write within the same tick of the clock would leave the stamp as it is.
        (shown.seen, shown.judged) = (None, None);
        Ok(shown.file.content_path())
    }

    /// Shows what is in the store, if it still applies to the host's file.
    fn show(&mut self, host: &Host, file: HeldFile) -> Result<()> {
        let (path, is_this_runs) = (file.path.clone(), self.is_own_change(&file));
        if file.is_orphaned || self.role(host, &path, true).is_none() {
            return Ok(());
        }
        if !file.differs() {
            file.remove();
            blob::remove_placeholder(&path);
            return Ok(());
        }
        let Ok(Some((base, content))) = file.rebased() else {
            return Ok(());
        };
        self.read_host(&path)?;
        if base != file.base()? {
            file.set_content(&content)?;
            file.set_base(base.as_ref())?;
        }
        let folders: Vec<_> = path.ancestors().skip(1).take(file.folders).collect();
        for folder in folders.into_iter().rev() {
            let _ = host::at(folder, |spot| {
                rustix::fs::mkdirat(spot.folder, spot.name, Mode::from_raw_mode(0o777))
            });
        }
        match self.mount(host, file, is_this_runs) {
            // The user has removed its folder.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(()),
            outcome => outcome,
        }
    }

    fn mount(&mut self, host: &Host, file: HeldFile, is_this_runs: bool) -> Result<()> {
        if self.presence.is_none() {
            let lock = self.store.lock().map_err(errno)?;
            lock.lock_shared().map_err(errno)?;
            self.presence = Some(lock);
        }
        let (path, content) = (file.path.clone(), file.content_path());
        if Stat::find(&path)?.is_none() {
            blob::make_placeholder(&path)?;
        }
        if let (Some(dialer), Ok(source)) = (
            self.dialer_for(host, &path),
            content.strip_prefix(&self.store.state),
        ) {
            dialer.show(&path, source).map_err(errno)?;
        }
        let shown = Shown {
            host: stamp(&path),
            seen: None,
            judged: None,
            is_this_runs,
            file,
        };
        self.shown.insert(path, shown);
        Ok(())
    }

    /// A watched folder's server finds the stand-ins by itself.
    pub(super) fn dialer_for(&self, host: &Host, path: &Path) -> Option<&Dialer> {
        self.dialer
            .as_deref()
            .filter(|_| host.mounts.is_mediated(path))
    }

    fn withdraw(&mut self, host: &Host, path: &Path) -> Option<Shown> {
        let shown = self.shown.remove(path)?;
        // The mount has come off already if the host has replaced the file.
        let _ = self
            .dialer_for(host, path)
            .map(|dialer| dialer.withdraw(path));
        Some(shown)
    }

    /// Ends the stand-in for `path`, if it has one.
    pub(super) fn drop_stand_in(&mut self, host: &mut Host, path: &Path) {
        if let Some(shown) = self.withdraw(host, path) {
            self.keep(host, &shown.file, true);
            shown.file.remove();
        }
        blob::remove_placeholder(path);
    }

    /// Takes in what the user, or another run, has done to `path` or its stand-in meanwhile.
    pub(super) fn catch_up(&mut self, host: &Host, path: &Path) {
        let is_current = match self.shown.get(path) {
            Some(shown) => shown.host == stamp(path) && stamp(&shown.file.content_path()).is_some(),
            None => !Stat::find(path)
                .is_ok_and(|found| found.is_some_and(|it| blob::is_placeholder(&it))),
        };
        if !is_current {
            self.withdraw(host, path);
            match self.store.find(path) {
                Some(file) => _ = self.show(host, file),
                None => _ = blob::remove_placeholder(path),
            }
        }
    }

    /// Gives the host what is good of the stand-in for `path`.
    pub(super) fn publish(&mut self, host: &mut Host, path: &Path) {
        let Some(shown) = self.shown.get_mut(path) else {
            return;
        };
        shown.judged = stamp(&shown.file.content_path());
        let (file, expected) = (shown.file.clone(), shown.host);
        let (Ok(base), Ok(Some(content))) = (file.base(), file.content()) else {
            return;
        };
        let role = self.role(host, path, true).filter(|_| {
            base.as_ref() != Some(&content) && !self.own_files.iter().any(|own| own == path)
        });
        let good = role.and_then(|role| {
            self.judge.good_part(
                (path, role),
                base.as_ref(),
                &content,
                (&self.paths, &host.mounts),
            )
        });
        let Some(good) = good.filter(|_| stamp(path) == expected) else {
            return;
        };
        let actor = self.actor(path);
        let is_in_place = good.overwrite(host, path, &actor).is_ok();
        if is_in_place || good.replace(host, path, &actor).is_ok() {
            let _ = file.set_base(Some(&good));
            let _ = self.read_host(path);
        }
        if let Some(shown) = self.shown.get_mut(path).filter(|_| is_in_place) {
            shown.host = stamp(path);
        } else if let Some(shown) = self.withdraw(host, path) {
            let _ = self.mount(host, shown.file, shown.is_this_runs);
            self.shown
                .entry(path.into())
                .and_modify(|new| new.judged = shown.judged);
        }
    }

    /// One round. A stand-in is judged once it has stayed the same for a round, so as a rule whole.
    pub(crate) fn settle(&mut self, host: &mut Host) {
        for path in Vec::from_iter(self.shown.keys().cloned()) {
            self.catch_up(host, &path);
            let Some(shown) = self.shown.get_mut(&path).filter(|shown| shown.is_this_runs) else {
                continue;
            };
            let now = stamp(&shown.file.content_path());
            if std::mem::replace(&mut shown.seen, now) == now && shown.judged != now {
                self.publish(host, &path);
            }
        }
        if self.is_showing() {
            self.settle_excludes(host);
        }
    }

    pub(crate) fn finish(&mut self, host: &mut Host) -> Vec<Held> {
        // The sandbox has gone, and its mounts with it.
        self.dialer = None;
        for path in Vec::from_iter(self.shown.keys().cloned()) {
            self.catch_up(host, &path);
            if self
                .shown
                .get(&path)
                .is_some_and(|shown| shown.is_this_runs)
            {
                self.publish(host, &path);
            }
        }
        let has_used_git = self.judge.commits.finish(&host.mounts);
        if self.presence.take().is_none() {
            return Vec::new();
        }
        for Shown { mut file, .. } in std::mem::take(&mut self.shown).into_values() {
            let made = file
                .path
                .ancestors()
                .skip(1)
                .take_while(|folder| self.made_folders.contains(*folder))
                .count();
            if made > file.folders {
                file.folders = made;
                let _ = file.save();
            }
        }
        self.store.tidy();
        let mut files = self.store.list();
        // Those that are still held are named as such.
        files
            .iter()
            .for_each(|file| _ = self.displaced.remove(&file.path));
        files.retain(|file| self.is_own_change(file) && file.differs());
        let committed = match has_used_git && !files.is_empty() {
            true => self.judge.commits.in_head(&host.mounts),
            false => Default::default(),
        };
        let held = files.into_iter().map(|file| Held {
            content: file.content_path(),
            settings: file.settings(),
            is_committed: committed.contains(&file.path),
            path: file.path,
        });
        held.collect()
    }

    /// For a sandbox that makes its own changes, before it starts.
    pub(crate) fn note_absent(&mut self) {
        self.absent.retain(|path| path.symlink_metadata().is_err());
    }

    /// And after it has ended: holds what has appeared there.
    pub(crate) fn hold_created(&mut self, host: &mut Host) {
        let mut ahead = std::mem::take(&mut self.absent);
        while let Some(mut path) = ahead.pop() {
            // A link in a folder's place decides what is found beneath it.
            if let Some(link) = path.ancestors().filter(|above| above.is_symlink()).last() {
                path = link.into();
            }
            match Blob::read(&path) {
                Err(Errno::ISDIR) => ahead.extend(
                    path.read_dir()
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| entry.path()),
                ),
                Ok(Some(blob))
                    if self.paths.role(&path, blob.mode.is_none()).is_some()
                        || !self.paths.is_in_git(&path) =>
                {
                    let hold = |guard: &mut Self| {
                        let file = guard.store.create(&path, &guard.run)?;
                        file.set_content(&blob)?;
                        host::at(&path, |spot| {
                            rustix::fs::unlinkat(spot.folder, spot.name, AtFlags::empty())
                        })?;
                        guard.read_host(&path)?;
                        guard.mount(host, file, true)
                    };
                    let _ = hold(self);
                }
                _ => {}
            }
        }
    }
}
