//! Keeps what is on PATH in sight, where a private or hidden folder would cover it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::builder::Builder;
use crate::Mount;

/// Of each folder that is looked through for links.
const MAX_ENTRIES: usize = 4096;

impl Builder<'_> {
    /// As for a virtual environment in /tmp, or a version manager's links in /run. Unless PATH names
    /// such a folder, this touches no file.
    pub(super) fn show_programs_in_private_folders(&mut self) {
        let is_inside =
            |path: &Path, (at, mount): (&Path, &Mount)| *mount == Mount::Private && at != path;
        let mounts = &self.layout.mounts;
        let needed = self.programs(|folder| {
            mounts
                .covering(folder)
                .is_some_and(|rule| is_inside(folder, rule))
        });
        self.uncover(needed, is_inside);
    }

    /// The folders on PATH that are `wanted`, the links in them, and the installations around both.
    pub(super) fn programs(&self, wanted: impl Fn(&Path) -> bool) -> BTreeSet<PathBuf> {
        let installation = |programs: &Path| {
            let top = (programs.parent()).filter(|top| Some(*top) != self.around.home)?;
            let has = |part: &&str| top.join(part).is_dir();
            let is_one = programs.ends_with("node_modules/.bin")
                || programs.ends_with("bin")
                    && ["lib", "libexec", "pkg"].iter().any(has)
                    && !top.join(".git").exists();
            is_one.then(|| top.to_owned())
        };
        let mut needed = BTreeSet::new();
        let folders = self.around.variables.paths("PATH");
        for folder in folders.filter(|folder| folder.is_absolute() && wanted(folder)) {
            let path = self.resolve(&folder);
            let mut steps = path.links.iter().chain([&path.real]);
            if steps.any(|step| self.layout.mounts.writes_through(step)) {
                continue;
            }
            needed.extend(installation(&path.real));
            for link in links_in(&path.real) {
                needed.extend(self.resolve(&link).real.parent().and_then(installation));
                needed.insert(link);
            }
            needed.insert(folder);
        }
        needed
    }

    /// Shows each path, and the links on its way, read-only, where the rule that covers it `may_yield`.
    pub(super) fn uncover(
        &mut self,
        paths: BTreeSet<PathBuf>,
        may_yield: impl Fn(&Path, (&Path, &Mount)) -> bool,
    ) {
        for path in paths {
            let path = self.resolve(&path);
            let mounts = &mut self.layout.mounts;
            // A link that a command could have made is not the user's word.
            if !path.exists || path.links.iter().any(|link| mounts.writes_through(link)) {
                continue;
            }
            for step in path.links.iter().chain([&path.real]) {
                if mounts
                    .covering(step)
                    .is_some_and(|rule| may_yield(step, rule))
                {
                    mounts.set(step, Mount::ReadOnly);
                }
            }
        }
    }
}

pub(super) fn links_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let is_link = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_symlink());
    let links = entries.take(MAX_ENTRIES).filter(is_link);
    links.map(|entry| entry.path()).collect()
}
