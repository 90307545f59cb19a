//! A tunnel to an unlisted host, some of whose requests are background traffic. Its TLS ends here and
//! nothing is dialled for it, so that each request is refused, or asked about, for what it is.

use std::sync::Arc;

use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;

use crate::clients::ClientContext;
use crate::flow::Route;
use crate::forward::{self, UpstreamPath};
use crate::limits;
use crate::net::Transport;
use crate::peer::ClientStream;

const HTTPS_PORT: u16 = 443;

/// The context of a sandbox whose tunnel this is, if it is such a one. A gateway has no summary to spare.
pub(super) fn context_of(route: &Route) -> Option<Arc<ClientContext>> {
    let registry = route.peer.instance.registry().ok()?;
    let context = &registry.anyone;
    (!context.setup().is_gateway
        && route.target.port == HTTPS_PORT
        && context.network().is_quiet_by_request(&route.target))
    .then(|| context.clone())
}

pub(super) async fn serve(route: Route, context: Arc<ClientContext>, client: ClientStream) {
    let Some(client) = end_tls(&route, &context, client).await else {
        // With no request to go by, the host is decided, and recorded.
        let host = route.target.host.to_string();
        return drop(route.admit(&host, None).await);
    };
    let route = Route {
        is_tunnelled: true,
        ..route
    };
    let upstream_path = UpstreamPath {
        is_tls: true,
        tunnel_pool: Some(Arc::default()),
    };
    let answer = move |request| forward::exchange(route.clone(), upstream_path.clone(), request);
    forward::serve_http1(client, Instant::now() + limits::HANDSHAKE, answer).await;
}

pub(super) async fn end_tls(
    route: &Route,
    context: &ClientContext,
    client: ClientStream,
) -> Option<ClientStream> {
    let authority = context.setup().authority.as_ref()?;
    let config = authority.server_config(&route.target.host, None).ok()?;
    let accepted = timeout(limits::HANDSHAKE, TlsAcceptor::from(config).accept(client)).await;
    let stream = Transport::Other(Box::new(accepted.ok()?.ok()?));
    Some(ClientStream::new(stream, route.peer.clone()))
}
