//! A link in the root folder, which the host's own cannot take.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode};
use rustix::mount::{MountAttrFlags, UnmountFlags};

use super::tree::{Place, Tree, WRITABLE};
use crate::{Command, Mounts};

pub(super) struct RootLink {
    path: PathBuf,
    target: PathBuf,
}

impl RootLink {
    /// Changes to a root that has the host's entries and the link, before anything is mounted.
    /// `None` if a rule needs what the host has there, or the kernel will not change this root.
    pub(super) fn add(name: &OsStr, target: &Path, mounts: &Mounts) -> io::Result<Option<Self>> {
        let (path, slash) = (Path::new("/").join(name), Path::new("/"));
        if mounts.iter().any(|(ruled, _)| ruled.starts_with(&path)) {
            return Ok(None);
        }
        let root = Tree::create("tmpfs", &[("mode", "755")], WRITABLE)?;
        rustix::fs::symlinkat(target, &root, name)?;
        let mut trees = Vec::new();
        for entry in slash.read_dir()? {
            let entry = entry?;
            let (own, kind) = (entry.file_name(), entry.file_type()?);
            if own == name {
                continue;
            } else if kind.is_symlink() {
                rustix::fs::symlinkat(entry.path().read_link()?, &root, &own)?;
                continue;
            } else if kind.is_dir() {
                rustix::fs::mkdirat(&root, &own, Mode::RWXU)?;
            } else {
                rustix::fs::mknodat(&root, &own, FileType::RegularFile, Mode::RUSR, 0)?;
            }
            let tree = Place::open(&entry.path())?.copy(MountAttrFlags::empty())?;
            trees.push((own, tree));
        }
        root.attach(&Place::open(Path::new("/dev"))?)?;
        for (own, tree) in trees {
            tree.attach(&Place::open_in(&root, own.as_ref())?)?;
        }
        rustix::process::fchdir(&root)?;
        // Either way this takes off the root that is not wanted: the old one now lies on top.
        let is_changed = rustix::process::pivot_root(".", ".").is_ok();
        rustix::mount::unmount(".", UnmountFlags::DETACH)?;
        rustix::process::chdir(slash)?;
        let target = target.into();
        Ok(is_changed.then_some(Self { path, target }))
    }

    /// So that a shell's `pwd` goes by the link.
    pub(super) fn adapt(&self, command: &mut Command) {
        for (_, folder) in command.env.iter_mut().filter(|(name, _)| name == "PWD") {
            if let Ok(inner) = Path::new(folder).strip_prefix(&self.target) {
                *folder = PathBuf::from_iter(self.path.iter().chain(inner)).into();
            }
        }
    }
}
