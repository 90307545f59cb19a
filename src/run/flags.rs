//! The command line of `run`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use egressd_policy::{DlpAction, Policy};
use egressd_runtime::locations::Additions;
use egressd_sandbox_launch::PROXY_ADDRESS;
use egressd_sandbox_launch::environment::matches_any;

use crate::context::{Context, PolicyFlags};
use egressd_runtime::learn::Learning;
use egressd_runtime::sandbox::Options;
use egressd_runtime::sandbox::publish::Mapping;
use egressd_runtime::sandbox::summary::FailOn;

// With those that `mcp` does not share. A doc comment would become the verb's description.
#[derive(Args)]
pub(crate) struct AllFlags {
    /// A name by which `exec`, `port` and `stop` reach this run
    #[arg(long, value_parser = egressd_runtime::named::parse_name)]
    pub(super) name: Option<String>,
    /// Run it in the background on a terminal of its own, which `attach` shows
    #[arg(long, requires = "name")]
    pub(super) detach: bool,
    #[command(flatten)]
    pub(super) shared: Flags,
}

#[derive(Args, Default)]
pub(crate) struct Flags {
    #[command(flatten)]
    additions: PolicyFlags,
    /// The workspace, which the command may write [default: the folder of the project's policy, else
    /// the repository's top, else the current folder, which is read-only if it holds the home folder]
    #[arg(long, value_name = "DIR")]
    pub(super) repo: Option<PathBuf>,
    /// Let the command write this path too; a missing one that ends in / is created
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// Keep the command from changing this path
    #[arg(long, value_name = "PATH")]
    read_only: Vec<String>,
    /// Make this path appear empty
    #[arg(long, value_name = "PATH")]
    hide: Vec<String>,
    /// Show a path that is hidden by default, or lift its guard
    #[arg(long, value_name = "PATH")]
    expose: Vec<String>,
    /// Pass a variable that would be withheld, or set one
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    variables: Vec<String>,
    /// Make a port of the sandbox's localhost reachable on the host's: PORT or HOST_PORT:PORT
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    pub(crate) publish: Vec<Mapping>,
    /// Make a port of the host's localhost reachable on the sandbox's
    #[arg(long, value_name = "PORT", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    host_port: Vec<u16>,
    /// Let the command use the keys in the ssh agent, without seeing them
    #[arg(long, conflicts_with = "image")]
    pub(crate) ssh_agent: bool,
    /// Let bubblewrap and its like build sandboxes inside, under the same rules
    #[arg(long)]
    nested: bool,
    #[command(flatten)]
    pub(super) container: crate::sandbox_flags::ContainerFlags,
    /// What to do with secrets in the command's output [default: dlp.output, which is redact]
    #[arg(long, value_name = "MODE")]
    output: Option<OutputMode>,
    /// Exit with 123 if the command succeeds but something was denied, or a secret was found
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = fail_on())]
    pub(crate) fail_on: Vec<FailOn>,
    /// Leaves out the line about changed files, which a harness would take for output
    #[arg(long, hide = true)]
    pub(super) as_shell: bool,
    /// Write what was refused, found and changed to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) summary: Option<PathBuf>,
    /// Let unlisted public hosts pass, and write the policy that this run needs to FILE
    #[arg(long, value_name = "FILE")]
    learn: Option<PathBuf>,
    #[command(flatten)]
    backend: crate::sandbox_flags::BackendFlags,
    /// Serve a live page of this run on localhost, where what waits can be approved too
    #[arg(long, value_name = "PORT", num_args = 0..=1, require_equals = true, default_missing_value = "0")]
    pub(super) ui: Option<u16>,
    #[arg(skip)]
    pub(super) takes_guests: bool,
    /// Print the effective policy, and run nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// The command and its arguments
    #[arg(
        required_unless_present = "dry_run",
        trailing_var_arg = true,
        value_name = "CMD"
    )]
    pub(crate) command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OutputMode {
    /// End the command at the first secret, and exit with 126
    Block,
    /// Mask each secret
    Redact,
    /// Change nothing, and report each secret at the end
    Report,
    /// Do not look
    Off,
}

fn fail_on() -> impl TypedValueParser<Value = FailOn> {
    PossibleValuesParser::new(["denied", "findings"]).map(|word| match &*word {
        "denied" => FailOn::Denied,
        _ => FailOn::Findings,
    })
}

