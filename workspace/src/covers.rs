//! Covered files, such as an agent's login: the sandbox has a copy in the file's place, with other
//! content. A [`Translation`] makes the copy from the host's file, and the host's file from the copy.
//!
//! Both are written in place. Replacing the host's file would take the copy's mount off it.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use egressd_history::{Actor, Identity, Stat, Time};
use egressd_sandbox_launch::Dialer;
use egressd_supervisor::by_descriptor;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::guard::Blob;
use crate::host::{self, Host, errno};
use crate::{Creation, Spot};

/// A larger file is not translated, in either direction.
const MAX_BYTES: u64 = 1 << 20;
/// Beneath the state folder.
const STORE: &str = "covers";
const OWNER_ONLY: Creation = Creation {
    mode: 0o600,
    umask: 0,
};

/// Makes the changes to the host's file.
struct Translator;

impl Actor for Translator {
    fn is_git(&self) -> bool {
        false
    }
}

/// Each method returns None for content that is not to be passed on, as when it is half written.
pub trait Translation: Send {
    fn inward(&self, host: &[u8]) -> Option<Vec<u8>>;
    /// With `is_final`, the sandbox has done with writing it.
    fn outward(&self, copy: &[u8], host: &[u8], is_final: bool) -> Option<Vec<u8>>;
}

type Stamp = Option<(Identity, u64, Time)>;

fn stamp(path: &Path) -> Stamp {
    let found = Stat::find(path).ok()?.filter(Stat::is_file)?;
    Some((found.id, found.size, found.modified))
}

fn read(file: impl AsFd) -> Option<Vec<u8>> {
    let is_small = Stat::of(&file).is_ok_and(|it| it.is_file() && it.size <= MAX_BYTES);
    Some(is_small.then(|| Blob::of(file.as_fd()))?.ok()?.bytes)
}

fn overwrite(file: &File, bytes: &[u8]) -> Result<()> {
    let written = file.write_all_at(bytes, 0);
    (written.and_then(|()| file.set_len(bytes.len() as u64))).map_err(errno)
}

pub(crate) struct Covers {
    state: PathBuf,
    covers: Vec<Cover>,
    /// Set if the sandbox's changes are mediated. It holds the dialer if there are mounts too.
    mediation: Option<Option<Arc<Dialer>>>,
}

pub(crate) struct Cover {
    path: PathBuf,
    translation: Box<dyn Translation>,
    copy: File,
    copy_path: PathBuf,
    /// The way to mount the copy, and its path from the state folder.
    mount: Option<(Arc<Dialer>, PathBuf)>,
    /// The host's file that is covered. While it is open, no other can take its inode's number.
    covered: Option<OwnedFd>,
    /// The host's file and the copy, when they last agreed.
    host: Stamp,
    agreed: Vec<u8>,
    /// The sandbox has deleted it. Until the sandbox ends it is only emptied: a command could open a
    /// new file before the copy is on it, and read later what the host's is given.
    is_deleted: bool,
}

impl Covers {
    pub(crate) fn new(state: &Path) -> Self {
        Self {
            state: state.into(),
            covers: Vec::new(),
            mediation: None,
        }
    }

    pub(crate) fn allow(&mut self, dialer: Option<Arc<Dialer>>) {
        self.mediation = Some(dialer);
    }

