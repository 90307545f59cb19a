//! Puts the policy's limits in force, or says why the run cannot go ahead.

use std::path::Path;

use anyhow::{Result, bail};
use egressd_policy::LimitSettings;
use egressd_sandbox_launch::{Cgroups, Error, Limits};

use crate::locations::Locations;
use crate::notices::notice;

/// May replace this process with itself under systemd, so nothing lasting is done before it.
pub fn hold(settings: &LimitSettings, workspace: &Path, locations: &Locations) -> Result<Cgroups> {
    let (cgroups, failures) = create(settings, workspace);
    if failures.is_empty() {
        return Ok(cgroups);
    }
    // A policy that came through a pipe would be empty the second time.
    if locations.policy_file().is_none_or(|file| file.is_file()) {
        Cgroups::restart_under_systemd();
    }
    go_on_without(&failures, settings).map(|()| cgroups)
}

pub(super) fn wanted(settings: &LimitSettings, workspace: &Path) -> Limits {
    let mut limits = Limits::default();
    limits.memory = settings.memory;
    limits.pids = settings.pids;
    limits.cpu_percent = settings.cpu;
    limits.io = settings.io.map(|rate| (rate, workspace.to_owned()));
    limits
}

pub(crate) fn go_on_without(failures: &[Error], settings: &LimitSettings) -> Result<()> {
    failures.iter().for_each(notice);
    if !failures.is_empty() && !settings.best_effort {
        bail!(
            "nothing was run; to run without a limit that cannot hold, set limits.best_effort: true"
        );
    }
    Ok(())
}

/// Each error is a limit that cannot hold.
pub fn create(settings: &LimitSettings, workspace: &Path) -> (Cgroups, Vec<Error>) {
    Cgroups::create(&wanted(settings, workspace))
}
