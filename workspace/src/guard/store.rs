//! Where held changes last from run to run. Every later release must read it.
//!
//! ```text
//! held/WORKSPACE/   WORKSPACE and PATH are hashes
//!   PATH/record     JSON: whose change it is, and to which path
//!   PATH/content    the file or link as the sandbox sees it
//!   PATH/base       what the host had then, if anything
//!   lock            shared by the runs that have placeholders on the host
//!   seen            fingerprints of versions that the host has had
//!   excludes/       the path of git's `info/exclude`, and its text without the placeholders
//! held/commits/     for each repository, the commits that sandboxes have brought
//! ```

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use egressd_history::{Editor, Version, spelling, tag};
use rustix::io::Result;
use serde::{Deserialize, Serialize};

use super::blob::{Blob, remove_placeholder};
use super::judge::git_config;
use crate::host::errno;

const RECORD: &str = "record";
const CONTENT: &str = "content";
const BASE: &str = "base";
/// In a run's folder of the history: what that run took out of this store.
const DISCARDED: &str = "held";
/// Overlayfs makes a folder anew at the first write in it, just after a change is held.
const COPY_UP: Duration = Duration::from_millis(500);

/// One workspace's held changes.
#[derive(Clone)]
pub struct HeldStore {
    pub(crate) state: PathBuf,
    pub(crate) folder: PathBuf,
    workspace: PathBuf,
}

/// A guarded file that the sandbox sees otherwise than the host.
#[derive(Clone, Serialize, Deserialize)]
pub struct HeldFile {
    #[serde(with = "spelling")]
    pub path: PathBuf,
    /// The run that last changed it, and when, in microseconds since the Unix epoch.
    pub run: String,
    pub time: i64,
    /// So many of the folders above it are there for its sake alone.
    #[serde(default)]
    pub(crate) folders: usize,
    /// When it was taken out of the store.
    #[serde(default)]
    pub ended: Option<i64>,
    #[serde(skip)]
    folder: PathBuf,
    /// It was made in a folder that another has since replaced.
    #[serde(skip)]
    pub(super) is_orphaned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepted {
    Applied,
    /// The host's file has changed since, and stays.
    Conflict,
}

pub(super) fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

impl HeldStore {
    /// Both have no symbolic link in their paths. Touches nothing.
    pub fn new(state: &Path, workspace: &Path) -> Self {
        Self {
            state: state.into(),
            workspace: workspace.into(),
            folder: state.join("held").join(tag(workspace)),
        }
    }

    pub fn exists(&self) -> bool {
        self.folder.is_dir()
    }

    /// In the order of their paths.
    pub fn list(&self) -> Vec<HeldFile> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| self.open(entry.path()))
            .collect();
        files.sort_by(|one, other| one.path.cmp(&other.path));
        files
    }

    pub(crate) fn find(&self, path: &Path) -> Option<HeldFile> {
        self.open(self.folder.join(tag(path)))
            .filter(|file| file.path == path)
    }

    /// Takes the place of any earlier one for `path`. It has no content yet.
    pub(crate) fn create(&self, path: &Path, run: &str) -> Result<HeldFile> {
        let folder = self.folder.join(tag(path));
        let folders = self.find(path).map_or(0, |earlier| earlier.folders);
        let _ = fs::remove_dir_all(&folder);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .map_err(errno)?;
        let mut file = HeldFile {
            path: path.into(),
            run: String::new(),
            time: 0,
            folders,
            ended: None,
            folder,
            is_orphaned: false,
        };
        file.claim(run).map(|()| file)
    }

    pub(crate) fn lock(&self) -> io::Result<File> {
        File::options()
            .append(true)
            .create(true)
            .open(self.folder.join("lock"))
    }

    /// Unless a run is using them, takes the placeholders off the host, and forgets what no longer
    /// differs. A run does this as it ends, so it is needed after one was killed.
    pub fn tidy(&self) {
        let Some(_lock) = self.lock().ok().filter(|lock| lock.try_lock().is_ok()) else {
            return;
        };
        for file in self.list().iter().rev() {
            file.leave_host();
            if !file.differs() {
                file.remove();
            }
        }
        self.unlist_placeholders();
    }

    /// What the run whose history is in `run_folder` has taken out, or changed.
    pub fn discarded(&self, run_folder: &Path) -> Vec<HeldFile> {
        let folder = run_folder.join(DISCARDED);
        Self {
            folder,
            ..self.clone()
        }
        .list()
    }

    /// Takes a [discarded](Self::discarded) file in again, unless its path has a newer one.
    pub fn take_back(&self, file: &HeldFile, editor: &mut Editor) -> io::Result<()> {
        if let Some(older) = self.find(&file.path).filter(|it| it.time <= file.time) {
            older.discard(editor)?;
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        fs::rename(&file.folder, self.folder.join(tag(&file.path)))
    }

    fn open(&self, folder: PathBuf) -> Option<HeldFile> {
        let record: HeldFile = serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()?;
        let made = self.workspace.metadata().and_then(|found| found.created());
        let held = UNIX_EPOCH + Duration::from_micros(record.time.max(0) as u64);
        Some(HeldFile {
            folder,
            is_orphaned: record.path.starts_with(&self.workspace)
                && made.is_ok_and(|made| made > held + COPY_UP),
            ..record
        })
    }
}

impl HeldFile {
    /// Takes it out of the store, and leaves it with the run that `editor` records.
    pub fn discard(&self, editor: &mut Editor) -> io::Result<()> {
        self.copy_to(&editor.folder()?, false)?;
        self.remove();
        self.leave_host();
        Ok(())
    }

