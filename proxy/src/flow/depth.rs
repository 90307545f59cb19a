//! How much of a tunnel is inspected, and whether it may be relayed unread.

use egressd_policy::{Inspection, Permit};

use super::Via;
use crate::clients::ClientContext;
use crate::rejection::Rejection;

/// How much of a tunnel is inspected.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    Nothing,
    PlainHttp,
    TlsToo,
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
        context.credentials_for(target).next().is_some()
            || context.counts_tokens_at(target)
            || mcp.names_server(&target.host.as_text())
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
    let (reason, remedy) = if permit.has_ref_rules() {
        (
            "its host has a rule on git refs",
            format!("list {target} under that rule's `except`, if it takes no pushes"),
        )
    } else if permit.inspection() == Inspection::Required {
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
