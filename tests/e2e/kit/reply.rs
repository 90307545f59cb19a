//! What a mock origin answers: a whole body, or one that a closure sends piece by piece.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame};
use tokio::sync::mpsc;

#[must_use]
pub(crate) struct Reply(pub(super) Response<BoxBody<Bytes, Infallible>>);

impl Reply {
    /// 200, with a Content-Length and no other header.
    pub(crate) fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self(Response::new(Full::from(body.into()).boxed()))
    }

    /// 200, with a body of unknown length that `produce` sends from a thread of its own.
    pub(crate) fn stream(produce: impl FnOnce(&Sink) + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        std::thread::spawn(move || produce(&Sink(sender)));
        Self(Response::new(Frames(receiver).boxed()))
    }

    pub(crate) fn status(mut self, code: u16) -> Self {
        *self.0.status_mut() = code.try_into().unwrap();
        self
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        append(self.0.headers_mut(), name, value);
        self
    }
}

/// Takes the pieces of a streamed body.
pub(crate) struct Sink(mpsc::Sender<Frame<Bytes>>);

impl Sink {
    /// Waits for room, and gives false once the client has gone.
    pub(crate) fn send(&self, piece: impl Into<Vec<u8>>) -> bool {
        let frame = Frame::data(piece.into().into());
        self.0.blocking_send(frame).is_ok()
    }

    /// On HTTP/1.1 these need a `Trailer` header on the reply and `TE: trailers` on the request.
    pub(crate) fn trailers(&self, trailers: &[(&str, &str)]) {
        let mut map = HeaderMap::new();
        for (name, value) in trailers {
            append(&mut map, name, value);
        }
        let _ = self.0.blocking_send(Frame::trailers(map));
    }
}

fn append(map: &mut HeaderMap, name: &str, value: &str) {
    map.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
}

struct Frames(mpsc::Receiver<Frame<Bytes>>);

impl Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|frame| frame.map(Ok))
    }
}
