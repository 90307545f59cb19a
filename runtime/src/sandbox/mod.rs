//! Puts one sandbox together from a policy: its files, environment, credentials, CA, proxy instance
//! and journal. `run`, `mcp` and a [`crate::Sandbox`] have one each,
//! and so has each session of a gateway.
//!
//! The launcher works on a [`Draft`] while this process makes the [`Host`] and the [`Secrets`].

mod attribution;
pub mod authority;
mod backend;
mod calls;
mod causes;
pub mod changes;
pub mod command_line;
pub mod commands;
pub mod container;
mod dotenv;
mod dotenv_search;
pub mod environment;
pub mod files;
mod git_login;
mod host;
pub mod java_store;
mod journal;
pub mod limits;
mod localhost;
pub(crate) mod masking;
pub mod nesting;
mod network;
pub mod output;
mod placeholders;
pub mod publish;
pub mod secrets;
pub mod starter;
pub mod summary;
mod tally;
mod users_roots;
pub mod watch;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};
use egressd_dlp::Engine;
use egressd_policy::Policy;
use egressd_sandbox_launch::environment::Environment;
use egressd_sandbox_launch::files::{Layout, real_path};
use egressd_sandbox_launch::{
    Cgroups, Command, Error, Exit, Launcher, Mounts, Plan, Preparing, Running, Sandbox, Variables,
};
use egressd_supervisor::Dispatching;
use egressd_workspace::Refusals;

use crate::credentials::{inside, logins};
use crate::locations::Locations;
use crate::mcp;
use authority::RunAuthority;
pub use backend::BackendOptions;
use changes::Tracking;
pub use host::Host;
pub use journal::{Journal, Label};
pub use localhost::PortOpener;
use network::{Network, SetupParts};
pub(crate) use placeholders::Placeholders;
use publish::{Published, Publisher};
pub use secrets::Secrets;
use summary::Summary;

/// What a sandbox has beside its policy.
#[derive(Default)]
pub struct Options {
    /// With no symbolic link in its path.
    pub workspace: PathBuf,
    /// `--repo` named it, so it is writable even if it holds the home folder.
    pub workspace_is_explicit: bool,
    /// Variables that the command is given on purpose. Secrets among them are masked.
    pub given_variables: Vec<(String, String)>,
    /// What the command's environment is made from, if not the one of the [`Locations`].
    pub environment: Option<Variables>,
    /// It takes any number of commands, and outlasts them.
    pub is_lasting: bool,
    /// More commands can start beside the one that it ends with.
    pub takes_guests: bool,
    /// A name in the root folder that is to lead to the workspace.
    pub root_link: Option<OsString>,
    /// Files with the credentials of others.
    pub hidden: Vec<PathBuf>,
    pub backend: BackendOptions,
    pub container: container::ContainerOptions,
    pub has_terminal: bool,
    pub ssh_agent: bool,
    pub host_ports: Vec<u16>,
    pub published: Vec<Published>,
    /// Files of egressd's own, which the command must not change.
    pub read_only: Vec<PathBuf>,
    /// Folders in which all but the workspace is others', and hidden.
    pub shared_roots: Vec<PathBuf>,
    /// For a layout that is only looked at.
    pub create_nothing: bool,
}

/// A sandbox that its launcher is building.
pub struct Draft {
    preparing: Preparing,
    /// Those that the sandbox really gets.
    mounts: Mounts,
    state: PathBuf,
    policy: Arc<Policy>,
    options: Options,
    layout: Layout,
    authority: Option<RunAuthority>,
    cgroups: Cgroups,
}

