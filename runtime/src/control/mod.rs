//! Who may use a gateway, as that changes while it runs: clients that are made and removed, the tokens of
//! issuers, and stops. A fleet's replicas follow one store, and share their questions and answers in it.

pub mod clients;
mod effects;
mod follower;
mod metrics;
pub mod stops;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use egressd_audit::Recorder;
use egressd_fleet::Endpoint;
use egressd_fleet::records::{Change, Store};
use egressd_policy::{ClientEvidence, Policy};
use egressd_proxy::{Directory, Unverified};
use parking_lot::Mutex;
use prometheus::Registry;

use self::effects::Effects;
pub(crate) use self::follower::{Failure, Records};
use self::stops::LastKnown;
use crate::approvals::Approvals;
use crate::issuers::{Issuers, Trusted};

const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Control {
    pub(crate) records: Records,
    directory: Directory,
    issuers: Issuers,
    replica: String,
    policy: Mutex<Arc<Policy>>,
}

/// What a gateway gives its [`Control`].
pub(crate) struct Parts<'p> {
    pub(crate) state: &'p Path,
    pub(crate) postgres: Option<Endpoint>,
    pub(crate) replica: String,
    pub(crate) directory: Directory,
    pub(crate) approvals: Approvals,
    pub(crate) recorder: Recorder,
    pub(crate) metrics: &'p Registry,
}

impl Control {
    /// Call it before the proxy takes traffic. It waits a moment for the store, and goes on without.
    pub(crate) async fn start(
        parts: Parts<'_>,
        policy: &Arc<Policy>,
        trusted: Trusted,
    ) -> Result<Arc<Self>> {
        let Parts {
            state,
            directory,
            approvals,
            ..
        } = parts;
        let store = Store::new(state, parts.postgres);
        let is_shared = store.is_shared();
        if is_shared
            && Store::new(state, None)
                .live(clients::KIND)
                .is_ok_and(|own| !own.is_empty())
        {
            tracing::warn!(
                "the state folder has clients of its own, but only those in PostgreSQL count"
            );
        }
        let (records, follower) = Records::new(store);
        let last_known = LastKnown::in_folder(state);
        approvals.set_stops(stops::compile(&last_known.read()?));
        approvals.know_clients_of(directory.clone());
        if is_shared {
            approvals.share_through(records.clone());
        }
        let effects = Effects {
            records: records.clone(),
            directory: directory.clone(),
            approvals: approvals.clone(),
            recorder: parts.recorder,
            last_known,
        };
        let thread = std::thread::Builder::new().name("clients".into());
        thread.spawn(move || follower.run(|updates| effects.apply(updates)))?;
        let _ = records.refresh().await;
        let control = Arc::new(Self {
            issuers: Issuers::new(directory.clone()),
            replica: parts.replica,
            policy: policy.clone().into(),
            records,
            directory,
        });
        control.follow_policy(policy, trusted);
        // So that `egressd client add` finds the roles as soon as the gateway is ready.
        if control.records.is_up() && !policy.roles().is_empty() {
            let _ = control.records.refresh().await;
        }
        (parts.metrics).register(Box::new(metrics::Gauges::of(&control)?))?;
        let looking = control.clone();
        let lookup = move |claim| Box::pin(looking.clone().look_up(claim)) as _;
        control.directory.look_up_with(Some(Arc::new(lookup)));
        tokio::spawn(keep_time(Arc::downgrade(&control), approvals));
        Ok(control)
    }

    pub(crate) fn follow_policy(&self, policy: &Arc<Policy>, trusted: Trusted) {
        *self.policy.lock() = policy.clone();
        self.issuers.trust(trusted);
        let outline = clients::outline(policy);
        let is_news = match self.records.get(&outline.kind, &outline.name) {
            Some(stored) => stored.body != outline.body,
            None => !policy.roles().is_empty(),
        };
        if is_news {
            self.records.write_later(Change::Put(outline));
        }
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.policy.lock().clone()
    }

    /// A replica that knows none of the clients would refuse them all.
    pub(crate) fn is_ready(&self) -> bool {
        self.records.was_read() || self.policy().roles().is_empty()
    }

    pub(crate) async fn close(&self) {
        self.records.close().await;
    }

    async fn look_up(self: Arc<Self>, claim: ClientEvidence) -> Result<(), Unverified> {
        if let Some((token, hash)) = claim.expose_jwt().zip(claim.token_hash())
            && !self.policy().issuers().is_empty()
        {
            let is_taken = |name: &str| self.records.get(clients::KIND, name).is_some();
            return self.issuers.admit(token, hash, is_taken).await;
        }
        let is_fresh = self.records.is_up() && self.records.refresh().await.is_ok();
        // A caller with no token still gets the challenge, since it may have one to send.
        match is_fresh || claim.token_hash().is_none() {
            true => Ok(()),
            false => Err(Unverified::Unavailable(
                "the token is not known here, and the store of clients does not answer".into(),
            )),
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.records.abandon();
    }
}

/// Ends the clients whose time is up, whatever the store is doing.
async fn keep_time(control: std::sync::Weak<Control>, approvals: Approvals) {
    while let Some(control) = control.upgrade() {
        (control.directory.expire().iter()).for_each(|name| approvals.dismiss_here(name));
        control.issuers.refresh_what_is_due();
        drop(control);
        tokio::time::sleep(EXPIRY_INTERVAL).await;
    }
}
