//! Builds the sandbox's view of the files from the plan, and keeps it whole while the command runs.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};

use super::home_layer::{self, LayerMounts};
use super::stage::Stage;
use super::tree::{DEVICE, Place, READ_ONLY, Tree, WRITABLE};
use crate::error::During;
use crate::{Error, Gap, Layer, Mount, Mounts, Protection, sys};

const MANY_RULES: usize = 1000;
pub(super) const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
const PROC_REMEDY: &str = "a container must leave its own /proc unmasked, as Docker's \
    `--security-opt systempaths=unconfined` does";
const STAGE: &str = "/proc/fs";

/// By store.
type Overlays = HashMap<OsString, Option<PathBuf>>;

pub(super) struct View {
    mounts: Mounts,
    stage: Stage,
    /// The name on the stage of each rule's own file or folder.
    staged: HashMap<PathBuf, PathBuf>,
    /// Opened before it was hidden.
    held_store: Option<Place>,
    mount_table: File,
    /// Why the host's /proc has to do.
    pub(super) proc_gap: Option<Gap>,
}

impl View {
    /// `watched` is what stands at the watched folder, if the plan has one.
    pub(super) fn build(
        mut mounts: Mounts,
        watched: Option<Tree>,
        is_nested: bool,
    ) -> Result<Self, Error> {
        mounts.leave_to_server();
        mounts.add_private_folders();
        for device in DEVICES.map(|name| Path::new("/dev").join(name)) {
            if device.exists() {
                mounts.set_if_absent(device, Mount::Device);
            }
        }

        // The stage goes on a folder of the host's /proc, which the sandbox's own will cover.
        let old_proc = Place::open(Path::new("/proc")).during(Layer::Mounts, "opening /proc")?;
        let new_proc = Tree::create("proc", &[], proc_flags());
        let proc_gap = new_proc.as_ref().err().map(|cause| {
            let effect =
                "the command sees the host's processes in /proc, and its own under other ids";
            let cause = format_args!("mounting a fresh one was refused ({cause}); {PROC_REMEDY}");
            Gap::of(Protection::PrivateProc, effect, cause)
        });
        let stage = Place::open(Path::new(STAGE))
            .and_then(|place| Stage::create(&place))
            .map_err(super::namespaces::refused)?;
        let staged = stage_own_files(&stage, &mounts)?;
        // Codex masks its folder in /tmp wherever the mount table shows it, and fails at the stage.
        let tmp = (staged.get(Path::new("/tmp")))
            .filter(|_| {
                is_nested && matches!(mounts.covering("/tmp".as_ref()), Some((_, Mount::Private)))
            })
            .map(|name| stage.lend_own_file_system(name));
        let tmp = tmp.transpose().during(Layer::Mounts, "making /tmp")?;
        let mut view = Self {
            held_store: mounts.held_store().and_then(|path| Place::open(path).ok()),
            mount_table: File::open("/proc/self/mountinfo").during(Layer::Mounts, "mountinfo")?,
            mounts,
            stage,
            staged,
            proc_gap,
        };

        // Copies of the host's files are taken while they are still writable and in sight.
        let mut originals = HashMap::new();
        let mut overlays = HashMap::new();
        let layer = view.mounts.home_layer().and_then(|layer| {
            let name = view.overlay(Some(&layer.home), &layer.store, &mut overlays)?;
            LayerMounts::take(layer, &view.stage, &name, &view.mounts).ok()
        });
        if layer.is_none() {
            view.mounts.set_home_layer(None);
        }
        for (path, mount) in view.mounts.iter() {
            let tree = view
                .original(path, mount, &mut overlays)
                .map_err(failed_at(path))?;
            originals.extend(tree.map(|tree| (path, tree)));
        }
        originals.extend(view.mounts.watched().zip(watched));
        view.seal_host()
            .during(Layer::Mounts, "making the host's files read-only")?;
        match new_proc {
            Ok(new_proc) => new_proc.attach(&old_proc),
            Err(_) => view.cover_stage(),
        }
        .during(Layer::Mounts, "covering /proc")?;
        for path in view.to_pin().into_iter().rev() {
            view.pin(path).map_err(failed_at(path))?;
        }
        (layer.map(LayerMounts::attach).transpose())
            .during(Layer::Mounts, "covering the home folder")?;
        for (path, mount) in view.mounts.present() {
            view.attach(path, mount, originals.remove(path))
                .map_err(|cause| failed_at(path)(home_layer::explain(&view.mounts, path, cause)))?;
        }
        // A held file is mounted later, and a nested sandbox that is already running must see it too.
        for (path, _) in view
            .mounts
            .iter()
            .filter(|(_, mount)| is_nested && **mount == Mount::Write)
        {
            let shared = rustix::mount::mount_change(path, MountPropagationFlags::SHARED);
            shared.map_err(io::Error::from).map_err(failed_at(path))?;
        }
        view.finish_dev().during(Layer::Mounts, "making /dev")?;
        (tmp.map(Tree::detach).transpose()).during(Layer::Mounts, "making /tmp")?;
        Ok(view)
    }

