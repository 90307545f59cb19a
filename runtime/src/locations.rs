//! Which policy is in force, and where state is kept.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use egressd_import::Places;
use egressd_policy::{Loader, MAX_POLICY_BYTES, Policy, Registries};
use egressd_sandbox_launch::Variables;

use crate::notices;
use crate::registries::Search;
use crate::trust;

/// A project's policy, used only once it is trusted.
pub const PROJECT_POLICY: &str = "egressd.yaml";

/// Where None, the usual place.
#[derive(Clone)]
pub struct Locations {
    pub policy: Option<PathBuf>,
    pub state: Option<PathBuf>,
    /// The workspace, if the user has named one. A project's policy is looked for there first.
    pub repo: Option<PathBuf>,
    /// Where all else is looked up: the home folder, registries, roots and secrets.
    pub environment: Variables,
}

/// What is added to a policy's file.
#[derive(Clone, Default)]
pub struct Additions {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub presets: Vec<String>,
    /// Keys of `filesystem`, each with a path.
    pub paths: Vec<(&'static str, String)>,
    /// `NAME` or `NAME=VALUE`.
    pub variables: Vec<String>,
    /// A workspace other than the current folder. Presets take no host from files in either.
    pub workspace: Option<PathBuf>,
}

impl Locations {
    /// The state folder, which may not exist yet.
    pub fn state_dir(&self) -> Result<PathBuf> {
        let folder = self
            .state
            .clone()
            .or_else(|| self.xdg_folder("XDG_STATE_HOME", ".local/state"));
        let folder =
            folder.context("there is no home folder to keep state in; pass --state DIR")?;
        Ok(std::path::absolute(folder)?)
    }

    /// Whether the state folder was named, so that a later command must name it too.
    pub(crate) fn has_own_state(&self) -> bool {
        self.state.is_some()
    }

    /// The state folder, made for its owner alone if it is new.
    pub fn create_state_dir(&self) -> Result<PathBuf> {
        let folder = self.state_dir()?;
        create_private_folder(&folder)?;
        Ok(folder)
    }

    /// The file that the policy comes from, if any.
    pub fn policy_file(&self) -> Option<PathBuf> {
        (self.policy.clone())
            .or_else(|| self.project_policy())
            .or_else(|| self.own_policy())
    }

    /// The user's own policy, if there is one.
    pub(crate) fn own_policy(&self) -> Option<PathBuf> {
        let folder = self.xdg_folder("XDG_CONFIG_HOME", ".config")?;
        Some(folder.join("policy.yaml")).filter(|path| path.symlink_metadata().is_ok())
    }

    /// Whether `file`, which is in force, was found in a project, and so needs the user's trust.
    pub(crate) fn needs_trust(&self, file: &Path) -> bool {
        self.policy.is_none() && file.ends_with(PROJECT_POLICY)
    }

    /// The policy in force. Its mistakes come as an [`egressd_policy::Diagnostics`].
    pub fn load_policy(&self, flags: &Additions) -> Result<Policy> {
        self.load_policy_with(Loader::new(), flags)
    }

    /// The same, starting from a loader with options of its own.
    pub fn load_policy_with(&self, loader: Loader, flags: &Additions) -> Result<Policy> {
        let (workspace, locations) = (flags.workspace.clone(), self.clone());
        let loader = loader.find_registries_with(move |tool| {
            Search::new(workspace.as_deref(), &locations).registries_of(tool)
        });
        let loader = self.with_imports(loader, flags.workspace.as_deref());
        let policy = match self.policy_file() {
            None => compile(loader, flags)?,
            Some(file) if self.needs_trust(&file) => {
                let content = read_policy_file(&file)?;
                let loader = match self.own_policy() {
                    Some(own) => loader.restricted_by(&own, &read_policy_file(&own)?),
                    None => loader,
                };
                let compile = || compile(loader.file(&file, content.clone()), flags);
                trust::require(&self.state_dir()?, &file, &content, compile)?
            }
            Some(file) => compile(loader.file(&file, read_policy_file(&file)?), flags)?,
        };
        policy.notices().iter().for_each(notices::notice);
        Ok(policy)
    }

    /// Compiles a file with no flags, and with no hosts from the user's own configuration.
    pub(crate) fn compile_alone(&self, file: &Path, content: &[u8]) -> Result<Policy> {
        let loader = self.with_imports(Loader::new(), None);
        let loader = loader.find_registries_with(|_| Registries::default());
        compile(loader.file(file, content), &Additions::default())
    }

    /// Lets another tool's file stand wherever a policy file can.
    fn with_imports(&self, loader: Loader, workspace: Option<&Path>) -> Loader {
        let places = self.places(workspace);
        loader.convert_with(move |text| Some(egressd_import::import(text, None, &places)?.into()))
    }

    pub fn places(&self, workspace: Option<&Path>) -> Places {
        let real = |folder: &Path| {
            folder
                .canonicalize()
                .unwrap_or_else(|_| Path::new("/").join(folder))
        };
        let home = self.environment.home().unwrap_or(Path::new(""));
        Places::new(real(home), real(workspace.unwrap_or(Path::new("."))))
    }

    pub fn xdg_folder(&self, variable: &str, under_home: &str) -> Option<PathBuf> {
        let set = self.environment.get(variable).map(PathBuf::from);
        let usual = || Some(self.environment.home()?.join(under_home));
        Some((set.filter(|path| path.is_absolute()).or_else(usual))?.join("egressd"))
    }
}

pub fn compile(loader: Loader, flags: &Additions) -> Result<Policy> {
    let loader = flags
        .presets
        .iter()
        .fold(loader, |loader, name| loader.preset(name));
    let loader = flags
        .allow
        .iter()
        .fold(loader, |loader, entry| loader.allow(entry));
    let loader = flags
        .deny
        .iter()
        .fold(loader, |loader, entry| loader.deny(entry));
    let loader = (flags.paths.iter()).fold(loader, |loader, (key, path)| loader.path(key, path));
    let loader = (flags.variables.iter()).fold(loader, |loader, entry| loader.variable(entry));
    Ok(loader.check_dlp_with(crate::engine::check).load()?)
}

/// Reads one byte past the limit, so that the loader can tell that the file is too large.
pub fn read_policy_file(path: &Path) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)
        .and_then(|file| {
            file.take(MAX_POLICY_BYTES as u64 + 1)
                .read_to_end(&mut content)
        })
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(content)
}

/// The named folder or else the current one, with no symbolic link in its path.
pub fn workspace(named: Option<&Path>) -> Result<PathBuf> {
    let folder = named.unwrap_or(Path::new("."));
    (folder.canonicalize())
        .with_context(|| format!("cannot use {} as the workspace", folder.display()))
}

pub fn create_private_folder(folder: &Path) -> Result<()> {
    let created = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder);
    created.with_context(|| format!("cannot create {}", folder.display()))
}
