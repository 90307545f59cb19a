//! One sandbox or gateway: a policy, and the listeners whose traffic it governs.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use crate::clients::{Directory, Registry, Restriction};
use crate::instance::{InstanceState, Stage};
use crate::listener::{self, Acceptor, ListenerKind};
use crate::names::{AddressBook, NameRequest, Names};
use crate::quota::{Allowances, Ledger};
use crate::setup::Setup;
use crate::setup_error::SetupError;
use crate::shared::Shared;

/// Dropping an instance closes its listeners and connections. Each connection records its end as it
/// goes, so await [`close`](Self::close), or drop the runtime, before closing the audit log.
pub struct ProxyInstance(Arc<InstanceState>);

impl ProxyInstance {
    pub(crate) fn new(shared: Arc<Shared>, setup: Setup) -> Result<Self, SetupError> {
        let allowances = Allowances::new(&shared.metrics);
        let instance = Self(Arc::new(InstanceState {
            directory: Directory::new(allowances.clone()),
            allowances,
            shared,
            registry: watch::Sender::new(None),
            stage: watch::Sender::new(Stage::Serving),
            names: Names::default(),
        }));
        instance.reload(setup)?;
        Ok(instance)
    }

    /// Serves `listener` on the current tokio runtime.
    pub fn serve(&self, listener: TcpListener, kind: ListenerKind) -> io::Result<()> {
        listener::open(self.0.clone(), listener, kind)
    }

    /// Answers a sandbox's DNS queries with addresses from 28.18.0.0/16, which
    /// [`ListenerKind::Captured`] maps back to their names. Only SRV and TXT queries for allowed
    /// hosts are passed on.
    pub fn serve_names(&self, datagrams: UdpSocket, streams: TcpListener) -> io::Result<()> {
        listener::open_name_server(&self.0, datagrams, streams)
    }

    /// Answers other machines' DNS queries with addresses from 28.0.0.0/8, which
    /// [`ListenerKind::Transparent`] maps back to their names, or else with `fixed_address`. Returns the
    /// requests for a store, through which other replicas and later processes know the answers too.
    pub fn serve_names_to_machines(
        &self,
        datagrams: UdpSocket,
        streams: TcpListener,
        fixed_address: Option<Ipv4Addr>,
    ) -> io::Result<mpsc::Receiver<NameRequest>> {
        let (book, requests) = AddressBook::new(fixed_address);
        self.0.names.use_address_book(book);
        self.serve_names(datagrams, streams).map(|()| requests)
    }

    /// Returns an acceptor for connections that arrive on no listener. They are served on the current tokio
    /// runtime.
    pub fn acceptor(&self) -> Acceptor {
        Acceptor::new(self.0.clone())
    }

    /// Replaces the policy at once, adding and removing clients as it says. The others keep their state.
    /// Open connections stay, unless the new policy forbids them. On an error the old policy stays.
    pub fn reload(&self, setup: Setup) -> Result<(), SetupError> {
        let (shared, allowances) = (self.0.shared.clone(), self.0.allowances.clone());
        let (directory, earlier) = (self.directory(), self.0.registry().ok());
        let registry = Registry::new(shared, allowances, directory, setup, earlier.as_deref())?;
        let setup = &registry.common.setup;
        self.0.allowances.follow(&setup.policy);
        registry.renew_members();
        if let Some((_, host_grants)) = &setup.approvals {
            host_grants.govern(self.0.clone());
        }
        self.0.registry.send_replace(Some(Arc::new(registry)));
        Ok(())
    }

    /// Refuses the callers that `restriction` does not admit, and cuts their connections. It replaces
    /// any earlier one, and outlasts a reload. Returns the clients that it removes altogether.
    pub fn restrict(&self, restriction: Option<Restriction>) -> HashSet<Arc<str>> {
        let mut departed = HashSet::new();
        self.0.registry.send_if_modified(|registry| {
            let changes = |it: &&mut Arc<Registry>| restriction.is_some() || it.is_restricted();
            let changed = registry.as_mut().filter(changes);
            changed
                .map(|registry| departed = Arc::make_mut(registry).restrict(restriction))
                .is_some()
        });
        departed
    }

    /// Where clients are added and removed while the instance runs.
    pub fn directory(&self) -> Directory {
        self.0.directory.clone()
    }

    /// For sharing this instance's quotas with other replicas.
    pub fn ledger(&self) -> Ledger {
        self.0.allowances.ledger()
    }

    /// How many listeners and connections are open. A connection has recorded its end when it goes.
    pub fn open_sockets(&self) -> usize {
        self.0.stage.receiver_count()
    }

    /// Stops accepting, and resolves once the open connections have ended by themselves.
    pub fn drain(&self) -> impl Future<Output = ()> + use<> {
        self.0
            .stage
            .send_modify(|stage| *stage = Stage::Draining.max(*stage));
        let state = self.0.clone();
        async move { state.stage.closed().await }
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
        self.0.registry.send_replace(None);
        self.0.directory.look_up_with(None);
    }
}
