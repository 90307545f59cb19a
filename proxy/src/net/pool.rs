//! Idle upstream connections. Every request is still decided before it gets one.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use egressd_policy::Target;
use http_body_util::{Either, Full};
use hyper::body::Body;
use hyper::client::conn::{http1, http2};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::budget::Budget;
use crate::limits;
use crate::rejection::Rejection;

/// A target, and whether it is spoken to over TLS.
pub(crate) type Origin = (Target, bool);

/// A request's body: whole, so that it can be sent again, or streaming.
pub(crate) type SentBody =
    Either<Full<Bytes>, Pin<Box<dyn Body<Data = Bytes, Error = Rejection> + Send>>>;

#[derive(Default)]
pub(crate) struct Pool(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    /// The most recently used last.
    by_origin: HashMap<Origin, Vec<(Connection, Instant)>>,
    count: usize,
    is_swept: bool,
    /// None for the pool of one client connection, whose logins may be bound to what is in it.
    budget: Option<Arc<Budget>>,
}

impl Idle {
    /// Closes the connections that have been idle longest, if there are more than are allowed.
    fn trim(&mut self) {
        let allowed = (self.budget.as_deref()).map_or(limits::POOLED, Budget::idle_allowed);
        if self.count <= allowed {
            return;
        }
        let all = self.by_origin.values().flatten();
        let mut times: Vec<_> = all.map(|&(_, since)| since).collect();
        // Some more are closed, so that this search is not made for every request.
        let closed = self.count - allowed * 3 / 4;
        let (_, &mut newest_closed, _) = times.select_nth_unstable(closed - 1);
        self.retain(|_, since| since > newest_closed);
    }

    fn retain(&mut self, is_kept: impl Fn(&Connection, Instant) -> bool) {
        let mut unwanted = Vec::new();
        self.by_origin.retain(|_, connections| {
            unwanted.extend(connections.extract_if(.., |(it, since)| !is_kept(it, *since)));
            !connections.is_empty()
        });
        self.count -= unwanted.len();
        if unwanted.len() > limits::POOLED_CLOSING.0
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(close_in_turn(unwanted));
        }
    }
}

/// Closing a thousand at one go would keep every other client waiting for tens of milliseconds.
async fn close_in_turn(mut connections: Vec<(Connection, Instant)>) {
    let (count, pause) = limits::POOLED_CLOSING;
    while !connections.is_empty() {
        connections.truncate(connections.len().saturating_sub(count));
        tokio::time::sleep(pause).await;
    }
}

pub(crate) struct Connection {
    pub(crate) sender: Sender,
    pub(crate) address: Option<SocketAddr>,
    /// The generation of the policy under which it last passed the guard.
    pub(crate) generation: u64,
    /// The number of the client's `Egress` that made it.
    pub(crate) egress: u64,
    pub(crate) form: Form,
}

pub(crate) enum Sender {
    Http1(http1::SendRequest<SentBody>),
    Http2(http2::SendRequest<SentBody>),
}

/// How a request names its target on a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Path,
    /// HTTP/2, with this scheme.
    Parts(&'static str),
    /// With the whole URL, as an upstream proxy needs it.
    WholeUrl,
}

/// A connection in use, which returns to its pool when dropped.
pub(crate) struct Lease {
    pool: Weak<Mutex<Idle>>,
    connection: Option<(Origin, Connection)>,
}

impl Connection {
    fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    /// A second handle, if the connection carries many requests at once.
    pub(crate) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else {
            return None;
        };
        Some(Self {
            sender: Sender::Http2(sender.clone()),
            ..*self
        })
    }
}

impl Pool {
    /// Makes the pool shrink when `budget` is short.
    pub(crate) fn yield_to(&self, budget: &Arc<Budget>) {
        self.0.lock().budget.get_or_insert_with(|| budget.clone());
    }

    /// Takes an idle connection. An HTTP/2 connection is shared, and stays in the pool. With `waits`, this
    /// may return a connection that is not ready for a request yet.
    pub(crate) fn take(
        &self,
        origin: &Origin,
        waits: bool,
        is_usable: impl Fn(&mut Connection) -> bool,
    ) -> Option<Connection> {
        let idle = &mut *self.0.lock();
        let connections = idle.by_origin.get_mut(origin)?;
        while connections
            .pop_if(|(last, _)| last.is_closed() || !is_usable(last))
            .is_some()
        {
            idle.count -= 1;
        }
        // A connection whose response has ended may still be sending its request's body.
        let is_free = |connection: &Connection| !matches!(&connection.sender, Sender::Http1(sender) if !sender.is_ready());
        let position = connections
            .iter_mut()
            .rposition(|(one, _)| is_usable(one) && (waits || is_free(one)))?;
        let (connection, since) = &mut connections[position];
        *since = Instant::now();
        connection.share().or_else(|| {
            idle.count -= 1;
            Some(connections.remove(position).0)
        })
    }

    pub(crate) fn lease(&self, origin: Origin, connection: Connection) -> Lease {
        Lease {
            pool: Arc::downgrade(&self.0),
            connection: Some((origin, connection)),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(pool), Some((origin, connection))) =
            (self.pool.upgrade(), self.connection.take())
        else {
            return;
        };
        let idle = &mut *pool.lock();
        if connection.is_closed() {
            return;
        }
        let connections = idle.by_origin.entry(origin).or_default();
        let is_shared_already = |(other, _): &(Connection, Instant)| {
            matches!(other.sender, Sender::Http2(_))
                && other.generation >= connection.generation
                && !other.is_closed()
        };
        if connections.last().is_some_and(is_shared_already) {
            return;
        }
        connections.push((connection, Instant::now()));
        idle.count += 1;
        idle.trim();
        if !idle.is_swept
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            idle.is_swept = true;
            runtime.spawn(sweep(self.pool.clone(), idle.budget.clone()));
        }
    }
}

/// Closes connections that have been idle too long or are too many, until the pool is empty or gone.
async fn sweep(pool: Weak<Mutex<Idle>>, budget: Option<Arc<Budget>>) {
    loop {
        // Made first, so that no cut is missed between the check and the wait.
        let cut = pin!(budget.as_ref().map(|budget| budget.idle_cut.notified()));
        {
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.lock();
            idle.retain(|it, since| since.elapsed() < limits::POOLED_IDLE && !it.is_closed());
            idle.trim();
            idle.is_swept = idle.count > 0;
            if !idle.is_swept {
                return;
            }
        }
        let pause = limits::POOLED_IDLE / 6;
        match cut.as_pin_mut() {
            Some(cut) => _ = tokio::time::timeout(pause, cut).await,
            None => tokio::time::sleep(pause).await,
        }
    }
}
