//! Repositories that the command sets up inside the workspace. The host's git runs itself in each
//! submodule, obeying the settings and hooks there, so those that run something are set aside.
//! No tree is walked: the gitlinks in each index, and the `modules` folders, say where git will look.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::git::{checkout_of, common_folder, git_folder_of};
use super::git_config::Git;
use super::git_index;
use super::resolve::{read_small_file, resolve};
use super::set_aside::{self, SetAside};
use crate::Mounts;

/// Past either, the rest is reported as unchecked.
const MAX_REPOSITORIES: usize = 1000;
const MAX_MODULE_FOLDERS: usize = 10_000;
/// A git folder's own folders, which hold no submodule.
const OWN_FOLDERS: &[&str] = &[
    "objects", "refs", "logs", "hooks", "info", "lfs", "rr-cache",
];

/// The repositories as they were at launch.
#[derive(Default)]
pub(super) struct Known {
    /// The git folders whose settings and hooks are guarded while the command runs.
    pub(super) folders: BTreeSet<PathBuf>,
    /// Each checkout, with its git folder.
    pub(super) checkouts: BTreeMap<PathBuf, PathBuf>,
    /// Links in `modules` folders, with where they led.
    pub(super) links: BTreeMap<PathBuf, PathBuf>,
    /// A large index is read again only if it has changed.
    indexes: BTreeMap<PathBuf, (Stamp, BTreeSet<PathBuf>)>,
}

type Stamp = Option<[(u64, i64, i64); 2]>;

/// The folder's own stamp covers the shared indexes that come and go.
fn stamp(folder: &Path) -> Stamp {
    let of = |path: &Path| {
        let found = path.metadata().ok()?;
        Some((found.ino(), found.ctime(), found.ctime_nsec()))
    };
    Some([of(&folder.join("index"))?, of(folder)?])
}

impl Known {
    pub(super) fn read_index(&mut self, folder: &Path) -> BTreeSet<PathBuf> {
        let stamp = stamp(folder);
        let Ok(gitlinks) = git_index::gitlinks(folder, &common_folder(folder)) else {
            return BTreeSet::new();
        };
        (self.indexes).insert(folder.to_owned(), (stamp, gitlinks.clone()));
        gitlinks
    }

    fn gitlinks(&self, folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
        match self.indexes.get(folder) {
            Some((then, gitlinks)) if *then == stamp(folder) => Ok(gitlinks.clone()),
            _ => git_index::gitlinks(folder, &common_folder(folder)),
        }
    }
}

/// The checkouts in which the host's git starts: the workspace, and the one that it lies in.
pub(super) fn tops(workspace: &Path) -> Vec<(PathBuf, PathBuf)> {
    let with_folder = |checkout: &Path| Some((checkout.to_owned(), git_folder_of(checkout)?));
    let own = with_folder(workspace);
    let around = || workspace.ancestors().skip(1).find_map(with_folder);
    let around = own.is_none().then(around).flatten();
    own.into_iter().chain(around).collect()
}

pub(super) fn check(workspace: &Path, known: &Known, mounts: &Mounts, git: &Git) -> Vec<SetAside> {
    let mut check = Check {
        known,
        mounts,
        git,
        disarmed: BTreeSet::new(),
        found: Vec::new(),
    };
    let mut pending = tops(workspace);
    let (mut seen, mut folders) = (BTreeSet::new(), BTreeSet::new());
    while let Some((checkout, folder)) = pending.pop() {
        for gitlink in known.gitlinks(&folder).unwrap_or_else(|why| {
            check.give_up(&folder, why);
            BTreeSet::new()
        }) {
            let inner = resolve(&checkout.join(gitlink), &[&checkout]).real;
            let entry = inner.join(".git");
            let look = || entry.symlink_metadata();
            let found = match mounts.writes_through(&inner) {
                true => set_aside::with_access(&entry, look),
                false => look(),
            };
            if found.is_err() || !seen.insert(inner.clone()) {
                continue;
            }
            if seen.len() > MAX_REPOSITORIES + known.checkouts.len() {
                check.give_up(
                    &checkout,
                    io::Error::other("it has too many submodules to check"),
                );
                break;
            }
            pending.extend(check.submodule(&inner).map(|folder| (inner, folder)));
        }
        folders.extend([common_folder(&folder), folder]);
    }
    check.modules(
        folders
            .iter()
            .map(|folder| folder.join("modules"))
            .collect(),
    );
    check.found
}

struct Check<'c> {
    known: &'c Known,
    mounts: &'c Mounts,
    git: &'c Git<'c>,
    disarmed: BTreeSet<PathBuf>,
    found: Vec<SetAside>,
}

