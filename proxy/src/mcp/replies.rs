//! Filters what a server sends: one JSON body, or a stream of events.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use egressd_mcp::limits::MESSAGE_BYTES;
use egressd_mcp::{Event, Events, Frame, Guard, Id, Refusal, Skimmer};
use egressd_payload::{Cause, Filter, Reservation, Step, Stop};
use http::header::CONTENT_TYPE;
use http::{StatusCode, response};
use hyper::body::Body as _;

use super::streams::Endpoint;
use super::{EVENT_STREAM, guard, path_of, rejection, unreadable};
use crate::body::ProxyBody;
use crate::fields;
use crate::flow::Flow;
use crate::rejection::Rejection;

const WITHHELD: &str = "withheld the answer";

/// What a request's response may hold.
pub(crate) struct Awaited {
    /// Whether it is sure to be MCP. A stream that is not passes as it is, but for JSON-RPC in it.
    is_mcp: bool,
    is_stream: bool,
    /// Of the one request that it answers.
    id: Option<Id>,
}

impl Awaited {
    pub(super) fn stream(is_mcp: bool) -> Self {
        Self {
            is_mcp,
            is_stream: true,
            id: None,
        }
    }

    pub(super) fn reply(frame: &Frame) -> Self {
        let only = frame.messages.first().filter(|_| !frame.is_batch);
        Self {
            is_mcp: true,
            is_stream: false,
            id: only.and_then(|message| message.request_id().cloned()),
        }
    }

    pub(crate) fn filter(
        self,
        flow: &Arc<Flow>,
        head: &mut response::Parts,
        body: ProxyBody,
    ) -> Result<ProxyBody, Rejection> {
        // Clients do not ask what a stream that they opened is labelled.
        let is_events = fields::mentions(&head.headers, CONTENT_TYPE, EVENT_STREAM)
            || self.is_stream && self.is_mcp;
        let has_messages = head.status.is_success() && head.status != StatusCode::ACCEPTED;
        if !has_messages || body.is_end_stream() || self.is_stream && !is_events {
            return Ok(body);
        }
        let undecodable = |stop| unreadable(format_args!("the response cannot be decoded: {stop}"));
        let decoder = fields::decoder(&head.headers).map_err(undecodable)?;
        let replies = Replies {
            guard: guard(flow, path_of(flow))?,
            flow: flow.clone(),
            awaited: self,
            events: is_events.then(Events::default),
            endpoint: None,
            input: Vec::new(),
            ready: Vec::new(),
            unanswered: 0,
            memory: Reservation::default(),
            stage: Stage::Reading,
            is_announced_heavy: false,
        };
        Ok(body.rewritten(&mut head.headers, decoder, replies))
    }
}

struct Replies {
    guard: Guard,
    flow: Arc<Flow>,
    awaited: Awaited,
    /// None for one JSON body.
    events: Option<Events>,
    endpoint: Option<Endpoint>,
    input: Vec<u8>,
    ready: Vec<Event>,
    /// The bytes of the input that belong to no message that has been passed on.
    unanswered: usize,
    memory: Reservation,
    stage: Stage,
    is_announced_heavy: bool,
}

#[derive(PartialEq)]
enum Stage {
    Reading,
    Ended,
    Done,
}

impl Filter for Replies {
    fn push(&mut self, input: Bytes) {
        self.input.extend_from_slice(&input);
        self.unanswered += input.len();
    }

    fn finish(&mut self) {
        if self.stage == Stage::Reading {
            self.stage = Stage::Ended;
        }
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        if self.stage == Stage::Done {
            return Ok(Step::Done);
        }
        self.memory.resize(self.unanswered)?;
        let is_ended = self.stage == Stage::Ended || self.input.len() > MESSAGE_BYTES;
        if let Some(events) = &mut self.events {
            let whole = events.push(&std::mem::take(&mut self.input));
            self.ready.extend(whole.map_err(|refusal| {
                self.flow.reject(rejection(&refusal));
                Cause::Limit("the size of an event")
            })?);
            // Half an event would be completed by being written anew.
            let rest = is_ended.then(|| events.finish()).flatten();
            self.ready.extend(rest.filter(|_| !self.awaited.is_mcp));
        }
        if self.ready.is_empty() && !is_ended {
            return Ok(Step::NeedInput);
        }
        // The pins are on disk.
        let is_heavy = self.awaited.is_mcp || self.ready.iter().any(is_rpc);
        if is_heavy && !std::mem::replace(&mut self.is_announced_heavy, true) {
            return Ok(Step::Heavy);
        }
        self.is_announced_heavy = false;
        self.unanswered = 0;
        let mut out = Vec::new();
        for event in std::mem::take(&mut self.ready) {
            self.write_event(&event, &mut out);
        }
        if self.events.is_none() && !self.input.trim_ascii().is_empty() {
            out = self.shown(&self.input).unwrap_or_default().into();
        }
        if is_ended {
            self.stage = Stage::Done;
        }
        Ok(match (out.is_empty(), is_ended) {
            (false, _) => Step::Data(out.into()),
            (true, true) => Step::Done,
            (true, false) => Step::NeedInput,
        })
    }
}

fn is_rpc(event: &Event) -> bool {
    let mut skimmer = Skimmer::default();
    skimmer.push(&event.data().unwrap_or_default());
    skimmer.is_rpc()
}

impl Replies {
    fn write_event(&mut self, event: &Event, out: &mut Vec<u8>) {
        if event.is_named("endpoint") && self.awaited.is_stream {
            let url = String::from_utf8_lossy(&event.data().unwrap_or_default()).into_owned();
            let url = url.lines().next().unwrap_or_default().trim();
            self.endpoint = Some(Endpoint::open(&self.flow, url));
            self.awaited.is_mcp = true;
            return event.write_with(Some(url), out);
        }
        let is_mcp = self.awaited.is_mcp;
        match event.data() {
            _ if !is_mcp && !is_rpc(event) => out.extend_from_slice(&event.0),
            Some(data) if data.trim_ascii().is_empty() => event.write_with(Some(""), out),
            Some(data) => event.write_with(self.shown(&data).as_deref(), out),
            None => event.write_with(None, out),
        }
    }

    /// A frame as the client may see it, or the error that it gets instead.
    fn shown(&self, data: &[u8]) -> Option<String> {
        let parsed = match data.len() > MESSAGE_BYTES {
            true => Err(Skimmer::default().unreadable(Refusal::too_large())),
            false => Frame::parse(data),
        };
        let frame = match parsed {
            Ok(frame) => frame,
            Err(unreadable) => {
                let refusal = self.guard.refuse(None, unreadable.refusal);
                let own = self.awaited.id.as_ref().filter(|_| self.events.is_none());
                let id = own.or(unreadable.id.as_ref().filter(|_| unreadable.is_response));
                let is_awaited = id.is_some() || self.events.is_none();
                return is_awaited.then(|| refusal.error(id, WITHHELD));
            }
        };
        let texts = frame.messages.iter().map(|message| {
            let kept = (self.endpoint.as_ref()).and_then(|endpoint| endpoint.answer_for(message));
            let shown = kept.map_or_else(|| self.guard.show(message), |kept| Ok(kept.into()));
            shown.unwrap_or_else(|refusal| refusal.error(message.id(), WITHHELD).into())
        });
        Some(frame.join(&texts.collect::<Vec<Cow<str>>>()))
    }
}
