//! What differs when a container engine makes the sandbox's walls.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;
use egressd_policy::{EnvSettings, Policy};
use egressd_sandbox_launch::environment::{Environment, matches_any};
use egressd_sandbox_launch::{Container, Launcher, Plan};

use super::authority::RunAuthority;
use super::{Options, limits};
use crate::locations::Locations;

#[derive(Clone, Default)]
pub struct ContainerOptions {
    /// With none, there is no container.
    pub image: Option<String>,
    pub engine: Option<OsString>,
}

/// Returns the launcher inside the container, and the CA that the container trusts.
pub(super) fn start(
    options: &Options,
    plan: &mut Plan,
    policy: &Policy,
    locations: &Locations,
) -> Result<(Launcher, Option<RunAuthority>)> {
    let (flags, workspace) = (&options.container, &options.workspace);
    let mut container = Container::default();
    container.image = flags.image.clone().unwrap_or_default();
    container.engine = flags.engine.clone();
    container.workspace = workspace.into();
    container.state = locations.create_state_dir()?;
    container.limits = limits::wanted(policy.limits(), workspace);
    let authority = (!policy.network().inspects_nothing())
        .then(|| {
            RunAuthority::for_container(&plan.mounts, &locations.environment, &mut container.files)
        })
        .transpose()?;
    let started = container.start(plan)?;
    limits::go_on_without(&started.unheld_limits, policy.limits())?;
    Ok((started.launcher, authority))
}

/// Drops the variables that name the host's folders, such as PATH and JAVA_HOME. The image's own
/// take their place.
pub(super) fn forget_host(environment: &mut Environment, settings: &EnvSettings, workspace: &Path) {
    let is_foreign = |path: &Path| path.is_absolute() && !path.starts_with(workspace);
    environment.retain(|name: &OsStr, value| {
        matches_any(&settings.allow, &name.to_string_lossy())
            || !(["PATH", "USER", "LOGNAME", "HOSTNAME"]
                .iter()
                .any(|own| name == *own)
                || is_foreign(Path::new(value)))
    });
}