impl Draft {
    /// Hands the plan to the launcher, and does not wait for it. Without one, it starts the
    /// container that `options` name.
    pub fn begin(
        launcher: impl Into<Option<Launcher>>,
        policy: Arc<Policy>,
        options: Options,
        cgroups: Cgroups,
        locations: &Locations,
    ) -> Result<Self> {
        let state = real_path(&locations.create_state_dir()?);
        let layout = files::layout(&policy, &options, locations)?;
        let mut plan = Plan::default();
        plan.mounts = layout.mounts().clone();
        plan.mounts.set_held_store(&state);
        plan.host_ports = options.host_ports.clone();
        (plan.host_ports.iter()).for_each(|&port| policy.network().open_host_port(port));
        plan.proxied_names = localhost::LoopbackNames::find(policy.network()).proxied;
        options.backend.apply(&mut plan);
        plan.nested = nesting::is_wanted(&policy, &layout, &state);
        plan.terminal = options.has_terminal;
        plan.is_lasting = options.is_lasting;
        plan.takes_guests = options.takes_guests;
        plan.root_link = (options.root_link.clone()).zip(Some(options.workspace.clone().into()));
        plan.supervised = calls::SUPERVISED.into();
        plan.may_go_unsupervised = calls::are_optional(&policy);
        inside::add_files(&mut plan.mounts, &policy);
        let (launcher, authority) = match launcher.into() {
            Some(launcher) => {
                if plan.nested {
                    git_login::add_file(&mut plan.mounts, &policy, &layout);
                }
                let authority = (!policy.network().inspects_nothing())
                    .then(|| RunAuthority::install(&mut plan.mounts, &locations.environment));
                (launcher, authority.transpose()?)
            }
            None => container::start(&options, &mut plan, &policy, locations)?,
        };
        Ok(Self {
            preparing: launcher.prepare(&plan)?,
            mounts: plan.mounts,
            state,
            policy,
            options,
            layout,
            authority,
            cgroups,
        })
    }

    /// Blocks until every layer is in force and the sandbox's network is served.
    pub fn finish(
        self,
        host: &Host,
        secrets: &Secrets,
        label: Label,
    ) -> Result<(Assembly, Sandbox)> {
        let (policy, workspace) = (&self.policy, &self.options.workspace);
        let Secrets { rules, credentials } = secrets;
        let env_files = secrets::search_env_files(rules, &self.layout)?;
        let inherited = self.options.environment.as_ref();
        let environment = environment::build(
            inherited.unwrap_or(self.layout.environment()),
            policy,
            &self.layout,
            rules,
            |environment| {
                if self.options.container.image.is_some() {
                    container::forget_host(environment, policy.env(), workspace);
                }
                self.authority
                    .iter()
                    .for_each(|authority| authority.trust.announce(environment));
                inside::set_variables(environment, credentials, self.layout.environment());
                git_login::add(
                    environment,
                    policy,
                    credentials,
                    (&self.layout, &self.mounts),
                );
            },
        );
        let for_traffic =
            secrets::add_known_values(rules, &environment, workspace, env_files.clone());
        let engine = secrets::for_output(&for_traffic, credentials);
        let engine = secrets::add_given(engine, rules, &self.options.given_variables);
        let journal = Journal::new(host, engine.clone(), label);
        let tracking = Tracking::new(
            policy,
            (&self.layout, self.mounts),
            &self.state,
            host,
            &journal,
        );
        let mcp = Arc::new(mcp::Guards {
            policy: policy.clone(),
            engine: engine.clone(),
            journal: journal.clone(),
            recorder: host.recorder.clone(),
            files: mcp::FileRules::new(&self.layout),
            workspace: workspace.clone(),
            state: host.locations.state_dir()?,
        });
        let parts = SetupParts {
            host: host.clone(),
            engine: for_traffic,
            workspace: workspace.clone(),
            authority: self.authority.map(|it| {
                let (variables, mounts) = (self.layout.environment(), self.layout.mounts());
                (it.authority, Arc::new((variables.clone(), mounts.clone())))
            }),
            mcp: mcp.clone(),
            left_out: Vec::new(),
        };
        let mut network = Network::new(parts, policy, secrets)?;

        if let Some(rules) = watch::rules(policy, &self.layout)? {
            watch::serve(
                rules,
                tracking.workspace.clone(),
                &self.preparing,
                host,
                &journal,
            )?;
        }
        let (mut sandbox, listeners) = self.preparing.ready()?;
        sandbox.limit(&self.cgroups)?;
        backend::check_required(policy, sandbox.layers())?;
        tracking.start(policy, sandbox.layers(), &listeners.dialer)?;
        let uncovered = logins::cover(credentials, &self.layout, &tracking.workspace);
        network.leave_out(uncovered, policy, secrets)?;
        let Options {
            host_ports,
            published,
            ..
        } = self.options;
        network
            .serve(listeners, sandbox.layers(), host_ports, published)
            .context("cannot serve the sandbox's network")?;
        let mut assembly = Assembly {
            policy: self.policy,
            layout: Arc::new(self.layout),
            environment,
            engine,
            env_files,
            journal,
            mcp,
            network,
            dispatching: None,
            refusals: OnceLock::new(),
            cgroups: self.cgroups,
            tracking,
        };
        assembly.dispatching = calls::serve(&assembly, &mut sandbox)?;
        Ok((assembly, sandbox))
    }
}

