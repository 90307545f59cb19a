//! A [`Flow`] is a tunnel or request that is being decided or relayed. Nothing can be dialled without
//! one, and it records itself however it ends.

mod depth;
mod lifetime;
mod record;
mod shadow;

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use egressd_audit::{Slot, Verdict};
use egressd_policy::{ClientEvidence, Permit, Target};
use http::Method;
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use depth::{Depth, depth, is_web_port, may_relay_unread};
pub(crate) use record::refuse_host;

use crate::clients::{Caller, ClientContext};
use crate::limits;
use crate::peer::Peer;
use crate::progress::{Direction, Progress};
use crate::quota::QuotaPermit;
use crate::rejection::{Cause, Rejection};

/// The client and the target that it asks for, as a listener parsed them.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) peer: Arc<Peer>,
    pub(crate) claim: ClientEvidence,
    pub(crate) via: Via,
    pub(crate) target: Target,
    /// Whether it is inside a tunnel, which counts as the connection for all its requests.
    pub(crate) is_tunnelled: bool,
    /// Whether a person approved the tunnel that it is inside.
    pub(crate) is_approved: bool,
}

/// How a flow came to the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Http,
    Connect,
    Socks5,
    Captured,
    Transparent,
    /// A request to a model API names it, and the provider would dial it.
    Provider,
    /// A sandbox asks for its SRV or TXT records.
    Lookup,
}

impl Via {
    /// As the detail `door` of an event gives it.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Connect => "connect",
            Self::Socks5 => "socks5",
            Self::Captured => "captured",
            Self::Transparent => "transparent",
            Self::Provider => "provider",
            Self::Lookup => "lookup",
        }
    }
}

/// A request's method and path.
pub(crate) type RequestLine = (Method, PathAndQuery);

pub(crate) struct Flow {
    pub(crate) context: Caller,
    pub(crate) route: Route,
    pub(crate) started: Instant,
    pub(crate) progress: Progress,
    /// None for a tunnel. Boxed, since tunnels stay idle for long and should be small.
    request: Option<Box<RequestLine>>,
    /// The host with its secret masked, if its name holds one.
    masked_host: Option<Box<str>>,
    outcome: Mutex<Outcome>,
}

/// A flow that the policy allows.
pub(crate) struct Admitted {
    pub(crate) flow: Arc<Flow>,
    pub(crate) permit: Permit,
}

/// What a request to a model used.
pub(crate) struct ModelUsage {
    pub(crate) model: Option<String>,
    pub(crate) tokens: egressd_payload::Usage,
}

/// What the flow's event will say.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) address: Option<SocketAddr>,
    pub(crate) status: Option<u16>,
    pub(crate) inspected: Option<bool>,
    /// Where a tunnel's TLS server name leads, if not to its target.
    pub(crate) server_name: Option<Box<Target>>,
    pub(crate) usage: Option<Box<ModelUsage>>,
    quota_permit: Option<QuotaPermit>,
    /// Set once a person has approved this very flow.
    pub(crate) is_approved: bool,
    /// When the timed grant or answer that allows the flow ends.
    pub(crate) lapses_at: Option<SystemTime>,
    /// Set once the flow has no more to record.
    is_settled: bool,
    allowed_by: Option<(Arc<str>, &'static str, Verdict)>,
    rejection: Option<Rejection>,
    /// The room reserved in the audit log, which the flow's first event uses.
    slot: Option<Slot>,
}

impl Route {
    pub(crate) fn new(peer: Arc<Peer>, claim: ClientEvidence, via: Via, target: Target) -> Self {
        Self {
            peer,
            claim,
            via,
            target,
            is_tunnelled: false,
            is_approved: false,
        }
    }
}

