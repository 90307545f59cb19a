//! Revokes access while a new policy cannot come into force, because it has a fault or is slow to load. The
//! old policy then stays, without the clients and credentials that the files no longer have.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use egressd_audit::{Event, Kind, Recorder, Verdict};
use egressd_policy::{Policy, Roster};
use egressd_proxy::{ProxyInstance, Restriction};

use super::setup;
use crate::approvals::Approvals;
use crate::credentials::Holdings;
use crate::locations::Locations;

/// What the policy in force has granted, and the files that show whether it still holds.
#[derive(Clone)]
pub(super) struct Grants {
    pub(super) locations: Locations,
    pub(super) file: Option<PathBuf>,
    pub(super) flags: setup::ProxyOptions,
    pub(super) policy: Arc<Policy>,
    pub(super) credentials: Vec<Holdings>,
}

pub(super) struct Revoker<'r> {
    instance: &'r ProxyInstance,
    approvals: &'r Approvals,
    recorder: &'r Recorder,
    /// The clients that have been reported as revoked.
    reported: HashSet<Arc<str>>,
}

impl Grants {
    /// Also withdraws each credential whose file no longer holds its value.
    fn review(&self) -> Result<Option<Restriction>> {
        self.credentials.iter().for_each(Holdings::check_files);
        // A pipe can be read only once.
        let is_readable_again = |file: &&PathBuf| file.is_file() || !file.exists();
        let Some(file) = self.file.as_ref().filter(is_readable_again) else {
            return Ok(None);
        };
        let places = self.locations.places(None);
        let convert = |text: &str| Some(egressd_import::import(text, None, &places)?.into());
        let roster = Roster::read(file, self.policy.included_files(), convert)?;
        Ok(Some(self.flags.restriction(roster)))
    }
}

impl<'r> Revoker<'r> {
    pub(super) fn new(
        instance: &'r ProxyInstance,
        approvals: &'r Approvals,
        recorder: &'r Recorder,
    ) -> Self {
        Self {
            instance,
            approvals,
            recorder,
            reported: HashSet::new(),
        }
    }

    pub(super) async fn follow_files(&mut self, grants: &Grants) {
        let reviewed = grants.clone();
        let reviewed = tokio::task::spawn_blocking(move || reviewed.review()).await;
        match reviewed.unwrap_or_else(|error| Err(error.into())) {
            Ok(Some(restriction)) => {
                let departed = self.instance.restrict(Some(restriction));
                self.approvals.revoke(&departed);
                self.report(departed);
            }
            Ok(None) => {}
            Err(error) => tracing::error!("cannot look for revoked clients: {error:#}"),
        }
    }

    /// Lifts the revocations, once the policy in force matches the files again.
    pub(super) fn stand_down(&mut self) {
        self.instance.restrict(None);
        self.reported.clear();
    }

    fn report(&mut self, departed: HashSet<Arc<str>>) {
        for client in departed.difference(&self.reported) {
            let reason = "the policy's files no longer list it";
            let event = Event::new(Kind::Policy, Verdict::Deny).client(client);
            self.recorder.record(&event.target("revoke").reason(reason));
            tracing::warn!("revoked the client {client}: {reason}");
        }
        self.reported = departed;
    }
}
