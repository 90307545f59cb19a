//! Hides the user's other projects and documents, and leaves their tools running.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::builder::Builder;
use super::builtin;
use super::targets::{List, Target};
use crate::Mount;

/// Of each folder that is looked through for links.
const MAX_ENTRIES: usize = 4096;

impl Builder<'_> {
    /// To be called after the rules that hide and grant, and before those that show.
    pub(super) fn make_home_private(&mut self, targets: &[Target]) {
        let Some(home) = self
            .around
            .home
            .filter(|home| !self.layout.mounts.conceals(home))
        else {
            return;
        };
        let mut hidden = BTreeSet::new();
        for entry in fs::read_dir(home).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let path = self.resolve(&entry.path());
            let is_shown =
                |target: &Target| target.list != List::Guarded && target.path.real == path.real;
            let is_systems = builtin::SYSTEM
                .iter()
                .any(|folder| path.real.starts_with(folder));
            let mounts = &self.layout.mounts;
            let is_spoken_for = mounts.conceals(&path.real)
                || mounts.writes_through(&path.real)
                || targets.iter().any(is_shown);
            if path.exists && !is_spoken_for && !is_systems && !home.starts_with(&path.real) {
                self.layout.mounts.set(&path.real, Mount::Hide);
                hidden.insert(path.real);
            }
        }
        for needed in self.needed_by_tools(home) {
            let path = self.resolve(&needed);
            for step in path
                .links
                .iter()
                .chain([&path.real])
                .filter(|_| path.exists)
            {
                // What another rule hides stays hidden.
                let covering = self.layout.mounts.covering(step);
                if covering.is_some_and(|(at, mount)| *mount == Mount::Hide && hidden.contains(at))
                {
                    self.layout.mounts.set(step, Mount::ReadOnly);
                }
            }
        }
    }

    /// The folders on PATH with their installations, and where dotfiles and programs are linked to.
    fn needed_by_tools(&self, home: &Path) -> BTreeSet<PathBuf> {
        let links_in = |folder: &Path| {
            let entries = fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .take(MAX_ENTRIES);
            let links =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
            links.map(|entry| entry.path()).collect::<Vec<_>>()
        };
        let installation = |programs: &Path| {
            let top = programs
                .parent()
                .filter(|top| programs.ends_with("bin") && *top != home)?;
            let has_parts = ["lib", "libexec", "pkg"]
                .iter()
                .any(|part| top.join(part).is_dir());
            (has_parts && !top.join(".git").exists()).then(|| top.to_owned())
        };
        let mut needed: BTreeSet<_> = links_in(&home.join(".config")).into_iter().collect();
        let is_dotfile = |link: &PathBuf| {
            link.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        needed.extend(links_in(home).into_iter().filter(is_dotfile));
        for folder in self
            .around
            .variables
            .paths("PATH")
            .filter(|folder| folder.is_absolute())
        {
            let path = self.resolve(&folder);
            let is_users = folder.starts_with(home) || path.real.starts_with(home);
            let is_open = path
                .links
                .iter()
                .chain([&path.real])
                .any(|step| self.layout.mounts.writes_through(step));
            if !is_users || is_open || path.real == home {
                continue;
            }
            needed.extend(installation(&path.real));
            for link in links_in(&path.real) {
                needed.extend(self.resolve(&link).real.parent().and_then(installation));
                needed.insert(link);
            }
            needed.insert(folder);
        }
        // A link that a command could have made is not the user's word.
        let is_planted = |path: &PathBuf| {
            self.resolve(path)
                .links
                .iter()
                .any(|link| self.layout.mounts.writes_through(link))
        };
        needed.retain(|path| !is_planted(path));
        needed
    }
}
