//! Choosing how a command is confined, and holding the result against the policy.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use egressd_policy::Policy;
use egressd_sandbox_launch::{Backend, Layers, Plan};
use egressd_supervisor::SocketGuard;

#[derive(Args, Clone, Copy, Default)]
pub(crate) struct BackendFlags {
    /// How to confine the command
    #[arg(long, value_name = "KIND", default_value = "auto")]
    backend: Choice,
    /// Run even where this host cannot hold the file or the network boundary
    #[arg(long)]
    allow_unconfined: bool,
    /// Use no more of Landlock than this version, to see how an older kernel behaves
    #[arg(long, value_name = "N", hide = true)]
    landlock_abi: Option<u32>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Choice {
    /// Namespaces where the host grants them, and otherwise Landlock
    #[default]
    Auto,
    /// User, mount, PID, IPC and network namespaces
    Namespaces,
    /// Landlock and seccomp, with no namespaces
    Landlock,
}

impl BackendFlags {
    pub(super) fn apply(self, plan: &mut Plan) {
        plan.backend = match self.backend {
            Choice::Auto => Backend::Auto,
            Choice::Namespaces => Backend::Namespaces,
            Choice::Landlock => Backend::Landlock,
        };
        plan.allow_unconfined = self.allow_unconfined;
        plan.max_landlock_abi = self.landlock_abi;
        plan.guards_sockets = SocketGuard::is_possible();
    }
}

pub(super) fn check_required(policy: &Policy, layers: &Layers) -> Result<()> {
    for layer in &policy.sandbox().require {
        if let Some(cause) = layers.why_not(layer) {
            bail!("the policy's sandbox.require names {layer}, which is off here: {cause}");
        }
    }
    Ok(())
}
