//! The state that all operations share, and the way from a node's number to the host's file.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use egressd_file_policy::{FilePolicy, Ruling};
use egressd_policy::Action;
use egressd_policy::FileOperation;
use egressd_workspace::{Spot, Workspace as Files};
use fuser::{INodeNo, Notifier};
use parking_lot::{Mutex, RwLock};
use rustix::fs::{FileType, Statx};
use rustix::io::{Errno, Result};

use crate::backing::{Backing, Place, kind};
use crate::handles::{Handle, Handles};
use crate::nodes::{Birth, Inode, Key, Nodes};
use crate::{Error, Witness};

/// What one name of a file could do to another.
pub(crate) const OF_THE_FILE_ITSELF: [FileOperation; 3] = [
    FileOperation::Read,
    FileOperation::Write,
    FileOperation::Attributes,
];

pub(crate) struct Workspace {
    pub(crate) rules: FilePolicy,
    pub(crate) backing: Backing,
    pub(crate) nodes: Mutex<Nodes>,
    pub(crate) handles: Handles,
    /// Makes each change.
    pub(crate) files: Arc<Files>,
    pub(crate) witness: Box<dyn Witness>,
    /// A rename holds it alone, so that no path changes its meaning between ruling and doing.
    pub(crate) paths: RwLock<()>,
    /// The guarded files that have hard links. Looked for when the first such file is used.
    linked: OnceLock<HashMap<Inode, Vec<PathBuf>>>,
    kernel: OnceLock<Notifier>,
}

/// A node's file, as it is now.
pub(crate) struct Found {
    pub(crate) place: Place,
    pub(crate) path: PathBuf,
    pub(crate) is_mask: bool,
    /// Where else it was seen.
    others: Vec<PathBuf>,
}

/// A node as the kernel is told of it.
pub(crate) struct Entry {
    pub(crate) id: u64,
    pub(crate) generation: u64,
    pub(crate) stat: Statx,
    pub(crate) is_mask: bool,
}

impl Found {
    /// The path of `name` in this folder.
    pub(crate) fn child(&self, name: &OsStr) -> Result<PathBuf> {
        match name.as_bytes() {
            b"" | b"." | b".." => Err(Errno::INVAL),
            bytes if bytes.contains(&b'/') => Err(Errno::INVAL),
            _ => Ok(self.path.join(name)),
        }
    }

    /// `path` is that of a [child](Self::child).
    pub(crate) fn spot<'a>(&'a self, path: &'a Path) -> Spot<'a> {
        Spot {
            folder: self.place.fd.as_fd(),
            name: path.file_name().unwrap_or_default(),
            path,
        }
    }
}

impl Workspace {
    pub(crate) fn open(
        rules: FilePolicy,
        files: Arc<Files>,
        witness: Box<dyn Witness>,
    ) -> std::result::Result<Self, Error> {
        let backing =
            Backing::open(rules.workspace(), files.clone()).map_err(std::io::Error::from)?;
        if backing.ignores_case() {
            return Err(Error::IgnoresCase);
        }
        Ok(Self {
            nodes: Mutex::new(Nodes::new(rules.workspace(), &backing.root.stat)),
            rules,
            backing,
            handles: Handles::new(),
            files,
            witness,
            paths: RwLock::default(),
            linked: OnceLock::new(),
            kernel: OnceLock::new(),
        })
    }

    pub(crate) fn connect(&self, kernel: Notifier) {
        let _ = self.kernel.set(kernel);
    }

    /// Has the kernel ask again for a node's attributes. This takes no lock that a request holds.
    pub(crate) fn expire_attributes(&self, id: u64) {
        if let Some(kernel) = self.kernel.get() {
            let _ = kernel.inval_inode(INodeNo(id), -1, 0);
        }
    }

