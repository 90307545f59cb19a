//! The files that the kernel knows, by number. A node holds names and no descriptor, so a large tree
//! costs none. Its number is the host's inode number where it can be: git keeps that in its index,
//! and reads every file whose number has changed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use rustix::fs::{FileType, Statx};

use crate::backing::{device, kind};
use crate::handles::Handle;

pub(crate) const ROOT: u64 = 1;
/// From here on, numbers are the server's own.
const FIRST_MADE: u64 = 1 << 63;
/// Of a file with hard links; the oldest goes first.
const MAX_NAMES: usize = 8;
const MAX_DEPTH: usize = 2048;

/// Which of the host's files this is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Inode((u32, u32), u64);

impl Inode {
    pub(crate) fn of(stat: &Statx) -> Self {
        Self(device(stat), stat.stx_ino)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Real(Inode),
    /// The empty file or folder that stands at a hidden path.
    Mask(PathBuf),
}

/// Changes whenever the content may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp(u64, [(i64, u32); 2]);

impl Stamp {
    pub(crate) fn of(stat: &Statx) -> Self {
        let times = [stat.stx_mtime, stat.stx_ctime];
        Self(stat.stx_size, times.map(|time| (time.tv_sec, time.tv_nsec)))
    }
}

/// Tells a file from a later one that got the same inode number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Birth(FileType, i64, u32);

impl Birth {
    pub(crate) fn of(stat: &Statx) -> Self {
        Self(kind(stat), stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec)
    }
}

pub(crate) struct Node {
    pub(crate) key: Key,
    pub(crate) birth: Birth,
    generation: u64,
    lookups: u64,
    names: Vec<(u64, Box<OsStr>)>,
    handles: Vec<Weak<Handle>>,
    /// As the kernel last heard of it.
    pub(crate) told: Stamp,
    /// As it was when the kernel began to cache its content.
    pub(crate) cached: Option<Stamp>,
}

impl Node {
    pub(crate) fn handles(&self) -> impl Iterator<Item = Arc<Handle>> {
        self.handles.iter().filter_map(Weak::upgrade)
    }

    pub(crate) fn add_handle(&mut self, handle: &Arc<Handle>) {
        self.handles.retain(|handle| handle.strong_count() > 0);
        self.handles.push(Arc::downgrade(handle));
    }

    fn add_name(&mut self, parent: u64, name: &OsStr, is_only: bool) {
        if self
            .names
            .iter()
            .any(|(at, known)| *at == parent && **known == *name)
        {
            return;
        }
        if is_only {
            self.names.clear();
        } else if self.names.len() == MAX_NAMES {
            self.names.remove(0);
        }
        self.names.push((parent, name.into()));
    }
}

pub(crate) struct Nodes {
    root: PathBuf,
    device: (u32, u32),
    table: HashMap<u64, Node>,
    made: HashMap<Key, u64>,
    count: u64,
}

impl Nodes {
    pub(crate) fn new(root: &Path, stat: &Statx) -> Self {
        Self {
            root: root.to_owned(),
            device: device(stat),
            table: HashMap::from([(ROOT, node(Key::Real(Inode::of(stat)), stat, 0))]),
            made: HashMap::new(),
            count: 0,
        }
    }

    pub(crate) fn get(&mut self, id: u64) -> Option<&mut Node> {
        self.table.get_mut(&id)
    }

    fn id_of(&self, key: &Key) -> Option<u64> {
        match key {
            Key::Real(Inode(device, number))
                if *device == self.device && (ROOT + 1..FIRST_MADE).contains(number) =>
            {
                Some(*number)
            }
            _ => self.made.get(key).copied(),
        }
    }

    /// Counts one lookup, and gives the number and its generation.
    pub(crate) fn remember(
        &mut self,
        key: Key,
        stat: &Statx,
        parent: u64,
        name: &OsStr,
        is_new: bool,
    ) -> (u64, u64) {
        self.count += 1;
        let count = self.count;
        let id = self.id_of(&key).unwrap_or_else(|| {
            self.made.insert(key.clone(), FIRST_MADE + count);
            FIRST_MADE + count
        });
        let mut is_fresh = false;
        let known = self.table.entry(id).or_insert_with(|| {
            is_fresh = true;
            node(key.clone(), stat, count)
        });
        // The kernel may still hold the number's last owner, and will forget both under it.
        let is_another = known.birth != Birth::of(stat) || (is_new && known.names.is_empty());
        if is_another && !is_fresh {
            *known = Node {
                lookups: known.lookups,
                ..node(key, stat, count)
            };
        }
        known.lookups += 1;
        known.told = Stamp::of(stat);
        known.add_name(parent, name, kind(stat).is_dir() || stat.stx_nlink == 1);
        (id, known.generation)
    }

    pub(crate) fn forget(&mut self, id: u64, lookups: u64) {
        let Some(node) = self.table.get_mut(&id).filter(|_| id != ROOT) else {
            return;
        };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            self.made.remove(&node.key);
            self.table.remove(&id);
        }
    }

    pub(crate) fn drop_name(&mut self, stat: &Statx, parent: u64, name: &OsStr) {
        if let Some(node) = self.of_file(stat) {
            node.names
                .retain(|(at, known)| *at != parent || **known != *name);
        }
    }

    pub(crate) fn add_name(&mut self, stat: &Statx, parent: u64, name: &OsStr) {
        if let Some(node) = self.of_file(stat) {
            node.add_name(parent, name, kind(stat).is_dir());
        }
    }

    fn of_file(&mut self, stat: &Statx) -> Option<&mut Node> {
        self.get(self.id_of(&Key::Real(Inode::of(stat)))?)
    }

    /// Where the node was last seen, the latest first. The host may have moved it since.
    pub(crate) fn paths(&self, id: u64) -> Vec<PathBuf> {
        if id == ROOT {
            return vec![self.root.clone()];
        }
        let names = self
            .table
            .get(&id)
            .into_iter()
            .flat_map(|node| node.names.iter().rev());
        names
            .filter_map(|(parent, name)| self.path(*parent, name))
            .collect()
    }

    fn path(&self, mut parent: u64, name: &OsStr) -> Option<PathBuf> {
        let mut names = vec![name];
        while parent != ROOT {
            let (above, name) = self.table.get(&parent)?.names.last()?;
            (names.len() < MAX_DEPTH).then(|| names.push(name))?;
            parent = *above;
        }
        let mut path = self.root.clone();
        path.extend(names.iter().rev());
        Some(path)
    }
}

fn node(key: Key, stat: &Statx, generation: u64) -> Node {
    Node {
        key,
        birth: Birth::of(stat),
        generation,
        lookups: 0,
        names: Vec::new(),
        handles: Vec::new(),
        told: Stamp::of(stat),
        cached: None,
    }
}
