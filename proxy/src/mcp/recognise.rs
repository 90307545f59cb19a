//! Tells MCP from other requests. A client that says so in its headers is read whole. Any other
//! body travels as it would have, and is only skimmed, since leaving out a header must not get a
//! call past the guard.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use egressd_mcp::limits::MESSAGE_BYTES;
use egressd_mcp::{Refusal, Skimmer};
use egressd_payload::{Cause, Filter, Head, Reservation, Step, Stop};
use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, request};
use hyper::body::Body as _;

use super::{EVENT_STREAM, rejection, unreadable};
use crate::body::{ProxyBody, run_heavy};
use crate::fields::{self, decoder, mentions};
use crate::flow::Flow;
use crate::inspection::Inspector;
use crate::limits;
use crate::rejection::Rejection;

/// What a compressed body that is being skimmed may decode to, for each of its bytes, beyond one
/// message's size.
const EXPANSION: usize = 200;
/// Only MCP's own requests have these. OAuth's have the protocol's version too.
const SURE_HEADERS: [&str; 2] = ["mcp-session-id", "mcp-method"];

pub(super) enum Body {
    /// Whole and decoded. `is_inspected` says whether DLP has seen it.
    Mcp { text: Bytes, is_inspected: bool },
    /// DLP has seen it, or will as it streams.
    Other(ProxyBody),
}

pub(super) fn is_announced(headers: &HeaderMap) -> bool {
    is_sure(headers) || headers.contains_key("mcp-protocol-version")
}

fn is_sure(headers: &HeaderMap) -> bool {
    SURE_HEADERS.iter().any(|name| headers.contains_key(*name))
}

pub(super) async fn read(
    flow: &Arc<Flow>,
    inspector: &Inspector<'_>,
    head: &mut request::Parts,
    mut body: ProxyBody,
    is_endpoint: bool,
) -> Result<Body, Rejection> {
    if body.is_end_stream() {
        return Ok(Body::Other(body));
    }
    if has_foreign_charset(&head.headers) {
        return Err(unreadable("it is JSON that is not in UTF-8"));
    }
    let is_mcp = is_endpoint || is_sure(&head.headers);
    if is_mcp || is_announced(&head.headers) {
        let whole = inspector.whole_body(body, MESSAGE_BYTES).await?;
        let whole = whole.ok_or_else(|| rejection(&Refusal::too_large()))?;
        let text = decode(flow, head, whole).await?;
        let mut skimmer = Skimmer::default();
        if !is_mcp {
            skimmer.push(&text);
        }
        if is_mcp || skimmer.is_rpc() || skimmer.is_mcp() || skimmer.is_wide() {
            let is_inspected = false;
            return Ok(Body::Mcp { text, is_inspected });
        }
        let text = inspector.check_gathered(&head.headers, text).await?;
        return Ok(Body::Other(replace(head, text)));
    }
    body = inspector.request_body(head, body).await?;
    let accepts_both = [EVENT_STREAM, "json"].map(|kind| mentions(&head.headers, ACCEPT, kind));
    let most = match accepts_both {
        [true, true] => limits::HTTP_BUFFER_BYTES,
        _ => limits::UNBUDGETED_BYTES,
    };
    let mut tripwire = Tripwire::new(&head.headers)?;
    let is_small = (body.size_hint().exact()).is_some_and(|length| length <= most as u64);
    let whole = match is_small || body.is_whole() {
        true => body.gather(most).await?,
        false => None,
    };
    let Some(whole) = whole else {
        return Ok(Body::Other(match tripwire.is_done {
            true => body,
            false => body.then(Box::new(Watch::new(tripwire, flow))),
        }));
    };
    let codings = fields::content_encoding(&head.headers);
    let is_heavy = tripwire.decoder.is_some()
        && (flow.context.body_scanner)
            .is_heavy(&Head::default().content_encoding(&codings), &whole);
    let text = whole.clone();
    let mut skim = move || {
        tripwire
            .skim(text.clone())
            .map(|()| tripwire.skimmer.is_mcp())
    };
    let is_mcp = match is_heavy {
        true => run_heavy(flow, skim).await??,
        false => skim()?,
    };
    if !is_mcp {
        return Ok(Body::Other(ProxyBody::whole(whole)));
    }
    let (text, is_inspected) = (decode(flow, head, whole).await?, true);
    Ok(Body::Mcp { text, is_inspected })
}

/// Makes `text` the request's whole body.
pub(super) fn replace(head: &mut request::Parts, text: Bytes) -> ProxyBody {
    fields::set_length(&mut head.headers, text.len());
    ProxyBody::whole(text)
}

/// Some servers decode a body as its label says, and would read other text than was judged.
fn has_foreign_charset(headers: &HeaderMap) -> bool {
    let is_foreign = |parameter: &str| {
        let (name, value) = parameter.split_once('=').unwrap_or_default();
        let value = value.trim_matches([' ', '\t', '"']);
        name.trim() == "charset" && !matches!(value, "utf-8" | "utf8" | "us-ascii" | "iso-8859-1")
    };
    headers.get_all(CONTENT_TYPE).iter().any(|value| {
        let value = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
        value.contains("json") && value.split(';').any(is_foreign)
    })
}

