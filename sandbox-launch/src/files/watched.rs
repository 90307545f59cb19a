//! What the server of a watched workspace needs from a layout, to hold its rules without mounts.

use std::path::{Path, PathBuf};

use super::pattern::Surroundings;
use super::resolve::resolve;
use super::{Layout, braces};
use crate::{Error, Mount};

/// Where a rule applies. Paths are absolute, and lead through no symbolic link but their last name.
#[derive(Clone, Debug)]
pub enum Reach {
    Path(PathBuf),
    /// It has no slash inside braces, and no escapes with a backslash.
    Glob(String),
}

impl Layout {
    /// Fills in a rule as the layout's own are filled in.
    pub fn reach(&self, rule: &str) -> Result<Vec<Reach>, Error> {
        let around = Surroundings {
            workspace: &self.workspace,
            home: self.home.as_deref(),
            variables: &self.environment,
        };
        let mut reach = Vec::new();
        for written in braces::write_out(rule).map_err(|why| Error::rule(rule, why))? {
            let pattern = around
                .expand(&written)
                .map_err(|why| Error::rule(rule, why))?;
            let path = resolve(&pattern.literal, &[&self.workspace]);
            if pattern.glob.is_none() || path.exists {
                let is_last = |link: &&PathBuf| link.file_name() == pattern.literal.file_name();
                reach.extend(path.links.iter().filter(is_last).cloned().map(Reach::Path));
                reach.push(Reach::Path(path.real));
            }
            if let Some((base, glob)) = pattern.glob {
                let base = resolve(&base, &[&self.workspace]).real;
                let not_text =
                    || Error::rule(rule, "a watched glob needs a folder whose name is UTF-8");
                let base =
                    globset::escape(base.to_str().ok_or_else(not_text)?.trim_end_matches('/'));
                reach.push(Reach::Glob(format!("{base}/{glob}")));
            }
        }
        Ok(reach)
    }

    /// Those of the [absent](Self::absent) paths that the server must not let be created. The
    /// others are what `git init` makes, which is looked at afterwards.
    pub fn reserved(&self) -> impl Iterator<Item = &Path> {
        self.reserved.iter().map(PathBuf::as_path)
    }

    /// Gives the command no copy of a git configuration that `is_guarded`: no server sees it read.
    pub fn withhold_drafts(&mut self, is_guarded: impl Fn(&Path) -> bool) {
        for (path, _) in self
            .git_configs
            .extract_if(.., |(path, _)| is_guarded(path))
        {
            self.mounts.set(path, Mount::ReadOnly);
        }
    }

    /// Hands the guarding of the workspace to its server.
    pub(super) fn watch(&mut self) {
        let (workspace, git) = (&self.workspace, self.workspace.join(".git"));
        let of_git_init = match git.symlink_metadata() {
            Ok(_) => Vec::new(),
            Err(_) => vec![git.join("config"), git.join("hooks")],
        };
        let is_reserved =
            |path: &mut PathBuf| path.starts_with(workspace) && !of_git_init.contains(path);
        self.reserved = self.absent.extract_if(.., is_reserved).collect();
        (self.standing).retain(|standing| !standing.path.starts_with(workspace));
        self.mounts.watch(workspace);
    }
}
