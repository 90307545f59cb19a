//! Forwarding HTTP: each request is decided by itself, inspected, and sent over a pooled connection.

mod headers;
mod send;
mod server;
mod stages;
mod tunnelled;
mod upgrade;

use std::sync::Arc;

use http::header::ACCEPT;
use http::uri::PathAndQuery;
use http::{Request, Response, Uri};
use hyper::body::Incoming;

pub(crate) use server::serve_http1;
pub(crate) use tunnelled::serve_tunnel;

use crate::body::{ProxyBody, read_ahead};
use crate::flow::Route;
use crate::net::pool::Pool;
use crate::rejection::Rejection;
use crate::{git, limits, provider};

/// How a request reaches its origin.
#[derive(Clone)]
pub(crate) struct UpstreamPath {
    pub(crate) is_tls: bool,
    /// A tunnel's requests keep to its own connections, and must name its host.
    pub(crate) tunnel_pool: Option<Arc<Pool>>,
}

/// The host and port of a URL as they were written, less any user name and password.
pub(crate) fn host_and_port(uri: &Uri) -> &str {
    uri.authority()
        .and_then(|authority| authority.as_str().rsplit('@').next())
        .unwrap_or_default()
}

pub(crate) async fn exchange(
    route: Route,
    upstream_path: UpstreamPath,
    request: Request<Incoming>,
) -> Result<Response<ProxyBody>, Rejection> {
    let path = request
        .uri()
        .path_and_query()
        .cloned()
        .unwrap_or(PathAndQuery::from_static("/"));
    // An HTTP/2 connection carries hundreds of requests, each of which may wait long with its head.
    let (holder, head) = (route.peer.holder(), request.headers().iter());
    let head: usize = (head.map(|(name, value)| name.as_str().len() + value.len())).sum();
    let head = head + path.as_str().len() + limits::REQUEST_BYTES;
    let mut charge = holder.memory(head + read_ahead(holder, request.body()));
    let admitted = route
        .admit(
            headers::named_host(&request),
            Some((request.method().clone(), path)),
        )
        .await?;
    charge.resize(head);
    let flow = &admitted.flow;
    let accepts_json = (request.headers().get(ACCEPT))
        .is_some_and(|types| types.as_bytes().starts_with(b"application/json"));
    let (tap, push) = git::watch_push(&request).unzip();
    let answer = tokio::select! {
        biased;
        answer = stages::run(&admitted, &upstream_path, request, tap) => answer,
        rejection = flow.must_end() => Err(rejection),
    };
    let answer = answer.map_err(|rejection| {
        let is_for_model_client = accepts_json && provider::is_model_api(flow);
        (flow.reject(rejection)).with(|details| details.is_for_model_client = is_for_model_client)
    });
    match (answer, push) {
        (Err(rejection), Some(push)) => Box::pin(push.answer(rejection)).await,
        (answer, _) => answer,
    }
}
