//! Tells a client why its HTTPS is denied. Programs show neither the body of a refused CONNECT nor more than
//! the name of a TLS alert, so the TLS ends here and the request gets the denial. Nothing is dialled.

use std::sync::Arc;

use tokio::time::timeout;

use super::hello::Hello;
use super::undecided::end_tls;
use super::{Preamble, TLS_ACCESS_DENIED, read_host_header};
use crate::clients::ClientContext;
use crate::flow::Route;
use crate::limits;
use crate::peer::ClientStream;
use crate::rejection::{Cause, Rejection};

/// The client's context, if it can be told in this way: it is known, and its TLS to that host would have been
/// inspected, so it trusts the CA. A sandbox's summary tells its user instead.
pub(super) fn context_of(route: &Route, rejection: &Rejection) -> Option<Arc<ClientContext>> {
    let registry = route.peer.instance.registry().ok()?;
    let context = route.peer.identify(&registry, &route.claim).ok()?;
    (matches!(rejection.cause, Cause::Denied | Cause::Guarded)
        && context.setup().is_gateway
        && context.setup().authority.is_some()
        && context.network().would_inspect_https(&route.target))
    .then(|| context.clone())
}

/// The denial has been recorded already.
pub(super) async fn serve(
    route: Route,
    context: Arc<ClientContext>,
    rejection: Rejection,
    mut client: ClientStream,
) {
    let telling = async {
        match Preamble::read(&mut client, route.target.port).await {
            Ok(Preamble::Tls(Hello { protocols, .. }))
                if protocols.is_empty() || protocols.iter().any(|it| it == b"http/1.1") => {}
            Ok(Preamble::Tls(_)) => return client.dismiss(TLS_ACCESS_DENIED).await,
            Ok(Preamble::Http1) => return client.dismiss(&rejection.raw_response()).await,
            _ => return client.reset(),
        }
        // The answer closes the connection, so that the next request is decided afresh.
        if let Some(mut client) = end_tls(&route, &context, client).await
            && read_host_header(&mut client).await.is_some()
        {
            client.dismiss(&rejection.raw_response()).await;
        }
    };
    let _ = timeout(limits::HANDSHAKE, telling).await;
}