    pub(super) fn mounts(&self) -> &Mounts {
        &self.mounts
    }

    pub(super) fn is_large(&self) -> bool {
        self.mounts.iter().nth(MANY_RULES).is_some()
    }

    /// Mounts the file at `source`, beneath the held store, on the one at `path`.
    pub(super) fn show(&self, path: &Path, source: &Path) -> io::Result<()> {
        let store = self.held_store.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let tree = Place::open_in(store, source)?.copy(WRITABLE)?;
        sys::make_writable(&tree)?;
        tree.attach(&Place::open(path)?)
    }

    pub(super) fn withdraw(path: &Path) -> io::Result<()> {
        Ok(rustix::mount::unmount(
            path,
            UnmountFlags::DETACH | UnmountFlags::NOFOLLOW,
        )?)
    }

    /// Has priority data whenever a mount comes or goes.
    pub(super) fn changes(&self) -> BorrowedFd<'_> {
        self.mount_table.as_fd()
    }

    /// Puts back each restriction that came off because the host replaced the file under it, and
    /// hides what has appeared at a hidden path. Those that were absent at launch are most of the
    /// work, and take `is_thorough`.
    pub(super) fn repair(&self, is_thorough: bool) -> Result<(), Error> {
        let rules: Vec<_> = match is_thorough {
            true => self.mounts.iter().collect(),
            false => self.mounts.present().collect(),
        };
        for (path, mount) in rules {
            let restricts = matches!(
                mount,
                Mount::Hide | Mount::ReadOnly | Mount::File(_) | Mount::Amended { .. }
            );
            if !restricts || self.lies_on_stage(path).is_some() {
                continue;
            }
            let has_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
            // The kernel announces a delete before the name has gone, so it gets a second look.
            let restored = self
                .restore(path, mount)
                .or_else(|error| match has_gone(&error) {
                    true => self.restore(path, mount),
                    false => Err(error),
                });
            match restored {
                // It was replaced once more, which the next round sees.
                Err(error) if has_gone(&error) => {}
                outcome => outcome.map_err(failed_at(path))?,
            }
        }
        Ok(())
    }

    fn restore(&self, path: &Path, mount: &Mount) -> io::Result<()> {
        let Ok(place) = Place::open(path) else {
            return Ok(());
        };
        match place.is_mounted_on()? {
            true => Ok(()),
            false if *mount == Mount::Hide => self.stage.mask_for(&place)?.attach(&place),
            false => self.cover(path, mount, &place)?.attach(&place),
        }
    }

    /// Where `path` is on the stage, if the folder that it lies in is the sandbox's own.
    fn lies_on_stage(&self, path: &Path) -> Option<PathBuf> {
        let (folder, Mount::Hide | Mount::Private) = self.mounts.covering(path.parent()?)? else {
            return None;
        };
        Some(
            self.staged
                .get(folder)?
                .join(path.strip_prefix(folder).ok()?),
        )
    }

    /// Its name on the stage. `None` if there is no `base`, or overlayfs refuses.
    fn overlay(&self, base: Option<&OsStr>, store: &OsStr, made: &mut Overlays) -> Option<PathBuf> {
        let name = PathBuf::from(format!("overlay-{}", made.len()));
        let add = || {
            self.stage
                .add_overlay(&name, base?, store)
                .ok()
                .map(|()| name)
        };
        made.entry(store.into()).or_insert_with(add).clone()
    }

    fn original(
        &self,
        path: &Path,
        mount: &Mount,
        overlays: &mut Overlays,
    ) -> io::Result<Option<Tree>> {
        let flags = match mount {
            Mount::Write => WRITABLE,
            Mount::Device => DEVICE,
            Mount::Socket => READ_ONLY,
            Mount::ReadOnly if self.lies_on_stage(path).is_some() => READ_ONLY,
            Mount::ReadOnly if path.parent().is_some_and(|it| self.mounts.is_layered(it)) => {
                READ_ONLY
            }
            Mount::Cache {
                base,
                store,
                within,
            } => {
                let place = match self.overlay(base.as_deref(), store, overlays) {
                    Some(name) => self.stage.open(&name.join(within))?,
                    None => {
                        let folder = Path::new(store).join("upper").join(within);
                        fs::create_dir_all(&folder)?;
                        Place::open(&folder)?
                    }
                };
                return place.copy(WRITABLE).map(Some);
            }
            _ => return Ok(None),
        };
        Place::open(path)?.copy(flags).map(Some)
    }

    fn cover_stage(&self) -> io::Result<()> {
        let place = Place::open(Path::new(STAGE))?;
        self.stage.mask_for(&place)?.attach(&place)
    }

    /// Makes every mount read-only but the stage.
    fn seal_host(&self) -> io::Result<()> {
        sys::restrict_mounts(Place::open(Path::new("/"))?, READ_ONLY)?;
        sys::make_writable(&self.stage)
    }

    /// A mount moves with a renamed parent, so each folder between a writable one and a restricted
    /// path must stay where it is.
    fn to_pin(&self) -> BTreeSet<&Path> {
        let restricted = self
            .mounts
            .iter()
            .filter(|(_, mount)| **mount != Mount::Write);
        let parents = restricted.filter_map(|(path, _)| path.parent());
        let movable = |path: &&Path| matches!(self.mounts.covering(path), Some((root, Mount::Write)) if root != *path);
        parents
            .chain(self.mounts.pinned())
            .flat_map(Path::ancestors)
            .filter(movable)
            .collect()
    }

    /// The kernel will not rename or remove what is a mount point anywhere in the namespace. So the
    /// mount goes on the host's copy, which the writable one is about to cover: it is never seen,
    /// and renames between the folder and its neighbours do not fail with EXDEV.
    fn pin(&self, path: &Path) -> io::Result<()> {
        match Place::open(path) {
            Ok(place) => self.stage.mask_for(&place)?.attach(&place),
            Err(error) if is_out_of_reach(&error) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn attach(&self, path: &Path, mount: &Mount, original: Option<Tree>) -> io::Result<()> {
        if let Some(name) = self.lies_on_stage(path) {
            match (&original, mount) {
                (_, Mount::Hide) if !self.staged.contains_key(path) => return Ok(()),
                (Some(tree), _) if !tree.is_folder()? => self.stage.add_file(&name, b"")?,
                (None, Mount::File(_) | Mount::Amended { .. }) => {
                    self.stage.add_file(&name, b"")?
                }
                _ => self.stage.add_folder(&name)?,
            }
        }
        let place = match Place::open(path) {
            Err(error) if *mount == Mount::Hide && is_out_of_reach(&error) => return Ok(()),
            place => place?,
        };
        original
            .map_or_else(|| self.cover(path, mount, &place), Ok)?
            .attach(&place)
    }

    /// What a rule mounts on `place`, unless that is a copy taken beforehand.
    fn cover(&self, path: &Path, mount: &Mount, place: &Place) -> io::Result<Tree> {
        match (mount, self.staged.get(path)) {
            (Mount::Private, Some(name)) => self.stage.copy(name, WRITABLE),
            (_, Some(name)) => self.stage.copy(name, READ_ONLY),
            (Mount::Hide, None) => self.stage.mask_for(place),
            (_, None) => place.copy(READ_ONLY),
        }
    }

    fn finish_dev(&self) -> io::Result<()> {
        let dev = &self.staged[Path::new("/dev")];
        for (name, target) in DEVICE_LINKS {
            self.stage.add_link(&dev.join(name), Path::new(target))?;
        }
        self.stage.add_folder(&dev.join("pts"))?;
        let flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
        let terminals = Tree::create("devpts", &[("ptmxmode", "0666"), ("mode", "0620")], flags)?;
        terminals.attach(&Place::open(Path::new("/dev/pts"))?)
    }
}

/// Makes the files and folders that rules bring with them, and returns their names on the stage.
fn stage_own_files(stage: &Stage, mounts: &Mounts) -> Result<HashMap<PathBuf, PathBuf>, Error> {
    // A hidden folder needs one of its own only to hold mount points; the rest share an empty one.
    let shown = mounts.iter().filter(|(_, mount)| **mount != Mount::Hide);
    let holders: BTreeSet<_> = shown
        .filter_map(|(path, _)| Some(mounts.covering(path.parent()?)?.0))
        .collect();
    let mut staged = HashMap::new();
    for (index, (path, mount)) in mounts.iter().enumerate() {
        let name = PathBuf::from(index.to_string());
        let made = match mount {
            Mount::Hide if holders.contains(path) => stage.add_folder(&name),
            Mount::Private => {
                // Programs insist that a runtime folder is 0700, and expect /tmp to be 1777.
                let mode = if path.starts_with("/run") {
                    0o700
                } else {
                    0o1777
                };
                stage
                    .add_folder(&name)
                    .and_then(|()| stage.set_mode(&name, mode))
            }
            Mount::File(content) => stage.add_file(&name, content),
            Mount::Amended {
                before,
                kept,
                after,
            } => stage.add_amended(&name, path, before, kept, after),
            _ => continue,
        };
        made.map_err(failed_at(path))?;
        staged.insert(path.to_owned(), name);
    }
    Ok(staged)
}

/// Root needs no capability to change the host's kernel through /proc, so root's is read-only.
fn proc_flags() -> MountAttrFlags {
    let flags = if rustix::process::geteuid().is_root() {
        READ_ONLY
    } else {
        WRITABLE
    };
    flags | MountAttrFlags::MOUNT_ATTR_NOEXEC
}

/// What the launcher cannot reach, the command cannot either.
fn is_out_of_reach(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
}

fn failed_at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::layer(Layer::Mounts, format_args!("{path:?}: {cause}"))
}