impl Flow {
    pub(crate) fn new(
        context: Arc<ClientContext>,
        route: Route,
        spelling: &str,
        request: Option<RequestLine>,
        slot: Slot,
    ) -> Arc<Self> {
        let masked_host = match context.redacted(spelling) {
            Cow::Owned(masked) => Some(masked.into()),
            Cow::Borrowed(_) => None,
        };
        let idle = context
            .network()
            .idle_timeout()
            .unwrap_or(limits::HTTP_IDLE);
        Arc::new(Self {
            context: Caller::new(context, route.claim.source),
            route,
            started: Instant::now(),
            progress: Progress::new(if request.is_some() {
                idle
            } else {
                idle.max(limits::TUNNEL_IDLE)
            }),
            request: request.map(Box::new),
            masked_host,
            outcome: Mutex::new(Outcome {
                slot: Some(slot),
                ..Outcome::default()
            }),
        })
    }

    /// Notes what allows the flow, and holds its place in the quota until it ends.
    pub(crate) fn allow(&self, permit: &Permit, quota_permit: Option<QuotaPermit>) {
        let verdict = if permit.is_only_reported() {
            Verdict::Report
        } else {
            Verdict::Allow
        };
        self.note(|outcome| {
            outcome.quota_permit = quota_permit;
            outcome.allowed_by = Some((permit.rule().clone(), permit.reason(), verdict));
        });
    }

    pub(crate) fn has_secret_in_host(&self) -> bool {
        self.masked_host.is_some()
    }

    /// Whether a person has approved this flow, or the tunnel that it is inside.
    pub(crate) fn is_approved(&self) -> bool {
        self.route.is_approved || self.outcome.lock().is_approved
    }

    /// The method and path.
    pub(crate) fn request_text(&self) -> Option<(&str, &str)> {
        self.request
            .as_deref()
            .map(|(method, path)| (method.as_str(), path.path()))
    }

    pub(crate) fn target(&self) -> &Target {
        &self.route.target
    }

    pub(crate) fn request(&self) -> Option<&RequestLine> {
        self.request.as_deref()
    }

    /// The canonical host, with any secret masked.
    pub(crate) fn shown_host(&self) -> Cow<'_, str> {
        self.masked_host
            .as_deref()
            .map_or_else(|| self.target().host.as_text(), Cow::Borrowed)
    }

    pub(crate) fn note(&self, change: impl FnOnce(&mut Outcome)) {
        change(&mut self.outcome.lock());
    }

    /// Counts bytes that are about to be passed on. If this fails, they must not be sent.
    pub(crate) fn carry(&self, direction: Direction, bytes: usize) -> Result<(), Rejection> {
        let metrics = &self.context.shared().metrics;
        if direction == Direction::Up {
            self.spend_upload(bytes)?;
            metrics.bytes_up.inc_by(bytes as u64);
        } else {
            metrics.bytes_down.inc_by(bytes as u64);
        }
        if let Some(counters) = &self.context.counters {
            counters.count_bytes(direction, bytes);
        }
        self.progress.add(direction, bytes);
        Ok(())
    }

    pub(crate) fn spend_upload(&self, bytes: usize) -> Result<(), Rejection> {
        if self.context.allowance.is_none() {
            return Ok(());
        }
        let spent = self
            .outcome
            .lock()
            .quota_permit
            .as_ref()
            .map_or(Ok(()), |quota_permit| quota_permit.upload(bytes));
        spent.map_err(|denial| self.reject(denial))
    }

    pub(crate) fn cause_of_end(&self) -> Option<Cause> {
        Some(self.outcome.lock().rejection.as_ref()?.cause)
    }

    /// Notes why the flow ends. The first reason is kept, since later ones are only its consequences.
    pub(crate) fn reject(&self, rejection: Rejection) -> Rejection {
        let rejection = match &self.masked_host {
            None => rejection.about(self.target().to_string()),
            // The advice would reveal the host, whose name holds a secret.
            Some(host) => rejection.about(host.to_string()).with(|details| {
                if details.allow_entry.take().is_some() {
                    details.remedy = None;
                }
            }),
        };
        self.outcome
            .lock()
            .rejection
            .get_or_insert(rejection)
            .clone()
    }
}
