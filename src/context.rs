//! The flags that every verb shares.

use std::ops::Deref;
use std::path::PathBuf;

use clap::Args;
use egressd_runtime::locations::{Additions, Locations};
use egressd_sandbox_launch::Variables;

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct GlobalFlags {
    /// The policy [default: the project's egressd.yaml once trusted, else
    /// $XDG_CONFIG_HOME/egressd/policy.yaml, else one that allows no host]
    #[arg(long, global = true, env = "EGRESSD_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Where the audit log and keys are kept [default: $XDG_STATE_HOME/egressd]
    #[arg(long, global = true, env = "EGRESSD_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// Print data as JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
}

// The flags that add to a policy. A doc comment would become a verb's description.
#[derive(Args, Clone, Default)]
pub(crate) struct PolicyFlags {
    /// Allow a host: example.com, '*.example.com', example.com:22, 10.1.2.3:5432
    #[arg(long, value_name = "HOST")]
    allow: Vec<String>,
    /// Deny a host or range, whatever allows it
    #[arg(long, value_name = "HOST")]
    deny: Vec<String>,
    /// Add a preset, such as github, npm or claude-code; `egressd policy presets` lists them
    #[arg(long = "use", value_name = "PRESET")]
    presets: Vec<String>,
}

/// Where the policy and the state are, and how to print.
pub(crate) struct Context {
    locations: Locations,
    pub(crate) json: bool,
}

impl From<GlobalFlags> for Context {
    fn from(
        GlobalFlags {
            policy,
            state,
            json,
        }: GlobalFlags,
    ) -> Self {
        Self {
            locations: Locations {
                policy,
                state,
                repo: None,
                environment: Variables::of_process(),
            },
            json,
        }
    }
}

impl Context {
    /// The same, with a policy that a verb's own argument names, if it names one.
    pub(crate) fn preferring(&self, policy: Option<PathBuf>) -> Self {
        let mut locations = self.locations.clone();
        locations.policy = policy.or(locations.policy);
        Self { locations, ..*self }
    }

    /// The same, for the workspace that `--repo` names.
    pub(crate) fn in_repo(&self, repo: Option<PathBuf>) -> Self {
        let locations = Locations {
            repo,
            ..self.locations.clone()
        };
        Self { locations, ..*self }
    }
}

impl Deref for Context {
    type Target = Locations;

    fn deref(&self) -> &Locations {
        &self.locations
    }
}

impl PolicyFlags {
    pub(crate) fn to_additions(&self) -> Additions {
        Additions {
            allow: self.allow.clone(),
            deny: self.deny.clone(),
            presets: self.presets.clone(),
            ..Additions::default()
        }
    }
}
