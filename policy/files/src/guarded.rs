//! Which paths are guarded, and what the host would take each for. Case is ignored, as some file
//! systems do.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use egressd_sandbox_launch::files::{Layout, Reach};

use crate::cover::Cover;

/// How the names of git's hooks begin.
const HOOK_NAMES: &[&str] = &[
    "pre-",
    "post-",
    "prepare-",
    "commit-msg",
    "applypatch-",
    "push-to-",
    "update",
    "proc-",
    "reference-",
    "sendemail-",
    "fsmonitor-",
    "p4-",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A file that a repository can track, or a tool's setting.
    Plain,
    /// A hook, or a link that would lead git to another's.
    InGitFolder,
    GitConfig,
    /// A `.git` that names a git folder.
    GitFile,
    CommonDir,
    /// Claude Code's settings and counters, in one file.
    ClaudeState,
}

impl Role {
    /// Whether a good change to it is a tool's bookkeeping.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::GitConfig | Self::CommonDir | Self::ClaudeState)
    }
}

/// All in lower case.
pub struct GuardedPaths {
    fixed: HashSet<PathBuf>,
    /// The folders above those.
    above: HashSet<PathBuf>,
    /// Those that are not called `.git`.
    git_folders: Vec<PathBuf>,
    exposed: BTreeSet<PathBuf>,
    globs: Cover,
}

fn folded(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}

impl GuardedPaths {
    pub fn new(layout: &Layout) -> Self {
        let is_unusual = |folder: &&PathBuf| !folder.iter().any(|name| name == ".git");
        let git_folders = layout.git_folders().iter().filter(is_unusual);
        let globs = layout.guarded_globs().iter().map(|reach| match reach {
            Reach::Glob(glob) => Reach::Glob(glob.to_ascii_lowercase()),
            Reach::Path(path) => Reach::Path(folded(path)),
        });
        Self {
            globs: Cover::new("", globs.collect()).unwrap_or_else(|_| Cover::everything()),
            ..Self::of(
                layout.mounts().guarded(),
                git_folders.map(PathBuf::as_path),
                layout.exposed(),
            )
        }
    }

    fn of<'p>(
        fixed: impl Iterator<Item = &'p Path>,
        git_folders: impl Iterator<Item = &'p Path>,
        exposed: &BTreeSet<PathBuf>,
    ) -> Self {
        let fixed: HashSet<_> = fixed.map(folded).collect();
        Self {
            above: fixed
                .iter()
                .flat_map(|path| path.ancestors().skip(1))
                .map(Into::into)
                .collect(),
            fixed,
            git_folders: git_folders.map(folded).collect(),
            exposed: exposed.iter().map(|path| folded(path)).collect(),
            globs: Cover::default(),
        }
    }

    /// For what is not a folder. `None` if it is not guarded.
    pub fn role(&self, path: &Path, is_link: bool) -> Option<Role> {
        let path = folded(path);
        let name = path.file_name()?;
        let in_git = self
            .git_folders_of(&path)
            .find_map(|git| role_in_git(path.strip_prefix(git).ok()?, is_link));
        let is_sample = path.parent()?.ends_with("hooks") && name.as_bytes().ends_with(b".sample");
        let is_fixed = self.names(&path);
        let leads_there = || self.above.contains(&path) || self.globs.lies_beyond(&path);
        let role = match in_git {
            Some(role) => role,
            None if is_sample && self.git_folders_of(&path).next().is_some() => return None,
            None if is_fixed && name == ".claude.json" => Role::ClaudeState,
            None if is_fixed || is_link && leads_there() => Role::Plain,
            None => return None,
        };
        // An `expose` lifts the rule for exactly what it names, and not for a workspace beneath it.
        let lifts = |above: &Path| above == path || above.ends_with("hooks") && in_git.is_some();
        let is_exposed = path
            .ancestors()
            .any(|above| self.exposed.contains(above) && lifts(above));
        (!is_exposed).then_some(role)
    }

    /// Whether moving a folder from or to `path` can change which of its files are guarded.
    pub fn is_near(&self, path: &Path) -> bool {
        let path = folded(path);
        self.above.contains(&path)
            || self.is_in_git(&path)
            || self.names(&path)
            || path.ancestors().any(|above| self.globs.lies_beyond(above))
    }

    fn names(&self, folded: &Path) -> bool {
        folded.ancestors().any(|above| self.fixed.contains(above)) || self.globs.covers(folded)
    }

    pub fn is_in_git(&self, path: &Path) -> bool {
        self.git_folders_of(&folded(path)).next().is_some()
    }

    fn git_folders_of<'p>(&'p self, path: &'p Path) -> impl Iterator<Item = &'p Path> {
        path.ancestors().filter(|above| {
            above.ends_with(".git") || self.git_folders.iter().any(|git| git == above)
        })
    }
}

/// `inner` is relative to a git folder.
fn role_in_git(inner: &Path, is_link: bool) -> Option<Role> {
    let names: Vec<_> = inner.iter().map(OsStr::as_bytes).collect();
    // A submodule's name may have slashes in it, so any folder there may be a git folder.
    let is_nested = matches!(names.first(), Some(&(b"modules" | b"worktrees")));
    let is_hook = |name: &[u8]| {
        HOOK_NAMES
            .iter()
            .any(|start| name.starts_with(start.as_bytes()))
    };
    Some(match names[..] {
        [] => Role::GitFile,
        [.., b"config" | b"config.worktree"] if is_nested || names.len() == 1 => Role::GitConfig,
        [.., b"commondir"] if is_nested || names.len() == 1 => Role::CommonDir,
        [.., b"hooks", name] if name.ends_with(b".sample") => return None,
        [b"hooks", ..] => Role::InGitFolder,
        [.., b"hooks", name] if is_nested && is_hook(name) => Role::InGitFolder,
        _ if is_nested && is_link => Role::InGitFolder,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_has_the_role_that_the_host_would_give_it() {
        let fixed = ["/w/.envrc", "/w/.vscode/tasks.json", "/w/.husky"].map(Path::new);
        let exposed = ["/w/open/.git/hooks", "/w"].map(PathBuf::from).into();
        let paths = GuardedPaths::of(
            fixed.into_iter(),
            [Path::new("/bare")].into_iter(),
            &exposed,
        );
        for (path, is_link, role) in [
            ("/w/.ENVRC", false, Some(Role::Plain)),
            ("/w/.husky/_/h", false, Some(Role::Plain)),
            ("/w/.vscode", true, Some(Role::Plain)),
            ("/w/.vscode/other.json", false, None),
            ("/w/deep/.git", false, Some(Role::GitFile)),
            ("/w/deep/.Git/config", false, Some(Role::GitConfig)),
            ("/bare/hooks/update", false, Some(Role::InGitFolder)),
            ("/w/.git/hooks/pre-push.sample", false, None),
            ("/w/.git/refs/heads/config", false, None),
            (
                "/w/.git/modules/a/b/hooks/pre-push",
                false,
                Some(Role::InGitFolder),
            ),
            ("/w/.git/modules/hooks/packed-refs", false, None),
            ("/w/.git/modules/a", true, Some(Role::InGitFolder)),
            (
                "/w/.git/worktrees/a/commondir",
                false,
                Some(Role::CommonDir),
            ),
            ("/w/open/.git/hooks/pre-push", false, None),
            ("/w/open/.git/config", false, Some(Role::GitConfig)),
        ] {
            assert_eq!(paths.role(path.as_ref(), is_link), role, "{path}");
        }
    }
}
