//! The HTTP door: CONNECT, and requests for a whole URL.

use std::sync::Arc;

use egressd_policy::Target;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use crate::forward::{self, Carried, Route};
use crate::rejection::Rejection;
use crate::stream::{ClientStream, Peer};
use crate::tunnel::Tunnel;
use crate::visit::{Wish, refuse_host};

pub(super) async fn serve(client: ClientStream, first_request_by: Instant) {
    let peer = client.peer.clone();
    forward::serve_http1(client, first_request_by, move |request| {
        answer(peer.clone(), request)
    })
    .await;
}

async fn answer(
    peer: Arc<Peer>,
    request: Request<Incoming>,
) -> Result<Response<Carried>, Rejection> {
    if request.method() == Method::CONNECT {
        return connect(peer, request).await;
    }
    let default_port = match request.uri().scheme_str() {
        Some("http" | "ws") => 80,
        Some(_) => {
            return Err(Rejection::bad_request(
                "only http URLs are forwarded; use CONNECT",
            ));
        }
        None => {
            return Err(Rejection::bad_request(
                "this is a proxy, so a request must name a whole URL",
            ));
        }
    };
    let target = Target::parse(forward::host_and_port(request.uri()), Some(default_port))
        .map_err(|error| refuse_host(&peer, "http", error))?;
    forward::exchange(
        Route {
            peer,
            door: "http",
            target,
        },
        request,
    )
    .await
}

async fn connect(
    peer: Arc<Peer>,
    mut request: Request<Incoming>,
) -> Result<Response<Carried>, Rejection> {
    let upgrade = hyper::upgrade::on(&mut request);
    let spelling = request
        .uri()
        .authority()
        .map_or("", |authority| authority.as_str());
    let target =
        Target::parse(spelling, None).map_err(|error| refuse_host(&peer, "connect", error))?;
    let tunnel = Tunnel::dig(
        Wish {
            peer,
            door: "connect",
            target,
            request: None,
        },
        spelling,
    )
    .await?;
    // A task of its own, so that an idle tunnel keeps none of hyper's state.
    tokio::spawn(async move {
        let client = {
            let Ok(upgraded) = upgrade.await else { return };
            let Ok(parts) = upgraded.downcast::<TokioIo<ClientStream>>() else {
                return;
            };
            let mut client = parts.io.into_inner();
            client.unread(parts.read_buf);
            client
        };
        tunnel.carry(client).await;
    });
    Ok(Response::new(Carried::default()))
}
