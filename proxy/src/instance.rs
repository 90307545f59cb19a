//! One sandbox or gateway: a policy, and the listeners whose traffic it governs.

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use egressd_policy::Roster;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::generation::Generation;
use crate::inspection::Vaults;
use crate::listener::{self, Acceptor, ListenerKind, Names};
use crate::proxy::Shared;
use crate::quota::{Allowances, Ledger};
use crate::rejection::Rejection;
use crate::restriction::Restriction;
use crate::setup::{Setup, SetupError};

/// Dropping an instance closes its listeners and connections. Each connection records its end as it
/// goes, so await [`close`](Self::close), or drop the runtime, before closing the audit log.
pub struct ProxyInstance(Arc<InstanceState>);

pub(crate) struct InstanceState {
    pub(crate) shared: Arc<Shared>,
    /// None once the instance is closed. Open connections watch it, to notice a new policy.
    pub(crate) current: watch::Sender<Option<Arc<Generation>>>,
    /// Each listener and connection holds a receiver, so the sender can tell when all are gone.
    pub(crate) stage: watch::Sender<Stage>,
    pub(crate) names: Names,
    pub(crate) vaults: Vaults,
    pub(crate) mcp_streams: crate::mcp::Streams,
    /// Kept here, so that a reload refills no quota.
    pub(crate) allowances: Allowances,
    restriction: RwLock<Option<Arc<Restriction>>>,
    /// Lets requests skip the restriction's lock while there is no restriction.
    is_restricted: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Serving,
    Draining,
    Closed,
}

impl ProxyInstance {
    pub(crate) fn new(shared: Arc<Shared>, setup: Setup) -> Result<Self, SetupError> {
        let instance = Self(Arc::new(InstanceState {
            allowances: Allowances::new(&shared.metrics),
            shared,
            current: watch::Sender::new(None),
            stage: watch::Sender::new(Stage::Serving),
            names: Names::default(),
            vaults: Vaults::default(),
            mcp_streams: Default::default(),
            restriction: RwLock::default(),
            is_restricted: AtomicBool::new(false),
        }));
        instance.reload(setup)?;
        Ok(instance)
    }

    /// Serves `listener` on the current tokio runtime.
    pub fn serve(&self, listener: TcpListener, kind: ListenerKind) -> io::Result<()> {
        listener::open(self.0.clone(), listener, kind)
    }

    /// Answers a sandbox's DNS queries with addresses from 198.18.0.0/15, which
    /// [`ListenerKind::Captured`] maps back to their names. No query is passed on.
    pub fn serve_names(&self, datagrams: UdpSocket, streams: TcpListener) -> io::Result<()> {
        listener::open_name_server(&self.0, datagrams, streams)
    }

    /// Returns an acceptor for connections that arrive on no listener. They are served on the current tokio
    /// runtime.
    pub fn acceptor(&self) -> Acceptor {
        Acceptor::new(self.0.clone())
    }

    /// Replaces the policy at once. Open connections stay, unless the new policy forbids them.
    /// On an error the old policy stays in force.
    pub fn reload(&self, setup: Setup) -> Result<(), SetupError> {
        let generation = Generation::new(self.0.clone(), setup)?;
        let setup = &generation.common.setup;
        self.0.allowances.follow(&setup.policy);
        self.forget_departed(&Roster::of(setup.policy.clients()));
        if let Some((_, host_grants)) = &setup.approvals {
            host_grants.govern(&self.0);
        }
        self.0.current.send_replace(Some(Arc::new(generation)));
        Ok(())
    }

    /// Refuses the clients that `restriction` does not admit, and cuts their connections. It
    /// replaces any earlier one, and outlasts a reload.
    pub fn restrict(&self, restriction: Option<Restriction>) {
        let is_restricted = restriction.is_some();
        *self.0.restriction.write() = restriction.map(Arc::new);
        self.0.is_restricted.store(is_restricted, SeqCst);
        if let Some(restriction) = self.0.restriction() {
            self.0.recheck_connections();
            self.forget_departed(restriction.roster());
        }
    }

    /// Forgets the secrets of removed clients, so that a later client of the same name gets none of them.
    fn forget_departed(&self, roster: &Roster) {
        if let Ok(in_force) = self.0.generation() {
            let departed = roster.departed(in_force.common.setup.policy.clients());
            self.0.vaults.empty(&departed);
        }
    }

    /// For sharing this instance's quotas with other replicas.
    pub fn ledger(&self) -> Ledger {
        self.0.allowances.ledger()
    }

    /// Stops accepting, and resolves once the open connections have ended by themselves.
    pub async fn drain(&self) {
        self.0
            .stage
            .send_modify(|stage| *stage = Stage::Draining.max(*stage));
        self.0.stage.closed().await;
    }

    /// Closes every listener and connection, and resolves once each has recorded its end.
    pub async fn close(self) {
        let state = self.0.clone();
        drop(self);
        state.stage.closed().await;
    }
}

impl Drop for ProxyInstance {
    fn drop(&mut self) {
        self.0.stage.send_replace(Stage::Closed);
        self.0.current.send_replace(None);
    }
}

impl InstanceState {
    pub(crate) fn generation(&self) -> Result<Arc<Generation>, Rejection> {
        self.current.borrow().clone().ok_or_else(Rejection::closing)
    }

    pub(crate) fn restriction(&self) -> Option<Arc<Restriction>> {
        let is_restricted = self.is_restricted.load(SeqCst);
        is_restricted.then(|| self.restriction.read().clone())?
    }

    /// Makes each open connection check again whether it may continue.
    pub(crate) fn recheck_connections(&self) {
        self.current.send_modify(|_| ());
    }

    /// Resolves at `wanted` or any later stage.
    pub(crate) async fn reaches(&self, wanted: Stage) {
        let _ = self
            .stage
            .subscribe()
            .wait_for(|&stage| stage >= wanted)
            .await;
    }
}
