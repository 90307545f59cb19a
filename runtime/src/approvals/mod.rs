//! Connects a process's queue of waiting questions to the people who answer them.

mod announce;
mod caller;
pub mod client;
mod hosts;
mod keep;
mod prompt;
mod replace;
mod sharing;
mod socket;
pub(crate) mod standing;
pub mod wire;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use egressd_approval::{ApprovalQueue, Notice, Settings};
use egressd_audit::Recorder;
use egressd_policy::{Channel, Policy, Roster};
use egressd_proxy::{Directory, Effect, HostGrants, HostRuling, Setup, Stops};
use parking_lot::Mutex;

use crate::locations::Locations;
use announce::Announcer;
pub use caller::user_named;
pub(crate) use caller::{identify, namespace_depth};
pub(crate) use keep::PolicyFile;
pub use sharing::FLEET_RUN;
pub use socket::Socket;
pub(crate) use socket::{bind, through};
pub use wire::GatewayInfo;

/// Cheap to clone.
#[derive(Clone)]
pub struct Approvals {
    pub queue: ApprovalQueue,
    host_grants: HostGrants,
    recorder: Recorder,
    file: Arc<PolicyFile>,
    current: Arc<Mutex<Current>>,
    /// Where this process is one of a fleet's replicas.
    sharing: Arc<std::sync::OnceLock<sharing::Sharing>>,
    /// Where this process has one sandbox.
    port_opener: Arc<std::sync::OnceLock<crate::sandbox::PortOpener>>,
}

struct Current {
    policy: Arc<Policy>,
    announcer: Announcer,
    /// The ways to answer that work in this process.
    available: Vec<Channel>,
    gateway: Option<GatewayInfo>,
    sessions: HashSet<String>,
    /// The clients that were made at run time.
    directory: Option<Directory>,
    /// Clients of `policy` that its files no longer list.
    revoked: HashSet<Arc<str>>,
}

impl Current {
    fn check_is_known(&self, client: Option<&str>) -> Result<()> {
        let Some(name) = client else { return Ok(()) };
        let is_client = self.policy.clients().named(name).is_some() && !self.revoked.contains(name);
        let is_made = self.directory.as_ref().is_some_and(|it| it.has(name));
        // An issuer's client is known only to the replicas that it has come to.
        let may_come = !self.policy.issuers().is_empty();
        ensure!(
            is_client || is_made || may_come || self.sessions.contains(name),
            "there is no client or session named {name:?}"
        );
        Ok(())
    }
}

impl Approvals {
    /// Until a channel is [offered](Self::offer), every question is denied.
    pub(crate) fn new(
        recorder: Recorder,
        policy: &Arc<Policy>,
        locations: &Locations,
    ) -> Result<Self> {
        let approvals = Self {
            queue: ApprovalQueue::new(recorder.clone(), Settings::default()),
            host_grants: HostGrants::default(),
            sharing: Arc::default(),
            port_opener: Arc::default(),
            recorder,
            file: Arc::new(PolicyFile::in_force(locations)),
            current: Arc::new(Mutex::new(Current {
                policy: policy.clone(),
                announcer: Announcer::new(policy, &locations.environment)?,
                available: Vec::new(),
                gateway: None,
                sessions: HashSet::new(),
                directory: None,
                revoked: HashSet::new(),
            })),
        };
        approvals.change(|_| ());
        let current = approvals.current.clone();
        approvals.queue.listen(move |notice| {
            if let Notice::Asked(waiting) = notice {
                current.lock().announcer.announce(waiting);
            }
        });
        let (file, current) = (approvals.file.clone(), approvals.current.clone());
        let host_grants = approvals.host_grants.clone();
        approvals.queue.keep_with(move |question, reply| {
            let (policy, is_session) = {
                let current = current.lock();
                (
                    current.policy.clone(),
                    current.sessions.contains(&question.client),
                )
            };
            // An entry that named no client would be for all.
            let clients = policy.clients();
            if clients.is_present() && !is_session && clients.named(&question.client).is_none() {
                return Err(
                    "its client is not in the policy; answer for the run, or change its role"
                        .into(),
                );
            }
            let kept = file.keep_answer(&policy, question, reply.is_allowed);
            kept.map_err(|error| format!("{error:#}"))?;
            if let Some(ruling) = hosts::lift_closure(question).filter(|_| reply.is_allowed) {
                host_grants.add(ruling);
            }
            Ok(())
        });
        Ok(approvals)
    }

