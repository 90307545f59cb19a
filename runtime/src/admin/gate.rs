//! The checks on every request: who may make it, and the security headers for browsers.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::connections::{Line, MAX_CALLS, Peer};
use super::error::{self, ApiError};
use super::token::Token;

pub(super) const PROBES: [&str; 4] = ["/healthz", "/readyz", "/health", "/ready"];
pub(super) const METRICS: &str = "/metrics";

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const RESPONSE_HEADERS: [(&str, &str); 7] = [
    ("cache-control", "no-store"),
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// Tokens that open only some of the routes.
pub trait ScopedTokens: Send + Sync {
    /// Who holds `token`, if it opens `path`.
    fn holder(&self, path: &str, token: &[u8]) -> Option<String>;
}

pub(super) struct Keys {
    pub(super) token: Token,
    pub(super) scoped: Option<Arc<dyn ScopedTokens>>,
}

/// Who is calling, as the audit log names them. As an extractor it works on every route that needs the
/// token.
#[derive(Clone)]
pub(crate) struct Caller(String);

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.get().cloned().ok_or_else(needs_token)
    }
}

pub(super) async fn pass(
    State(keys): State<Arc<Keys>>,
    Extension(line): Extension<Arc<Line>>,
    mut request: Request,
    next: Next,
) -> Response {
    let is_probe = PROBES.contains(&request.uri().path());
    let mut response = match admit(&keys, &line, &mut request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    if !(is_probe && response.status() == StatusCode::SERVICE_UNAVAILABLE) {
        response = error::as_json(response).await;
    }
    for (name, value) in RESPONSE_HEADERS {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(header::CONNECTION, close);
    }
    response
}

fn admit(
    Keys { token, scoped }: &Keys,
    line: &Line,
    request: &mut Request,
) -> Result<(), ApiError> {
    let (path, headers) = (request.uri().path(), request.headers());
    // The page's files hold no data, so any website may link to them.
    if path == "/" || path.starts_with("/page/") {
        return Ok(());
    }
    // Prometheus's own page links to /metrics, and cannot read where a link leads.
    let is_link = headers
        .get("sec-fetch-mode")
        .is_some_and(|mode| mode == "navigate");
    if is_from_another_site(headers) && !(is_link && path == METRICS) {
        let why = "web pages from elsewhere may not use the admin side";
        return Err(ApiError::new(StatusCode::FORBIDDEN, why));
    }
    if PROBES.contains(&path) {
        return Ok(());
    }
    let has_token = offered_tokens(headers).any(|offered| token.is(offered));
    // With DNS rebinding, a hostile page counts as the same site, so the Host is checked too.
    let may_be_rebound = !has_token && names_a_public_host(headers);
    if path == METRICS {
        let is_private = match line.peer {
            Peer::Tcp { to, .. } => to.ip().to_canonical().is_loopback(),
            Peer::Unix { .. } => true,
        };
        let why = "on this machine, ask for localhost or an address, or send the admin token";
        return match is_private && may_be_rebound {
            true => Err(ApiError::new(StatusCode::FORBIDDEN, why)),
            false => Ok(()),
        };
    }
    let caller = match line.peer {
        Peer::Tcp { from, .. } if has_token => {
            format!("the admin token, from {}", from.ip().to_canonical())
        }
        Peer::Unix { uid, is_confined } if has_token || !(is_confined || may_be_rebound) => {
            format!("uid {uid}, on the admin socket")
        }
        _ => offered_tokens(headers)
            .find_map(|offered| scoped.as_ref()?.holder(path, offered))
            .ok_or_else(needs_token)?,
    };
    // Commands that wait for approval may hold every permit, and only an answer frees those.
    if !line.take_permit() && !request.uri().path().starts_with("/api/v1/approvals") {
        let why = format!("{MAX_CALLS} calls are under way already; try again");
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why));
    }
    request.extensions_mut().insert(Caller(caller));
    Ok(())
}

fn needs_token() -> ApiError {
    ApiError::new(
        StatusCode::UNAUTHORIZED,
        "send the admin token, as X-API-Key or Bearer; `egressd admin token` prints a gateway's",
    )
}

fn offered_tokens(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("Bearer ".len())?;
        let is_bearer = scheme.eq_ignore_ascii_case(b"Bearer ");
        is_bearer.then(|| token.trim_ascii())
    });
    let key = headers.get("x-api-key").map(HeaderValue::as_bytes);
    bearer.into_iter().chain(key)
}

/// Browsers send Sec-Fetch-Site to HTTPS and to localhost. Elsewhere they send at least Origin with any
/// request that could change or read something.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    headers.get(header::ORIGIN).is_some_and(|origin| {
        let origin = origin.to_str().ok().and_then(|text| text.split_once("://"));
        let host = headers.get(header::HOST).map(HeaderValue::as_bytes);
        !origin
            .zip(host)
            .is_some_and(|((_, origin), host)| host.eq_ignore_ascii_case(origin.as_bytes()))
    })
}

/// Whether Host is a name that someone else's DNS could answer for.
fn names_a_public_host(headers: &HeaderMap) -> bool {
    headers.get(header::HOST).is_some_and(|host| {
        let Ok(authority) = Authority::try_from(host.as_bytes()) else {
            return true;
        };
        let name = authority.host().to_ascii_lowercase();
        let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        name.contains('.') && !is_address && !name.ends_with(".localhost")
    })
}
