//! The plan's file rules as Landlock rules alone. Landlock cannot take anything out of a folder
//! that it grants, so a path is hidden by granting its siblings, and those of each folder above it.

use std::collections::BTreeSet;
use std::error::Error as StdError;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, PathBeneath, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr,
};
use rustix::fs::FileType;

use crate::error::During;
use crate::inside::landlock::{ruleset, when_mediated};
use crate::inside::mounts::DEVICES;
use crate::inside::tree::Place;
use crate::{Error, Layer, Mount, Mounts};

type Outcome = Result<(), Box<dyn StdError>>;

pub(super) fn restrict(
    mounts: &Mounts,
    is_mediated: &dyn Fn(&Path) -> bool,
    terminal: Option<BorrowedFd<'_>>,
    abi: u32,
    has_broker: bool,
) -> Result<(), Error> {
    if abi == 0 {
        return Ok(());
    }
    apply(
        mounts,
        is_mediated,
        terminal,
        ABI::from(abi as i32),
        has_broker,
    )
    .during(Layer::Landlock, format_args!("ABI {abi}"))
}

fn apply(
    mounts: &Mounts,
    is_mediated: &dyn Fn(&Path) -> bool,
    terminal: Option<BorrowedFd<'_>>,
    abi: ABI,
    has_broker: bool,
) -> Outcome {
    let mut ruleset = ruleset(abi, AccessFs::from_all(abi))?;
    // A second wall: the command connects nothing by itself.
    if has_broker && !AccessNet::from_all(abi).is_empty() {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    let closed = mounts
        .iter()
        .filter(|(_, mount)| mount.access() == crate::Access::Hidden);
    let closed: BTreeSet<_> = closed.map(|(path, _)| path).collect();
    let mut grants = Grants {
        ruleset: ruleset.create()?,
        abi,
        divided: (closed.iter().flat_map(|path| path.ancestors().skip(1))).collect(),
        closed,
    };

    let read = AccessFs::from_read(abi);
    let use_device = read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let listed: Vec<_> = match mounts.readable() {
        Some(listed) => listed.chain([Path::new("/proc")]).collect(),
        None => vec![Path::new("/")],
    };
    for path in listed.into_iter().filter(|path| !mounts.conceals(path)) {
        grants.read(path)?;
    }
    for (path, mount) in mounts.iter() {
        match mount {
            Mount::Write if is_mediated(path) => grants.add(path, when_mediated(abi))?,
            Mount::Write => grants.add(path, AccessFs::from_all(abi) & !AccessFs::ResolveUnix)?,
            Mount::ReadOnly | Mount::Amended { .. } => grants.read(path)?,
            Mount::Socket => {
                grants.read(path)?;
                grants.add(path, AccessFs::ResolveUnix.into())?;
            }
            Mount::Device => grants.add(path, use_device)?,
            _ => {}
        }
    }
    for name in DEVICES.into_iter().chain(["ptmx", "pts/ptmx"]) {
        grants.add(&Path::new("/dev").join(name), use_device)?;
    }
    if let Some(terminal) = terminal {
        grants.add_open(terminal, use_device)?;
    }
    grants.ruleset.restrict_self()?;
    Ok(())
}

struct Grants<'m> {
    ruleset: RulesetCreated,
    abi: ABI,
    closed: BTreeSet<&'m Path>,
    /// The folders above those.
    divided: BTreeSet<&'m Path>,
}

impl Grants<'_> {
    /// Grants all that is at `path` and is not closed. Names can be listed throughout, or no
    /// program could look into the folders above the workspace.
    fn read(&mut self, path: &Path) -> Outcome {
        if self.divided.contains(path) {
            self.add(path, AccessFs::ReadDir.into())?;
        }
        self.read_around(path)
    }

    fn read_around(&mut self, path: &Path) -> Outcome {
        if self.closed.contains(path) {
            return Ok(());
        }
        if !self.divided.contains(path) {
            return self.add(path, AccessFs::from_read(self.abi));
        }
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let entries =
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
        let mut inside: BTreeSet<PathBuf> = entries.map(|entry| entry.path()).collect();
        // A folder such as /home may be open to pass through, and not to list.
        let below = self.divided.range::<&Path, _>(path..);
        let known = below.take_while(|folder| folder.starts_with(path));
        inside.extend((known.filter(|folder| folder.parent() == Some(path))).map(PathBuf::from));
        inside.iter().try_for_each(|entry| self.read_around(entry))
    }

    fn add(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> Outcome {
        // What the launcher cannot reach, the command cannot either.
        Place::open(path).map_or(Ok(()), |place| self.add_open(place.as_fd(), rights))
    }

    fn add_open(&mut self, place: BorrowedFd<'_>, rights: BitFlags<AccessFs>) -> Outcome {
        let Ok(found) = rustix::fs::fstat(place) else {
            return Ok(());
        };
        let rights = rights
            & match FileType::from_raw_mode(found.st_mode) {
                FileType::Directory => AccessFs::from_all(self.abi),
                FileType::Symlink => BitFlags::EMPTY,
                _ => AccessFs::from_file(self.abi),
            };
        if !rights.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(place, rights))?;
        }
        Ok(())
    }
}
