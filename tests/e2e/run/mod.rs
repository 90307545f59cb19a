//! `egressd run` and `sandbox-launch`: each guard, beside the same action without it.

mod causes;
mod changes;
mod env_files;
mod environment;
mod files;
mod flags;
mod git;
mod home;
mod home_layer;
mod limits;
mod localhost;
mod logins;
mod lookups;
mod nested;
mod network;
mod output;
mod private_home;
mod process;
mod socket_guard;
mod sockets;
mod standalone;
mod submodules;
mod summary;
pub(crate) mod systemd;
mod terminal;
mod upstream;

use crate::kit::{Cmd, World, random_text};

/// Runs `script` in a sandbox with this policy.
fn under(world: &World, policy: &str, script: &str) -> Cmd {
    world.sandboxed(["--policy", &world.policy(policy)], script)
}

/// Something that the built-in DLP rules take for a token.
fn token() -> String {
    format!("{}_{}", "ghp", random_text(36))
}

/// A shell command that runs a Python program, which must have no single quote in it.
fn python(program: &str) -> String {
    format!("python3 -c '{program}'")
}