impl Check<'_> {
    /// The git folder of a submodule, unless it has none that may stay.
    fn submodule(&mut self, checkout: &Path) -> Option<PathBuf> {
        let (entry, folder) = (checkout.join(".git"), git_folder_of(checkout));
        let is_as_before =
            folder.is_some() && self.known.checkouts.get(checkout) == folder.as_ref();
        if is_as_before || !self.mounts.writes_through(&entry) {
            return folder;
        }
        // A trusted folder's settings may name a program relative to whichever checkout uses it.
        let folder = folder.filter(|folder| {
            let common = common_folder(folder);
            match self.is_the_commands(&common) {
                true => self.disarm(&common, &|named| named == checkout),
                false => {
                    self.known.folders.contains(&common)
                        && ((common == *folder && checkout_of(folder).as_deref() == Some(checkout))
                            || self.has_inert_config(&common, &|_| false))
                }
            }
        });
        if folder.is_none() {
            self.found.push(set_aside::move_away(entry));
        }
        folder
    }

    /// A later `git submodule update` takes up whatever git folder it finds here.
    fn modules(&mut self, mut pending: Vec<PathBuf>) {
        let mut budget = MAX_MODULE_FOLDERS;
        while let Some(folder) = pending.pop() {
            if !self.mounts.writes_through(&folder) {
                continue;
            }
            if let Ok(target) = folder.read_link() {
                if self.known.links.get(&folder) != Some(&target) {
                    self.found.push(set_aside::move_away(folder));
                }
                continue;
            }
            let is_git_folder = folder.join("HEAD").symlink_metadata().is_ok();
            if is_git_folder && self.is_the_commands(&folder) && !self.disarmed.contains(&folder) {
                let mounts = self.mounts;
                self.set_aside_if_there(folder.join("commondir"));
                self.disarm(&folder, &|named| mounts.writes_through(named));
            }
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let is_own =
                    is_git_folder && OWN_FOLDERS.iter().any(|own| entry.file_name() == *own);
                let is_wanted = |kind: fs::FileType| {
                    kind.is_dir()
                        || (kind.is_symlink() && (!is_git_folder || entry.path().is_dir()))
                };
                if is_own || !entry.file_type().is_ok_and(is_wanted) {
                    continue;
                }
                let Some(left) = budget.checked_sub(1) else {
                    return self.give_up(
                        &folder,
                        io::Error::other("it has too many folders to check"),
                    );
                };
                budget = left;
                pending.push(entry.path());
            }
        }
    }

    fn is_the_commands(&self, folder: &Path) -> bool {
        !self.known.folders.contains(folder) && self.mounts.writes_through(folder)
    }

    /// Leaves the git folder with no hook, and with only the settings that run nothing.
    fn disarm(&mut self, folder: &Path, is_its_checkout: &dyn Fn(&Path) -> bool) -> bool {
        self.disarmed.insert(folder.to_owned());
        let (hooks, config, before) = (
            folder.join("hooks"),
            folder.join("config"),
            self.found.len(),
        );
        if !set_aside::has_only_samples(&hooks) {
            self.set_aside_if_there(hooks);
        }
        if !(set_aside::is_lone_file(&config) && self.has_inert_config(folder, is_its_checkout)) {
            let content = read_small_file(&config).unwrap_or_default();
            if self.set_aside_if_there(config.clone()) {
                let may_work_in = names(folder, is_its_checkout);
                self.git.write_inert(&config, &content, &may_work_in);
            }
        }
        self.found[before..]
            .iter()
            .all(|each| each.moved_to.is_ok())
    }

    fn has_inert_config(&self, folder: &Path, is_its_checkout: &dyn Fn(&Path) -> bool) -> bool {
        read_small_file(&folder.join("config"))
            .is_some_and(|config| self.git.is_inert(&config, &names(folder, is_its_checkout)))
    }

    /// Whether it was there, and has gone.
    fn set_aside_if_there(&mut self, path: PathBuf) -> bool {
        if set_aside::with_access(&path, || path.symlink_metadata()).is_err() {
            return false;
        }
        let outcome = set_aside::move_away(path);
        let has_gone = outcome.moved_to.is_ok();
        self.found.push(outcome);
        has_gone
    }

    fn give_up(&mut self, path: &Path, why: io::Error) {
        if self.mounts.writes_through(path) {
            self.found.push(SetAside {
                path: path.to_owned(),
                moved_to: Err(why),
            });
        }
    }
}

/// Judges the value of `core.worktree` in the git folder `folder`.
fn names(folder: &Path, is_its_checkout: &dyn Fn(&Path) -> bool) -> impl Fn(&str) -> bool {
    move |value| is_its_checkout(&resolve(&folder.join(value), &[]).real)
}
