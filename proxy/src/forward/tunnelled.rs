//! Serves the HTTP inside an inspected tunnel.

use std::sync::Arc;

use tokio::time::Instant;

use super::send::{self, Established};
use super::{Lane, Pool, exchange, server};
use crate::limits;
use crate::stream::ClientStream;
use crate::visit::{Route, Visit};

/// `origin` is the connection that the tunnel came with. Without one, each request dials anew.
pub(crate) async fn serve_tunnel(
    visit: Arc<Visit>,
    client: ClientStream,
    is_tls: bool,
    is_http2: bool,
    origin: Option<Established>,
) {
    let pool = Arc::new(Pool::default());
    if let Some(origin) = origin
        && let Ok(connection) = send::handshake(origin, is_tls, &visit.caller).await
    {
        drop(pool.lease((visit.target().clone(), is_tls), connection));
    }
    visit.note(|outcome| outcome.inspected = Some(true));
    visit.settle();
    let (route, lane) = (
        Route {
            is_tunnelled: true,
            is_approved: visit.is_approved(),
            ..visit.route.clone()
        },
        Lane {
            is_tls,
            tunnel_pool: Some(pool),
        },
    );
    let answer = move |request| exchange(route.clone(), lane.clone(), request);
    let serving = async {
        if is_http2 {
            server::serve_http2(client, answer).await;
        } else {
            server::serve_http1(client, Instant::now() + limits::HANDSHAKE, answer).await;
        }
    };
    tokio::select! {
        biased;
        () = serving => {}
        denial = visit.revoked() => drop(visit.reject(denial)),
    }
}
