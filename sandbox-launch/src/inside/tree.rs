//! Mounting by descriptor. No path is followed through a symbolic link, so one that is swapped in
//! while the launcher works cannot redirect a mount.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};

use crate::sys;

pub(super) const WRITABLE: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub(super) const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// A device can be written through a read-only mount, but its mode and owner cannot be changed.
pub(super) const DEVICE: MountAttrFlags = READ_ONLY.difference(MountAttrFlags::MOUNT_ATTR_NODEV);

/// A file, folder or symbolic link that can be mounted, or mounted on.
pub(super) struct Place(OwnedFd);

impl Place {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Self::open_in(CWD, path)
    }

    pub(super) fn open_in(folder: impl AsFd, path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolve = ResolveFlags::NO_SYMLINKS;
        Ok(Self(rustix::fs::openat2(
            folder,
            path,
            flags,
            Mode::empty(),
            resolve,
        )?))
    }

    pub(super) fn is_folder(&self) -> io::Result<bool> {
        is_folder(&self.0)
    }

    pub(super) fn is_mounted_on(&self) -> io::Result<bool> {
        let found = rustix::fs::statx(&self.0, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
        Ok(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    /// A detached copy of what is here, with the mounts beneath it.
    pub(super) fn copy(&self, flags: MountAttrFlags) -> io::Result<Tree> {
        let how = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = rustix::mount::open_tree(&self.0, "", how)?;
        sys::restrict_mounts(&tree, flags)?;
        Ok(Tree(tree))
    }
}

/// A mount that may not be attached yet.
pub(super) struct Tree(OwnedFd);

impl Tree {
    /// A new file system. An option with an empty value is a flag.
    pub(super) fn create(
        kind: &str,
        options: &[(&str, &str)],
        flags: MountAttrFlags,
    ) -> io::Result<Self> {
        let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        rustix::mount::fsconfig_set_string(&context, "source", kind)?;
        for &(key, value) in options {
            match value {
                "" => rustix::mount::fsconfig_set_flag(&context, key)?,
                _ => rustix::mount::fsconfig_set_string(&context, key, value)?,
            }
        }
        rustix::mount::fsconfig_create(&context)?;
        Ok(Self(rustix::mount::fsmount(
            &context,
            FsMountFlags::FSMOUNT_CLOEXEC,
            flags,
        )?))
    }

    pub(super) fn is_folder(&self) -> io::Result<bool> {
        is_folder(&self.0)
    }

    pub(super) fn detach(self) -> io::Result<()> {
        let path = format!("/proc/self/fd/{}", self.0.as_raw_fd());
        Ok(rustix::mount::unmount(path, UnmountFlags::DETACH)?)
    }

    pub(super) fn attach(&self, place: &Place) -> io::Result<()> {
        let how = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(rustix::mount::move_mount(&self.0, "", &place.0, "", how)?)
    }
}

fn is_folder(fd: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode).is_dir())
}

impl AsFd for Place {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Tree {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}
