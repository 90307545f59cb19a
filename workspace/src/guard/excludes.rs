//! Has the host's git ignore the placeholders, so that it neither commits one nor stops at one.
//!
//! They are listed in `info/exclude`. The sandbox is shown that file without the list, since its
//! own git must see the held files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use egressd_history::Stat;
use egressd_sandbox_launch::files::Checkout;
use rustix::fs::{Mode, OFlags};

use super::showing::{Stamp, stamp};
use super::{Guard, HeldStore, blob};
use crate::host::{self, Host};

/// A larger `info/exclude` is left alone.
const MAX_BYTES: u64 = 1 << 20;
const START: &[u8] = b"# egressd: placeholders, until the end of the runs in ";
const END: &[u8] = b"# egressd: end\n";
/// In the store: the file without the list, and the path of the file with it.
const CLEAN: &str = "excludes/content";
const PLACE: &str = "excludes/path";

pub(super) struct Excludes {
    path: PathBuf,
    top: PathBuf,
    is_shown: bool,
    /// The file and this run's placeholders, when the list was last brought up to date.
    listed: (Stamp, Vec<PathBuf>),
    /// The file at the last look.
    seen: Stamp,
}

impl Excludes {
    pub(super) fn new(checkout: &Checkout) -> Self {
        Self {
            path: checkout.common_folder.join("info/exclude"),
            top: checkout.top.clone(),
            is_shown: false,
            listed: Default::default(),
            seen: None,
        }
    }

    pub(super) fn is_shown(&self) -> bool {
        self.is_shown
    }

    pub(super) fn stand_in(&self, path: &Path, store: &HeldStore) -> Option<PathBuf> {
        (self.is_shown && self.path == path).then(|| store.folder.join(CLEAN))
    }
}

impl Guard {
    /// Waits with a file that has changed since the last look, as it may be half written.
    pub(super) fn settle_excludes(&mut self, host: &Host) {
        let now = stamp(&self.excludes.path);
        if std::mem::replace(&mut self.excludes.seen, now) == now {
            self.list_placeholders(host);
        }
    }

    pub(super) fn list_placeholders(&mut self, host: &Host) {
        let Excludes { path, top, .. } = &self.excludes;
        let (path, top) = (path.clone(), top.clone());
        let needs_listing = |path: &PathBuf| {
            path.starts_with(&top)
                && !self.paths.is_in_git(path)
                && matches!(Stat::find(path), Ok(Some(found)) if blob::is_placeholder(&found))
        };
        let own: Vec<_> = self
            .shown
            .keys()
            .filter(|path| needs_listing(path))
            .cloned()
            .collect();
        if own.is_empty() && !self.excludes.is_shown
            || self.excludes.listed == (stamp(&path), own.clone())
            || !host.mounts.writes_through(&path)
            || self.paths.role(&path, false).is_some()
        {
            return;
        }
        let all = self.store.list().into_iter().map(|file| file.path);
        let list: Vec<_> = (all.filter(needs_listing))
            .filter_map(|path| pattern(path.strip_prefix(&top).ok()?))
            .flatten()
            .collect();
        if self.show_clean(host, &path).is_ok() {
            let _ = rewrite(&path, &self.store, &list);
        }
        self.excludes.listed = (stamp(&path), own);
    }

    fn show_clean(&mut self, host: &Host, path: &Path) -> io::Result<()> {
        let (clean, (_, text)) = (self.store.folder.join(CLEAN), read(path)?);
        fs::create_dir_all(clean.with_file_name(""))?;
        fs::write(self.store.folder.join(PLACE), path.as_os_str().as_bytes())?;
        let mut options = File::options();
        let copy = options.write(true).create(true).truncate(false);
        overwrite(&copy.open(&clean)?, &without_lists(&text, b""))?;
        let inode = |stamp: Stamp| stamp.map(|stamp| stamp.0);
        // A mount comes off when the host replaces the file beneath it.
        let is_mounted =
            self.excludes.is_shown && inode(self.excludes.listed.0) == inode(stamp(path));
        if let (false, Some(dialer), Ok(source)) = (
            is_mounted,
            self.dialer_for(host, path),
            clean.strip_prefix(&self.store.state),
        ) {
            dialer.show(path, source)?;
        }
        self.excludes.is_shown = true;
        Ok(())
    }

    /// Before the sandbox changes `path`: if that is or holds the file, it gets the real one.
    pub(crate) fn make_way(&mut self, host: &Host, path: &Path) {
        if self.excludes.is_shown && self.excludes.path.starts_with(path) {
            let path = self.excludes.path.clone();
            self.store.unlist_placeholders();
            let _ = (self.dialer_for(host, &path)).map(|dialer| dialer.withdraw(&path));
            let excludes = &mut self.excludes;
            (excludes.is_shown, excludes.listed, excludes.seen) = Default::default();
        }
    }
}

impl HeldStore {
    pub(super) fn unlist_placeholders(&self) {
        if let Ok(path) = fs::read(self.folder.join(PLACE)) {
            let _ = rewrite(OsStr::from_bytes(&path).as_ref(), self, b"");
        }
    }
}

/// The sandbox may have put a link there, of either kind.
fn read(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = File::from(host::at(path, |spot| {
        rustix::fs::openat(spot.folder, spot.name, flags, Mode::empty())
    })?);
    let (found, mut text) = (Stat::of(&file)?, Vec::new());
    if !found.is_file() || found.links != 1 || found.size > MAX_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    (&mut file).take(MAX_BYTES).read_to_end(&mut text)?;
    Ok((file, text))
}

/// In place, so that a mount on the file stays.
fn overwrite(file: &File, text: &[u8]) -> io::Result<()> {
    file.write_all_at(text, 0)?;
    file.set_len(text.len() as u64)
}

/// The worktrees of a repository share the file, so each workspace has a list of its own.
fn rewrite(path: &Path, store: &HeldStore, list: &[u8]) -> io::Result<()> {
    let (file, old) = read(path)?;
    let owner = store.folder.file_name().unwrap_or_default().as_bytes();
    let mut new = without_lists(&old, owner);
    if !list.is_empty() {
        new.extend(
            new.last()
                .is_some_and(|&last| last != b'\n')
                .then_some(b'\n'),
        );
        new.extend([START, owner, b"\n", list, END].concat());
    }
    match new == old {
        true => Ok(()),
        false => overwrite(&file, &new),
    }
}

/// Without those whose owner's name starts with `owner`.
fn without_lists(text: &[u8], owner: &[u8]) -> Vec<u8> {
    let (start, mut is_inside) = ([START, owner].concat(), false);
    let stays = |line: &&[u8]| {
        let stays = !is_inside && !line.starts_with(&start);
        is_inside = !stays && *line != END;
        stays
    };
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines.filter(stays).flatten().copied().collect()
}

/// The line that matches this one path.
fn pattern(inner: &Path) -> Option<Vec<u8>> {
    let mut line = vec![b'/'];
    for &byte in inner.as_os_str().as_bytes() {
        match byte {
            b'\n' | b'\r' => return None,
            b'\\' | b'*' | b'?' | b'[' | b' ' => line.extend([b'\\', byte]),
            _ => line.push(byte),
        }
    }
    line.push(b'\n');
    Some(line)
}
