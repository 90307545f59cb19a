//! How another program sets a sandbox up.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use egressd_audit::Event;
use egressd_policy::Policy;
use egressd_sandbox_launch::{self as launch, Launcher, Variables};

use super::runtime::Shared;
use super::{Runtime, Sandbox};
use crate::Error;
use crate::approvals::Approvals;
use crate::locations::{self, Additions, Locations};
use crate::notices::notice;
use crate::sandbox::{Assembly, Draft, Host, Label, Options, Secrets, limits};

/// How a sandbox's commands are confined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Namespaces where the host grants them, and otherwise Landlock.
    #[default]
    Auto,
    /// User, mount, PID, IPC and network namespaces.
    Namespaces,
    /// Landlock and seccomp, with no namespaces.
    Landlock,
}

/// Made by [`Sandbox::builder`].
#[must_use]
pub struct SandboxBuilder {
    policy_file: PathBuf,
    workspace: Option<PathBuf>,
    variables: BTreeMap<OsString, OsString>,
    backend: Backend,
    label: Label,
}

impl Sandbox {
    /// The policy is read once, when the sandbox starts.
    pub fn builder(policy_file: impl Into<PathBuf>) -> SandboxBuilder {
        SandboxBuilder {
            policy_file: policy_file.into(),
            workspace: None,
            variables: BTreeMap::new(),
            backend: Backend::default(),
            label: Label::default(),
        }
    }
}

impl SandboxBuilder {
    /// The folder that commands start in and may change. By default, the current one.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.workspace = Some(folder.into());
        self
    }

    /// Adds to the environment, which starts empty. As in `egressd run`, secrets among these are
    /// withheld from commands, and the policy's `credentials` take their values from here.
    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let variables = variables.into_iter();
        (self.variables).extend(variables.map(|(name, value)| (name.into(), value.into())));
        self
    }

    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Calls `observer` with each event of this sandbox, from any thread. It must not block. Where
    /// the command behind an event is known, the detail `command_id` is its [id](crate::Child::id).
    pub fn on_event(mut self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.label.observers.push(Arc::new(observer));
        self
    }

    /// Resolves once every layer is in force.
    pub async fn start(self, runtime: &Runtime) -> Result<Sandbox, Error> {
        Sandbox::start(self, runtime).await
    }

    pub(super) fn assemble(
        mut self,
        shared: &Shared,
        id: &str,
    ) -> Result<(Host, Assembly, launch::Sandbox)> {
        let launcher = Launcher::spawn()?;
        let locations = Locations {
            policy: Some(std::path::absolute(&self.policy_file)?),
            repo: None,
            state: Some(shared.state.clone()),
            environment: shared.environment.clone(),
        };
        let policy = Arc::new(self.load_policy(shared, &locations)?);
        let variables: Variables = std::mem::take(&mut self.variables).into_iter().collect();
        let options = self.options(&variables)?;
        let (cgroups, failures) = limits::create(policy.limits(), &options.workspace);
        limits::go_on_without(&failures, policy.limits())?;
        let workspace = options.workspace.clone();
        let draft = Draft::begin(launcher, policy.clone(), options, cgroups, &locations)?;
        let secrets = Secrets::fetch(&policy, &variables, &workspace)?;
        let _context = shared.tokio.enter();
        let host = Host {
            approvals: Approvals::new(shared.recorder.clone(), &policy, &locations)?,
            locations,
            recorder: shared.recorder.clone(),
            proxy: shared.proxy.clone(),
            runtime: shared.tokio.clone(),
        };
        host.approvals.enrol_session(id);
        self.label.client = id.into();
        let (assembly, sandbox) = draft.finish(&host, &secrets, self.label)?;
        sandbox.layers().warnings().for_each(notice);
        Ok((host, assembly, sandbox))
    }

    fn load_policy(&self, shared: &Shared, locations: &Locations) -> Result<Policy> {
        let policy = locations.load_policy(&Additions {
            workspace: self.workspace.clone(),
            ..Additions::default()
        })?;
        ensure!(
            !policy.clients().is_present() && policy.roles().names().next().is_none(),
            "the policy has `clients` or `roles`, which only a gateway can tell apart"
        );
        ensure!(
            *policy.audit() == shared.audit,
            "the policy's `audit` section differs from the runtime's; see RuntimeBuilder::audit_policy"
        );
        crate::mcp::tell_what_is_unseen(&policy);
        Ok(policy)
    }

    fn options(&self, variables: &Variables) -> Result<Options> {
        let mut options = Options {
            workspace: locations::workspace(self.workspace.as_deref())?,
            workspace_is_explicit: self.workspace.is_some(),
            environment: Some(variables.clone()),
            is_lasting: true,
            ..Options::default()
        };
        options.backend.backend = match self.backend {
            Backend::Auto => launch::Backend::Auto,
            Backend::Namespaces => launch::Backend::Namespaces,
            Backend::Landlock => launch::Backend::Landlock,
        };
        Ok(options)
    }
}
