//! A body on its way through the proxy: streamed, filtered, counted, and ended if its flow must end.

mod buffers;
mod check;
mod filter_driver;
mod tap;

use std::collections::VecDeque;
use std::error::Error as _;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use egressd_payload::{Filter, Step, metered};
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};

pub(crate) use buffers::read_ahead;
pub(crate) use check::{BodyReader, Check};
pub(crate) use filter_driver::{FilterDriver, run_heavy};
pub(crate) use tap::{Tap, Tapped};

use self::buffers::Buffers;
use crate::budget::{BodyMeter, Resource};
use crate::flow::Flow;
use crate::net::pool::{Lease, SentBody};
use crate::peer::Ending;
use crate::progress::Direction;
use crate::rejection::{Cause, Rejection};
use crate::{fields, limits};

type Polled = Poll<Option<Result<Frame<Bytes>, Rejection>>>;
type CheckTrailers = Box<dyn FnOnce(&mut HeaderMap) -> Result<(), Rejection> + Send>;
type Checking = BoxFuture<'static, Result<(Box<Check>, Bytes), Rejection>>;
type Watcher = Box<dyn FnMut(&Bytes) -> Result<(), Rejection> + Send>;

/// What a piece that was read ahead is charged beside its bytes.
const PIECE_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct ProxyBody {
    whole: Bytes,
    streaming: Option<Box<Streaming>>,
}

struct Streaming {
    source: Incoming,
    buffers: Buffers,
    /// Frames that were read ahead.
    early: VecDeque<Frame<Bytes>>,
    filtering: Option<Filtering>,
    watchers: Vec<Watcher>,
    check: Option<Box<Check>>,
    /// The check of one piece that is in progress. It returns the check and the piece when it is done.
    checking: Option<Checking>,
    tap: Option<Tap>,
    flow: Arc<Flow>,
    direction: Direction,
    /// Created at the first wait, so the body of a small message never needs it.
    deadline: Option<BoxFuture<'static, Rejection>>,
    /// The upstream connection, which goes back to its pool when the body is done.
    lease: Option<Lease>,
    /// For a response that ends when its origin closes TLS, how the origin did that.
    ending: Option<Ending>,
    /// Whether the client's connection is to end in the same way.
    passes_ending_on: bool,
}

struct Filtering {
    driver: FilterDriver,
    check_trailers: Option<CheckTrailers>,
    /// The trailers, which are held until the filter has output all the data.
    trailers: Option<HeaderMap>,
}

impl ProxyBody {
    pub(crate) fn whole(bytes: Bytes) -> Self {
        Self {
            whole: bytes,
            streaming: None,
        }
    }

    pub(crate) fn new(source: Incoming, flow: Arc<Flow>, direction: Direction) -> Self {
        if source.is_end_stream() && direction == Direction::Up {
            return Self::default();
        }
        let streaming = Streaming {
            buffers: Buffers::new(flow.route.peer.holder(), &source),
            source,
            early: VecDeque::new(),
            filtering: None,
            watchers: Vec::new(),
            check: None,
            checking: None,
            tap: None,
            flow,
            direction,
            deadline: None,
            lease: None,
            ending: None,
            passes_ending_on: false,
        };
        Self {
            whole: Bytes::new(),
            streaming: Some(Box::new(streaming)),
        }
    }

    fn change(mut self, change: impl FnOnce(&mut Streaming)) -> Self {
        self.streaming.as_deref_mut().map(change);
        self
    }

    pub(crate) fn holding(self, lease: Lease) -> Self {
        self.change(|streaming| streaming.lease = Some(lease))
    }

    /// Marks a response that lasts until its origin closes TLS. Many servers send no closing alert, and
    /// clients differ on whether that is an error. With `passes_on`, the client's connection ends in the
    /// same way, so the client decides.
    pub(crate) fn ending_with_connection(self, passes_on: bool) -> Self {
        self.change(|streaming| {
            (streaming.ending, streaming.passes_ending_on) = (Some(Ending::Clean), passes_on);
            if passes_on {
                *streaming.flow.route.peer.ending.lock() = Ending::Reset;
            }
        })
    }

    pub(crate) fn tapped(self, tap: Option<Tap>) -> Self {
        self.change(|streaming| streaming.tap = tap)
    }

