//! Forwarding HTTP: each request is decided by itself, inspected, and sent over a pooled connection.

mod body;
mod check;
mod filter_driver;
mod headers;
mod pool;
mod send;
mod server;
mod tunnelled;
mod upgrade;

use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_ENCODING, WWW_AUTHENTICATE};
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;

pub(crate) use body::ProxyBody;
pub(crate) use check::BodyReader;
pub(crate) use filter_driver::run_heavy;
pub(crate) use pool::Pool;
pub(crate) use send::Established;
pub(crate) use server::serve_http1;
pub(crate) use tunnelled::serve_tunnel;

use crate::flow::{Admitted, Route};
use crate::inspection::Inspector;
use crate::progress::Direction;
use crate::rejection::Rejection;
use crate::{git, mcp, provider};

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
    let admitted = route
        .admit(
            headers::named_host(&request),
            Some((request.method().clone(), path)),
        )
        .await?;
    let flow = &admitted.flow;
    let accepts_json = (request.headers().get(ACCEPT))
        .is_some_and(|types| types.as_bytes().starts_with(b"application/json"));
    let (tap, push) = git::watch_push(&request).unzip();
    let answer = tokio::select! {
        biased;
        answer = relay(&admitted, &upstream_path, request, tap) => answer,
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

async fn relay(
    admitted: &Admitted,
    upstream_path: &UpstreamPath,
    mut request: Request<Incoming>,
    tap: Option<git::Tap>,
) -> Result<Response<ProxyBody>, Rejection> {
    let flow = &admitted.flow;
    if upstream_path.tunnel_pool.is_some() {
        headers::check_host(&request, flow.target())?;
        headers::supply_host(&mut request, flow.target());
    }
    let client_upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let (mut head, body) = request.into_parts();
    let offers_upgrade = headers::prepare_request(&mut head)?;
    flow.spend_upload(headers::size(&head))?;
    let inspector = Inspector::new(flow, upstream_path.is_tls);
    let mut body = ProxyBody::new(body, flow.clone(), Direction::Up).tapped(tap);
    if let Err(denial) = inspector.request_head(&mut head).await {
        if denial.fingerprint.is_some() {
            Box::pin(inspector.record_secrets_in_refused(&head, body)).await;
        }
        return Err(denial);
    }
    if flow.route.peer.was_held() {
        Box::pin(body.read_ahead_for_close()).await?;
    }
    let mut range = inspector.plan_range(&mut head, !body.is_end_stream());
    let (body, awaited) = if flow.context.policy.mcp().is_absent() {
        (inspector.request_body(&mut head, body).await?, None)
    } else {
        match Box::pin(mcp::request(flow, &inspector, &mut head, body)).await? {
            mcp::Outcome::Send(body, awaited) => (body, awaited.map(Box::new)),
            mcp::Outcome::Answer(response) => return Ok(response),
        }
    };
    let readers = [
        inspector.login_reader(&head, &body),
        provider::body_reader(flow, &mut head, &body)?,
    ];
    let readers: Vec<_> = readers.into_iter().flatten().collect();
    let body = match readers.is_empty() {
        true => body,
        false => Box::pin(body.checked(check::Check::new(readers, &head.headers)?)).await?,
    };
    let has_no_body = head.method == http::Method::HEAD;
    let is_http1_tunnel = upstream_path.tunnel_pool.is_some() && head.version != Version::HTTP_2;
    let (mut response, mut lease) =
        send::send(admitted, upstream_path, Request::from_parts(head, body)).await?;
    if let Some((head, asked)) = range.second_try(&response) {
        let request = Request::from_parts(head, ProxyBody::default());
        let second = Box::pin(send::send(admitted, upstream_path, request)).await?;
        // An origin refuses it if the range was signed.
        if second.0.status().is_success() {
            ((response, lease), range.widened) = (second, asked);
        }
    }

    let status = response.status();
    flow.note(|outcome| outcome.status = Some(status.as_u16()));
    flow.context
        .shared()
        .metrics
        .response_seconds
        .observe(flow.started.elapsed().as_secs_f64());
    let origin_upgrade = response.extensions_mut().remove::<OnUpgrade>();
    let (mut head, body) = response.into_parts();
    let ends_with_tls =
        upstream_path.is_tls && headers::ends_with_connection(&head) && !body.is_end_stream();
    headers::prepare_response(&mut head)?;
    if upstream_path.tunnel_pool.is_none()
        && headers::has_bound_login(&head.headers, WWW_AUTHENTICATE)
    {
        // Browsers try such a login through a proxy only if it says so (RFC 4559, section 6).
        let support = HeaderValue::from_static("Session-Based-Authentication");
        head.headers.insert("proxy-support", support);
    }
    inspector.response_head(&mut head)?;
    if status == StatusCode::SWITCHING_PROTOCOLS {
        let ends = client_upgrade
            .filter(|_| offers_upgrade)
            .zip(origin_upgrade);
        upgrade::join(admitted, &inspector, &head.headers, ends)?;
        return Ok(Response::from_parts(head, ProxyBody::default()));
    }
    let mut body = ProxyBody::new(body, flow.clone(), Direction::Down).holding(lease);
    if ends_with_tls {
        body = body.ending_with_connection(is_http1_tunnel);
        if is_http1_tunnel {
            // hyper would send chunks, whose last one says that nothing is missing.
            head.version = Version::HTTP_10;
        }
    }
    let was_encoded = head.headers.contains_key(CONTENT_ENCODING);
    let body = if has_no_body {
        body
    } else {
        let body = match awaited {
            Some(awaited) => awaited.filter(flow, &mut head, body)?,
            None => body,
        };
        let body = inspector.response_body(&mut head, body);
        git::ask_for_full_packs(&inspector, &mut head, body)
    };
    let is_decoded = was_encoded && !head.headers.contains_key(CONTENT_ENCODING);
    let body = inspector.narrow_range(range.widened, is_decoded, &mut head, body)?;
    Ok(Response::from_parts(head, body))
}
