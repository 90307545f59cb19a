//! The ways in. Each door only learns what the client wants; the decision is the same for all.

mod captured;
mod http;
mod names;
mod socks5;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout_at};

pub use names::Names;
pub(crate) use names::open_name_server;

use crate::limits;
use crate::rejection::{Cause, Rejection};
use crate::site::{SiteState, Stage};
use crate::stream::{ClientStream, Peer, Replay};

/// What arrives on a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Door {
    /// Clients that know of the proxy: HTTP, CONNECT and SOCKS5.
    Proxy,
    /// A sandbox's connections to anywhere, redirected here. The destination is SO_ORIGINAL_DST,
    /// or else the address that was dialled.
    Captured,
}

/// The pause after a failed accept, so that a lasting failure does not spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// Enough for the first request of nearly every client, in one read.
const FIRST_READ_BYTES: usize = 1024;

pub(crate) fn open(
    site: Arc<SiteState>,
    listener: std::net::TcpListener,
    door: Door,
) -> io::Result<()> {
    // Accepted sockets inherit this, which saves a call for each.
    rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    tokio::spawn(async move {
        tokio::select! {
            () = site.reaches(Stage::Draining) => {}
            () = accept_all(&site, &listener, door) => {}
        }
    });
    Ok(())
}

async fn accept_all(site: &Arc<SiteState>, listener: &TcpListener, door: Door) {
    loop {
        let stream = accept(site, listener).await;
        if site.shared.is_full() {
            turn_away(site, stream, door);
            continue;
        }
        let client = Replay::new(stream, Peer::new(site.clone()));
        match door {
            Door::Proxy => tokio::spawn(greet(client)),
            Door::Captured => tokio::spawn(captured::serve(client)),
        };
    }
}

/// Outlasts any failure, and keeps readiness off while one lasts.
async fn accept(site: &SiteState, listener: &TcpListener) -> TcpStream {
    let failing = &site.shared.accept_is_failing;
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
            Ok((stream, _)) => return stream,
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
fn turn_away(site: &SiteState, stream: TcpStream, door: Door) {
    let rejection = Rejection::new(Cause::Overloaded, "the proxy has too many open connections");
    site.shared
        .metrics
        .errors
        .with_label_values(&["connection_limit_reached"])
        .inc();
    if door == Door::Proxy {
        let _ = rustix::io::read(&stream, &mut [0; FIRST_READ_BYTES]);
        let _ = rustix::io::write(&stream, &rejection.raw_response());
    }
}

/// Tells SOCKS from HTTP by the first byte.
async fn greet(mut client: ClientStream) {
    let deadline = Instant::now() + limits::HANDSHAKE;
    let mut first = Vec::with_capacity(FIRST_READ_BYTES);
    if !matches!(
        timeout_at(deadline, client.read_buf(&mut first)).await,
        Ok(Ok(1..))
    ) {
        return;
    }
    let is_socks = matches!(first[0], 4 | 5);
    client.unread(first);
    if is_socks {
        Box::pin(socks5::serve(client, deadline)).await;
    } else {
        http::serve(client, deadline).await;
    }
}