fn undecodable(stop: Stop) -> Rejection {
    match &stop {
        Stop::Unreadable(what) if matches!(what.cause(), Cause::NoRoom(_)) => stop.into(),
        _ => unreadable(format_args!("its body cannot be decoded: {stop}")),
    }
}

/// The body goes on decoded, so that the server reads just what was judged.
async fn decode(flow: &Flow, head: &mut request::Parts, body: Bytes) -> Result<Bytes, Rejection> {
    let Some(mut decoder) = decoder(&head.headers).map_err(undecodable)? else {
        return Ok(body);
    };
    head.headers.remove(CONTENT_ENCODING);
    let holder = flow.route.peer.holder().clone();
    run_heavy(flow, move || {
        let (mut text, mut memory) = (Vec::new(), Reservation::default());
        decoder.push(body);
        decoder.finish();
        while let Step::Data(data) = decoder.pull().map_err(undecodable)? {
            if text.len() + data.len() > MESSAGE_BYTES {
                return Err(rejection(&Refusal::too_large()));
            }
            (memory.resize(text.len() + data.len())).map_err(Stop::from)?;
            text.extend_from_slice(&data);
        }
        drop(memory);
        Ok(holder.keep(text.into()))
    })
    .await?
}

/// Watches a body that is not being held, and stops it before a call in it is complete.
struct Tripwire {
    skimmer: Skimmer,
    decoder: Option<Box<dyn Filter>>,
    is_json: bool,
    is_done: bool,
    /// How much more may be decoded.
    allowance: usize,
}

impl Tripwire {
    fn new(headers: &HeaderMap) -> Result<Self, Rejection> {
        let is_json = mentions(headers, CONTENT_TYPE, "json");
        let (decoder, is_done) = match decoder(headers) {
            Ok(decoder) => (decoder, false),
            // No MCP server reads an encoding such as `aws-chunked`.
            Err(_) if !is_json || mentions(headers, CONTENT_ENCODING, "aws-") => (None, true),
            Err(stop) => return Err(undecodable(stop)),
        };
        Ok(Self {
            skimmer: Skimmer::default(),
            decoder,
            is_json,
            is_done,
            allowance: MESSAGE_BYTES,
        })
    }

    fn watch(&mut self, data: &Bytes) -> Result<(), Rejection> {
        self.skim(data.clone())?;
        match self.skimmer.is_mcp() {
            true => Err(unreadable("it is MCP, streamed with none of MCP's headers")),
            false => Ok(()),
        }
    }

    fn skim(&mut self, data: Bytes) -> Result<(), Rejection> {
        match &mut self.decoder {
            _ if self.is_done => return Ok(()),
            None => self.skimmer.push(&data),
            Some(decoder) => {
                self.allowance += data.len() * EXPANSION;
                decoder.push(data);
                while !self.skimmer.is_other()
                    && let Step::Data(data) = decoder.pull().map_err(undecodable)?
                {
                    // A disk image may begin with any number of them.
                    let data = self.skimmer.pass_leading_zeros(&data);
                    let rest = self.allowance.checked_sub(data.len());
                    self.allowance = rest.ok_or_else(|| unreadable("its body expands too far"))?;
                    self.skimmer.push(data);
                }
            }
        }
        self.is_done = self.skimmer.is_other();
        self.decoder.take_if(|_| self.is_done);
        match self.is_json && self.skimmer.is_wide() {
            true => Err(unreadable("it is JSON that is not in UTF-8")),
            false => Ok(()),
        }
    }
}

/// Passes a streaming body on unchanged, once its tripwire has seen each piece.
struct Watch {
    tripwire: Tripwire,
    flow: Arc<Flow>,
    unseen: VecDeque<Bytes>,
    is_announced_heavy: bool,
    is_finished: bool,
}

impl Watch {
    fn new(tripwire: Tripwire, flow: &Arc<Flow>) -> Self {
        Self {
            tripwire,
            flow: flow.clone(),
            unseen: VecDeque::new(),
            is_announced_heavy: false,
            is_finished: false,
        }
    }
}

impl Filter for Watch {
    fn push(&mut self, input: Bytes) {
        self.unseen.extend(Some(input).filter(|it| !it.is_empty()));
    }

    fn finish(&mut self) {
        self.is_finished = true;
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        let Some(piece) = self.unseen.front() else {
            return Ok(match self.is_finished {
                true => Step::Done,
                false => Step::NeedInput,
            });
        };
        if self.tripwire.decoder.is_some() && !std::mem::replace(&mut self.is_announced_heavy, true)
        {
            return Ok(Step::Heavy);
        }
        self.is_announced_heavy = false;
        if let Err(why) = self.tripwire.watch(piece) {
            // A flow keeps its first reason.
            self.flow.reject(why);
            return Err(Stop::Blocked);
        }
        Ok(self.unseen.pop_front().map_or(Step::NeedInput, Step::Data))
    }
}
