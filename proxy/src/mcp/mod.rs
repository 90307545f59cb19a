//! MCP over HTTP. Nothing here runs unless the client's policy has an `mcp` section.
//!
//! `recognise` tells MCP from other traffic, `calls` judges what the client sends, `replies`
//! filters what comes back, and `streams` joins the two halves of the older SSE transport.

mod calls;
mod recognise;
mod replies;
mod streams;

use std::sync::Arc;

use egressd_audit::{Event, Kind, Verdict};
use egressd_mcp::{Guard, Refusal, Server, Surroundings};
use http::header::{ACCEPT, SEC_WEBSOCKET_PROTOCOL};
use http::{Method, Response, request};

pub(crate) use replies::Awaited;

use crate::body::ProxyBody;
use crate::fields::mentions;
use crate::flow::Flow;
use crate::inspection::Inspector;
use crate::rejection::{Cause, Rejection};

const EVENT_STREAM: &str = "text/event-stream";

pub(crate) enum Outcome {
    /// Inspected, and ready for the origin.
    Send(ProxyBody, Option<Awaited>),
    /// The guard answers in the origin's place.
    Answer(Response<ProxyBody>),
}

/// Takes the place of [`Inspector::request_body`].
pub(crate) async fn request(
    flow: &Arc<Flow>,
    inspector: &Inspector<'_>,
    head: &mut request::Parts,
    body: ProxyBody,
) -> Result<Outcome, Rejection> {
    let offers = head.headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter();
    let mut offers = offers.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    if offers.any(|offer| offer.trim_ascii().eq_ignore_ascii_case(b"mcp")) {
        return Err(unreadable(
            "it opens a WebSocket for MCP, which is not read",
        ));
    }
    let stream = streams::find(flow, head);
    let (body, is_inspected) = match recognise::read(flow, inspector, head, body, stream.is_some())
        .await?
    {
        recognise::Body::Mcp { text, is_inspected } => (text, is_inspected),
        recognise::Body::Other(body) => {
            let listens =
                head.method == Method::GET && mentions(&head.headers, ACCEPT, EVENT_STREAM);
            let awaited = listens.then(|| Awaited::stream(recognise::is_announced(&head.headers)));
            return Ok(Outcome::Send(body, awaited));
        }
    };
    calls::judge(flow, inspector, head, body, is_inspected, stream).await
}

fn unreadable(reason: impl std::fmt::Display) -> Rejection {
    rejection(&Refusal::new("mcp:unreadable", reason))
}

fn rejection(refusal: &Refusal) -> Rejection {
    Rejection::from((*refusal.denial).clone()).with(|details| details.kind = Kind::Mcp)
}

fn path_of(flow: &Flow) -> &str {
    flow.request().map_or("/", |(_, path)| path.path())
}

/// The guard of the server at `path` on the flow's host.
fn guard(flow: &Arc<Flow>, path: &str) -> Result<Guard, Rejection> {
    let (context, target) = (&flow.context, flow.target());
    let missing = || Rejection::new(Cause::Overloaded, "this proxy is not set up to judge MCP");
    let setup = context.setup();
    // A gateway's clients may be shown different tools. Sessions come and go, and share theirs.
    // So do the clients of one role.
    let client = match &context.role {
        _ if !setup.policy.clients().is_present() => String::new(),
        Some(role) => format!("role={role}"),
        None => context.name.to_string(),
    };
    let server = Server {
        name: flow.shown_host().into_owned(),
        key: format!("http {client} {target}{}", path.trim_end_matches('/')),
        files: setup.mcp_files.clone(),
        is_local: target.host.is_loopback(),
    };
    let (policy, pins) = (
        context.policy.clone(),
        setup.mcp_pins.clone().ok_or_else(missing)?,
    );
    Ok(Guard::new(
        policy,
        server,
        pins,
        Box::new(Log(flow.clone())),
    ))
}

struct Log(Arc<Flow>);

impl Surroundings for Log {
    fn record(&self, event: Event, remedy: Option<&str>) {
        let (flow, host) = (&self.0, self.0.shown_host());
        if event.verdict == Verdict::Deny {
            flow.context.shared().metrics.count_decision(event.verdict);
        }
        let advice =
            remedy.map(|remedy| Rejection::denied(event.rule, event.reason).remedy(remedy));
        let event = event.host(&host, flow.target().port);
        flow.context.record(None, event, advice.as_ref());
    }

    fn redacted(&self, text: &str) -> String {
        self.0.context.redacted(text).into_owned()
    }
}
