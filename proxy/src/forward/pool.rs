//! Idle upstream connections. Each passed the guard under the policy of the caller that owns the
//! pool, and every request is still decided before it gets one.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use egressd_policy::Target;
use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Carried;
use crate::limits;

#[derive(Default)]
pub(crate) struct Pool(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    /// The most recently used last.
    by_origin: HashMap<Target, Vec<(Connection, Instant)>>,
    count: usize,
    is_swept: bool,
}

pub(super) struct Connection {
    pub(super) sender: SendRequest<Carried>,
    pub(super) address: SocketAddr,
}

/// A connection in use, which returns to its pool when dropped.
pub(super) struct Lease {
    pool: Weak<Mutex<Idle>>,
    connection: Option<(Target, Connection)>,
}

impl Pool {
    pub(super) fn take(&self, origin: &Target) -> Option<Connection> {
        let idle = &mut *self.0.lock();
        let connections = idle.by_origin.get_mut(origin)?;
        while connections
            .pop_if(|(connection, _)| connection.sender.is_closed())
            .is_some()
        {
            idle.count -= 1;
        }
        // One whose response has ended may still be sending its request's body.
        let position = connections
            .iter()
            .rposition(|(connection, _)| connection.sender.is_ready())?;
        idle.count -= 1;
        Some(connections.remove(position).0)
    }

    pub(super) fn lease(&self, origin: Target, connection: Connection) -> Lease {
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
        let mut idle = pool.lock();
        if connection.sender.is_closed() || idle.count >= limits::POOLED {
            return;
        }
        idle.by_origin
            .entry(origin)
            .or_default()
            .push((connection, Instant::now()));
        idle.count += 1;
        if !idle.is_swept
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            idle.is_swept = true;
            runtime.spawn(sweep(self.pool.clone()));
        }
    }
}

/// Closes connections that have been idle too long, until the pool is empty or gone.
async fn sweep(pool: Weak<Mutex<Idle>>) {
    loop {
        tokio::time::sleep(limits::POOLED_IDLE / 6).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut idle = pool.lock();
        idle.by_origin.retain(|_, connections| {
            connections.retain(|(connection, since)| {
                since.elapsed() < limits::POOLED_IDLE && !connection.sender.is_closed()
            });
            !connections.is_empty()
        });
        idle.count = idle.by_origin.values().map(Vec::len).sum();
        idle.is_swept = idle.count > 0;
        if !idle.is_swept {
            return;
        }
    }
}