    pub(crate) fn through(self, filter: Box<dyn Filter>, check_trailers: CheckTrailers) -> Self {
        self.then(filter).change(|streaming| {
            if let Some(filtering) = &mut streaming.filtering {
                filtering.check_trailers = Some(check_trailers);
            }
        })
    }

    /// Adds a filter after those that the body has. It must not have begun to flow.
    pub(crate) fn then(self, filter: Box<dyn Filter>) -> Self {
        self.change(|streaming| {
            let (driver, check_trailers) = match streaming.filtering.take() {
                Some(earlier) => (earlier.driver.then(filter), earlier.check_trailers),
                None => (FilterDriver::new(filter, &streaming.flow), None),
            };
            streaming.filtering = Some(Filtering {
                driver,
                check_trailers,
                trailers: None,
            });
        })
    }

    /// Adds a filter that rewrites a response, behind the `decoder` of its Content-Encoding.
    pub(crate) fn rewritten(
        self,
        headers: &mut HeaderMap,
        decoder: Option<Box<dyn Filter>>,
        filter: impl Filter,
    ) -> Self {
        fields::mark_decoded(headers);
        decoder
            .into_iter()
            .fold(self, Self::then)
            .then(Box::new(filter))
    }

    /// Shows `watcher` a complete body now, or a streaming body piece by piece, before any filter runs.
    pub(crate) fn watched(
        mut self,
        mut watcher: impl FnMut(&Bytes) -> Result<(), Rejection> + Send + 'static,
    ) -> Result<Self, Rejection> {
        match &mut self.streaming {
            Some(streaming) => {
                let meter = BodyMeter::new(streaming.flow.route.peer.holder());
                let watch = move |data: &Bytes| metered(meter.clone(), || watcher(data));
                streaming.watchers.push(Box::new(watch));
            }
            None => watcher(&self.whole)?,
        }
        Ok(self)
    }

    /// Runs `check` on a complete body now, or on each piece of a streaming body before it is sent.
    pub(crate) async fn checked(mut self, mut check: Check) -> Result<Self, Rejection> {
        match &mut self.streaming {
            Some(streaming) => streaming.check = Some(Box::new(check)),
            None => check.pass(self.whole.clone()).await?,
        }
        Ok(self)
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.streaming.is_none()
    }

    /// Reads one more piece from the client, which is still sent in its turn. None at the end.
    pub(crate) async fn read_ahead(&mut self) -> Result<Option<Bytes>, Rejection> {
        let Some(streaming) = &mut self.streaming else {
            return Ok(None);
        };
        let frame = std::future::poll_fn(|cx| streaming.poll_source(cx)).await;
        let frame = frame.transpose()?;
        let data = frame.as_ref().and_then(Frame::data_ref).cloned();
        frame.map(|frame| streaming.keep_early(frame)).transpose()?;
        Ok(data)
    }

    /// Fails if a client that was kept waiting has left. Its close shows only behind all that it sent.
    pub(crate) async fn read_ahead_for_close(&mut self) -> Result<(), Rejection> {
        let Some(streaming) = &mut self.streaming else {
            return Ok(());
        };
        let (most, pause) = limits::HELD_READ_AHEAD;
        let mut read = 0;
        while read < most && !streaming.source.is_end_stream() {
            let next = std::future::poll_fn(|cx| streaming.poll_source(cx));
            let Ok(Some(frame)) = tokio::time::timeout(pause, next).await else {
                break;
            };
            streaming.flow.route.peer.ensure_waiting()?;
            let frame = frame?;
            read += frame.data_ref().map_or(0, Bytes::len);
            streaming.keep_early(frame)?;
        }
        Ok(())
    }

