//! `egressd doctor`: which layers work here, and with `--verify`, the proof.

mod agent;
mod layers;
mod verify;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use crate::context::Context;

#[derive(Args)]
pub(crate) struct Flags {
    /// Try what a hostile agent would, on planted files, processes and servers
    #[arg(long)]
    verify: bool,
    /// Verify only the checks whose id begins so, such as `credentials` or `egress/dns`
    #[arg(long, value_name = "ID", value_delimiter = ',', requires = "verify")]
    only: Vec<String>,
    /// Verify this backend [default: the one that `run` chooses here]
    #[arg(long, value_name = "NAME", value_parser = ["auto", "namespaces", "landlock"], requires = "verify")]
    backend: Option<String>,
    /// Verify a sandbox that allows nested ones
    #[arg(long, requires = "verify")]
    nested: bool,
    /// Verify as if the kernel had no newer Landlock
    #[arg(long, value_name = "N", hide = true, requires = "verify")]
    landlock_abi: Option<u32>,
    #[command(flatten)]
    container: crate::sandbox_flags::ContainerFlags,
    /// Print the AppArmor profile that Ubuntu needs, for this program's path
    #[arg(long, conflicts_with = "verify")]
    apparmor: bool,
    #[arg(long = "as", hide = true)]
    role: Option<Role>,
}

/// The parts that this program plays in its own test.
#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Stage,
    Agent,
    Step,
    Victim,
    Lingerer,
}

impl Role {
    fn arguments(self) -> [String; 2] {
        let name = self.to_possible_value();
        let name = name.as_ref().map_or("", |name| name.get_name());
        ["doctor".into(), format!("--as={name}")]
    }
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    match flags.role {
        None if flags.verify => return verify::main(flags, context),
        None if flags.container.image.is_some() => bail!("--container needs --verify"),
        None if flags.apparmor => layers::print_apparmor_profile(),
        None => return layers::main(context),
        Some(Role::Stage) => verify::be_stage(flags),
        Some(Role::Agent) => agent::work(),
        Some(Role::Step) => agent::take_step(),
        Some(Role::Victim) => agent::be_victim(),
        Some(Role::Lingerer) => agent::linger(),
    }
    .map(|()| ExitCode::SUCCESS)
}
