//! Accepts connections, so that neither unauthenticated clients nor long calls can crowd out a health
//! check.
//!
//! A connection carries one request. It counts as a *stranger* until the gate gives it a permit, and the
//! oldest stranger is closed to make room for the newest.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::UCred;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;

use super::listener::AsyncListener;
use crate::approvals::namespace_depth;

const MAX_STRANGERS: usize = 128;
pub(super) const MAX_CALLS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_LIMIT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(super) enum Peer {
    Tcp { from: SocketAddr, to: SocketAddr },
    Unix { uid: u32, is_confined: bool },
}

/// What the gate knows of a request's connection.
pub(crate) struct Line {
    pub(super) peer: Peer,
    permits: Arc<Semaphore>,
    permit: OnceLock<OwnedSemaphorePermit>,
}

impl Line {
    /// The permit is kept until the whole response is sent.
    pub(super) fn take_permit(&self) -> bool {
        let permit = self.permits.clone().try_acquire_owned();
        permit.map(|permit| self.permit.set(permit)).is_ok()
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(super) async fn accept_all(listener: AsyncListener, routes: Router) {
    let permits = Arc::new(Semaphore::new(MAX_CALLS));
    let mut strangers = VecDeque::<(AbortHandle, std::sync::Weak<Line>)>::new();
    loop {
        let Ok((stream, peer)) = accept(&listener).await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        strangers.retain(|(_, line)| {
            line.upgrade()
                .is_some_and(|line| line.permit.get().is_none())
        });
        if strangers.len() >= MAX_STRANGERS
            && let Some((oldest, _)) = strangers.pop_front()
        {
            oldest.abort();
        }
        let line = Arc::new(Line {
            peer,
            permits: permits.clone(),
            permit: OnceLock::new(),
        });
        let watched = Arc::downgrade(&line);
        let task = tokio::spawn(serve(stream, line, routes.clone()));
        strangers.push_back((task.abort_handle(), watched));
        // In a burst, each connection gets to send its request before the next could push it out.
        tokio::task::yield_now().await;
    }
}

async fn accept(listener: &AsyncListener) -> io::Result<(Box<dyn Stream>, Peer)> {
    match listener {
        AsyncListener::Tcp(listener) => {
            let (stream, from) = listener.accept().await?;
            let to = stream.local_addr()?;
            let _ = stream.set_nodelay(true);
            Ok((Box::new(stream), Peer::Tcp { from, to }))
        }
        AsyncListener::Unix(listener) => {
            let (stream, _) = listener.accept().await?;
            let peer = stream.peer_cred()?;
            let (uid, is_confined) = (peer.uid(), is_confined(&peer));
            Ok((Box::new(stream), Peer::Unix { uid, is_confined }))
        }
    }
}

/// Whether the peer is in a PID namespace below ours, as a sandbox is. A sandbox has its owner's
/// user id, so the socket's permissions do not keep it out.
fn is_confined(peer: &UCred) -> bool {
    let depth = |process: &str| namespace_depth(process).ok().flatten();
    match peer.pid() {
        // The peer is outside our PID namespace altogether.
        None | Some(0) => false,
        Some(pid) => match depth(&pid.to_string()) {
            // /proc may hide other users' processes. If the peer is our own user's, it has ended instead,
            // and is treated as sandboxed.
            None => peer.uid() == rustix::process::geteuid().as_raw(),
            theirs => theirs > depth("self"),
        },
    }
}

async fn serve(stream: Box<dyn Stream>, line: Arc<Line>, routes: Router) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(line.clone());
        routes.call(request)
    });
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await;
}