    /// Reads ahead, and returns the whole body if it ends within `most` bytes, has no trailers,
    /// fits its client's share of memory, and, if its length is unknown, never pauses.
    /// Otherwise what was read is sent first.
    pub(crate) async fn gather(&mut self, most: usize) -> Result<Option<Bytes>, Rejection> {
        let Some(streaming) = &mut self.streaming else {
            return Ok(Some(self.whole.clone()));
        };
        let is_open_ended = streaming.source.size_hint().exact().is_none();
        let (mut first, mut joined) = (Bytes::new(), Vec::new());
        let mut charge = streaming.flow.route.peer.holder().nothing(Resource::Memory);
        let is_whole = loop {
            if streaming.early.is_empty() && streaming.source.is_end_stream() {
                break true;
            }
            let next = std::future::poll_fn(|cx| streaming.poll_next(cx));
            let next = if is_open_ended {
                tokio::time::timeout(limits::GATHER_PAUSE, next).await
            } else {
                Ok(next.await)
            };
            let Ok(next) = next else { break false };
            match next.transpose()?.map(Frame::into_data) {
                None => break true,
                Some(Ok(data)) if first.is_empty() && joined.is_empty() => first = data,
                Some(Ok(data)) => {
                    // Growing would copy it again and again. Pages count only once they are written.
                    if joined.is_empty() && !is_open_ended {
                        joined.reserve_exact(most.min(limits::LIGHT_BYTES));
                    }
                    joined.extend_from_slice(&std::mem::take(&mut first));
                    joined.extend_from_slice(&data);
                }
                Some(Err(trailers)) => {
                    streaming.early.push_back(trailers);
                    break false;
                }
            }
            let length = first.len() + joined.len();
            if length > most
                || length > limits::UNBUDGETED_BYTES && charge.try_resize(length).is_err()
            {
                charge.resize(length);
                break false;
            }
        };
        let read = charge.attach(if joined.is_empty() {
            first
        } else {
            joined.into()
        });
        if !is_whole && !read.is_empty() {
            streaming.early.push_front(Frame::data(read.clone()));
        }
        Ok(is_whole.then_some(read))
    }

    pub(crate) fn into_sent(mut self) -> SentBody {
        match self.streaming {
            None => Either::Left(Full::new(std::mem::take(&mut self.whole))),
            Some(_) => Either::Right(Box::pin(self)),
        }
    }
}

impl Drop for ProxyBody {
    fn drop(&mut self) {
        if let Some(streaming) = self.streaming.take()
            && let Some(tap) = streaming.tap
        {
            tap.hand_back(streaming.source);
        }
    }
}

impl Streaming {
    /// Queues a frame that was read ahead, if its client's share of memory has room for it.
    fn keep_early(&mut self, frame: Frame<Bytes>) -> Result<(), Rejection> {
        let mut charge = self.flow.route.peer.holder().nothing(Resource::Memory);
        charge.try_resize(frame.data_ref().map_or(0, Bytes::len) + PIECE_BYTES)?;
        (self.early).push_back(frame.map_data(|data| charge.attach(data)));
        Ok(())
    }

    fn poll_checked(&mut self, cx: &mut Context) -> Polled {
        loop {
            if let Some(checking) = &mut self.checking {
                let checked = ready!(checking.as_mut().poll(cx));
                self.checking = None;
                let (check, data) = checked?;
                self.check = Some(check);
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
            let frame = ready!(self.poll_filtered(cx)).transpose()?;
            let data = frame.as_ref().and_then(Frame::data_ref);
            let Some(mut check) = self.check.take_if(|_| data.is_some()) else {
                return Poll::Ready(frame.map(Ok));
            };
            let data = data.cloned().unwrap_or_default();
            self.checking = Some(Box::pin(async move {
                check.pass(data.clone()).await.map(|()| (check, data))
            }));
        }
    }

    /// Whether the rest of the body is neither filtered nor being checked.
    fn is_untouched(&self) -> bool {
        self.filtering.is_none() && self.checking.is_none()
    }

    fn poll_filtered(&mut self, cx: &mut Context) -> Polled {
        loop {
            let Some(filtering) = &mut self.filtering else {
                return self.poll_unfiltered(cx);
            };
            match ready!(filtering.driver.poll_step(cx, self.direction))? {
                Step::Data(data) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                Step::Done => {
                    return Poll::Ready(filtering.trailers.take().map(Frame::trailers).map(Ok));
                }
                Step::NeedInput | Step::Heavy => {}
            }
            let input = ready!(self.poll_unfiltered(cx)).transpose()?;
            if let Some(filtering) = &mut self.filtering {
                filtering.take_in(input)?;
            }
        }
    }

    fn poll_unfiltered(&mut self, cx: &mut Context) -> Polled {
        let polled = self.poll_next(cx);
        if let Poll::Ready(Some(Ok(frame))) = &polled
            && let Some(data) = frame.data_ref()
        {
            self.watchers.iter_mut().try_for_each(|watch| watch(data))?;
        }
        polled
    }

    fn poll_next(&mut self, cx: &mut Context) -> Polled {
        match self.early.pop_front() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => self.poll_source(cx),
        }
    }

