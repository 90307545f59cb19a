//! Dotfile managers keep the files elsewhere, and fill `~/.ssh` and its like with links to them.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use super::builder::Builder;
use super::builtin;
use crate::Mount;

/// Looked at in each hidden folder, the shallowest first: a browser's profile has many thousands.
const MAX_ENTRIES: usize = 256;

impl Builder<'_> {
    /// Hides what the links in the hidden `folder` lead to, unless a rule names that.
    pub(super) fn hide_link_targets(&mut self, folder: &Path) {
        for link in links_in(folder) {
            let target = self.resolve(&link);
            let (real, mounts) = (&target.real, &self.layout.mounts);
            let mut needed = [self.around.workspace].into_iter().chain(self.around.home);
            // Plug-ins are often links to the system's programs.
            let mut shared = builtin::SYSTEM.iter().chain(&["/opt", "/proc"]);
            let stays = !target.exists
                || !self.is_hidden(&link)
                || self.is_exposed(&target)
                || mounts.conceals(real)
                || mounts.covering(real).is_some_and(|(at, _)| at == real)
                || needed.any(|folder| folder.starts_with(real))
                || shared.any(|folder| real.starts_with(folder));
            if !stays {
                self.pin_links(&target);
                self.layout.mounts.set(real, Mount::Hide);
            }
        }
    }
}

fn links_in(folder: &Path) -> Vec<PathBuf> {
    let mut pending = VecDeque::from([folder.to_owned()]);
    let (mut links, mut budget) = (Vec::new(), MAX_ENTRIES);
    while let Some(folder) = pending.pop_front().filter(|_| budget > 0) {
        for entry in fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .take(budget)
        {
            budget -= 1;
            match entry.file_type() {
                Ok(kind) if kind.is_symlink() => links.push(entry.path()),
                Ok(kind) if kind.is_dir() => pending.push_back(entry.path()),
                _ => {}
            }
        }
    }
    links
}
