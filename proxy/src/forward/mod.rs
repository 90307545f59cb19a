//! Forwarding HTTP: each request is decided by itself, and sent over a pooled connection.

mod body;
mod headers;
mod pool;
mod send;
mod server;

use std::sync::Arc;

use egressd_policy::Target;
use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

pub(crate) use body::Carried;
pub(crate) use pool::Pool;
pub(crate) use server::serve_http1;

use crate::progress::Direction;
use crate::rejection::{Cause, Rejection};
use crate::stream::Peer;
use crate::visit::{Admitted, Visit, Wish};

/// Where a request is to go, as its door made it out.
pub(crate) struct Route {
    pub(crate) peer: Arc<Peer>,
    pub(crate) door: &'static str,
    pub(crate) target: Target,
}

/// The host and port of a URL as they were written, less any user name and password.
pub(crate) fn host_and_port(uri: &Uri) -> &str {
    uri.authority()
        .and_then(|authority| authority.as_str().rsplit('@').next())
        .unwrap_or_default()
}

pub(crate) async fn exchange(
    route: Route,
    request: Request<Incoming>,
) -> Result<Response<Carried>, Rejection> {
    let Route { peer, door, target } = route;
    let path = request
        .uri()
        .path_and_query()
        .cloned()
        .unwrap_or(PathAndQuery::from_static("/"));
    let wish = Wish {
        peer,
        door,
        target,
        request: Some((request.method().clone(), path)),
    };
    let admitted = wish.admit(host_and_port(request.uri())).await?;
    let visit = &admitted.visit;
    tokio::select! {
        biased;
        answer = relay(&admitted, request) => answer.map_err(|rejection| visit.reject(rejection)),
        rejection = visit.overstayed() => Err(rejection),
    }
}

async fn relay(
    admitted: &Admitted,
    mut request: Request<Incoming>,
) -> Result<Response<Carried>, Rejection> {
    let visit = &admitted.visit;
    let client_upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let (mut head, body) = request.into_parts();
    let offers_upgrade = headers::prepare_request(&mut head)?;
    let body = Carried::new(body, visit.clone(), Direction::Up);
    let (mut response, lease) = send::send(admitted, head, body).await?;

    let status = response.status();
    visit.note(|outcome| outcome.status = Some(status.as_u16()));
    visit
        .caller
        .shared()
        .metrics
        .response_seconds
        .observe(visit.started.elapsed().as_secs_f64());
    let origin_upgrade = response.extensions_mut().remove::<OnUpgrade>();
    let (mut head, body) = response.into_parts();
    headers::prepare_response(&mut head)?;
    if status == StatusCode::SWITCHING_PROTOCOLS {
        let (Some(client), Some(origin), true) = (client_upgrade, origin_upgrade, offers_upgrade)
        else {
            return Err(Rejection::new(
                Cause::BadResponse,
                "the origin switched protocols unasked",
            ));
        };
        tokio::spawn(join_upgrades(visit.clone(), client, origin));
        return Ok(Response::from_parts(head, Carried::default()));
    }
    Ok(Response::from_parts(
        head,
        Carried::new(body, visit.clone(), Direction::Down).holding(lease),
    ))
}

async fn join_upgrades(visit: Arc<Visit>, client: OnUpgrade, origin: OnUpgrade) {
    visit.progress.set_idle_limit(crate::limits::TUNNEL_IDLE);
    let relaying = async {
        if let Ok((client, origin)) = tokio::try_join!(client, origin) {
            crate::tunnel::copy_both(TokioIo::new(client), TokioIo::new(origin), &visit).await;
        }
    };
    tokio::select! {
        () = relaying => {}
        _ = visit.overstayed() => {}
    }
}