    /// A run keeps two versions for a path: the one that it found, and the last of its own.
    pub(crate) fn copy_to(&self, run_folder: &Path, is_own: bool) -> io::Result<()> {
        let name = tag(&self.path) + if is_own { ".own" } else { "" };
        let copy = Self {
            folder: run_folder.join(DISCARDED).join(name),
            ended: Some(now()),
            ..self.clone()
        };
        fs::create_dir_all(&copy.folder)?;
        copy.set_base(self.base()?.as_ref())?;
        copy.set_content(&self.content()?.ok_or(io::ErrorKind::NotFound)?)?;
        Ok(copy.save()?)
    }

    /// Makes it the change of `run`.
    pub(crate) fn claim(&mut self, run: &str) -> Result<()> {
        self.time = now();
        self.run = run.into();
        self.save()
    }

    pub(crate) fn save(&self) -> Result<()> {
        let bytes = serde_json::to_vec(self).map_err(|error| errno(error.into()))?;
        self.put(
            RECORD,
            &Blob {
                mode: Some(0o600),
                bytes,
            },
        )
    }

    fn put(&self, name: &str, blob: &Blob) -> Result<()> {
        blob.write(&self.folder.join(name), |_, rename| rename())
    }

    /// Where the sandbox's version is.
    pub fn content_path(&self) -> PathBuf {
        self.folder.join(CONTENT)
    }

    pub(crate) fn content(&self) -> Result<Option<Blob>> {
        Blob::read(&self.content_path())
    }

    pub(crate) fn set_content(&self, blob: &Blob) -> Result<()> {
        self.put(CONTENT, blob)
    }

    pub(crate) fn base(&self) -> Result<Option<Blob>> {
        Blob::read(&self.folder.join(BASE))
    }

    pub(crate) fn set_base(&self, blob: Option<&Blob>) -> Result<()> {
        match blob {
            Some(blob) => self.put(BASE, blob),
            None => Ok(_ = fs::remove_file(self.folder.join(BASE))),
        }
    }

    pub(crate) fn remove(&self) {
        let _ = fs::remove_file(self.folder.join(RECORD));
        let _ = fs::remove_dir_all(&self.folder);
    }

    fn leave_host(&self) {
        if remove_placeholder(&self.path) {
            let _ = (self.path.ancestors().skip(1).take(self.folders)).try_for_each(|folder| {
                crate::host::at(folder, |spot| {
                    rustix::fs::unlinkat(spot.folder, spot.name, rustix::fs::AtFlags::REMOVEDIR)
                })
            });
        }
    }

    /// Whether there is a change in it that the host does not have.
    pub fn differs(&self) -> bool {
        let content = self.content();
        content != Ok(None)
            && (content.is_err() || content != self.base() && content != Blob::read(&self.path))
    }

    /// Whether the host's file has changed since, in a way that this change cannot be laid over.
    pub fn is_outdated(&self) -> bool {
        !matches!(self.rebased(), Ok(Some(_)))
    }

    /// The host's file as it is now, and this change applied to that.
    pub(crate) fn rebased(&self) -> Result<Option<(Option<Blob>, Blob)>> {
        let (host, base) = (Blob::read(&self.path)?, self.base()?);
        let Some(content) = self.content()? else {
            return Ok(None);
        };
        if host == base {
            return Ok(Some((host, content)));
        }
        let merge = || {
            let [ours, base, theirs] =
                [Some(host.as_ref()?), base.as_ref(), Some(&content)].map(git_config);
            let (ours, base, theirs) = (ours?, base?, theirs?);
            // Where both have changed a setting, the user's stays.
            let keys = &theirs.changes_from(&base) - &ours.changes_from(&base);
            Some(ours.with(&keys, &theirs))
        };
        let merged = self.is_git_config().then(merge).flatten();
        Ok(merged.map(|bytes| (host.clone(), Blob { bytes, ..content })))
    }

    fn is_git_config(&self) -> bool {
        let is_in_git = self
            .path
            .iter()
            .any(|name| name.as_encoded_bytes().ends_with(b".git"));
        is_in_git && (self.path.ends_with("config") || self.path.ends_with("config.worktree"))
    }

    /// Of a git configuration, the settings that the host lacks.
    pub fn settings(&self) -> Vec<String> {
        let changed = || {
            let (base, content) = (self.base().ok()?, self.content().ok()?);
            Some(git_config(content.as_ref())?.changes_from(&git_config(base.as_ref())?))
        };
        self.is_git_config()
            .then(changed)
            .flatten()
            .into_iter()
            .flatten()
            .collect()
    }

    /// What the host had, and what the sandbox made of it.
    pub fn versions(&self) -> io::Result<[Option<Version>; 2]> {
        Ok([
            Version::at(&self.folder.join(BASE))?,
            Version::at(&self.content_path())?,
        ])
    }

    /// Gives the change to the host. With `overwrites`, also over what the user has changed since.
    pub fn accept(&self, editor: &mut Editor, overwrites: bool) -> io::Result<Accepted> {
        let blob = match self.rebased()? {
            Some((_, blob)) => blob,
            None if overwrites => self.content()?.ok_or(io::ErrorKind::NotFound)?,
            None => return Ok(Accepted::Conflict),
        };
        // A copy, since a sandbox may be writing to the content.
        const ACCEPTED: &str = "accepted";
        self.put(ACCEPTED, &blob)?;
        let version = Version::at(&self.folder.join(ACCEPTED))?.ok_or(io::ErrorKind::NotFound)?;
        remove_placeholder(&self.path);
        editor.put(&self.path, &version)?;
        self.discard(editor)?;
        Ok(Accepted::Applied)
    }
}