    pub(crate) fn add(
        &mut self,
        path: &Path,
        translation: Box<dyn Translation>,
    ) -> std::io::Result<()> {
        let unseen = || std::io::Error::other("egressd cannot see this sandbox's file calls");
        let dialer = self.mediation.clone().ok_or_else(unseen)?;
        let store = self.state.join(STORE);
        (fs::DirBuilder::new().recursive(true).mode(0o700)).create(&store)?;
        remove_abandoned(&store);
        let since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = Path::new(STORE).join(format!("{}-{}", std::process::id(), since.as_nanos()));
        let copy_path = self.state.join(&name);
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600);
        let mut cover = Cover {
            copy: options.open(&copy_path)?,
            path: path.into(),
            mount: dialer.map(|dialer| (dialer, name)),
            translation,
            copy_path,
            covered: None,
            host: None,
            agreed: Vec::new(),
            is_deleted: false,
        };
        cover.follow_host()?;
        self.covers.push(cover);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.covers.is_empty()
    }

    pub(crate) fn at(&mut self, path: &Path) -> Option<&mut Cover> {
        self.covers.iter_mut().find(|cover| cover.path == path)
    }

    /// Whether a covered file is at `path`, or beneath it.
    pub(crate) fn lie_within(&self, path: &Path) -> bool {
        self.covers.iter().any(|cover| cover.path.starts_with(path))
    }

    pub(crate) fn stand_in(&mut self, path: &Path) -> Option<PathBuf> {
        let cover = self.at(path)?;
        let _ = cover.follow_host();
        cover.host.map(|_| cover.copy_path.clone())
    }

    pub(crate) fn seem_deleted(&mut self, path: &Path) -> bool {
        self.at(path).is_some_and(|cover| cover.is_deleted)
    }

    pub(crate) fn have_name(&self, name: &std::ffi::OsStr) -> bool {
        (self.covers.iter()).any(|cover| cover.path.file_name() == Some(name))
    }

    pub(crate) fn store(&self, path: &Path) -> bool {
        self.covers.iter().any(|cover| cover.copy_path == path)
    }

    /// Passes on what either side has changed.
    pub(crate) fn settle(&mut self, host: &mut Host) {
        for cover in &mut self.covers {
            let _ = cover.settle(host, false);
        }
    }

    /// Programs take turns at a login by a lock beside it, so when a name in its folder changes, both
    /// sides must agree.
    pub(crate) fn settle_beside(&mut self, host: &mut Host, path: &Path) {
        if (self.covers.iter()).any(|cover| cover.path.parent() == path.parent()) {
            self.settle(host);
        }
    }

    pub(crate) fn finish(&mut self, host: &mut Host) {
        for mut cover in self.covers.drain(..) {
            // The sandbox has gone, and its mounts with it.
            cover.mount = None;
            let _ = cover.settle(host, true);
            if cover.is_deleted && cover.host.is_some_and(|(_, size, _)| size == 0) {
                let _ = host::at(&cover.path, |spot| {
                    host.remove(spot, &spot.look()?.ok_or(Errno::NOENT)?, &Translator)
                });
            }
        }
    }
}

