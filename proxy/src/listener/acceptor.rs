//! Accepts the connections of a sandbox that has no listening socket: they are made for it, and handed over
//! one by one.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::{ListenerKind, captured, names};
use crate::instance::{InstanceState, Stage};
use crate::peer::ConnectionGuard;

/// Any thread can use it, and nothing here blocks.
pub struct Acceptor {
    instance: Arc<InstanceState>,
    runtime: Handle,
    room_for_lookups: Arc<Semaphore>,
}

impl Acceptor {
    pub(crate) fn new(instance: Arc<InstanceState>) -> Self {
        Self {
            instance,
            runtime: Handle::current(),
            room_for_lookups: Arc::new(Semaphore::new(names::MAX_TCP_CLIENTS)),
        }
    }

    /// Serves a connection that was made to `dialled`, or to the proxy itself if that is None.
    pub fn admit(&self, stream: std::net::TcpStream, dialled: Option<SocketAddr>) {
        let _context = self.runtime.enter();
        let Some((stream, source)) = self.adopt(stream) else {
            return;
        };
        let listener = dialled.map_or(ListenerKind::Proxy, |_| ListenerKind::Captured);
        if !self.instance.shared.budget.admits_connection() {
            return super::turn_away(&self.instance, stream, listener);
        }
        let guard = ConnectionGuard::new(self.instance.clone());
        let holder = guard.holder.clone();
        match dialled {
            Some(to) => holder.spawn(captured::serve_for(stream, source, to, listener, guard)),
            None => holder.spawn(super::serve(stream, source, listener, guard)),
        };
    }

    /// A connection to the name server.
    pub fn admit_lookups(&self, stream: std::net::TcpStream) {
        let _context = self.runtime.enter();
        let place = self.room_for_lookups.clone().try_acquire_owned().ok();
        if let Some(((stream, source), place)) = self.adopt(stream).zip(place) {
            let instance = self.instance.clone();
            tokio::spawn(async move {
                names::answer_stream(instance, stream, source).await;
                drop(place);
            });
        }
    }

    /// The name server's reply to a datagram.
    pub fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        names::answer_datagram(&self.instance, Ipv4Addr::LOCALHOST.into(), query)
    }

    fn adopt(&self, stream: std::net::TcpStream) -> Option<(TcpStream, SocketAddr)> {
        if *self.instance.stage.borrow() != Stage::Serving {
            return None;
        }
        let source = stream.peer_addr().ok()?;
        stream.set_nodelay(true).ok()?;
        stream.set_nonblocking(true).ok()?;
        Some((TcpStream::from_std(stream).ok()?, source))
    }
}
