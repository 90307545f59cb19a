//! From a gateway's policy and flags to what its proxy enforces.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use egressd_policy::{Policy, Roster};
use egressd_proxy::{Decision, HeldCredential, ListenerTls, Restriction, Setup};
use ipnet::IpNet;

use crate::context::Context;
use crate::credentials::Fetcher;
use crate::terminal::{inert, notice};
use crate::{ca, engine, proxying};

/// How many different failures get a line in the log under one policy.
const MAX_HINTS: usize = 256;

// The flags whose files are read again at every reload. A doc comment would describe `serve`.
#[derive(Args, Clone)]
#[group(id = "setup")]
pub(super) struct Flags {
    #[command(flatten)]
    authority: ca::Flags,
    /// The certificate chain of --listen-tls, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CA whose certificates identify clients there
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    client_ca: Option<PathBuf>,
    /// Its revocation lists, in PEM
    #[arg(long, value_name = "FILE", requires = "client_ca")]
    client_crl: Option<PathBuf>,
    /// Balancers, whose connections start with a PROXY header
    #[arg(long, value_name = "RANGE", value_delimiter = ',', value_parser = parse_range)]
    proxy_protocol_from: Vec<IpNet>,
    /// Listen beyond loopback although the policy has no `clients`
    #[arg(long)]
    allow_anyone: bool,
}

fn parse_range(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write it like 10.1.2.0/24")
}

impl Flags {
    pub(super) fn has_certificate(&self) -> bool {
        self.tls_cert.is_some()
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
        let flags = [
            &self.tls_cert,
            &self.tls_key,
            &self.client_ca,
            &self.client_crl,
        ]
        .into_iter()
        .flatten();
        let named = policies(policy).flat_map(|policy| {
            let credentials = policy
                .credentials()
                .iter()
                .filter_map(|credential| credential.file.as_ref());
            credentials.chain(policy.network().extra_ca())
        });
        flags
            .chain(self.authority.files())
            .chain(named)
            .cloned()
            .collect()
    }

    /// `is_exposed` says whether any listener can be reached from other machines.
    pub(super) fn setup(
        &self,
        policy: &Arc<Policy>,
        is_exposed: bool,
        fetcher: &mut Fetcher,
        context: &Context,
    ) -> Result<Setup> {
        let clients = policy.clients();
        ensure!(
            !is_exposed || self.allow_anyone || clients.is_present(),
            "whoever can reach this address could use the proxy; add `clients` to the policy, or pass --allow-anyone"
        );
        ensure!(
            !clients.any_has_certificate() || self.client_ca.is_some(),
            "the policy knows clients by `certificate`, which needs --listen-tls and --client-ca"
        );
        let rules = engine::from_policy(policy)?;
        let mut placeholders = BTreeSet::new();
        let mut fetch = |policy: &Policy| -> Result<Vec<Arc<HeldCredential>>> {
            let held: Vec<_> = fetcher
                .fetch(policy.credentials())?
                .into_iter()
                .map(|(held, _)| held)
                .collect();
            placeholders.extend(
                held.iter()
                    .map(|held| format!("{}={}", held.name(), held.placeholder())),
            );
            Ok(held)
        };
        let mut setup = proxying::setup(policy.clone(), rules.clone(), None, context)?
            .credentials(fetch(policy)?)
            .for_gateway()
            .balancers(self.proxy_protocol_from.clone())
            .observe(log_hints());
        let is_disk_full = |error: &anyhow::Error| {
            error
                .downcast_ref()
                .is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::StorageFull)
        };
        match self.authority.authority(context) {
            // Whether a full disk stops egressd is for `audit.on_full` to say.
            Err(error) if is_disk_full(&error) => notice(format_args!(
                "{error:#}; until a reload, HTTPS that would be inspected is refused"
            )),
            authority => setup = setup.authority(Arc::new(authority?)),
        }
        for client in clients.all() {
            let own = client.policy();
            let has_own_rules = !std::ptr::eq(own.dlp(), policy.dlp());
            if has_own_rules || own.credentials().len() > policy.credentials().len() {
                let rules = if has_own_rules {
                    engine::from_policy(own)?
                } else {
                    rules.clone()
                };
                setup = setup.client(client.name(), rules, fetch(own)?);
            }
        }
        if let Some((certificate, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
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

fn policies(policy: &Policy) -> impl Iterator<Item = &Policy> {
    std::iter::once(policy).chain(
        policy
            .clients()
            .all()
            .iter()
            .map(|client| &**client.policy()),
    )
}

fn tell_what_is_not_covered(policy: &Policy) {
    let guarding = policies(policy).filter(|policy| !policy.mcp().is_absent());
    let blindest = guarding.max_by_key(|policy| {
        let network = policy.network();
        (network.inspects_nothing(), !network.inspects_everything())
    });
    blindest.inspect(|policy| crate::mcp::tell_what_is_unseen(policy));
}

/// Logs each failure that an operator can mend, such as a client that rejects our certificate, once.
fn log_hints() -> impl Fn(&Decision) + Send + Sync {
    let told = std::sync::Mutex::new(HashSet::new());
    move |decision| {
        let event = decision.event;
        let Some(remedy) = decision
            .remedy
            .filter(|_| event.verdict != egressd_audit::Verdict::Deny)
        else {
            return;
        };
        let hint = format!("{}: {}; {remedy}", event.host, event.detail("error"));
        if told
            .lock()
            .is_ok_and(|mut told| told.len() < MAX_HINTS && told.insert(hint.clone()))
        {
            tracing::warn!("{}", inert(&hint));
        }
    }
}