/// All that stands around a [`Sandbox`]. It must outlive it.
pub struct Assembly {
    pub policy: Arc<Policy>,
    pub layout: Arc<Layout>,
    pub environment: Environment,
    /// For what the command writes: it knows this sandbox's own secrets.
    pub engine: Engine,
    env_files: Arc<dotenv_search::Search>,
    pub journal: Journal,
    pub mcp: Arc<mcp::Guards>,
    network: Network,
    dispatching: Option<Dispatching>,
    /// Unset where the command's calls cannot be seen.
    refusals: OnceLock<Refusals>,
    cgroups: Cgroups,
    tracking: Tracking,
}

impl Assembly {
    /// Records the start of `argv`, and makes the command for [`Sandbox::start`].
    pub fn command(&self, sandbox: &Sandbox, argv: Vec<OsString>) -> Command {
        let (policy, layout) = (&self.policy, &self.layout);
        self.journal
            .start(&argv, policy.hash(), sandbox.layers(), layout.workspace());
        let mut command = Command::new(argv, self.environment.to_vec(), layout.start_directory());
        command.timeout = policy.limits().timeout;
        command
    }

    pub fn take_port_opener(&mut self) -> Option<PortOpener> {
        self.network.port_opener.take()
    }

    /// `None` once it is closed.
    pub fn publisher(&self) -> Option<Publisher> {
        self.network.publisher()
    }

    /// Has the proxy go by another policy, with the same credentials' placeholders.
    pub(crate) fn reload_network(&self, policy: &Arc<Policy>, secrets: &Secrets) -> Result<()> {
        self.journal
            .teach(|engine| secrets::for_output(&engine, &secrets.credentials));
        self.network.reload(policy, secrets)
    }

    /// The proxy's listeners and connections.
    pub(crate) fn open_sockets(&self) -> usize {
        self.network.open_sockets()
    }

    pub(crate) fn refusals(&self) -> Refusals {
        self.refusals.get().cloned().unwrap_or_default()
    }

    pub(crate) fn cgroups(&self) -> &Cgroups {
        &self.cgroups
    }

    pub(crate) fn workspace(&self) -> &Arc<egressd_workspace::Workspace> {
        &self.tracking.workspace
    }

    /// Notes how the command has ended.
    pub fn settle(&self, outcome: Result<Exit, Error>, running: &Running, summary: &mut Summary) {
        summary.ended(
            outcome,
            [&self.cgroups.hits(), running.limits_hit()].concat(),
        );
        self.layout.tidy_caches();
    }

    /// Stops serving the sandbox, whether or not its command ran, and completes `summary`.
    /// When this returns, every event but the end has been recorded.
    pub fn close(&mut self, summary: &mut Summary) {
        self.network.close();
        self.dispatching = None;
        summary.changed = self.tracking.finish(&self.journal);
        if self.env_files.was_cut_short() {
            self.journal.unread_env_files();
        }
        summary.judge(self.journal.tally());
    }
}
