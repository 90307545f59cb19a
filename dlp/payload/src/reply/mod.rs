//! Responses: scanning them, and putting secrets back in place of their placeholders.

mod deltas;
mod event;
mod framing;
pub(crate) mod placeholder;
mod restore;
mod scan;
mod stages;
mod stream;
pub(crate) mod usage;

use std::sync::Arc;

use self::framing::{AwsEvents, Documents, Messages, ServerSent};
use self::restore::RestoreEvents;
use self::scan::ScanEvents;
use self::stages::Stages;
use self::stream::EventStream;
use crate::codec::Coding;

use crate::gate::{Gated, ScanContext};
use crate::read::Place;
use crate::{BodyScanner, Cause, Filter, Head, Judge, Length, Originals, Stop, limits};

/// What to do to a response.
pub struct ResponsePlan {
    length: Length,
    judge: Option<Box<dyn Judge>>,
    joins_deltas: bool,
    originals: Option<Arc<dyn Originals>>,
}

impl ResponsePlan {
    /// Starts with nothing to do. With [`Length::Fixed`], masks keep the length where they can.
    pub fn new(length: Length) -> Self {
        Self {
            length,
            judge: None,
            joins_deltas: true,
            originals: None,
        }
    }

    /// Scans the response.
    pub fn scan(self, judge: Box<dyn Judge>) -> Self {
        Self {
            judge: Some(judge),
            ..self
        }
    }

    /// Scans each server-sent event by itself. No event then waits for the next one, and a secret
    /// that a model spells out over several is missed.
    pub fn events_apart(self) -> Self {
        Self {
            joins_deltas: false,
            ..self
        }
    }

    /// Restores placeholders in JSON and in event streams, after any scan.
    pub fn restore(self, originals: Arc<dyn Originals>) -> Self {
        Self {
            originals: Some(originals),
            ..self
        }
    }
}

/// A response's filter, and what it means for the headers.
#[non_exhaustive]
pub struct Response {
    /// The filter for the body.
    pub filter: Box<dyn Filter>,
    /// The output is decoded: remove Content-Encoding.
    pub decodes: bool,
    /// The output may have another length: remove Content-Length.
    pub resizes: bool,
}

/// A filter that only undoes a Content-Encoding. None if there is nothing to undo.
pub fn decoder(content_encoding: &[u8]) -> Result<Option<Box<dyn Filter>>, Stop> {
    let codings = codings_of(&Head::default().content_encoding(content_encoding))?;
    Ok((!codings.is_empty()).then(|| Stages::decoding(&codings)))
}

/// The outermost first.
fn codings_of(head: &Head<'_>) -> Result<Vec<Coding>, Cause> {
    if head.codings().count() > limits::DEPTH.into() {
        return Err(Cause::Limit("nesting"));
    }
    head.codings().rev().map(Coding::named).collect()
}

/// A filter that passes a stream through `first`, and then through `second`.
pub fn chain(first: Box<dyn Filter>, second: Box<dyn Filter>) -> Box<dyn Filter> {
    Stages::chain(vec![first, second])
}

/// A filter that restores placeholders in the JSON messages that a WebSocket's server sends.
pub fn restore_websocket(originals: Arc<dyn Originals>) -> Box<dyn Filter> {
    EventStream::filter(Messages::default(), RestoreEvents(originals), true)
}

pub(crate) fn start(inspector: &BodyScanner, head: &Head<'_>, plan: ResponsePlan) -> Response {
    let essence = head
        .content_type
        .split(|&byte| byte == b';')
        .next()
        .unwrap_or_default()
        .trim_ascii()
        .to_ascii_lowercase();
    let is_grpc =
        essence.starts_with(b"application/grpc") || essence.starts_with(b"application/connect+");
    let (is_events, is_json) = (
        essence == b"text/event-stream",
        (essence.ends_with(b"json") || essence.ends_with(b"jsonl")) && !is_grpc,
    );
    let is_aws_events = essence == b"application/vnd.amazon.eventstream";
    let is_text = is_json
        || essence.starts_with(b"text/")
        || essence.ends_with(b"xml")
        || essence.ends_with(b"script");
    let codings = codings_of(head)
        .ok()
        .filter(|_| is_text || is_aws_events && plan.originals.is_some());

    // Without `codings`, the body stays as it is encoded, and can be scanned but not rewritten.
    let originals = plan
        .originals
        .filter(|_| codings.is_some() && (is_events || is_json || is_aws_events));
    let codings = codings.filter(|_| originals.is_some() || plan.judge.is_some());
    let decodes = codings.as_ref().is_some_and(|codings| !codings.is_empty());
    let may_replace = plan.length == Length::Free && plan.judge.is_some() && codings.is_some();
    let resizes = decodes || originals.is_some() || may_replace;
    let length = if resizes { Length::Free } else { Length::Fixed };

    let mut stages = Vec::new();

    if let Some(codings) = codings.as_ref().filter(|_| decodes) {
        stages.push(Stages::decoding(codings));
    }
    match plan.judge {
        Some(judge) if is_events && codings.is_some() => {
            stages.push(EventStream::filter(
                ServerSent::default(),
                ScanEvents {
                    scan_context: ScanContext::new(inspector, judge),
                    length,
                },
                plan.joins_deltas,
            ));
        }
        Some(judge) => {
            let head = if decodes {
                head.content_encoding(b"")
            } else {
                *head
            };
            stages.push(Gated::start(
                inspector,
                &head,
                Place::body(length).shallow(),
                judge,
            ));
        }
        None => {}
    }
    if let Some(originals) = originals {
        let restore = RestoreEvents(originals.clone());
        stages.push(if is_events {
            EventStream::filter(ServerSent::default(), restore, true)
        } else if is_aws_events {
            EventStream::filter(AwsEvents::default(), restore, true)
        } else {
            EventStream::filter(Documents::new(originals), restore, true)
        });
    }
    Response {
        filter: Stages::chain(stages),
        decodes,
        resizes,
    }
}
