//! Where a file is on the host, and where it was when the run began.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use egressd_supervisor::path_of;
use rustix::fs::CWD;
use rustix::io::{Errno, Result};

use crate::stat::{Identity, Stat, open_folder};

const MAX_OPEN_FOLDERS: usize = 32;
/// Of moves, and of folders' first states. Beyond it, a file is kept as it is when it is deleted.
const MAX_REMEMBERED: usize = 250_000;
/// A folder can be renamed between reading its path and opening that.
const MAX_TRIES: usize = 4;

pub(crate) struct Folder {
    id: Identity,
    /// On the host's own mount, since a hard link cannot cross from the sandbox's.
    pub(crate) host: OwnedFd,
    pub(crate) path: PathBuf,
    /// Relative to the workspace, if it was in it.
    origin: Option<PathBuf>,
}

/// A file may have several names, each with its own past, so it is known by its place as well.
type Moved = (Identity, Option<(Identity, OsString)>);

pub(crate) struct Places {
    workspace: PathBuf,
    has_stable_births: bool,
    open: HashMap<Identity, Arc<Folder>>,
    origins: HashMap<Moved, PathBuf>,
    has_moved_folders: bool,
    /// Each folder before anything was taken from it, which changes its times.
    first_states: HashMap<Identity, Stat>,
}

impl Places {
    pub(crate) fn new(workspace: PathBuf, has_stable_births: bool) -> Self {
        Self {
            workspace,
            has_stable_births,
            open: HashMap::new(),
            origins: HashMap::new(),
            has_moved_folders: false,
            first_states: HashMap::new(),
        }
    }

    pub(crate) fn id(&self, stat: &Stat) -> Identity {
        let mut id = stat.id;
        id.born = id.born.filter(|_| self.has_stable_births);
        id
    }

    /// The host's side of a folder of the sandbox's. `None` if the trash has no business there.
    pub(crate) fn folder(&mut self, seen: BorrowedFd, stat: &Stat) -> Result<Option<Arc<Folder>>> {
        let id = self.id(stat);
        if let Some(folder) = self.open.get(&id) {
            return Ok(Some(folder.clone()));
        }
        let mut failure = Errno::STALE;
        for _ in 0..MAX_TRIES {
            let path = path_of(seen)?;
            let is_inside = path.starts_with(&self.workspace);
            // Without mounts between them, a file can be moved out of the workspace.
            if !is_inside && self.origins.is_empty() {
                return Ok(None);
            }
            match open_folder(&path).and_then(|host| Ok((Stat::of(&host)?, host))) {
                Ok((found, host)) if self.id(&found) == id => {
                    return Ok(Some(self.remember(id, host, path, stat)));
                }
                _ if !is_inside => return Ok(None),
                Ok(_) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn remember(&mut self, id: Identity, host: OwnedFd, path: PathBuf, stat: &Stat) -> Arc<Folder> {
        if self.open.len() >= MAX_OPEN_FOLDERS {
            self.open.clear();
        }
        if self.first_states.len() < MAX_REMEMBERED {
            self.first_states.entry(id).or_insert(*stat);
        }
        let folder = Arc::new(Folder {
            id,
            host,
            origin: self.origin_of_folder(&path),
            path,
        });
        self.open.insert(id, folder.clone());
        folder
    }

    fn origin_of_folder(&self, path: &Path) -> Option<PathBuf> {
        let levels = path.ancestors().filter(|_| self.has_moved_folders);
        let moved = levels
            .take_while(|level| *level != self.workspace)
            .find_map(|level| {
                let id = self.id(&Stat::at(CWD, level).ok()?);
                let origin = self.origins.get(&(id, None))?;
                Some(
                    origin
                        .iter()
                        .chain(path.strip_prefix(level).ok()?)
                        .collect(),
                )
            });
        moved.or_else(|| Some(path.strip_prefix(&self.workspace).ok()?.into()))
    }

    /// Where `name` was when the run began, relative to the workspace.
    pub(crate) fn origin(&self, folder: &Folder, name: &OsStr, stat: &Stat) -> Option<PathBuf> {
        let moved = self.origins.get(&self.key(folder.id, name, stat));
        (moved.cloned()).or_else(|| Some(folder.origin.as_ref()?.join(name)))
    }

    /// The origin is true whether or not the rename then succeeds.
    pub(crate) fn note_move(&mut self, stat: &Stat, origin: PathBuf, to: (&Stat, &OsStr)) {
        if stat.is_folder() {
            self.has_moved_folders = true;
            self.open.clear();
        }
        if self.origins.len() < MAX_REMEMBERED {
            let key = self.key(self.id(to.0), to.1, stat);
            self.origins.insert(key, origin);
        }
    }

    pub(crate) fn first_state(&self, folder: &Stat) -> Stat {
        *self.first_states.get(&self.id(folder)).unwrap_or(folder)
    }

    pub(crate) fn forget(&mut self, folder: &Stat) {
        let id = self.id(folder);
        self.open.remove(&id);
        self.first_states.remove(&id);
        self.origins.remove(&(id, None));
    }

    fn key(&self, folder: Identity, name: &OsStr, stat: &Stat) -> Moved {
        let place = (!stat.is_folder()).then(|| (folder, name.to_owned()));
        (self.id(stat), place)
    }
}
