//! Responses: scanning them, and putting secrets back in place of their placeholders.

pub(crate) mod placeholder;

use std::sync::Arc;

use crate::filter::Fused;
use crate::gate::Gated;
use crate::{Cause, Filter, Head, Inspector, Judge, Length, Originals};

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

pub(crate) fn start(inspector: &Inspector, head: &Head<'_>, plan: ResponsePlan) -> Response {
    let filter = match (plan.judge, plan.originals) {
        (Some(judge), None) => inspector.request(head, plan.length, judge),
        _ => Fused::<Gated>::boxed(Err(
            Cause::Unsupported("a response with placeholders").into()
        )),
    };
    Response {
        filter,
        decodes: false,
        resizes: plan.length == Length::Free,
    }
}
