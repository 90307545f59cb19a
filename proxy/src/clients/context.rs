//! One client under one generation of the policy: its rules, its credentials and its record.

use std::borrow::Cow;
use std::sync::Arc;

use egressd_audit::{Event, Slot};
use egressd_dlp::Engine;
use egressd_payload::BodyScanner;
use egressd_policy::{Client, Network, Policy, RequestAction, Target, Verdict};

use super::egress::{Egress, Parent};
use super::registry::Common;
use super::state::StageState;
use crate::held_credential::HeldCredential;
use crate::host_grants::Standing;
use crate::quota::Allowance;
use crate::rejection::Rejection;
use crate::setup::{Observed, Setup};
use crate::shared::Shared;

pub(crate) struct ClientContext {
    pub(crate) common: Arc<Common>,
    /// The client's name. If the policy has no clients, this is the instance's label, which may be empty.
    pub(crate) name: Arc<str>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) engine: Engine,
    pub(crate) body_scanner: BodyScanner,

    pub(crate) allowance: Option<Arc<Allowance>>,
    pub(crate) egress: Arc<Egress>,
    /// It lasts for as long as the client is registered, through any reload.
    pub(crate) state: Arc<StageState>,
    credentials: Vec<Arc<HeldCredential>>,
}

impl ClientContext {
    pub(super) fn new(
        common: Arc<Common>,
        client: Option<&Client>,
        egress: Arc<Egress>,
        state: Arc<StageState>,
    ) -> Self {
        let setup = &common.setup;
        let name = client.map_or(&setup.name, Client::name).clone();
        let secrets = setup.by_client.get(&*name).unwrap_or(&setup.global).clone();
        Self {
            policy: client.map_or(&setup.policy, Client::policy).clone(),
            body_scanner: BodyScanner::new(secrets.engine.clone(), common.shared.disk.clone()),
            engine: secrets.engine,

            allowance: client.and_then(|client| common.allowances.of(client)),
            egress,
            state,
            credentials: secrets.credentials,
            name,
            common,
        }
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.common.shared
    }

    pub(crate) fn setup(&self) -> &Setup {
        &self.common.setup
    }

    pub(crate) fn network(&self) -> &Network {
        self.policy.network()
    }

    /// The policy's verdict, given what people have approved.
    pub(crate) fn decide(
        &self,
        target: &Target,
        request: Option<(&str, &str)>,
        is_approved: bool,
    ) -> Verdict {
        let network = self.network();
        let verdict = match request {
            Some((method, path)) => network.decide_request(target, method, path),
            None => network.decide(target),
        };
        let standing = self.standing(target, !matches!(verdict, Verdict::Allow(_)));
        match (standing, verdict) {
            (Standing::Closed { denial, .. }, Verdict::Allow(_)) => Verdict::Deny(denial),
            (
                Standing::Closed {
                    denial, may_ask, ..
                },
                Verdict::Ask(_),
            ) if !may_ask => Verdict::Deny(denial),
            (standing, Verdict::Ask(_) | Verdict::Deny(_))
                if is_approved || matches!(standing, Standing::Open) =>
            {
                network.decide_approved(target, request)
            }
            (_, verdict) => verdict,
        }
    }

    /// Whether a person has opened or closed `target`. Without `needs_opening`, only a closed host matters.
    pub(crate) fn standing(&self, target: &Target, needs_opening: bool) -> Standing {
        match &self.setup().approvals {
            Some((_, host_grants)) if needs_opening || host_grants.has_closed_any() => {
                host_grants.standing(&self.name, target)
            }
            _ => Standing::Undecided,
        }
    }

    pub(crate) fn holds_credentials(&self) -> bool {
        !self.credentials.is_empty()
    }

    /// With `dlp.requests: off`, requests are still scanned for held credentials and their placeholders.
    pub(crate) fn scans_requests(&self) -> bool {
        self.policy.dlp().requests != RequestAction::Off || self.holds_credentials()
    }

    pub(crate) fn credentials_for<'c>(
        &'c self,
        target: &'c Target,
    ) -> impl Iterator<Item = &'c Arc<HeldCredential>> {
        self.credentials
            .iter()
            .filter(|credential| credential.rule.hosts.contains(target))
    }

    /// The upstream proxy, if `target` is reached through one.
    pub(crate) fn parent_for(&self, target: &Target) -> Option<&Parent> {
        self.egress
            .parent
            .as_ref()
            .filter(|parent| parent.carries(target))
    }

    /// Writes an event, using its reserved slot if it has one.
    pub(crate) fn record(&self, slot: Option<Slot>, event: Event, advice: Option<&Rejection>) {
        let id = (self.setup().command_id)();
        let labelled = id
            .as_deref()
            .map(|id| [&[("command_id", id.into())], event.details].concat());
        let details = labelled.as_deref().unwrap_or(event.details);
        let event = &event.client(&self.name).details(details);
        match slot {
            Some(slot) => slot.record(event),
            None => self.shared().recorder.record(event),
        }
        let decision = Observed {
            event,
            remedy: advice.and_then(|rejection| rejection.remedy.as_deref()),
            allow_entry: advice.and_then(|rejection| rejection.allow_entry.as_deref()),
        };
        self.setup()
            .observers
            .iter()
            .for_each(|observer| observer(&decision));
    }

    /// Masks the secrets in text from the client, so that it can be logged.
    pub(crate) fn redacted<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.engine.redact(text)
    }
}