    /// Returns a step that brings `policy`, whose files were read at `read_at`, into force for approvals.
    /// The step cannot fail, and it ends everything that was granted to removed clients.
    pub(crate) fn prepare_reload(
        &self,
        policy: &Arc<Policy>,
        read_at: Instant,
    ) -> Result<impl FnOnce() + use<>> {
        let (approvals, policy, announcer) = (
            self.clone(),
            policy.clone(),
            Announcer::new(policy, &self.file.locations.environment)?,
        );
        let departed = Roster::of(policy.clients()).departed(self.current.lock().policy.clients());
        // This must happen now, since under the new policy another client may have the same name.
        self.revoke(&departed);
        Ok(move || {
            approvals.change(|current| {
                (current.policy, current.announcer) = (policy, announcer);
                current.revoked.clear();
            });
            approvals.host_grants.defer_written(read_at);
            approvals.queue.forget_written(read_at);
        })
    }

    /// Ends the grants, answers and questions of these clients. It replaces the last such list.
    pub(crate) fn revoke(&self, clients: &HashSet<Arc<str>>) {
        self.current.lock().revoked.clone_from(clients);
        for client in clients {
            self.dismiss_here(client);
            self.dismiss_everywhere(client);
        }
    }

    /// Lets hosts be opened to a session, until it is [dismissed](Self::dismiss_session).
    pub(crate) fn enrol_session(&self, id: &str) {
        self.current.lock().sessions.insert(id.to_owned());
    }

    /// For as long as the session lasts. Deny rules and the address guard still hold.
    pub(crate) fn open_to_session(&self, id: &str, entry: &str) -> Result<()> {
        let ruling = HostRuling::new(entry, Some(id), Effect::Open)?;
        self.host_grants.add(ruling);
        Ok(())
    }

    pub(crate) fn dismiss_session(&self, id: &str) {
        self.current.lock().sessions.remove(id);
        self.dismiss_here(id);
    }

    /// Notes the folders in which this process may start a sandbox at any moment.
    pub(crate) fn expect_sandboxes_in(&self, roots: &[PathBuf]) {
        let _ = self.file.sandbox_roots.set(roots.to_vec());
    }

    pub(crate) fn know_clients_of(&self, directory: Directory) {
        self.current.lock().directory = Some(directory);
    }

    pub(crate) fn set_stops(&self, stops: Stops) {
        self.host_grants.set_stops(stops);
    }

    /// Ends a client's grants, answers and questions in this process.
    pub(crate) fn dismiss_here(&self, client: &str) {
        self.host_grants.forget(client);
        self.queue.dismiss(client);
    }

    /// Publishes the gateway's details, for `egressd env` and `egressd ca` to find.
    pub(crate) fn describe_gateway(&self, gateway: GatewayInfo) {
        self.current.lock().gateway = Some(gateway);
    }

    pub(crate) fn gateway(&self) -> Option<GatewayInfo> {
        self.current.lock().gateway.clone()
    }

    /// Makes a proxy instance send its questions to this queue.
    pub(crate) fn attach(&self, setup: Setup) -> Setup {
        setup.approvals(self.queue.clone(), self.host_grants.clone())
    }

    /// Says that this process can be answered through `channel`.
    pub fn offer(&self, channel: Channel) {
        self.change(|current| current.available.push(channel));
    }

    /// An error if the policy does not let people answer through `channel`.
    pub(crate) fn accepts(&self, channel: Channel) -> Result<(), &'static str> {
        let is_listed = self
            .current
            .lock()
            .policy
            .approvals()
            .via
            .contains(&channel);
        is_listed
            .then_some(())
            .ok_or("the policy's `approvals.via` does not list this way to answer")
    }

    fn change(&self, change: impl FnOnce(&mut Current)) {
        let mut current = self.current.lock();
        change(&mut current);
        let written = current.policy.approvals();
        let mut settings = Settings::default();
        settings.timeout = written.timeout;
        settings.has_channel = written
            .via
            .iter()
            .any(|way| current.available.contains(way));
        settings.granted = written.granted.clone();
        self.queue.reconfigure(settings);
    }
}
