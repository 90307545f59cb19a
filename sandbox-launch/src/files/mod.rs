//! From file rules as people write them (`~`, variables, globs, symbolic links) and the built-in
//! ones, to the mounts of a plan; and the look at the workspace after the command has ended.

mod braces;
mod builder;
mod builtin;
mod caches;
mod git;
mod git_config;
mod git_index;
mod hidden_links;
mod logins;
mod nested;
mod pattern;
mod resolve;
mod set_aside;
mod standing;
mod targets;
mod unmounted;
mod walk;
mod watched;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::{Error, Mounts, Running, Variables};
pub use resolve::{read_small_file, real_path};
pub use set_aside::SetAside;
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
    pub hide: Vec<String>,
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
    /// The supervisor's own files: read-only, whatever another rule says.
    pub always_read_only: Vec<PathBuf>,
    /// Where this workspace's package caches are kept. Without it they end with the sandbox.
    pub cache_store: Option<PathBuf>,
    /// For a layout that is only looked at: no missing folder is made.
    pub create_nothing: bool,
    /// The supervisor serves the workspace through FUSE, and holds the rules there itself.
    pub watch: bool,
    /// The user named the workspace. Without that, one that holds the home folder is read-only.
    pub workspace_is_explicit: bool,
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
    /// Read-only paths that do not exist, so that no mount can guard them.
    absent: Vec<PathBuf>,
    reserved: Vec<PathBuf>,
    standing: Vec<standing::Standing>,
    repositories: nested::Known,
    /// Each git configuration that the command gets a copy of, as it was.
    git_configs: Vec<(PathBuf, Vec<u8>)>,
    caches: Option<caches::Slot>,
    originals: Option<unmounted::Originals>,
}

/// What the command left behind that the host might have run.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Aftermath {
    pub set_aside: Vec<SetAside>,
    /// Git settings that the command changed and that were not kept.
    pub dropped_git_settings: Vec<String>,
    /// Read-only paths that no mount held, and that changed for good.
    pub not_restored: Vec<(PathBuf, std::io::Error)>,
}

impl Aftermath {
    /// One line for each thing to tell the user, with the command's own text quoted.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        const SHOWN: usize = 8;
        let files = self.set_aside.iter().map(|SetAside { path, moved_to }| match moved_to {
            Ok(aside) => format!(
                "set aside {path:?}, which could make the host run code: read {:?} before you rename it back",
                aside.file_name().unwrap_or_default()
            ),
            Err(cause) => format!("WARNING: {path:?} could make the host run code, and could not be set aside: {cause}"),
        });
        let dropped = &self.dropped_git_settings;
        let settings = (!dropped.is_empty()).then(|| {
            let names: Vec<_> = dropped.iter().take(SHOWN).map(|name| format!("{name:.100}").escape_debug().to_string()).collect();
            let more = if dropped.len() > SHOWN { " and more" } else { "" };
            format!(
                "git settings made in the sandbox were not kept: {}{more}; make them outside, or expose .git/config",
                names.join(", ")
            )
        });
        let lost = self.not_restored.iter().take(SHOWN).map(|(path, cause)| {
            format!(
                "WARNING: {path:?} is read-only, but was changed and cannot be put back: {cause}"
            )
        });
        files.chain(lost).chain(settings)
    }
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

    /// The read-only paths that do not exist, and are set aside if the command creates them.
    pub fn absent(&self) -> &[PathBuf] {
        &self.absent
    }

    /// For a sandbox without mounts, before its command starts: [`Self::settle`] will then undo
    /// what is done to the read-only paths inside writable folders.
    pub fn note_originals(&mut self) -> Result<(), Error> {
        self.originals = Some(unmounted::Originals::note(&self.mounts)?);
        Ok(())
    }

    /// To be called once the command has ended.
    pub fn settle(&self, running: &Running) -> Aftermath {
        self.caches.iter().for_each(caches::Slot::start_tidying);
        let git = git_config::Git::new(&self.mounts);
        let in_doubt = (self.standing.iter())
            .filter(|_| self.originals.is_none())
            .filter(|standing| standing.is_in_doubt(running.vacated(), &self.mounts))
            .map(|standing| &standing.path);
        let set_aside = self
            .absent
            .iter()
            .chain(in_doubt)
            .filter_map(|path| set_aside::check(path, &self.mounts, &git));
        let mut aftermath = Aftermath {
            set_aside: set_aside.collect(),
            ..Aftermath::default()
        };
        if let Some(originals) = &self.originals {
            originals.restore(&self.mounts, &git, &mut aftermath);
        }
        for (path, before) in self.git_configs.iter().filter(|_| self.originals.is_none()) {
            let dropped = match running.draft(path) {
                Ok(after) if after == *before => continue,
                Ok(after) => git.carry_back(path, before, &after),
                Err(error) => Err(error),
            };
            let dropped = dropped.unwrap_or_else(|error| vec![format!("all ({error})")]);
            aftermath.dropped_git_settings.extend(dropped);
        }
        let nested = nested::check(&self.workspace, &self.repositories, &self.mounts, &git);
        aftermath.set_aside.extend(nested);
        aftermath
    }
}
