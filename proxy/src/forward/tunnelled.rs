//! Serves the HTTP inside an inspected tunnel.

use std::sync::Arc;

use tokio::time::Instant;

use super::{UpstreamPath, exchange, send, server};
use crate::flow::{Flow, Route};
use crate::limits;
use crate::net::pool::Pool;
use crate::peer::ClientStream;
use crate::upstream::Dialled;

/// `origin` is the connection that the tunnel came with. Without one, each request dials anew.
pub(crate) async fn serve_tunnel(
    flow: Arc<Flow>,
    client: ClientStream,
    is_tls: bool,
    is_http2: bool,
    origin: Option<Dialled>,
) {
    let pool = Arc::new(Pool::default());
    if let Some(origin) = origin
        && let Ok(connection) = send::handshake(origin, is_tls, is_http2, &flow.context).await
    {
        drop(pool.lease((flow.target().clone(), is_tls), connection));
    }
    flow.note(|outcome| outcome.inspected = Some(true));
    flow.settle();
    let (route, upstream_path) = (
        Route {
            is_tunnelled: true,
            is_approved: flow.is_approved(),
            ..flow.route.clone()
        },
        UpstreamPath {
            is_tls,
            tunnel_pool: Some(pool),
        },
    );
    let answer = move |request| exchange(route.clone(), upstream_path.clone(), request);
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
        denial = flow.revoked() => drop(flow.reject(denial)),
    }
}
