//! The state of one client connection, which lives as long as any flow that came on it.

mod stream;

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use egressd_policy::ClientEvidence;
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use stream::ClientStream;

use crate::budget::Holder;
use crate::clients::{ClientContext, Registry};
use crate::instance::{InstanceState, Stage};
use crate::limits;
use crate::net::pool::Pool;
use crate::progress::Progress;
use crate::rejection::Rejection;
use crate::tls::ClientCertificate;

/// Counts a client connection as open until it is dropped.
pub(crate) struct ConnectionGuard {
    instance: Arc<InstanceState>,
    pub(crate) holder: Arc<Holder>,
    _keeps_instance_draining: watch::Receiver<Stage>,
}

impl ConnectionGuard {
    pub(crate) fn new(instance: Arc<InstanceState>) -> Self {
        instance.shared.metrics.open_connections.inc();
        Self {
            holder: Holder::open(&instance.shared.budget),
            _keeps_instance_draining: instance.stage.subscribe(),
            instance,
        }
    }

    pub(crate) fn instance(&self) -> &InstanceState {
        &self.instance
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.instance.shared.metrics.open_connections.dec();
        self.holder.close();
    }
}

/// How a connection ends. For a response with no stated length, that says whether it is whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Clean,
    /// Without TLS's closing alert, because the origin sent none.
    Bare,
    Reset,
}

pub(crate) struct Peer {
    pub(crate) instance: Arc<InstanceState>,
    pub(crate) progress: Progress,
    /// The identity that the connection itself proves. A request may add a token.
    pub(crate) claim: ClientEvidence,
    pub(crate) certificate: Option<Box<ClientCertificate>>,
    /// Whether it can be asked for a token.
    pub(crate) knows_of_proxy: bool,
    /// Upstream connections for this client connection alone, once it has begun a login that is bound to
    /// them.
    pub(crate) bound_pool: OnceLock<Pool>,
    pub(crate) ending: Mutex<Ending>,
    socket: RawFd,
    was_held: AtomicBool,
    guard: ConnectionGuard,
}

impl Peer {
    pub(crate) fn new(
        guard: ConnectionGuard,
        socket: RawFd,
        source: SocketAddr,
        certificate: Option<ClientCertificate>,
        knows_of_proxy: bool,
    ) -> Arc<Self> {
        let mut claim = ClientEvidence::default();
        claim.source = Some(source.ip());
        claim.certificate_names = certificate
            .as_ref()
            .map(ClientCertificate::names)
            .unwrap_or_default();
        Arc::new(Self {
            instance: guard.instance.clone(),
            progress: Progress::new(limits::TUNNEL_IDLE),
            claim,
            certificate: certificate.map(Box::new),
            knows_of_proxy,
            bound_pool: OnceLock::new(),
            ending: Mutex::new(Ending::Clean),
            socket,
            was_held: AtomicBool::new(false),
            guard,
        })
    }

    /// What the connection holds of the budgets.
    pub(crate) fn holder(&self) -> &Arc<Holder> {
        &self.guard.holder
    }

    pub(crate) fn identify(
        &self,
        registry: &Registry,
        claim: &ClientEvidence,
    ) -> Result<Arc<ClientContext>, Rejection> {
        registry.identify(claim, self.certificate.as_deref(), self.knows_of_proxy)
    }

    /// Waits for a person's answer, and remembers if the client had to wait for it.
    pub(crate) async fn hold<T>(&self, answer: impl Future<Output = T>) -> T {
        let mut answer = pin!(answer);
        std::future::poll_fn(|cx| {
            let polled = answer.as_mut().poll(cx);
            self.was_held.fetch_or(polled.is_pending(), Relaxed);
            polled
        })
        .await
    }

    pub(crate) fn was_held(&self) -> bool {
        self.was_held.load(Relaxed)
    }

    /// Fails if the client was kept waiting and has closed its side since. What it sent before is
    /// still there to be read, but it has given up, and may well have sent the same again.
    pub(crate) fn ensure_waiting(&self) -> Result<(), Rejection> {
        if !self.was_held() || matches!(has_closed(self.socket), Ok(false)) {
            return Ok(());
        }
        let reason = "its client gave up while it waited for approval, so it was not sent";
        let denial = Rejection::denied("proxy:abandoned", reason);
        Err(denial.remedy("answer with `--for run`, so that the next try passes at once"))
    }
}

/// Whether the other side has closed, even if data from it is unread. hyper owns the socket, so
/// it is known by its number. Once hyper has dropped it, its requests fail whatever this says.
fn has_closed(socket: RawFd) -> std::io::Result<bool> {
    let (mut poll, mut events) = (mio::Poll::new()?, mio::Events::with_capacity(1));
    let source = &mut mio::unix::SourceFd(&socket);
    (poll.registry()).register(source, mio::Token(0), mio::Interest::READABLE)?;
    poll.poll(&mut events, Some(Duration::ZERO))?;
    Ok(events.iter().any(mio::event::Event::is_read_closed))
}
