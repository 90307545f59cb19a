//! The proxy's listeners. Each only learns what the client wants; the decision is the same for all.

mod acceptor;
mod captured;
mod certificate;
pub(crate) mod greeting;
mod http;
mod names;
mod records;
mod service;
pub(crate) mod socks5;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout_at};

pub use acceptor::Acceptor;
pub use certificate::CERTIFICATE_PATH;
pub(crate) use names::open_name_server;
pub use service::SERVICE_TARGET;

use crate::instance::{InstanceState, Stage};
use crate::limits;
use crate::peer::ConnectionGuard;
use crate::rejection::{Cause, Rejection};

/// What arrives on a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ListenerKind {
    /// Clients that know of the proxy: HTTP, CONNECT and SOCKS5.
    Proxy,
    /// A sandbox's connections to anywhere, redirected here. The destination is SO_ORIGINAL_DST,
    /// or else the address that was dialled.
    Captured,
    /// As [`Proxy`](Self::Proxy), inside TLS. It needs [`Setup::listener_tls`](crate::Setup::listener_tls).
    Tls,
    /// Other machines' connections, redirected here. The name comes from TLS or the Host header.
    Transparent,
}

/// The pause after a failed accept, so that a lasting failure does not spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(crate) fn open(
    instance: Arc<InstanceState>,
    listener: std::net::TcpListener,
    kind: ListenerKind,
) -> io::Result<()> {
    // Accepted sockets inherit this, which saves a call for each.
    rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    tokio::spawn(async move {
        tokio::select! {
            () = instance.reaches(Stage::Draining) => {}
            () = accept_all(&instance, &listener, kind) => {}
        }
    });
    Ok(())
}

async fn accept_all(instance: &Arc<InstanceState>, listener: &TcpListener, kind: ListenerKind) {
    loop {
        let (stream, source) = accept(instance, listener).await;
        if !instance.shared.budget.admits_connection() {
            turn_away(instance, stream, kind);
            continue;
        }
        let guard = ConnectionGuard::new(instance.clone());
        let holder = guard.holder.clone();
        match kind {
            ListenerKind::Proxy | ListenerKind::Tls => {
                holder.spawn(serve(stream, source, kind, guard))
            }
            ListenerKind::Captured | ListenerKind::Transparent => {
                holder.spawn(captured::serve(stream, source, kind, guard))
            }
        };
        if instance.shared.budget.is_making_room() {
            // Accepting never waits while a crowd keeps coming, and so would leave them no time to close.
            tokio::task::yield_now().await;
        }
    }
}

/// Keeps accepting after any failure, and reports the proxy as not ready while the failure lasts.
async fn accept(instance: &InstanceState, listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let failing = &instance.shared.accept_is_failing;
    let mut has_warned = false;
    loop {
        let mut accepting = std::pin::pin!(listener.accept());
        let attempt = std::future::poll_fn(|cx| {
            let attempt = accepting.as_mut().poll(cx);
            if has_warned && !matches!(attempt, std::task::Poll::Ready(Err(_))) {
                failing.store(false, Relaxed);
            }
            attempt
        });
        match attempt.await {
            Ok(accepted) => return accepted,
            Err(error) if Errno::from_io_error(&error) == Some(Errno::CONNABORTED) => {}
            Err(error) => {
                failing.store(true, Relaxed);
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("cannot accept connections: {error}");
                }
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// Answers without waiting, since there is no descriptor to spare for a wait.
fn turn_away(instance: &InstanceState, stream: TcpStream, kind: ListenerKind) {
    let rejection = Rejection::new(Cause::Overloaded, "the proxy has too many open connections");
    instance
        .shared
        .metrics
        .errors
        .with_label_values(&["connection_limit_reached"])
        .inc();
    if kind == ListenerKind::Proxy {
        let _ = rustix::io::read(&stream, &mut [0; 4096]);
        let _ = rustix::io::write(&stream, &rejection.raw_response());
    }
}

/// Tells SOCKS from HTTP by the first byte.
async fn serve(socket: TcpStream, source: SocketAddr, kind: ListenerKind, guard: ConnectionGuard) {
    let deadline = Instant::now() + limits::HANDSHAKE;
    let Ok(Ok(client)) = timeout_at(deadline, greeting::greet(socket, source, kind, guard)).await
    else {
        return;
    };
    match client.ahead.first() {
        Some(4 | 5) => Box::pin(socks5::serve(client, deadline)).await,
        Some(_) => http::serve(client, deadline).await,
        None => {}
    }
}
