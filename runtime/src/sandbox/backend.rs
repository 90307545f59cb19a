//! Choosing how a command is confined, and holding the result against the policy.

use anyhow::{Result, bail};
use egressd_policy::Policy;
use egressd_sandbox_launch::{Backend, Layers, Plan, Protection};
use egressd_supervisor::SocketGuard;

#[derive(Clone, Copy, Default)]
pub struct BackendOptions {
    pub backend: Backend,
    /// Run even where this host cannot hold the file or the network boundary.
    pub allow_unconfined: bool,
    pub landlock_abi: Option<u32>,
}

impl BackendOptions {
    pub(super) fn apply(self, plan: &mut Plan) {
        plan.backend = self.backend;
        plan.allow_unconfined = self.allow_unconfined;
        plan.max_landlock_abi = self.landlock_abi;
        plan.guards_sockets = SocketGuard::is_possible();
    }
}

pub(super) fn check_required(policy: &Policy, layers: &Layers) -> Result<()> {
    if let (Some(true), Some(cause)) = (policy.sandbox().nested, layers.why_not_nested()) {
        bail!("sandboxes cannot be nested here: {cause}");
    }
    for layer in &policy.sandbox().require {
        let known = Protection::REQUIRABLE
            .into_iter()
            .find(|it| it.as_str() == *layer);
        if let Some(cause) = known.map_or(Some("there is no such layer"), |it| layers.why_not(it)) {
            bail!("the policy's sandbox.require names {layer}, which is off here: {cause}");
        }
    }
    Ok(())
}
