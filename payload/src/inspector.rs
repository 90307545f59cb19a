//! The entry points.

use egressd_dlp::Engine;

use crate::filter::Fused;
use crate::gate::{Court, Gate, Gated};
use crate::read::{Context, Place, Reader, Tally, Text};
use crate::{Cause, DiskBudget, Filter, Head, Judge, Length, Response, ResponsePlan, Sender, Stop};

/// Checks bodies against one engine's rules. Making and cloning one is cheap.
#[derive(Debug, Clone)]
pub struct Inspector {
    pub(crate) engine: Engine,
    pub(crate) disk: DiskBudget,
}

impl Inspector {
    /// Every inspector of a process should be given a clone of the same `disk`.
    pub fn new(engine: Engine, disk: DiskBudget) -> Self {
        Self { engine, disk }
    }

    /// Whether [`whole_request`](Self::whole_request) may decompress, and so belongs on a blocking thread.
    pub fn is_heavy(&self, head: &Head<'_>, _body: &[u8]) -> bool {
        head.codings().next().is_some()
    }

    /// Checks a request body that is all in memory. Returns `None` if it goes on unchanged, or else
    /// the body to send, in the same Content-Encoding and perhaps of another length.
    pub fn whole_request(
        &self,
        head: &Head<'_>,
        body: &[u8],
        judge: &mut dyn Judge,
    ) -> Result<Option<Vec<u8>>, Stop> {
        let mut cx = Context {
            inspector: self,
            judge,
            tally: &mut Tally::default(),
        };
        self.reader(head, Length::Free)?.read_all(body, &mut cx)?;
        Ok(cx.tally.apply(body))
    }

    /// Starts on a request body that is large or open-ended. Its encoding is never changed.
    pub fn request(
        &self,
        head: &Head<'_>,
        length: Length,
        judge: Box<dyn Judge>,
    ) -> Box<dyn Filter> {
        Fused::boxed(self.reader(head, length).map(|reader| Gated {
            gate: Gate::new(reader),
            court: Court::new(self, judge),
        }))
    }

    /// Starts on a response body.
    pub fn response(&self, head: &Head<'_>, plan: ResponsePlan) -> Response {
        crate::reply::start(self, head, plan)
    }

    /// Starts on the frames that one side of a WebSocket sends. No extension may be in use.
    /// When the filter stops, what it has output ends with a whole frame.
    pub fn websocket(&self, _sender: Sender, _judge: Box<dyn Judge>) -> Box<dyn Filter> {
        Fused::<Gated>::boxed(Err(Cause::Unsupported("a WebSocket").into()))
    }

    fn reader(&self, head: &Head<'_>, length: Length) -> Result<Box<dyn Reader>, Stop> {
        match head.codings().next() {
            Some(_) => Err(Cause::UnknownEncoding.into()),
            None => Ok(Box::new(Text::new(&self.engine, Place::body(length)))),
        }
    }
}