    /// ESTALE makes the kernel look the path up afresh, and try again.
    pub(crate) fn find(&self, id: u64) -> Result<Found> {
        let (key, birth, mut paths) = {
            let mut nodes = self.nodes.lock();
            let paths = nodes.paths(id);
            let node = nodes.get(id).ok_or(Errno::STALE)?;
            (node.key.clone(), node.birth, paths)
        };
        let mut failure = Errno::STALE;
        while !paths.is_empty() {
            let path = paths.remove(0);
            match self.backing.find(&path) {
                Ok(place)
                    if self.key(&path, &place.stat) == key && Birth::of(&place.stat) == birth =>
                {
                    let is_mask = matches!(key, Key::Mask(_));
                    return Ok(Found {
                        place,
                        path,
                        is_mask,
                        others: paths,
                    });
                }
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// As [`Self::find`], or else a file that is open and has been deleted. One that still has a
    /// name somewhere cannot be ruled on.
    pub(crate) fn find_or_deleted(&self, id: u64) -> Result<Found> {
        self.find(id).or_else(|error| {
            let handle = self
                .handle_of(id, |handle| handle.file.is_some())
                .ok_or(error)?;
            let place = Place::of(rustix::io::fcntl_dupfd_cloexec(handle.file()?, 0)?)?;
            let (path, others) = (handle.path.clone(), Vec::new());
            (place.stat.stx_nlink == 0)
                .then_some(Found {
                    place,
                    path,
                    is_mask: false,
                    others,
                })
                .ok_or(error)
        })
    }

    pub(crate) fn handle_of(
        &self,
        id: u64,
        is_wanted: impl Fn(&Handle) -> bool,
    ) -> Option<Arc<Handle>> {
        self.nodes
            .lock()
            .get(id)?
            .handles()
            .find(|handle| is_wanted(handle))
    }

    pub(crate) fn add_handle(&self, id: u64, handle: Handle) -> u64 {
        let handle = Arc::new(handle);
        if let Some(node) = self.nodes.lock().get(id) {
            node.add_handle(&handle);
        }
        self.handles.add(handle)
    }

    fn key(&self, path: &Path, stat: &Statx) -> Key {
        match self.rules.hides(path) {
            true => Key::Mask(path.to_owned()),
            false => Key::Real(Inode::of(stat)),
        }
    }

    /// Counts a lookup of `path`, which lies in the folder `parent`.
    pub(crate) fn enter(&self, parent: u64, path: &Path, stat: Statx, is_new: bool) -> Entry {
        let key = self.key(path, &stat);
        let is_mask = matches!(key, Key::Mask(_));
        let name = path.file_name().unwrap_or_default();
        let (id, generation) = self.nodes.lock().remember(key, &stat, parent, name, is_new);
        Entry {
            id,
            generation,
            stat,
            is_mask,
        }
    }

    /// The strictest ruling under each name that a file has: the kernel does not say which was used.
    pub(crate) fn rule_on_file(&self, operations: &[FileOperation], found: &Found) -> Ruling<'_> {
        let (own, stat) = (
            self.rules.decide_served(operations, &found.path),
            &found.place.stat,
        );
        if stat.stx_nlink < 2 || kind(stat).is_dir() || found.is_mask {
            return own;
        }
        let inode = Inode::of(stat);
        let guarded = self.linked.get_or_init(|| self.find_linked()).get(&inode);
        let is_still = |path: &&PathBuf| {
            self.backing
                .find(path)
                .is_ok_and(|place| Inode::of(&place.stat) == inode)
        };
        let names = found
            .others
            .iter()
            .chain(guarded.into_iter().flatten())
            .filter(is_still);
        names.fold(own, |ruling, path| {
            ruling.or_stricter(self.rules.decide_served(operations, path))
        })
    }

    fn find_linked(&self) -> HashMap<Inode, Vec<PathBuf>> {
        let mut linked: HashMap<_, Vec<_>> = HashMap::new();
        let is_guarded = |path: &Path| {
            self.rules.decide_served(&OF_THE_FILE_ITSELF, path).action != Action::Allow
        };
        let mut folders = vec![self.rules.workspace().to_owned()];
        while let Some(folder) = folders.pop() {
            if !is_guarded(&folder) && !self.rules.may_differ_beneath(&folder) {
                continue;
            }
            for (name, kind) in self.backing.list(&folder).into_iter().flatten().flatten() {
                let path = folder.join(name);
                if kind == FileType::Directory {
                    folders.push(path);
                } else if is_guarded(&path)
                    && let Ok(Place { stat, .. }) = self.backing.find(&path)
                    && stat.stx_nlink > 1
                {
                    linked.entry(Inode::of(&stat)).or_default().push(path);
                }
            }
        }
        linked
    }
}
