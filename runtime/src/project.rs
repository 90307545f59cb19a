//! The project that a folder belongs to: the top of its repository, and its policy.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::locations::{Locations, PROJECT_POLICY};

impl Locations {
    /// The nearest egressd.yaml, from `--repo` or the current folder up to the repository's top. It
    /// is a bare name if it lies in the current folder.
    pub fn project_policy(&self) -> Option<PathBuf> {
        // Anything that might be there counts: a broken link must not fall back to a default.
        let may_exist = |path: &PathBuf| match path.symlink_metadata() {
            Ok(_) => true,
            Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        let above = |start: &Path, limit: Option<&Path>| {
            let top = self.repository_top(limit.unwrap_or(start));
            let top = top.or(limit).unwrap_or(start);
            let folders = start
                .ancestors()
                .take_while(|folder| folder.starts_with(top));
            folders
                .map(|folder| folder.join(PROJECT_POLICY))
                .find(may_exist)
        };
        let here = std::env::current_dir().ok();
        let repo = self.repo.as_ref().and_then(|repo| repo.canonicalize().ok());
        let found = match (here.as_deref(), repo.as_deref()) {
            (Some(here), Some(repo)) if here.starts_with(repo) => above(here, Some(repo)),
            (here, repo) => repo
                .into_iter()
                .chain(here)
                .find_map(|start| above(start, None)),
        }?;
        Some(match found.parent() == here.as_deref() {
            true => PROJECT_POLICY.into(),
            false => found,
        })
    }

    /// The folder of the project's policy, if that is the one in force.
    pub(crate) fn project_folder(&self) -> Option<PathBuf> {
        let file = self.policy.is_none().then(|| self.project_policy())??;
        Some(std::path::absolute(file).ok()?.parent()?.to_owned())
    }

    /// `--repo`, or else the folder of the project's policy, the repository's top or the current
    /// folder. It has no symbolic link in its path.
    pub fn workspace(&self) -> anyhow::Result<PathBuf> {
        let own_top = || {
            let here = std::env::current_dir().ok()?;
            let top = self.repository_top(&here)?;
            // As for git, somebody else's repository above this folder is none of the user's.
            let owner = top.join(".git").symlink_metadata().ok()?.uid();
            (owner == rustix::process::geteuid().as_raw()).then(|| top.to_owned())
        };
        let folder = self
            .repo
            .clone()
            .or_else(|| self.project_folder())
            .or_else(own_top);
        crate::locations::workspace(folder.as_deref())
    }

    /// A repository that holds the home folder keeps dotfiles, and is no project.
    pub fn repository_top<'p>(&self, folder: &'p Path) -> Option<&'p Path> {
        let is_top = |top: &&Path| {
            let git = top.join(".git");
            (git.metadata()).is_ok_and(|found| found.is_file() || git.join("HEAD").exists())
        };
        let top = folder.ancestors().find(is_top)?;
        let home = self
            .environment
            .home()
            .and_then(|home| home.canonicalize().ok());
        let holds_home = home.is_some_and(|home| home.starts_with(top));
        (!holds_home && top.parent().is_some()).then_some(top)
    }
}
