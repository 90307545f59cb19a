//! Keeps the replicas of a fleet to one CA. A client trusts the one that it fetched from any of them.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use egressd_audit::PublicKey;
use egressd_fleet::records::{Change, Record, milliseconds};
use egressd_policy::Policy;
use prometheus::IntGauge;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Fleet, Options};
use crate::approvals::Approvals;
use crate::control::Control;
use crate::notices::inert;
use crate::proxy_url::certificates;

const KIND: &str = "authority";
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_secs(60);
/// How long a replica that has gone still counts.
const LIFE: Duration = Duration::from_secs(150);
const REMEDY: &str = "make one with `egressd ca --create DIR`, and give it to each replica with \
                      --ca-cert and --ca-key";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Announcement {
    replica: String,
    /// The hashes of the certificates that it hands out. It signs with the first.
    certificates: Vec<String>,
}

impl Announcement {
    /// During a rotation, replicas sign with different CAs but hand out both.
    fn agrees_with(&self, other: &Self) -> bool {
        let vouches = |one: &Self, signer: &Self| {
            (signer.certificates.first()).is_none_or(|it| one.certificates.contains(it))
        };
        vouches(self, other) && vouches(other, self)
    }
}

/// Whether this is a replica that others' clients can reach, and it was given no CA.
pub(super) fn would_make_own(options: &Options) -> Result<bool> {
    let has_store = options.fleet.archive.is_some() || options.fleet.redis.is_some();
    let is_shared = options.is_exposed()? || !options.proxy.proxy_protocol_from.is_empty();
    Ok(has_store && is_shared && options.proxy.authority.is_none())
}

/// It asks no store, so it holds during an outage too.
pub(super) fn refuse_own(policy: &Policy) -> Result<()> {
    ensure!(
        (policy.with_those_of_clients()).all(|it| it.network().inspects_nothing()),
        "replicas that share a store must sign with one CA, and this one would make its own; {REMEDY}"
    );
    Ok(())
}

/// Compares this replica's CA with those that the others have announced in PostgreSQL.
pub(super) fn watch(
    control: &Arc<Control>,
    approvals: Approvals,
    state: &Path,
    fleet: &Fleet,
) -> Result<()> {
    let help = "Other replicas whose CA this one does not share";
    let conflicts = IntGauge::new("egressd_ca_conflicts", help)?;
    fleet.registry.register(Box::new(conflicts.clone()))?;
    // It is the same after a restart, so that a replica does not take its former self for another.
    let id = PublicKey::of_installation(state).map_or(fleet.name.clone(), |key| key.to_string());
    let own = (id, fleet.name.clone());
    tokio::spawn(compare(Arc::downgrade(control), approvals, own, conflicts));
    Ok(())
}

async fn compare(
    control: Weak<Control>,
    approvals: Approvals,
    (id, replica): (String, String),
    conflicts: IntGauge,
) {
    let mut announced = None::<(Announcement, Instant)>;
    while let Some(control) = control.upgrade() {
        let pem = approvals
            .gateway()
            .and_then(|it| it.pem)
            .unwrap_or_default();
        let hash = |certificate: String| hex::encode(Sha256::digest(certificate));
        let own = Announcement {
            replica: replica.clone(),
            certificates: certificates(&pem).into_iter().map(hash).collect(),
        };
        let is_told = |(told, at): &(Announcement, Instant)| *told == own && at.elapsed() < RENEWAL;
        if control.records.is_up() && !announced.as_ref().is_some_and(is_told) {
            control.records.write_later(Change::Put(Record {
                kind: KIND.into(),
                name: id.clone(),
                expires: Some(milliseconds(SystemTime::now() + LIFE)),
                body: serde_json::to_string(&own).unwrap_or_default(),
                ..Record::default()
            }));
            announced = Some((own.clone(), Instant::now()));
        }
        let others = control.records.all(KIND, |record| {
            let other: Announcement = serde_json::from_str(&record.body).ok()?;
            (record.name != id && !other.agrees_with(&own)).then_some(other.replica)
        });
        if conflicts.get() == 0 && !others.is_empty() {
            let others = others.join(", ");
            tracing::error!(
                "this replica's CA is not that of {}, so a client cannot use both; {REMEDY}",
                inert(&others)
            );
        }
        conflicts.set(others.len() as i64);
        drop(control);
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
