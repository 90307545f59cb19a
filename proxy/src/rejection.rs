//! Why a client does not get what it asked for, and how that is said in HTTP.

use std::fmt::{Display, Write};
use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use egressd_audit::{Kind, Unavailable};
use egressd_payload::{Resource, Stop};
use egressd_policy::{Denial, Remedy};
use http::header::{
    CACHE_CONTROL, CONTENT_TYPE, PROXY_AUTHENTICATE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use crate::progress::Direction;

/// A denial or a failure. It is shared, since both the response and the audit event report it.
#[derive(Clone, Debug)]
pub(crate) struct Rejection(Arc<Details>);

#[derive(Clone, Debug)]
pub(crate) struct Details {
    pub(crate) cause: Cause,
    /// Set for a denial.
    pub(crate) rule: Option<Arc<str>>,
    pub(crate) reason: String,
    pub(crate) remedy: Option<String>,
    pub(crate) allow_entry: Option<String>,
    /// The kind of audit event under which a denial is recorded.
    pub(crate) kind: Kind,
    /// The fingerprint of the secret that was blocked.
    pub(crate) fingerprint: Option<String>,
    pub(crate) retry_after: Duration,
    /// The code with which an HTTP/2 client's stream is reset, in place of an answer.
    pub(crate) reset: Option<h2::Reason>,
    /// Whether a WebSocket's peer broke the protocol, which has a close code of its own.
    pub(crate) is_protocol_error: bool,
    /// Whether the client is a model API's SDK, which shows an error only if it is in that API's format.
    pub(crate) is_for_model_client: bool,
    /// What was asked for, with any secret masked.
    subject: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Denied,
    Guarded,
    Unidentified,
    OverQuota,
    /// No tokens are left, and waiting a little will not help.
    OverBudget,
    Distrusted,
    Tls,
    Certificate,
    BadRequest,
    SlowRequest,
    Overloaded,
    Dns,
    DnsTimeout,
    Refused,
    Unreachable,
    ConnectTimeout,
    Terminated,
    BadResponse,
    ResponseTimeout,
}

impl Cause {
    /// The status, and the error type of RFC 9209.
    pub(crate) fn in_http(self) -> (StatusCode, &'static str) {
        match self {
            Self::Denied => (StatusCode::FORBIDDEN, "http_request_denied"),
            Self::Guarded => (StatusCode::FORBIDDEN, "destination_ip_prohibited"),
            Self::Unidentified => (
                StatusCode::PROXY_AUTHENTICATION_REQUIRED,
                "http_request_denied",
            ),
            Self::OverQuota => (StatusCode::TOO_MANY_REQUESTS, "http_request_denied"),
            // SDKs retry a 429, and agents take a 403 for a failed login.
            Self::OverBudget => (StatusCode::PAYMENT_REQUIRED, "http_request_denied"),
            Self::Distrusted => (StatusCode::BAD_REQUEST, "tls_alert_received"),
            Self::Tls => (StatusCode::BAD_GATEWAY, "tls_protocol_error"),
            Self::Certificate => (StatusCode::BAD_GATEWAY, "tls_certificate_error"),
            Self::BadRequest => (StatusCode::BAD_REQUEST, "http_request_error"),
            Self::SlowRequest => (StatusCode::REQUEST_TIMEOUT, "http_request_error"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "proxy_internal_error"),
            Self::Dns => (StatusCode::BAD_GATEWAY, "dns_error"),
            Self::DnsTimeout => (StatusCode::GATEWAY_TIMEOUT, "dns_timeout"),
            Self::Refused => (StatusCode::BAD_GATEWAY, "connection_refused"),
            Self::Unreachable => (StatusCode::BAD_GATEWAY, "destination_ip_unroutable"),
            Self::ConnectTimeout => (StatusCode::GATEWAY_TIMEOUT, "connection_timeout"),
            Self::Terminated => (StatusCode::BAD_GATEWAY, "connection_terminated"),
            Self::BadResponse => (StatusCode::BAD_GATEWAY, "http_protocol_error"),
            Self::ResponseTimeout => (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout"),
        }
    }
}

impl Rejection {
    pub(crate) fn new(cause: Cause, reason: impl Display) -> Self {
        let reason = reason.to_string();
        Self(Arc::new(Details {
            cause,
            rule: None,
            reason,
            remedy: None,
            allow_entry: None,
            kind: Kind::Network,
            fingerprint: None,
            retry_after: Duration::ZERO,
            reset: None,
            is_protocol_error: false,
            is_for_model_client: false,
            subject: None,
        }))
    }

    /// A denial by one of the proxy's own rules.
    pub(crate) fn denied(rule: impl Into<Arc<str>>, reason: impl Display) -> Self {
        Self::new(Cause::Denied, reason).with(|details| details.rule = Some(rule.into()))
    }

    pub(crate) fn bad_request(reason: impl Display) -> Self {
        Self::new(Cause::BadRequest, reason)
    }

    /// The rejection for a body that cannot be read. A blocked secret already has its own denial by then,
    /// and a flow keeps its first reason.
    pub(crate) fn unreadable(stop: &Stop, direction: Direction) -> Self {
        let cause = match stop {
            Stop::Unreadable(what) => Some(what.cause()),
            Stop::Blocked => None,
        };
        if let Some(egressd_payload::Cause::NoRoom(resource)) = cause {
            return Self::no_room(resource);
        }
        let is_protocol_error = matches!(cause, Some(egressd_payload::Cause::WebSocket(_)));
        let (body, setting) = match direction {
            Direction::Up => ("its body", "dlp.requests"),
            Direction::Down => ("the response", "dlp.responses"),
        };
        Self::denied(
            "dlp:unreadable",
            format_args!("{body} cannot be checked: {stop}"),
        )
        .remedy(format_args!(
            "add the host to network.passthrough, or set {setting} to report"
        ))
        .with(|details| (details.kind, details.is_protocol_error) = (Kind::Dlp, is_protocol_error))
    }

    /// For a client that has had its share of a budget.
    pub(crate) fn no_room(resource: Resource) -> Self {
        let (what, remedy) = match resource {
            Resource::Memory => ("memory", "raise --memory-budget"),
            Resource::Descriptors => ("file descriptors", "raise its limit (ulimit -n)"),
            Resource::Disk => ("room for temporary files", "run more replicas"),
        };
        let reason =
            format_args!("the proxy is short of {what}, and this client has had its share");
        Self::new(Cause::Overloaded, reason).remedy(remedy)
    }

    pub(crate) fn closing() -> Self {
        Self::new(Cause::Overloaded, "the proxy is shutting down")
    }

    pub(crate) fn cannot_connect(error: &io::Error) -> Self {
        use rustix::io::Errno;
        let cause = match Errno::from_io_error(error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => Cause::Overloaded,
            Some(Errno::CONNREFUSED) => Cause::Refused,
            Some(Errno::TIMEDOUT) => Cause::ConnectTimeout,
            _ => Cause::Unreachable,
        };
        Self::new(cause, format_args!("cannot connect: {error}"))
    }

    pub(crate) fn remedy(self, remedy: impl Display) -> Self {
        self.with(|details| details.remedy = Some(remedy.to_string()))
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn about(self, subject: String) -> Self {
        self.with(|details| _ = details.subject.get_or_insert(subject))
    }

    /// A short answer that an agent can act on.
    pub(crate) fn response(&self) -> Response<String> {
        let subject = self.subject.as_deref().unwrap_or("the request");
        let mut text = match &self.rule {
            Some(rule) => format!("egressd denied {subject}: {}.\nRule: {rule}\n", self.reason),
            None => format!("egressd could not serve {subject}: {}.\n", self.reason),
        };
        if let Some(remedy) = &self.remedy {
            let _ = writeln!(text, "If you need this, ask your operator to {remedy}");
        }
        let mut content_type = "text/plain; charset=utf-8";
        if self.is_for_model_client {
            let error = serde_json::json!({"type": "egressd", "message": text.trim_end()});
            text = serde_json::json!({"type": "error", "error": error}).to_string();
            content_type = "application/json";
        }
        let mut response = Response::new(text);
        *response.status_mut() = self.cause.in_http().0;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        mark_as_ours(headers, self.cause, self.rule.as_deref());
        match self.cause {
            Cause::Overloaded | Cause::OverQuota => {
                headers.insert(RETRY_AFTER, (self.retry_after.as_secs() + 1).into());
            }
            Cause::OverBudget => {
                headers.insert("x-should-retry", HeaderValue::from_static("false"));
            }
            Cause::Unidentified => {
                headers.insert(
                    PROXY_AUTHENTICATE,
                    HeaderValue::from_static("Basic realm=\"egressd\""),
                );
            }
            _ => {}
        }
        response
    }

    /// The response as raw bytes, for a connection that hyper does not serve.
    pub(crate) fn raw_response(&self) -> Vec<u8> {
        let response = self.response();
        let mut text = format!("HTTP/1.1 {}\r\n", response.status());
        for (name, value) in response.headers() {
            let _ = write!(text, "{name}: {}\r\n", value.to_str().unwrap_or_default());
        }
        let body = response.body();
        format!(
            "{text}content-length: {}\r\nconnection: close\r\n\r\n{body}",
            body.len()
        )
        .into()
    }
}

/// Says that an answer is the proxy's and not the origin's, and why it was given.
pub(crate) fn mark_as_ours(headers: &mut HeaderMap, cause: Cause, rule: Option<&str>) {
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Ok(value) = HeaderValue::try_from(format!("egressd; error={}", cause.in_http().1)) {
        headers.insert("proxy-status", value);
    }
    if let Some(value) = rule.and_then(|rule| HeaderValue::from_str(rule).ok()) {
        headers.insert("x-egressd-rule", value);
    }
}

impl Deref for Rejection {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Display for Rejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Rejection {}

impl From<Denial> for Rejection {
    fn from(denial: Denial) -> Self {
        Self::denied(denial.rule, denial.reason).with(|details| {
            if matches!(denial.remedy, Some(Remedy::LiftGuard { .. })) {
                details.cause = Cause::Guarded;
            }
            let remedy = denial.remedy.as_ref();
            details.allow_entry = remedy.and_then(Remedy::allow_entry).map(Into::into);
            details.remedy = remedy.map(Remedy::to_string);
        })
    }
}

impl From<Stop> for Rejection {
    fn from(stop: Stop) -> Self {
        Self::unreadable(&stop, Direction::Up)
    }
}

impl From<Unavailable> for Rejection {
    fn from(error: Unavailable) -> Self {
        Self::new(Cause::Overloaded, error)
    }
}
