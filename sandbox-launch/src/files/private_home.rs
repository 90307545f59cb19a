//! Hides the user's other projects and documents, and leaves their tools running.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::builder::Builder;
use super::builtin;
use super::programs::links_in;
use super::targets::{List, Target};
use crate::Mount;
use crate::home_layer::is_dot_path;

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
            if is_dot_path(entry.file_name().as_ref()) {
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
        let is_dotfile =
            |link: &PathBuf| link.file_name().is_some_and(|it| is_dot_path(it.as_ref()));
        let mut needed = self.programs(|folder| {
            let real = self.resolve(folder).real;
            (folder.starts_with(home) || real.starts_with(home)) && real != home
        });
        needed.extend(links_in(&home.join(".config")));
        needed.extend(links_in(home).into_iter().filter(is_dotfile));
        // What another rule hides stays hidden.
        self.uncover(needed, |_, (at, mount)| {
            *mount == Mount::Hide && hidden.contains(at)
        });
    }
}
