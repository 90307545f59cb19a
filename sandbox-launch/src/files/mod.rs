//! From file rules as people write them (`~`, variables, globs, symbolic links) and the built-in
//! ones, to the mounts of a plan and the guarded paths.

mod braces;
mod builder;
mod builtin;
mod caches;
mod git;
mod git_index;
mod hidden_links;
mod logins;
mod own_rules;
mod pattern;
mod private_home;
mod programs;
mod resolve;
mod targets;
mod walk;
mod watched;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::{Error, Mounts, Variables};
pub use git::Checkout;
pub use resolve::{read_small_file, real_path};
pub use watched::Reach;

/// What to tell the user when a command fails under [`Layout::spares_home`].
pub const HOME_IS_READ_ONLY: &str = "the workspace holds your home folder, so it is read-only; \
    to write, start in a project's folder, or ask for this one with --repo";

/// What to show and protect, beside the defaults. Relative paths start at the workspace.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// Fills in `~` and variables, and says where tools keep their files.
    pub environment: Variables,
    pub write: Vec<String>,
    pub read_only: Vec<String>,
    /// Writable inside, while the host gets only what is known to be good.
    pub guarded: Vec<String>,
    pub hide: Vec<String>,
    /// Files to make on the host where they are missing, each with its text.
    pub first_files: Vec<(String, String)>,
    /// Lifts the built-in rule for a path, or shows a path inside a hidden folder.
    pub expose: Vec<String>,
    /// If there is a list, only it, the system's folders and what other rules grant can be read.
    pub read: Option<Vec<String>>,
    pub sockets: Vec<String>,
    pub devices: Vec<String>,
    /// Opens $SSH_AUTH_SOCK, and shows ssh's configuration and public keys.
    pub ssh_agent: bool,
    /// Folders that hold the workspaces of others, with no link in their paths. They are hidden,
    /// but for this workspace and what a rule names.
    pub shared_roots: Vec<PathBuf>,
    /// The supervisor's own folders: hidden, whatever another rule says.
    pub always_hidden: Vec<PathBuf>,
    /// The supervisor's own files: read-only, whatever another rule says. Git may check out another
    /// version of one, which is then held.
    pub always_read_only: Vec<PathBuf>,
    /// Files that the supervisor is writing: read-only for git too.
    pub read_only_files: Vec<PathBuf>,
    /// Where this workspace's package caches are kept. Without it they end with the sandbox.
    pub cache_store: Option<PathBuf>,
    /// For a layout that is only looked at: no missing folder is made.
    pub create_nothing: bool,
    /// The supervisor serves the workspace through FUSE, and holds the rules there itself.
    pub watch: bool,
    /// The user named the workspace. Without that, one that holds the home folder is read-only.
    pub workspace_is_explicit: bool,
    /// Folders where relative rules that restrict, the built-in ones too, hold as in the workspace.
    pub also_from: Vec<PathBuf>,
    /// Gives the home folder a [`HomeLayer`](crate::HomeLayer) in the `cache_store`.
    pub home_layer: bool,
    /// Hides the home folder's entries, but for dotfiles, programs and what other rules name.
    pub private_home: bool,
    /// The rules of `hide` and `read_only` beneath which only `own_grants` open anything.
    pub own_limits: Vec<String>,
    pub own_grants: Vec<String>,
    /// Outside the workspace, only what `own_grants` cover can be opened.
    pub has_own_read_list: bool,
    /// The same, for what `private_home` hides.
    pub has_own_private_home: bool,
}

/// Rules that have been resolved against the files as they are now. Drop it after the sandbox.
pub struct Layout {
    workspace: PathBuf,
    home: Option<PathBuf>,
    environment: Variables,
    spares_home: bool,
    mounts: Mounts,
    variables: Vec<(&'static str, OsString)>,
    unmatched: Vec<String>,
    overruled: Vec<String>,
    reserved: Vec<PathBuf>,
    exposed: BTreeSet<PathBuf>,
    own_files: Vec<PathBuf>,
    guarded_globs: Vec<Reach>,
    git_folders: BTreeSet<PathBuf>,
    checkout: Checkout,
    caches: Option<caches::Slot>,
}

impl Layout {
    pub fn resolve(workspace: &Path, rules: &Rules) -> Result<Self, Error> {
        builder::build(workspace, rules)
    }

    /// The workspace, with no symbolic link in its path.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// The one that the rules were resolved in.
    pub fn environment(&self) -> &Variables {
        &self.environment
    }

    /// Whether the workspace is read-only because it holds the home folder.
    pub fn spares_home(&self) -> bool {
        self.spares_home && !self.mounts.writes_through(&self.workspace)
    }

    /// Where the command should start: here if this is in the workspace, else at its top.
    pub fn start_directory(&self) -> PathBuf {
        let here = std::env::current_dir()
            .ok()
            .filter(|here| here.starts_with(&self.workspace));
        here.unwrap_or_else(|| self.workspace.clone())
    }

    pub fn mounts(&self) -> &Mounts {
        &self.mounts
    }

    /// The path that `rule` names, with `~` and variables filled in.
    pub fn expand(&self, rule: &str) -> Option<PathBuf> {
        let around = pattern::Surroundings {
            workspace: &self.workspace,
            home: self.home.as_deref(),
            variables: &self.environment,
        };
        Some(around.expand(rule).ok()?.literal)
    }

    /// Variables that the command needs, to find what the layout gives it.
    pub fn variables(&self) -> &[(&'static str, OsString)] {
        &self.variables
    }

    /// The granting rules that name nothing on this machine.
    pub fn unmatched(&self) -> &[String] {
        &self.unmatched
    }

    /// The granting rules that the user's own limits cancel.
    pub fn overruled(&self) -> &[String] {
        &self.overruled
    }

    /// The read-only paths that do not exist. No mount covers them, so the supervisor refuses them.
    pub fn reserved(&self) -> &[PathBuf] {
        &self.reserved
    }

    /// The paths that are not guarded, whatever their names.
    pub fn exposed(&self) -> &BTreeSet<PathBuf> {
        &self.exposed
    }

    /// These guard what is made during the run, too.
    pub fn guarded_globs(&self) -> &[Reach] {
        &self.guarded_globs
    }

    /// The guarded paths that only git may change, and that the host never loses.
    pub fn own_files(&self) -> &[PathBuf] {
        &self.own_files
    }

    /// The git folders that were found at launch. Any `.git` is one too.
    pub fn git_folders(&self) -> &BTreeSet<PathBuf> {
        &self.git_folders
    }

    /// The checkout that the workspace is or lies in, or would be after `git init`.
    pub fn checkout(&self) -> &Checkout {
        &self.checkout
    }

    /// To be called once the command has ended.
    pub fn tidy_caches(&self) {
        self.caches.iter().for_each(caches::Slot::start_tidying);
    }
}