/// The copies of processes that were killed. They hold no secret.
fn remove_abandoned(store: &Path) {
    const MIN_AGE: std::time::Duration = std::time::Duration::from_hours(24 * 30);
    for entry in store.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let process = name.to_str().and_then(|name| name.split('-').next());
        let age = entry
            .metadata()
            .and_then(|it| it.modified())
            .map(|it| it.elapsed());
        if !Path::new("/proc")
            .join(process.unwrap_or_default())
            .exists()
            && matches!(age, Ok(Ok(age)) if age > MIN_AGE)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

impl Cover {
    /// Takes in what has been done to the host's file outside.
    fn follow_host(&mut self) -> Result<()> {
        let now = stamp(&self.path);
        if now == self.host {
            return Ok(());
        }
        if now.map(|it| it.0) != self.host.map(|it| it.0) {
            // The mount has come off with the earlier file.
            (self.covered, self.host) = (None, None);
            if now.is_none() {
                return Ok(());
            }
            self.covered = Some(host::at(&self.path, host::open_place)?);
            if let Some((dialer, source)) = &self.mount {
                dialer.show(&self.path, source).map_err(errno)?;
            }
        }
        (self.host, self.is_deleted) = (now, false);
        let content = self.covered.as_ref().and_then(read);
        if let Some(content) = content.and_then(|it| self.translation.inward(&it)) {
            overwrite(&self.copy, &content)?;
            self.agreed = content;
        }
        Ok(())
    }

    /// If both have changed, the sandbox's change is the one that a token may have been spent for.
    fn settle(&mut self, host: &mut Host, is_final: bool) -> Result<()> {
        let changed = read(&self.copy).filter(|copy| *copy != self.agreed);
        let is_same_file = stamp(&self.path).map(|it| it.0) == self.host.map(|it| it.0);
        match changed.filter(|_| is_same_file && self.host.is_some()) {
            Some(copy) => self.publish(host, copy, is_final),
            None => self.follow_host(),
        }
    }

    fn publish(&mut self, host: &mut Host, copy: Vec<u8>, is_final: bool) -> Result<()> {
        let present = self.covered.as_ref().and_then(read).unwrap_or_default();
        let Some(content) = self.translation.outward(&copy, &present, is_final) else {
            return Ok(());
        };
        self.write_host(host, &content, &present)?;
        self.agreed = copy;
        Ok(())
    }

    fn write_host(&mut self, host: &mut Host, content: &[u8], present: &[u8]) -> Result<()> {
        if content != present {
            let covered = Stat::of(self.covered.as_ref().ok_or(Errno::NOENT)?)?;
            let file = File::from(host::at(&self.path, |spot| {
                host.open(
                    spot,
                    Some(&covered),
                    OFlags::WRONLY,
                    OWNER_ONLY,
                    &Translator,
                )
            })?);
            // Tokens go only into the file that has the copy on top of it.
            if Stat::of(&file)?.id != covered.id {
                return Err(Errno::STALE);
            }
            overwrite(&file, content)?;
            file.sync_data().map_err(errno)?;
        }
        self.host = stamp(&self.path);
        Ok(())
    }

    /// None if what is there is not covered, such as a link.
    pub(crate) fn remove(&mut self, host: &mut Host) -> Option<Result<()>> {
        let _ = self.follow_host();
        let present = read(self.covered.as_ref()?).unwrap_or_default();
        if std::mem::replace(&mut self.is_deleted, true) {
            return Some(Err(Errno::NOENT));
        }
        self.agreed.clear();
        Some(overwrite(&self.copy, b"").and_then(|()| self.write_host(host, b"", &present)))
    }

    /// Gives the host an empty file if it has none. Returns whether it had one.
    fn make_present(&mut self, host: &mut Host) -> Result<bool> {
        self.follow_host()?;
        if self.host.is_some() {
            return Ok(!std::mem::take(&mut self.is_deleted));
        }
        host::at(&self.path, |spot| {
            host.open(spot, None, OFlags::WRONLY, OWNER_ONLY, &Translator)
        })?;
        self.follow_host().map(|()| false)
    }

    pub(crate) fn open(&mut self, host: &mut Host, flags: OFlags) -> Result<OwnedFd> {
        self.follow_host()?;
        if (self.host.is_none() || self.is_deleted) && !flags.contains(OFlags::CREATE) {
            return Err(Errno::NOENT);
        }
        if self.make_present(host)? && flags.contains(OFlags::CREATE | OFlags::EXCL) {
            return Err(Errno::EXIST);
        }
        let how = flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW);
        rustix::fs::open(
            by_descriptor(&self.copy),
            how | OFlags::CLOEXEC,
            Mode::empty(),
        )
    }

    /// For a rename onto the file.
    pub(crate) fn replace_with(
        &mut self,
        host: &mut Host,
        (from, source): (Spot, &Stat),
        by: &dyn Actor,
    ) -> Result<()> {
        let content = read(host::open_place(from)?).ok_or(Errno::PERM)?;
        self.make_present(host)?;
        overwrite(&self.copy, &content)?;
        self.publish(host, content, true)?;
        host.remove(from, source, by)
    }
}

impl Drop for Cover {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.copy_path);
    }
}
