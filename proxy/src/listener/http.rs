//! The HTTP listener: CONNECT, and requests for a whole URL.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use egressd_policy::{ClientEvidence, Target};
use http::header::PROXY_AUTHORIZATION;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::certificate::{self, CERTIFICATE_PATH};
use super::service::{self, SERVICE_TARGET};
use crate::body::ProxyBody;
use crate::flow::{Route, Via, refuse_host};
use crate::forward::{self, UpstreamPath};
use crate::peer::{ClientStream, Peer};
use crate::rejection::Rejection;
use crate::tunnel::Tunnel;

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
) -> Result<Response<ProxyBody>, Rejection> {
    let claim = claim(&peer, &request);
    if request.method() == Method::CONNECT {
        return connect(peer, claim, request).await;
    }
    let (default_port, is_tls) = match request.uri().scheme_str() {
        Some("http" | "ws") => (80, false),
        Some("https" | "wss") => (443, true),
        Some(_) => {
            return Err(Rejection::bad_request(
                "only http and https URLs are forwarded",
            ));
        }
        None if request.uri().path() == CERTIFICATE_PATH => {
            return certificate::answer(&peer, &request);
        }
        None => {
            return Err(Rejection::bad_request(
                "this is a proxy, so a request must name a whole URL",
            ));
        }
    };
    let target = Target::parse(forward::host_and_port(request.uri()), Some(default_port))
        .map_err(|error| refuse_host(&peer, Via::Http, error))?;
    if certificate::is_its_host(&target) {
        return certificate::answer(&peer, &request);
    }
    let upstream_path = UpstreamPath {
        is_tls,
        tunnel_pool: None,
    };
    forward::exchange(
        Route::new(peer, claim, Via::Http, target),
        upstream_path,
        request,
    )
    .await
}

fn claim(peer: &Peer, request: &Request<Incoming>) -> ClientEvidence {
    let mut claim = peer.claim.clone();
    if let Some(header) = request.headers().get(PROXY_AUTHORIZATION) {
        let (scheme, value) = header
            .to_str()
            .unwrap_or_default()
            .split_once(' ')
            .unwrap_or_default();
        match BASE64_STANDARD.decode(value.trim()) {
            Ok(login) if scheme.eq_ignore_ascii_case("basic") => {
                let mut halves = login.splitn(2, |&byte| byte == b':');
                let user = halves.next().unwrap_or_default();
                let password = halves.next().filter(|password| !password.is_empty());
                claim.set_token(password.unwrap_or(user));
            }
            _ => claim.set_token(value.trim().as_bytes()),
        }
    }
    claim
}

async fn connect(
    peer: Arc<Peer>,
    claim: ClientEvidence,
    mut request: Request<Incoming>,
) -> Result<Response<ProxyBody>, Rejection> {
    let upgrade = hyper::upgrade::on(&mut request);
    let spelling = request
        .uri()
        .authority()
        .map_or("", |authority| authority.as_str());
    let target =
        Target::parse(spelling, None).map_err(|error| refuse_host(&peer, Via::Connect, error))?;
    let client = async {
        let parts = upgrade
            .await
            .ok()?
            .downcast::<TokioIo<ClientStream>>()
            .ok()?;
        let mut client = parts.io.into_inner();
        client.unread(&parts.read_buf);
        Some(client)
    };
    if spelling == SERVICE_TARGET {
        let service = service::of(&peer)?;
        (peer.holder()).spawn(async { Some(service::carry(service, client.await?).await) });
    } else if certificate::is_its_host(&target) {
        peer.holder().spawn(async {
            if let Some(client) = client.await {
                certificate::serve(client).await;
            }
        });
    } else {
        let tunnel = Tunnel::open(Route::new(peer, claim, Via::Connect, target), spelling).await?;
        tunnel.carry(client);
    }
    Ok(Response::new(ProxyBody::default()))
}
