//! One sandbox or gateway: a policy, and the listeners whose traffic it governs.

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::sync::Arc;

use egressd_audit::Event;
use egressd_dlp::Engine;
use egressd_policy::Policy;
use tokio::sync::watch;

use crate::caller::Caller;
use crate::door::{self, Door, Names};
use crate::proxy::Shared;

/// An event as it is recorded, with advice for whoever runs the agent.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Decision<'d> {
    pub event: &'d Event<'d>,
    /// What would lift a denial or mend a failure, such as "add a.example to network.allow".
    pub remedy: Option<&'d str>,
    /// The value of an `--allow` flag that would lift a denial, if one can.
    pub allow_entry: Option<&'d str>,
}

pub(crate) type Observer = Arc<dyn Fn(&Decision) + Send + Sync>;

/// What a site enforces.
pub struct Setup {
    pub(crate) policy: Arc<Policy>,
    pub(crate) engine: Engine,
    pub(crate) observers: Vec<Observer>,
}

impl Setup {
    pub fn new(policy: Arc<Policy>, engine: Engine) -> Self {
        Self {
            policy,
            engine,
            observers: Vec::new(),
        }
    }

    /// Also hands each event to `observer`, on the request's own task: it must not block.
    pub fn observe(mut self, observer: impl Fn(&Decision) + Send + Sync + 'static) -> Self {
        self.observers.push(Arc::new(observer));
        self
    }
}

/// Dropping a site closes its listeners and connections. Each connection records its end as it
/// goes, so await [`close`](Self::close), or drop the runtime, before closing the audit log.
pub struct Site(Arc<SiteState>);

pub(crate) struct SiteState {
    pub(crate) shared: Arc<Shared>,
    /// None once the site is closed. Open connections watch it, to notice a new policy.
    pub(crate) current: watch::Sender<Option<Arc<Caller>>>,
    /// Each listener and connection holds a receiver, so the sender can tell when all are gone.
    pub(crate) stage: watch::Sender<Stage>,
    pub(crate) names: Names,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Serving,
    Draining,
    Closed,
}

impl Site {
    pub(crate) fn new(shared: Arc<Shared>, setup: Setup) -> Self {
        let site = Self(Arc::new(SiteState {
            shared,
            current: watch::Sender::new(None),
            stage: watch::Sender::new(Stage::Serving),
            names: Names::default(),
        }));
        site.reload(setup);
        site
    }

    /// Serves `listener` on the current tokio runtime.
    pub fn serve(&self, listener: TcpListener, door: Door) -> io::Result<()> {
        door::open(self.0.clone(), listener, door)
    }

    /// Answers a sandbox's DNS queries with addresses from 198.18.0.0/15, which
    /// [`Door::Captured`] maps back to their names. No query is passed on.
    pub fn serve_names(&self, datagrams: UdpSocket, streams: TcpListener) -> io::Result<()> {
        door::open_name_server(&self.0, datagrams, streams)
    }

    /// Replaces the policy at once. Open connections stay, unless the new policy forbids them.
    pub fn reload(&self, setup: Setup) {
        self.0
            .current
            .send_replace(Some(Arc::new(Caller::new(self.0.clone(), setup))));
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

impl Drop for Site {
    fn drop(&mut self) {
        self.0.stage.send_replace(Stage::Closed);
        self.0.current.send_replace(None);
    }
}

impl SiteState {
    pub(crate) fn caller(&self) -> Option<Arc<Caller>> {
        self.current.borrow().clone()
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
