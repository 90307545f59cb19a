//! The stages that a request passes once `admission` has allowed it, and those of its response.
//!
//! ```text
//! request:   framing -> placeholders out -> head (DLP) -> git refs -> range -> body (MCP, DLP)
//!            -> readers (logins, provider) -> credentials in
//! response:  framing -> head (DLP) -> body (usage, MCP, issued tokens, DLP and placeholders, git) -> range
//! ```
//!
//! Real credentials go in last, so no other stage sees one. Each stage lives in its own module. It
//! keeps what it needs for the response in [`Exchange`], and the rest in its client's `StageState`.

use std::sync::Arc;

use http::header::{CONTENT_ENCODING, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, request, response};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;

use super::{UpstreamPath, headers, send, upgrade};
use crate::body::{Check, ProxyBody, Tap};
use crate::credentials::Credentials;
use crate::flow::Admitted;
use crate::inspection::{Inspector, RangePlan};
use crate::net::pool::Lease;
use crate::progress::Direction;
use crate::rejection::Rejection;
use crate::usage::TokenMeter;
use crate::{git, mcp, provider};

struct Exchange<'e> {
    admitted: &'e Admitted,
    upstream_path: &'e UpstreamPath,
    inspector: Inspector<'e>,
    credentials: Credentials<'e>,
    /// Set if the client offers to switch protocols.
    client_upgrade: Option<OnUpgrade>,
    is_head: bool,
    is_http1_tunnel: bool,
    range: RangePlan,
    mcp_reply: Option<Box<mcp::Awaited>>,
    meter: Option<Arc<TokenMeter>>,
}

pub(super) async fn run(
    admitted: &Admitted,
    upstream_path: &UpstreamPath,
    mut request: Request<Incoming>,
    tap: Option<Tap>,
) -> Result<Response<ProxyBody>, Rejection> {
    let flow = &admitted.flow;
    let is_tunnelled = upstream_path.tunnel_pool.is_some();
    if is_tunnelled {
        headers::check_host(&request, flow.target())?;
        headers::supply_host(&mut request, flow.target());
    }
    let client_upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let (mut head, body) = request.into_parts();
    let offers_upgrade = headers::prepare_request(&mut head)?;
    flow.spend_upload(headers::size(&head))?;
    let credentials = Credentials::new(flow, upstream_path.is_tls);
    let mut exchange = Exchange {
        admitted,
        upstream_path,
        inspector: Inspector::new(flow, credentials.can_be_echoed()),
        credentials,
        client_upgrade: client_upgrade.filter(|_| offers_upgrade),
        is_head: head.method == Method::HEAD,
        is_http1_tunnel: is_tunnelled && head.version != Version::HTTP_2,
        range: RangePlan::default(),
        mcp_reply: None,
        meter: None,
    };

    let mut body = ProxyBody::new(body, flow.clone(), Direction::Up).tapped(tap);
    let taking = (exchange.credentials).take_from(&mut head, &mut body, &exchange.inspector);
    if let Some(answer) = taking.await? {
        return Ok(answer);
    }
    let body = exchange.request_head(&mut head, body).await?;
    let body = if flow.context.policy.mcp().is_absent() {
        exchange.inspector.request_body(&mut head, body).await?
    } else {
        match Box::pin(mcp::request(flow, &exchange.inspector, &mut head, body)).await? {
            mcp::Outcome::Send(body, awaited) => {
                exchange.mcp_reply = awaited.map(Box::new);
                body
            }
            mcp::Outcome::Answer(response) => return Ok(response),
        }
    };
    let body = exchange.read_body(&mut head, body).await?;
    let body = exchange
        .credentials
        .put_into(&mut head, body, &exchange.inspector)
        .await?;
    let (response, lease) = exchange.send(Request::from_parts(head, body)).await?;
    exchange.respond(response, lease)
}

