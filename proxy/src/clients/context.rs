//! One client under one generation of the policy: its rules and its credentials.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use egressd_dlp::Engine;
use egressd_payload::BodyScanner;
use egressd_policy::{Client, Denial, Host, Network, Policy, RequestAction, Role, Target, Verdict};

use super::Enrolment;
use super::egress::{Egress, Parent};
use super::registry::Common;
use super::state::StageState;
use crate::client_metrics::ClientCounters;
use crate::held_credential::HeldCredential;
use crate::host_grants::Standing;
use crate::quota::Allowance;
use crate::setup::{Secrets, Setup};
use crate::shared::Shared;

pub(crate) struct ClientContext {
    pub(crate) common: Arc<Common>,
    /// The client's name. If the policy has no clients, this is the instance's label, which may be empty.
    pub(crate) name: Arc<str>,
    pub(crate) role: Option<Box<str>>,
    /// What it was given beyond its role's rules.
    pub(crate) extra_hosts: Box<[Target]>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) engine: Engine,
    pub(crate) body_scanner: BodyScanner,
    pub(crate) counters: Option<ClientCounters>,
    pub(crate) allowance: Option<Arc<Allowance>>,
    pub(crate) egress: Arc<Egress>,
    /// It lasts for as long as the client is registered, through any reload.
    pub(crate) state: Arc<StageState>,
    credentials: Vec<Arc<HeldCredential>>,
}

impl ClientContext {
    /// For a client of the policy or, with none, for any caller.
    pub(super) fn new(
        common: Arc<Common>,
        client: Option<&Client>,
        egress: Arc<Egress>,
        state: Arc<StageState>,
    ) -> Self {
        let (setup, metrics) = (&common.setup, &common.shared.metrics.clients);
        let name = client.map_or(&setup.name, Client::name);
        let secrets = setup.by_client.get(&**name).unwrap_or(&setup.global);
        let policy = client.map_or(&setup.policy, Client::policy);
        let mut context = Self::with_rules(&common, name, policy, secrets, egress, state);
        if let Some(client) = client {
            context.allowance = common.allowances.of(client);
            context.counters = Some(metrics.of_client(name));
        } else if let Some((role_name, role)) = setup.policy.roles().chosen() {
            context.allowance = common.allowances.of_account(name, role.quotas());
            context.counters = Some(metrics.of_role(role_name));
            context.role = Some(role_name.into());
        }
        context
    }

    /// For a client that was made at run time.
    pub(super) fn with_role(
        common: &Arc<Common>,
        enrolment: &Enrolment,
        role: &Role,
        egress: Arc<Egress>,
        state: Arc<StageState>,
    ) -> Self {
        let setup = &common.setup;
        let secrets = setup.by_role.get(&enrolment.role).unwrap_or(&setup.global);
        let hosts = enrolment.allow.iter();
        Self {
            allowance: common
                .allowances
                .of_account(&enrolment.account(), role.quotas()),
            counters: Some(common.shared.metrics.clients.of_role(&enrolment.role)),
            role: Some(enrolment.role.as_str().into()),
            extra_hosts: hosts
                .flat_map(|it| role.permit_host(it))
                .flatten()
                .collect(),
            ..Self::with_rules(
                common,
                &enrolment.name,
                role.policy(),
                secrets,
                egress,
                state,
            )
        }
    }

    fn with_rules(
        common: &Arc<Common>,
        name: &Arc<str>,
        policy: &Arc<Policy>,
        secrets: &Secrets,
        egress: Arc<Egress>,
        state: Arc<StageState>,
    ) -> Self {
        Self {
            common: common.clone(),
            name: name.clone(),
            role: None,
            extra_hosts: Box::default(),
            policy: policy.clone(),
            engine: secrets.engine.clone(),
            body_scanner: BodyScanner::new(secrets.engine.clone(), common.shared.disk.clone()),
            counters: None,
            allowance: None,
            egress,
            state,
            credentials: secrets.credentials.clone(),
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
                if is_approved || matches!(standing, Standing::Open { .. }) =>
            {
                network.decide_approved(target, request)
            }
            (_, verdict) => verdict,
        }
    }

    /// Whether a person has opened or closed `target`. Without `needs_opening`, only a closed host matters.
    pub(crate) fn standing(&self, target: &Target, needs_opening: bool) -> Standing {
        let ruled = match &self.setup().approvals {
            Some((_, host_grants)) if needs_opening || host_grants.has_closed_any() => {
                host_grants.standing(&self.name, target)
            }
            _ => Standing::Undecided,
        };
        match ruled {
            Standing::Closed { .. } => ruled,
            _ if self.extra_hosts.contains(target) => Standing::Open { until: None },
            _ => ruled,
        }
    }

    /// A gateway's `limits` are for its sessions, each of which is an instance of its own.
    pub(crate) fn token_limit(&self) -> Option<u64> {
        (self.policy.limits().tokens).filter(|_| !self.setup().is_gateway)
    }

    /// Whether `target` is a model API whose replies must be read for a limit on tokens to hold.
    pub(crate) fn counts_tokens_at(&self, target: &Target) -> bool {
        let has_quota = || self.allowance.as_ref().is_some_and(|it| it.limits_tokens());
        (self.token_limit().is_some() || has_quota()) && self.policy.dlp().is_model_api(target)
    }

    pub(crate) fn credentials(&self) -> &[Arc<HeldCredential>] {
        &self.credentials
    }

    /// Fails if an operator has stopped the address to which an allowed name leads.
    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<(), Denial> {
        let Some((_, host_grants)) = &self.setup().approvals else {
            return Ok(());
        };
        let target = Target {
            host: Host::Ip(address.ip().to_canonical()),
            port: address.port(),
        };
        host_grants.stop(&self.name, &target).map_or(Ok(()), Err)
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

    /// Masks the secrets in text from the client, so that it can be logged.
    pub(crate) fn redacted<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.engine.redact(text)
    }
}
