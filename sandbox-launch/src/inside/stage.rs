//! One tmpfs that holds everything the sandbox has of its own: private folders, masks and generated
//! files. Each is bound from here to its place, which is cheaper than a file system apiece.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;

use super::tree::{Place, READ_ONLY, Tree, WRITABLE};

const EMPTY_FILE: &str = "empty-file";
const EMPTY_FOLDER: &str = "empty-folder";

pub(super) struct Stage(Tree);

impl Stage {
    /// Older kernels copy only from an attached mount, so the stage is attached at `place`, which
    /// the caller must then cover.
    pub(super) fn create(place: &Place) -> io::Result<Self> {
        let stage = Self(Tree::create("tmpfs", &[("mode", "0700")], WRITABLE)?);
        stage.0.attach(place)?;
        stage.add_file(Path::new(EMPTY_FILE), b"")?;
        stage.add_folder(Path::new(EMPTY_FOLDER))?;
        Ok(stage)
    }

    pub(super) fn open(&self, name: &Path) -> io::Result<Place> {
        Place::open_in(&self.0, name)
    }

    pub(super) fn copy(&self, name: &Path, flags: MountAttrFlags) -> io::Result<Tree> {
        self.open(name)?.copy(flags)
    }

    /// An empty file or folder, whichever can be mounted on `place`.
    pub(super) fn mask_for(&self, place: &Place) -> io::Result<Tree> {
        let name = if place.is_folder()? {
            EMPTY_FOLDER
        } else {
            EMPTY_FILE
        };
        self.copy(Path::new(name), READ_ONLY)
    }

    /// Mounts a new tmpfs on the folder `name`, until the caller detaches it.
    pub(super) fn lend_own_file_system(&self, name: &Path) -> io::Result<Tree> {
        let tree = Tree::create("tmpfs", &[("mode", "1777")], WRITABLE)?;
        tree.attach(&self.open(name)?)?;
        Ok(tree)
    }

    /// Makes the folder, and those above it.
    pub(super) fn add_folder(&self, name: &Path) -> io::Result<()> {
        match (
            rustix::fs::mkdirat(&self.0, name, Mode::from(0o755)),
            name.parent(),
        ) {
            (Ok(()) | Err(Errno::EXIST), _) => Ok(()),
            (Err(Errno::NOENT), Some(parent)) => {
                self.add_folder(parent)?;
                Ok(rustix::fs::mkdirat(&self.0, name, Mode::from(0o755))?)
            }
            (Err(error), _) => Err(error.into()),
        }
    }

    pub(super) fn add_file(&self, name: &Path, content: &[u8]) -> io::Result<()> {
        self.new_file(name)?.write_all(content)
    }

    pub(super) fn add_amended(
        &self,
        name: &Path,
        original: &Path,
        before: &[u8],
        kept: &std::ops::Range<u64>,
        after: &[u8],
    ) -> io::Result<()> {
        let (mut copy, mut original) = (self.new_file(name)?, File::open(original)?);
        copy.write_all(before)?;
        io::Seek::seek(&mut original, io::SeekFrom::Start(kept.start))?;
        io::copy(
            &mut io::Read::take(original, kept.end.saturating_sub(kept.start)),
            &mut copy,
        )?;
        copy.write_all(after)
    }

    fn new_file(&self, name: &Path) -> io::Result<File> {
        if let Some(parent) = name.parent().filter(|parent| *parent != Path::new("")) {
            self.add_folder(parent)?;
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.0, name, flags, Mode::from(0o444))?.into())
    }

    pub(super) fn add_link(&self, name: &Path, target: &Path) -> io::Result<()> {
        Ok(rustix::fs::symlinkat(target, &self.0, name)?)
    }

    pub(super) fn set_mode(&self, name: &Path, mode: u32) -> io::Result<()> {
        Ok(rustix::fs::chmodat(
            &self.0,
            name,
            mode.into(),
            rustix::fs::AtFlags::empty(),
        )?)
    }

    /// Lays `store` over `base` at `name`. One overlay serves all the caches beneath a base, since
    /// each costs more than all the other mounts together.
    pub(super) fn add_overlay(&self, name: &Path, base: &OsStr, store: &OsStr) -> io::Result<()> {
        let store = Path::new(store);
        let layers = [PathBuf::from(base), store.join("upper"), store.join("work")];
        let [lower, upper, work] = layers.map(|path| Place::open(&path));
        let layers = [lower?, upper?, work?];
        // By descriptor, since overlayfs gives commas and colons in a path a meaning.
        let [lower, upper, work] = layers
            .each_ref()
            .map(|place| format!("/proc/self/fd/{}", place.as_fd().as_raw_fd()));
        let options = [
            ("lowerdir", lower.as_str()),
            ("upperdir", &upper),
            ("workdir", &work),
            ("userxattr", ""),
            // Otherwise unmounting waits for the whole disk to be synced.
            ("volatile", ""),
        ];
        let overlay = Tree::create("overlay", &options, WRITABLE)?;
        self.add_folder(name)?;
        overlay.attach(&self.open(name)?)
    }
}

impl AsFd for Stage {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}