    fn poll_source(&mut self, cx: &mut Context) -> Polled {
        let polled = Pin::new(&mut self.source).poll_frame(cx);
        if polled.is_pending() {
            self.buffers.waiting(self.tap.as_ref().map_or(0, Tap::kept));
            if self.deadline.is_none() {
                self.deadline = Some(self.new_deadline());
            }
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
            if let Some((tap, data)) = self.tap.as_mut().zip(frame.data_ref()) {
                tap.see(data);
            }
            let length = frame.data_ref().map_or(0, Bytes::len);
            (self.buffers).passed(length, &self.source, self.tap.as_ref().map_or(0, Tap::kept));
            self.flow.carry(self.direction, length)?;
            if self.direction == Direction::Up {
                self.deadline = None;
            }
        }
        let is_over = matches!(polled, Poll::Ready(None)) || self.source.is_end_stream();
        if is_over && self.direction == Direction::Up {
            // A client's close may show only once all that it sent has been read.
            self.flow.route.peer.ensure_waiting()?;
        }
        if let (Some(ending), Poll::Ready(Some(Err(error)))) = (&mut self.ending, &polled)
            && lacks_closing_alert(error)
        {
            *ending = Ending::Bare;
            return Poll::Ready(None);
        }
        polled.map_err(|error| match self.direction {
            Direction::Up => Rejection::bad_request(format_args!("its body broke off: {error}")),
            Direction::Down => Rejection::new(
                Cause::Terminated,
                format_args!("the response broke off: {error}"),
            ),
        })
    }

    fn new_deadline(&self) -> BoxFuture<'static, Rejection> {
        let flow = self.flow.clone();
        // A body with no stated length may be a stream whose next message is far off.
        let is_paced = self.direction == Direction::Up && self.source.size_hint().exact().is_some();
        // An upload may outlast its response, so it too must end with its flow.
        Box::pin(async move {
            tokio::select! {
                end = flow.must_end() => end,
                () = tokio::time::sleep(limits::BODY_PAUSE), if is_paced => {
                    Rejection::new(Cause::SlowRequest, "its body came too slowly")
                }
            }
        })
    }
}

fn lacks_closing_alert(error: &hyper::Error) -> bool {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Filtering {
    fn take_in(&mut self, input: Option<Frame<Bytes>>) -> Result<(), Rejection> {
        match input.map(Frame::into_data) {
            Some(Ok(data)) => self.driver.feed(Some(data)),
            end => {
                self.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                if let Some((trailers, check)) =
                    self.trailers.as_mut().zip(self.check_trailers.take())
                {
                    check(trailers)?;
                }
                self.driver.feed(None);
            }
        }
        Ok(())
    }
}

impl Body for ProxyBody {
    type Data = Bytes;
    type Error = Rejection;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled {
        match &mut self.streaming {
            Some(streaming) => {
                let polled = streaming.poll_checked(cx);
                if let (Poll::Ready(None), Some(ending)) = (&polled, streaming.ending)
                    && streaming.passes_ending_on
                {
                    *streaming.flow.route.peer.ending.lock() = ending;
                }
                polled.map_err(|rejection| streaming.flow.reject(rejection))
            }
            None => Poll::Ready(
                (!self.whole.is_empty()).then(|| Ok(Frame::data(std::mem::take(&mut self.whole)))),
            ),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.streaming
            .as_ref()
            .map_or(self.whole.is_empty(), |streaming| {
                streaming.is_untouched()
                    && streaming.early.is_empty()
                    && streaming.source.is_end_stream()
            })
    }

    /// Once a body is filtered, only its Content-Length header says how long it is.
    fn size_hint(&self) -> SizeHint {
        match &self.streaming {
            None => SizeHint::with_exact(self.whole.len() as u64),
            Some(streaming) if streaming.is_untouched() => {
                let early = streaming.early.iter().filter_map(Frame::data_ref);
                let early = early.map(|data| data.len() as u64).sum::<u64>();
                let exact = streaming.source.size_hint().exact();
                exact.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(early + rest))
            }
            Some(_) => SizeHint::default(),
        }
    }
}
