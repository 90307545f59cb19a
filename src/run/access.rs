//! What a sandbox would let its command do with a path, for `policy explain`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use egressd_policy::Policy;
use egressd_sandbox_launch::Mount;

use super::Flags;
use crate::context::Context;
use crate::sandbox::files;

pub(crate) struct Access {
    /// With its links resolved.
    pub(crate) path: PathBuf,
    pub(crate) is_allowed: bool,
    /// The path whose rule decides, or `default`.
    pub(crate) rule: String,
    pub(crate) reason: &'static str,
}

/// The current folder is the workspace.
pub(crate) fn access(
    policy: &Policy,
    context: &Context,
    path: &Path,
    is_write: bool,
) -> Result<Access> {
    let mut flags = Flags::default();
    flags.dry_run = true;
    let layout = files::layout(policy, &flags.options()?, context)?;
    let (mounts, path) = (layout.mounts(), resolve(path)?);
    let is_unlisted = mounts
        .readable()
        .is_some_and(|mut listed| !listed.any(|listed| path.starts_with(listed)));
    let set_aside = layout
        .absent()
        .iter()
        .find(|absent| is_write && path.starts_with(absent));
    let covering = mounts.covering(&path);
    let (is_allowed, reason) = match covering.map(|(_, mount)| mount) {
        _ if set_aside.is_some() => (
            false,
            "the host would run it later, so it is set aside at exit",
        ),
        Some(Mount::Hide) => (false, "it is hidden"),
        Some(Mount::Write | Mount::Device | Mount::Socket) => (true, "it is writable"),
        Some(Mount::Private) => (true, "the sandbox has its own, empty folder there"),
        Some(Mount::Cache { .. } | Mount::Draft) => (true, "the sandbox works on a copy of it"),
        None if is_unlisted => (false, "it is not under `filesystem.read`"),
        _ => (!is_write, "it is read-only"),
    };
    let rule = set_aside
        .map(PathBuf::as_path)
        .or(covering.map(|(rule, _)| rule));
    let rule = rule.map_or("default".into(), |rule| rule.display().to_string());
    Ok(Access {
        path,
        is_allowed,
        rule,
        reason,
    })
}

/// Follows links as far as the path exists.
fn resolve(path: &Path) -> Result<PathBuf> {
    let in_home = path
        .strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map(|(rest, home)| home.join(rest));
    let path = std::path::absolute(in_home.as_deref().unwrap_or(path))?;
    let real = path.ancestors().find_map(|above| {
        Some(
            above
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(above).ok()?),
        )
    });
    Ok(real.unwrap_or(path).components().collect())
}
