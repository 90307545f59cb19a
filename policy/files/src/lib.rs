//! Decides one operation on one path. It touches no file.
//!
//! The launcher makes mounts and Landlock rules of a layout's [`Mounts`]. This asks the same table,
//! for FUSE, MCP and `explain`, and adds the rules that only a watched workspace can hold.

mod cover;
mod guarded;
mod watched;

use std::path::{Path, PathBuf};

use egressd_policy::{Action, Decision, FileOperation, FilesystemSettings};
use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Error, Mount, Mounts};

pub use guarded::{GuardedPaths, Role};
pub use watched::Ruling;
use watched::Watched;

/// Paths are absolute, and have no symbolic link before their last name.
pub struct FilePolicy {
    workspace: PathBuf,
    mounts: Mounts,
    reserved: Vec<PathBuf>,
    guarded: GuardedPaths,
    is_watched: bool,
    watched: Watched,
}

impl FilePolicy {
    /// What the layout alone says.
    pub fn mounted(layout: &Layout) -> Self {
        Self {
            workspace: layout.workspace().to_owned(),
            mounts: layout.mounts().clone(),
            reserved: layout.reserved().to_vec(),
            guarded: GuardedPaths::new(layout),
            is_watched: false,
            watched: Watched::default(),
        }
    }

    /// The same, and the rules of `filesystem.watch` if that is on.
    pub fn new(layout: &Layout, settings: &FilesystemSettings) -> Result<Self, Error> {
        let mut policy = Self::mounted(layout);
        if settings.watch.is_on {
            (policy.is_watched, policy.watched) = (true, Watched::new(layout, settings)?);
        }
        Ok(policy)
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// Whether a change to `path` is kept from the host.
    pub fn is_guarded(&self, path: &Path) -> bool {
        self.mounts.writes_through(path) && self.guarded.role(path, false).is_some()
    }

    /// What a command in the sandbox meets. Unless a rule of `filesystem.watch` decides, the rule
    /// is the path whose mount does, or `default`.
    pub fn decide<'a>(&'a self, operations: &[FileOperation], path: &'a Path) -> Decision<'a> {
        let changes = operations.iter().any(|operation| operation.changes());
        let is_unlisted = (self.mounts.readable())
            .is_some_and(|mut listed| !listed.any(|listed| path.starts_with(listed)));
        if let Some(reserved) = (self.reserved.iter()).find(|it| changes && path.starts_with(it)) {
            return Decision::deny(reserved.to_string_lossy(), "it is read-only");
        }
        if changes && self.is_guarded(path) {
            let rule = self
                .mounts
                .guarded()
                .find(|guarded| path.starts_with(guarded));
            let reason = "it is guarded, since it could make the host run code";
            return Decision::deny(rule.unwrap_or(path).to_string_lossy(), reason);
        }
        let (rule, mount) = self.mounts.covering(path).unzip();
        let (is_allowed, reason) = match mount {
            Some(Mount::Hide) => (false, "it is hidden"),
            Some(Mount::Write | Mount::Device | Mount::Socket) => (true, "it is writable"),
            Some(Mount::Private) => (true, "the sandbox has its own, empty folder there"),
            Some(Mount::Cache { .. }) => (true, "the sandbox works on a copy of it"),
            None if is_unlisted => (false, "it is not under `filesystem.read`"),
            None if changes && self.mounts.layer_takes(path) => (
                false,
                "the host's is read-only, and a sandbox's change stays in its private layer",
            ),
            _ => (!changes, "it is read-only"),
        };
        let rule = rule.map_or("default".into(), Path::to_string_lossy);
        if !is_allowed {
            return Decision::deny(rule, reason);
        }
        let is_served = self.is_watched
            && path.starts_with(&self.workspace)
            && matches!(mount, Some(Mount::Write | Mount::ReadOnly));
        let served = is_served.then(|| self.decide_served(operations, path).decision);
        (served.filter(|decision| !decision.is_allowed())).unwrap_or(Decision::new(
            Action::Allow,
            rule,
            reason,
        ))
    }

    /// Whether a rule hides `path`. /dev is hidden only in order to be listed from.
    pub fn is_hidden_by_rule(&self, path: &Path) -> bool {
        matches!(self.mounts.covering(path), Some((rule, Mount::Hide)) if rule != Path::new("/dev"))
    }
}
