//! The entry points.

use egressd_dlp::Engine;

use crate::filter::Stage;
use crate::gate::{Gated, ScanContext};
use crate::read::Place;
use crate::websocket::WebSocket;
use crate::{DiskBudget, Filter, Head, Judge, Length, Response, ResponsePlan, Sender};

/// Checks bodies against one engine's rules. Making and cloning one is cheap.
#[derive(Debug, Clone)]
pub struct BodyScanner {
    pub(crate) engine: Engine,
    pub(crate) disk: DiskBudget,
}

impl BodyScanner {
    /// Every scanner of a process should be given a clone of the same `disk`.
    pub fn new(engine: Engine, disk: DiskBudget) -> Self {
        Self { engine, disk }
    }

    /// The same scanner with other rules.
    pub fn with_engine(&self, engine: Engine) -> Self {
        Self {
            engine,
            ..self.clone()
        }
    }

    /// Starts on a request body that is large or open-ended. Its encoding is never changed.
    pub fn request(
        &self,
        head: &Head<'_>,
        length: Length,
        judge: Box<dyn Judge>,
    ) -> Box<dyn Filter> {
        Gated::start(self, head, Place::body(length), judge)
    }

    /// Starts on a response body.
    pub fn response(&self, head: &Head<'_>, plan: ResponsePlan) -> Response {
        crate::reply::start(self, head, plan)
    }

    /// Starts on the frames that one side of a WebSocket sends. No extension may be in use.
    /// When the filter stops, what it has output ends with a whole frame.
    pub fn websocket(&self, sender: Sender, judge: Box<dyn Judge>) -> Box<dyn Filter> {
        WebSocket::new(sender, ScanContext::new(self, judge)).boxed()
    }
}
