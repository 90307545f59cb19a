//! A body on its way through the proxy: streamed, counted, and ended if its visit has to end.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::pool::Lease;
use crate::limits;
use crate::progress::Direction;
use crate::rejection::{Cause, Rejection};
use crate::visit::Visit;

#[derive(Default)]
pub(crate) struct Carried {
    /// Sent before anything from the flow.
    ready: Bytes,
    flow: Option<Flow>,
}

struct Flow {
    source: Incoming,
    visit: Arc<Visit>,
    direction: Direction,
    /// Made at the first wait, which the body of a small message never comes to.
    deadline: Option<BoxFuture<'static, Rejection>>,
    /// The upstream connection, which goes back to its pool when the body is done.
    lease: Option<Lease>,
}

impl Carried {
    pub(super) fn new(source: Incoming, visit: Arc<Visit>, direction: Direction) -> Self {
        Self {
            ready: Bytes::new(),
            flow: Some(Flow {
                source,
                visit,
                direction,
                deadline: None,
                lease: None,
            }),
        }
    }

    pub(super) fn holding(mut self, lease: Lease) -> Self {
        if let Some(flow) = &mut self.flow {
            flow.lease = Some(lease);
        }
        self
    }

    /// A second copy, if the whole body is at hand.
    pub(super) fn replica(&self) -> Option<Self> {
        let is_whole = self
            .flow
            .as_ref()
            .is_none_or(|flow| flow.source.is_end_stream());
        is_whole.then(|| Self {
            ready: self.ready.clone(),
            flow: None,
        })
    }
}

impl From<String> for Carried {
    fn from(text: String) -> Self {
        Self {
            ready: text.into(),
            flow: None,
        }
    }
}

impl Flow {
    fn poll_frame(&mut self, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Rejection>>> {
        let polled = Pin::new(&mut self.source).poll_frame(cx);
        if polled.is_pending() && self.deadline.is_none() {
            self.deadline = Some(self.new_deadline());
        }
        if let Some(Poll::Ready(rejection)) = self
            .deadline
            .as_mut()
            .map(|deadline| deadline.as_mut().poll(cx))
        {
            self.deadline = None;
            return Poll::Ready(Some(Err(rejection)));
        }
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            self.visit
                .carried(self.direction, frame.data_ref().map_or(0, Bytes::len));
            if self.direction == Direction::Up {
                self.deadline = None;
            }
        }
        polled.map_err(|error| {
            self.visit.reject(match self.direction {
                Direction::Up => {
                    Rejection::bad_request(format_args!("its body broke off: {error}"))
                }
                Direction::Down => Rejection::new(
                    Cause::Terminated,
                    format_args!("the response broke off: {error}"),
                ),
            })
        })
    }

    fn new_deadline(&self) -> BoxFuture<'static, Rejection> {
        let visit = self.visit.clone();
        // A body with no stated length may be a stream whose next message is far off.
        if self.direction == Direction::Down || self.source.size_hint().exact().is_none() {
            return Box::pin(async move { visit.overstayed().await });
        }
        Box::pin(async move {
            tokio::time::sleep(limits::BODY_PAUSE).await;
            visit.reject(Rejection::new(
                Cause::SlowRequest,
                "its body came too slowly",
            ))
        })
    }
}

impl Body for Carried {
    type Data = Bytes;
    type Error = Rejection;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Rejection>>> {
        if !self.ready.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.ready)))));
        }
        self.flow
            .as_mut()
            .map_or(Poll::Ready(None), |flow| flow.poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty()
            && self
                .flow
                .as_ref()
                .is_none_or(|flow| flow.source.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self
            .flow
            .as_ref()
            .map_or(Some(0), |flow| flow.source.size_hint().exact());
        rest.map_or_else(SizeHint::default, |rest| {
            SizeHint::with_exact(rest + self.ready.len() as u64)
        })
    }
}