impl Exchange<'_> {
    async fn request_head(
        &mut self,
        head: &mut request::Parts,
        mut body: ProxyBody,
    ) -> Result<ProxyBody, Rejection> {
        if let Err(denial) = self.inspector.request_head(head).await {
            if denial.fingerprint.is_some() {
                Box::pin(self.inspector.record_secrets_in_refused(head, body)).await;
            }
            return Err(denial);
        }
        if self.admitted.permit.has_ref_rules() {
            Box::pin(git::check_refs(&self.admitted.flow, head, &mut body)).await?;
        }
        if self.admitted.flow.route.peer.was_held() {
            Box::pin(body.read_ahead_for_close()).await?;
        }
        self.range = self.inspector.plan_range(head, !body.is_end_stream());
        Ok(body)
    }

    /// The readers see the body as it will be sent, with its secrets replaced.
    async fn read_body(
        &mut self,
        head: &mut request::Parts,
        body: ProxyBody,
    ) -> Result<ProxyBody, Rejection> {
        let readers = [
            self.credentials.login_reader(head, &body),
            provider::body_reader(&self.admitted.flow, head, &body, &mut self.meter)?,
        ];
        let readers: Vec<_> = readers.into_iter().flatten().collect();
        match readers.is_empty() {
            true => Ok(body),
            false => {
                Box::pin(body.checked(Check::new(readers, &head.headers, &self.admitted.flow)?))
                    .await
            }
        }
    }

    async fn send(
        &mut self,
        request: Request<ProxyBody>,
    ) -> Result<(Response<Incoming>, Lease), Rejection> {
        let request = request.map(ProxyBody::into_sent);
        let mut answer = send::send(self.admitted, self.upstream_path, request).await?;
        if let Some((head, asked)) = self.range.second_try(&answer.0) {
            let request = Request::from_parts(head, ProxyBody::default().into_sent());
            let second = Box::pin(send::send(self.admitted, self.upstream_path, request)).await?;
            // An origin refuses it if the range was signed.
            if second.0.status().is_success() {
                (answer, self.range.widened) = (second, asked);
            }
        }
        let flow = &self.admitted.flow;
        flow.note(|outcome| outcome.status = Some(answer.0.status().as_u16()));
        let metrics = &flow.context.shared().metrics;
        (metrics.response_seconds).observe(flow.started.elapsed().as_secs_f64());
        Ok(answer)
    }

    fn respond(
        self,
        mut response: Response<Incoming>,
        lease: Lease,
    ) -> Result<Response<ProxyBody>, Rejection> {
        let origin_upgrade = response.extensions_mut().remove::<OnUpgrade>();
        let (mut head, body) = response.into_parts();
        let ends_with_tls = self.upstream_path.is_tls
            && headers::ends_with_connection(&head)
            && !body.is_end_stream();
        self.response_head(&mut head)?;
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            let ends = self.client_upgrade.zip(origin_upgrade);
            upgrade::join(self.admitted, &self.inspector, &head.headers, ends)?;
            return Ok(Response::from_parts(head, ProxyBody::default()));
        }
        let flow = self.admitted.flow.clone();
        let mut body = ProxyBody::new(body, flow, Direction::Down).holding(lease);
        if ends_with_tls {
            body = body.ending_with_connection(self.is_http1_tunnel);
            if self.is_http1_tunnel {
                // hyper would send chunks, whose last one says that nothing is missing.
                head.version = Version::HTTP_10;
            }
        }
        if !self.is_head {
            body = self.response_body(&mut head, body)?;
        }
        Ok(Response::from_parts(head, body))
    }

    fn response_head(&self, head: &mut response::Parts) -> Result<(), Rejection> {
        headers::prepare_response(head)?;
        if self.upstream_path.tunnel_pool.is_none()
            && headers::has_bound_login(&head.headers, WWW_AUTHENTICATE)
        {
            // Browsers try such a login through a proxy only if it says so (RFC 4559, section 6).
            let support = HeaderValue::from_static("Session-Based-Authentication");
            head.headers.insert("proxy-support", support);
        }
        self.inspector.response_head(head)
    }

    fn response_body(
        self,
        head: &mut response::Parts,
        mut body: ProxyBody,
    ) -> Result<ProxyBody, Rejection> {
        let was_encoded = head.headers.contains_key(CONTENT_ENCODING);
        if let Some(meter) = self.meter {
            body = meter.watch(head, body)?;
        }
        if let Some(awaited) = self.mcp_reply {
            body = awaited.filter(&self.admitted.flow, head, body)?;
        }
        let body = self.credentials.watch_issued(head, body)?;
        let body = self.inspector.response_body(head, body);
        let body = git::ask_for_full_packs(&self.admitted.flow, head, body);
        let is_decoded = was_encoded && !head.headers.contains_key(CONTENT_ENCODING);
        (self.inspector).narrow_range(self.range.widened, is_decoded, head, body)
    }
}
