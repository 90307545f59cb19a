//! Connects a process's desk of waiting questions to the people who answer them.

mod announce;
mod caller;
mod command;
mod keep;
mod prompt;
mod socket;
mod wire;

use std::sync::Arc;

use anyhow::Result;
use egressd_approval::{Desk, Notice, Settings, Topic};
use egressd_audit::Recorder;
use egressd_policy::{Channel, Policy};
use egressd_proxy::{Openings, Setup};
use parking_lot::Mutex;

use crate::context::Context;
use announce::Announcer;
pub(crate) use caller::namespace_depth;
pub(crate) use command::{Command, main};
use keep::PolicyFile;
pub(crate) use socket::Socket;

const TOPICS: [Topic; 4] = [Topic::Network, Topic::Command, Topic::File, Topic::Tool];

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Approvals {
    pub(crate) desk: Desk,
    openings: Openings,
    recorder: Recorder,
    file: Arc<PolicyFile>,
    current: Arc<Mutex<Current>>,
}

struct Current {
    policy: Arc<Policy>,
    announcer: Announcer,
    /// The ways to answer that work in this process.
    available: Vec<Channel>,
}

impl Approvals {
    /// Until a channel is [offered](Self::offer), every question is denied.
    pub(crate) fn new(recorder: Recorder, policy: &Arc<Policy>, context: &Context) -> Result<Self> {
        let approvals = Self {
            desk: Desk::new(recorder.clone(), Settings::default()),
            openings: Openings::default(),
            recorder,
            file: Arc::new(PolicyFile::in_force(context)),
            current: Arc::new(Mutex::new(Current {
                policy: policy.clone(),
                announcer: Announcer::new(policy)?,
                available: Vec::new(),
            })),
        };
        approvals.change(|_| ());
        let current = approvals.current.clone();
        approvals.desk.listen(move |notice| {
            if let Notice::Asked(waiting) = notice {
                current.lock().announcer.announce(waiting);
            }
        });
        let (file, current) = (approvals.file.clone(), approvals.current.clone());
        approvals.desk.keep_with(move |question, reply| {
            let policy = current.lock().policy.clone();
            let kept = file.keep_answer(&policy, question, reply.is_allowed);
            kept.map_err(|error| format!("{error:#}"))
        });
        Ok(approvals)
    }

    /// Gives a step that brings `policy` into force here, and cannot fail.
    pub(crate) fn prepare_reload(&self, policy: &Arc<Policy>) -> Result<impl FnOnce() + use<>> {
        let (approvals, policy, announcer) =
            (self.clone(), policy.clone(), Announcer::new(policy)?);
        Ok(move || {
            approvals.change(|current| (current.policy, current.announcer) = (policy, announcer));
        })
    }

    /// Has a proxy site ask here.
    pub(crate) fn attach(&self, setup: Setup) -> Setup {
        setup.approvals(self.desk.clone(), self.openings.clone())
    }

    /// Says that this process can be answered through `channel`.
    pub(crate) fn offer(&self, channel: Channel) {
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
        for grant in &written.granted {
            let topic = TOPICS
                .into_iter()
                .find(|topic| topic.as_str() == grant.topic);
            settings
                .granted
                .extend(topic.map(|topic| (topic, grant.actions.clone(), grant.client.clone())));
        }
        self.desk.reconfigure(settings);
    }
}
