//! A tunnel: a connection to an allowed target, which is either inspected or relayed.

mod first_words;
pub(crate) mod hello;
mod inspect;
pub(crate) mod opening;
mod pipes;
mod relay;
mod unread;

use egressd_policy::{Inspection, Permit};

pub(crate) use opening::{Preamble, read_host_header};
pub(crate) use pipes::Pipes;
pub(crate) use relay::copy_both;

use crate::client_context::ClientContext;
use crate::flow::{Admitted, Route, Via};
use crate::rejection::Rejection;
use crate::stream::{ClientStream, Transport};
use crate::upstream::{self, Dialled};

/// A fatal `access_denied` alert, for which TLS clients show a readable error.
pub(crate) const TLS_ACCESS_DENIED: &[u8] = &[21, 3, 3, 0, 2, 2, 49];

pub(crate) struct Tunnel {
    admitted: Admitted,
    origin: Dialled,
}

/// How much of a tunnel is inspected.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    Nothing,
    PlainHttp,
    TlsToo,
}

impl Tunnel {
    /// Decides and connects, so that the listener can tell its client how that went.
    pub(crate) async fn open(route: Route, spelling: &str) -> Result<Self, Rejection> {
        let admitted = route.admit(spelling, None).await?;
        let origin = upstream::connect(&admitted).await?;
        Ok(Self { admitted, origin })
    }

    /// Carries the tunnel on a small task of its own, which keeps none of the listener's state.
    pub(crate) fn carry(self, client: impl Future<Output = Option<ClientStream>> + Send + 'static) {
        let Self {
            admitted: Admitted { flow, permit },
            origin,
        } = self;
        let depth = depth(&flow.context, &permit, flow.route.via);
        if depth == Depth::Nothing {
            let origin: Transport = origin.stream;
            tokio::spawn(async move {
                let Some(client) = client.await else { return };
                unread::relay(&flow, client, origin, false).await;
            });
        } else {
            tokio::spawn(async move {
                let Some(client) = client.await else { return };
                inspect::look_inside(Admitted { flow, permit }, depth, client, origin).await;
            });
        }
    }
}

/// Whether HTTP, with or without TLS, is what a port is expected to carry.
pub(crate) fn is_web_port(port: u16) -> bool {
    matches!(port, 80 | 443)
}

pub(crate) fn depth(context: &ClientContext, permit: &Permit, via: Via) -> Depth {
    let target = permit.target();
    // A host port that was opened to a sandbox does not leave the machine, and often has a self-signed
    // certificate.
    let is_host_port = via == Via::Captured && target.host.is_loopback();
    let mcp = context.policy.mcp();
    let is_needed = || {
        context.credentials_for(target).next().is_some() || mcp.names_server(&target.host.as_text())
    };
    match permit.inspection() {
        Inspection::Required | Inspection::Wanted => Depth::TlsToo,
        Inspection::Default if !is_host_port => Depth::TlsToo,
        Inspection::Default | Inspection::IfNeeded if is_needed() => Depth::TlsToo,
        // Node sends even plain HTTP through a tunnel, and a host port may well be an MCP server's.
        Inspection::Default | Inspection::IfNeeded if !is_host_port || !mcp.is_absent() => {
            Depth::PlainHttp
        }
        // These clients would have sent plain HTTP to the proxy as requests, had they known of it.
        _ if matches!(via, Via::Captured | Via::Transparent) && !is_host_port => Depth::PlainHttp,
        _ => Depth::Nothing,
    }
}

/// Refuses to relay a tunnel unread if its requests must be read: to judge each by its rules, or to keep
/// other credentials from a host that has one. `is_web` is false for such a host's other ports, such as
/// SSH.
pub(crate) fn may_relay_unread(
    context: &ClientContext,
    permit: &Permit,
    is_web: bool,
) -> Result<(), Rejection> {
    let target = permit.target();
    let (reason, remedy) = if permit.inspection() == Inspection::Required {
        (
            "its rules judge each HTTP request",
            format!("allow {target} without methods or paths"),
        )
    } else if (is_web || is_web_port(target.port))
        && context.credentials_for(target).next().is_some()
    {
        (
            "it has a credential",
            format!("remove {target} from the credential's hosts"),
        )
    } else {
        return Ok(());
    };
    Err(Rejection::denied(
        "proxy:not-http",
        format_args!("{reason}, and what is sent cannot be read as HTTP"),
    )
    .remedy(remedy))
}
