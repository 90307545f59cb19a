//! From a gateway's policy and options to what its proxy enforces.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use egressd_policy::{Policy, Roster};
use egressd_proxy::{Authority, HeldCredential, ListenerTls, Observed, Restriction, Setup};
use ipnet::IpNet;

use crate::credentials::Fetcher;
use crate::engine;
use crate::keys;
use crate::locations::Locations;
use crate::notices::{inert, notice};
use crate::proxying;

/// How many different failures get a line in the log under one policy.
const MAX_HINTS: usize = 256;

/// A certificate or a chain, and its private key, in PEM.
#[derive(Clone)]
pub struct KeyFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// What a gateway's proxy has beside its policy. The files are read again at every reload.
#[derive(Clone, Default)]
pub struct ProxyOptions {
    /// With none, the CA is kept in the state folder.
    pub authority: Option<KeyFiles>,
    /// For the listener that takes TLS.
    pub tls: Option<KeyFiles>,
    pub client_ca: Option<PathBuf>,
    pub client_crl: Option<PathBuf>,
    pub proxy_protocol_from: Vec<IpNet>,
    pub allow_anyone: bool,
    /// In bytes. With none, it follows from the cgroup's limit or the machine's memory.
    pub memory_budget: Option<u64>,
}

impl ProxyOptions {
    fn authority(&self, locations: &Locations) -> Result<Authority> {
        if let Some(KeyFiles { certificate, key }) = &self.authority {
            return Ok(Authority::read(certificate, key)?);
        }
        let (file, _) = keys::authority_file(&locations.state_dir()?)?;
        Ok(Authority::read(&file, &file)?)
    }

    pub(super) fn restriction(&self, roster: Roster) -> Restriction {
        Restriction::new(
            roster,
            self.client_ca.as_deref(),
            self.client_crl.as_deref(),
        )
    }

    /// The files whose change calls for a reload, beside the policy's own.
    pub(super) fn files(&self, policy: &Policy) -> BTreeSet<PathBuf> {
        let pairs = self.authority.iter().chain(&self.tls);
        let flags = (pairs.flat_map(|files| [&files.certificate, &files.key]))
            .chain(&self.client_ca)
            .chain(&self.client_crl);
        let named = policy.with_those_of_clients().flat_map(|policy| {
            let credentials = policy
                .credentials()
                .iter()
                .flat_map(|credential| credential.files());
            credentials.chain(policy.network().extra_ca())
        });
        let keys = policy
            .issuers()
            .iter()
            .filter_map(|it| it.jwks_file.as_ref());
        flags.chain(named).chain(keys).cloned().collect()
    }

    /// `is_exposed` says whether any listener can be reached from other machines.
    pub(super) fn setup(
        &self,
        policy: &Arc<Policy>,
        is_exposed: bool,
        fetcher: &mut Fetcher,
        locations: &Locations,
    ) -> Result<Setup> {
        let clients = policy.clients();
        ensure!(
            !is_exposed || self.allow_anyone || clients.is_present(),
            "whoever can reach this address could use the proxy; add `clients` or `roles` to the policy, or pass --allow-anyone"
        );
        ensure!(
            !clients.any_has_certificate() || self.client_ca.is_some(),
            "the policy knows clients by `certificate`, which needs --listen-tls and --client-ca"
        );
        let rules = engine::from_policy(policy)?;
        let mut placeholders = BTreeSet::new();
        let mut fetch = |policy: &Policy| -> Result<Vec<Arc<HeldCredential>>> {
            let held: Vec<_> = fetcher
                .fetch(policy)?
                .into_iter()
                .map(|(held, _)| held)
                .collect();
            placeholders.extend(
                held.iter()
                    .map(|held| format!("{}={}", held.name(), held.placeholder())),
            );
            Ok(held)
        };
        let mut setup = proxying::setup(policy.clone(), rules.clone(), None, locations)?
            .credentials(fetch(policy)?)
            .for_gateway()
            .balancers(self.proxy_protocol_from.clone())
            .memory_budget(self.memory_budget)
            .observe(log_hints());
        match self.authority(locations) {
            // `audit.on_full` decides whether a full disk stops egressd.
            Err(error) if keys::is_disk_full(&error) => notice(format_args!(
                "{error:#}; until a reload, HTTPS that would be inspected is refused"
            )),
            authority => setup = setup.authority(Arc::new(authority?)),
        }
        let mut own_secrets = |own: &Policy| -> Result<Option<_>> {
            let has_own_rules = !std::ptr::eq(own.dlp(), policy.dlp());
            if !has_own_rules && own.credentials().len() == policy.credentials().len() {
                return Ok(None);
            }
            let own_rules = has_own_rules
                .then(|| engine::from_policy(own))
                .transpose()?;
            Ok(Some((
                own_rules.unwrap_or_else(|| rules.clone()),
                fetch(own)?,
            )))
        };
        for client in clients.all() {
            if let Some((rules, credentials)) = own_secrets(client.policy())? {
                setup = setup.client(client.name(), rules, credentials);
            }
        }
        for (name, role) in policy.roles().iter() {
            if let Some((rules, credentials)) = own_secrets(role.policy())? {
                setup = setup.role(name, rules, credentials);
            }
        }
        if let Some(KeyFiles { certificate, key }) = &self.tls {
            setup = setup.listener_tls(ListenerTls::read(
                certificate,
                key,
                self.client_ca.as_deref(),
                self.client_crl.as_deref(),
            )?);
        }
        for placeholder in placeholders {
            notice(format_args!(
                "clients use a credential by sending its placeholder: {placeholder}"
            ));
        }
        tell_what_is_not_covered(policy);
        Ok(setup)
    }
}

fn tell_what_is_not_covered(policy: &Policy) {
    let guarding = policy
        .with_those_of_clients()
        .filter(|policy| !policy.mcp().is_absent());
    let blindest = guarding.max_by_key(|policy| {
        let network = policy.network();
        (network.inspects_nothing(), !network.inspects_everything())
    });
    blindest.inspect(|policy| crate::mcp::tell_what_is_unseen(policy));
}

/// Logs each failure that an operator can mend, such as a client that rejects our certificate, once.
fn log_hints() -> impl Fn(&Observed) + Send + Sync {
    let told = parking_lot::Mutex::new(HashSet::new());
    move |decision| {
        let event = decision.event;
        let Some(remedy) = decision
            .remedy
            .filter(|_| event.verdict != egressd_audit::Verdict::Deny)
        else {
            return;
        };
        let hint = format!(
            "{}: {}; {remedy}",
            event.host,
            event.error().unwrap_or_default()
        );
        let mut told = told.lock();
        if told.len() < MAX_HINTS && told.insert(hint.clone()) {
            tracing::warn!("{}", inert(&hint));
        }
    }
}