impl Flags {
    /// The policy with what the flags add to it, which for each host port is an allow entry.
    /// `context` knows of `--repo`.
    pub(crate) fn load_policy(&self, context: &Context) -> Result<Policy> {
        if let Some(mapping) = self
            .publish
            .iter()
            .find(|mapping| self.host_port.contains(&mapping.inside))
        {
            bail!(
                "port {} cannot be both published and a host port",
                mapping.inside
            );
        }
        let mut flags = self.additions.to_additions();
        flags.workspace = self.repo.clone();
        flags.allow.extend(
            self.host_port
                .iter()
                .map(|port| format!("localhost:{port},127.0.0.1:{port}")),
        );
        flags.variables = self.variables.clone();
        let lists = [
            ("write", &self.write),
            ("read_only", &self.read_only),
            ("hide", &self.hide),
            ("expose", &self.expose),
        ];
        for (key, paths) in lists {
            for path in paths {
                flags.paths.push((key, as_rule(path, context)?));
            }
        }
        let mut policy = context.load_policy(&flags)?;
        let settings = policy.env();
        if let Some(name) = (settings.by_flag.iter()).find(|name| matches_any(&settings.deny, name))
        {
            bail!("--env {name}: the policy's env.deny withholds it, whatever allows it");
        }
        if self.learn.is_some() {
            policy = policy.in_report_mode();
        }
        if self.nested {
            policy = policy.with_nesting();
        }
        if !policy.roles().is_empty() {
            bail!("the policy has `roles`, which only `egressd serve` can give out");
        }
        if policy.clients().is_present() {
            bail!(
                "the policy has `clients`, which only `egressd serve` can tell apart; give `run` a policy without them"
            );
        }
        Ok(match self.output {
            None => policy,
            Some(OutputMode::Block) => policy.with_output(DlpAction::Block),
            Some(OutputMode::Redact) => policy.with_output(DlpAction::Redact),
            Some(OutputMode::Report) => policy.with_output(DlpAction::Report),
            Some(OutputMode::Off) => policy.with_output(DlpAction::Off),
        })
    }

    pub(crate) fn learning(&self, context: &Context) -> Result<Option<Learning>> {
        let flags = Additions {
            workspace: self.repo.clone(),
            ..self.additions.to_additions()
        };
        let prepare = |file| Learning::prepare(file, context, &flags);
        self.learn.as_deref().map(prepare).transpose()
    }

    pub(crate) fn options(&self, policy: &Policy, context: &Context) -> Result<Options> {
        let given = self
            .variables
            .iter()
            .filter_map(|entry| entry.split_once('='));
        Ok(Options {
            workspace: context.workspace()?,
            given_variables: given
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            workspace_is_explicit: self.repo.is_some(),
            backend: self.backend.options(),
            ssh_agent: self.ssh_agent,
            container: self.container.options(),
            host_ports: self.host_ports(policy),
            read_only: self.summary.iter().cloned().collect(),
            create_nothing: self.dry_run,
            takes_guests: self.takes_guests,
            ..Options::default()
        })
    }

    /// Those of `--host-port`, and the other ports of localhost that rules name, unless the sandbox
    /// needs them itself.
    fn host_ports(&self, policy: &Policy) -> Vec<u16> {
        let is_taken = |port: &u16| {
            [53, PROXY_ADDRESS.port(), PROXY_ADDRESS.port() + 1].contains(port)
                || self.ui == Some(*port)
                || self.publish.iter().any(|mapping| mapping.inside == *port)
        };
        let ports = policy.network().localhost_ports().into_iter();
        ports
            .filter(|port| self.host_port.contains(port) || !is_taken(port))
            .collect()
    }
}

/// A flag's path starts at the current folder, and a rule's at the workspace.
fn as_rule(path: &str, context: &Context) -> Result<String> {
    if path.is_empty() || path.starts_with(['/', '~', '$']) {
        return Ok(path.into());
    }
    let here = std::env::current_dir().context("cannot find the current folder")?;
    if here == context.workspace()? {
        return Ok(path.into());
    }
    let here = here
        .to_str()
        .context("the current folder's name is not UTF-8")?;
    let plain = |c: char| match "*?[{}$".contains(c) {
        true => format!("[{c}]"),
        false => c.into(),
    };
    Ok(format!(
        "{}/{path}",
        here.chars().map(plain).collect::<String>()
    ))
}
