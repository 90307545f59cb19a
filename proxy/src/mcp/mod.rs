//! MCP over HTTP. Nothing here runs unless the caller's policy has an `mcp` section.
//!
//! `recognise` tells MCP from other traffic, `calls` judges what the client sends, `replies`
//! filters what comes back, and `streams` joins the two halves of the older SSE transport.

mod calls;
mod recognise;
mod replies;
mod streams;

use std::sync::Arc;

use egressd_audit::{Event, Kind, Verdict};
use egressd_mcp::{Files, Guard, PinStore, Refusal, Server, Surroundings};
use http::header::{ACCEPT, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderMap, HeaderName, Method, Response, request};

pub(crate) use replies::Awaited;
pub(crate) use streams::Streams;

use crate::forward::Carried;
use crate::rejection::{Cause, Rejection};
use crate::screen::Screen;
use crate::visit::Visit;

const EVENT_STREAM: &str = "text/event-stream";

/// What the guard needs beside the policy.
#[derive(Default)]
pub(crate) struct McpSetup {
    pub(crate) pins: Option<Arc<dyn PinStore>>,
    pub(crate) files: Option<Arc<dyn Files>>,
}

pub(crate) enum Outcome {
    /// Screened, and ready for the origin.
    Send(Carried, Option<Awaited>),
    /// The guard answers in the origin's place.
    Answer(Response<Carried>),
}

/// Takes the place of [`Screen::request_body`].
pub(crate) async fn request(
    visit: &Arc<Visit>,
    screen: &Screen<'_>,
    head: &mut request::Parts,
    body: Carried,
) -> Result<Outcome, Rejection> {
    let offers = head.headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter();
    let mut offers = offers.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    if offers.any(|offer| offer.trim_ascii().eq_ignore_ascii_case(b"mcp")) {
        return Err(unreadable(
            "it opens a WebSocket for MCP, which is not read",
        ));
    }
    let stream = streams::find(visit, head);
    let (body, is_screened) = match recognise::read(screen, head, body, stream.is_some()).await? {
        recognise::Body::Mcp { text, is_screened } => (text, is_screened),
        recognise::Body::Other(body) => {
            let listens =
                head.method == Method::GET && mentions(&head.headers, ACCEPT, EVENT_STREAM);
            let awaited = listens.then(|| Awaited::stream(recognise::is_announced(&head.headers)));
            return Ok(Outcome::Send(body, awaited));
        }
    };
    calls::judge(visit, screen, head, body, is_screened, stream).await
}

fn mentions(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let mut values = headers.get_all(name).into_iter();
    values.any(|value| {
        let text = String::from_utf8_lossy(value.as_bytes());
        text.to_ascii_lowercase().contains(word)
    })
}

fn unreadable(reason: impl std::fmt::Display) -> Rejection {
    rejection(&Refusal::new("mcp:unreadable", reason))
}

fn rejection(refusal: &Refusal) -> Rejection {
    Rejection::denied(&*refusal.rule, &refusal.reason).with(|details| {
        details.kind = Kind::Mcp;
        details.remedy.clone_from(&refusal.remedy);
    })
}

fn path_of(visit: &Visit) -> &str {
    visit.request().map_or("/", |(_, path)| path.path())
}

/// The guard of the server at `path` on the visit's host.
fn guard(visit: &Arc<Visit>, path: &str) -> Result<Guard, Rejection> {
    let (caller, target) = (&visit.caller, visit.target());
    let missing = || Rejection::new(Cause::Overloaded, "this proxy is not set up to judge MCP");
    let setup = &caller.setup().mcp;
    // A gateway's clients may be shown different tools. Sessions come and go, and share theirs.
    let client = match caller.setup().policy.clients().all() {
        [] => "",
        _ => &caller.name,
    };
    let server = Server {
        name: visit.shown_host().into_owned(),
        key: format!("http {client} {target}{}", path.trim_end_matches('/')),
        files: setup.files.clone(),
        is_local: target.host.is_loopback(),
    };
    let (policy, pins) = (
        caller.policy.clone(),
        setup.pins.clone().ok_or_else(missing)?,
    );
    Ok(Guard::new(
        policy,
        server,
        pins,
        Box::new(Log(visit.clone())),
    ))
}

struct Log(Arc<Visit>);

impl Surroundings for Log {
    fn record(&self, event: Event, remedy: Option<&str>) {
        let (visit, host) = (&self.0, self.0.shown_host());
        if event.verdict == Verdict::Deny {
            visit.caller.shared().metrics.count_decision(event.verdict);
        }
        let advice =
            remedy.map(|remedy| Rejection::denied(event.rule, event.reason).remedy(remedy));
        let event = event.host(&host, visit.target().port);
        visit.caller.record(None, event, advice.as_ref());
    }

    fn redacted(&self, text: &str) -> String {
        self.0.caller.redacted(text).into_owned()
    }
}
