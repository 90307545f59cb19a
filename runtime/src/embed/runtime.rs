//! What a program's sandboxes share: the state folder, the audit log and the proxy.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use egressd_audit::{Event, Kind, Log, Recorder, Verdict};
use egressd_policy::{AuditSettings, Loader};
use egressd_proxy::Proxy;
use egressd_sandbox_launch::Variables;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::unblocked;
use crate::locations::{self, Additions, Locations};
use crate::{Error, recording};

/// The state folder, audit log and proxy of any number of [sandboxes](crate::Sandbox).
/// [`close`](Self::close) it, so that its log gets a signed end. Dropping it ends its sandboxes.
pub struct Runtime {
    pub(super) shared: Arc<Shared>,
    /// Each sandbox holds a receiver until its last event is recorded.
    pub(super) is_closing: watch::Sender<bool>,
    log: Log,
}

pub(super) struct Shared {
    pub(super) state: PathBuf,
    pub(super) environment: Variables,
    pub(super) audit: AuditSettings,
    pub(super) recorder: Recorder,
    pub(super) proxy: Proxy,
    pub(super) tokio: Handle,
}

/// Made by [`Runtime::builder`].
#[must_use]
pub struct RuntimeBuilder(Locations);

impl Runtime {
    /// `state` is the folder for the audit log, keys and trash. It is made if it is missing.
    pub fn builder(state: impl Into<PathBuf>) -> RuntimeBuilder {
        RuntimeBuilder(Locations {
            policy: None,
            repo: None,
            state: Some(state.into()),
            environment: Variables::of_process(),
        })
    }

    /// Closes the sandboxes that are left, and signs the end of the log.
    pub async fn close(self) -> Result<(), Error> {
        self.is_closing.send_replace(true);
        self.is_closing.closed().await;
        let details = [("exit", 0u8.into())];
        let end = Event::new(Kind::End, Verdict::Allow);
        self.shared.recorder.record(&end.details(&details));
        unblocked(move || Ok(self.log.close()?)).await
    }
}

impl RuntimeBuilder {
    /// Keeps the log as this policy's `audit` section says, and not by the defaults. Each
    /// sandbox's policy must agree with it, since there is one log.
    pub fn audit_policy(mut self, policy_file: impl Into<PathBuf>) -> Self {
        self.0.policy = Some(policy_file.into());
        self
    }

    /// Takes the place of this process's environment, as where the home folder,
    /// registries and roots are looked up.
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.0.environment = variables.into_iter().collect();
        self
    }

    /// The proxy runs on the current tokio runtime, which must have its I/O and time drivers.
    pub async fn start(self) -> Result<Runtime, Error> {
        let (locations, tokio) = (self.0, Handle::current());
        unblocked(move || {
            ensure!(
                egressd_sandbox_launch::can_become_launcher(),
                "call egressd_runtime::become_launcher_if_asked() first in main"
            );
            let policy = match locations.policy {
                Some(_) => locations.load_policy(&Additions::default())?,
                None => locations::compile(Loader::new(), &Additions::default())?,
            };
            let state = locations.create_state_dir()?;
            let log = Log::open(&state, recording::options(&policy))?;
            let recorder = log.recorder().clone();
            recorder.record(&Event::new(Kind::Start, Verdict::Allow).target("runtime"));
            let shared = Shared {
                proxy: Proxy::new(recorder.clone(), state.clone()),
                audit: policy.audit().clone(),
                environment: locations.environment,
                state,
                recorder,
                tokio,
            };
            Ok(Runtime {
                shared: Arc::new(shared),
                is_closing: watch::Sender::new(false),
                log,
            })
        })
        .await
    }
}
