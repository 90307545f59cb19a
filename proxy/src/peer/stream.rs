//! A client's stream, which can take back bytes that were read too early.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::{Ending, Peer};
use crate::limits;
use crate::net::Transport;
use crate::progress::Direction;

/// A client's stream, which first yields the bytes that were read ahead.
pub(crate) struct ClientStream {
    pub(crate) ahead: Bytes,
    pub(crate) inner: Transport,
    pub(crate) peer: Arc<Peer>,
}

impl ClientStream {
    pub(crate) fn new(inner: Transport, peer: Arc<Peer>) -> Self {
        Self {
            ahead: Bytes::new(),
            inner,
            peer,
        }
    }

    /// Hands back bytes that were read too early.
    pub(crate) fn unread(&mut self, bytes: &[u8]) {
        self.ahead = [bytes, &self.ahead].concat().into();
    }

    /// Sends a last answer. Closing with input unread would reset the connection and lose it.
    pub(crate) async fn dismiss(&mut self, answer: &[u8]) {
        let farewell = async {
            self.write_all(answer).await?;
            // hyper may have done this already.
            let _ = self.shutdown().await;
            tokio::io::copy(self, &mut tokio::io::sink()).await
        };
        let _ = Box::pin(tokio::time::timeout(limits::LINGER, farewell)).await;
    }

    /// Makes the connection end in a reset. A client reads that as a failure, whereas a normal close would
    /// read as the end of a response.
    pub(crate) fn reset(self) {
        *self.peer.ending.lock() = Ending::Reset;
    }

    fn count_written(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(length)) = written {
            self.peer.progress.add(Direction::Down, length);
        }
        written
    }
}

/// Inside TLS, this also runs for the underlying stream, which owns the socket.
impl Drop for ClientStream {
    fn drop(&mut self) {
        if let Transport::Tcp(socket) = &self.inner
            && *self.peer.ending.lock() == Ending::Reset
        {
            let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            let before = out.filled().len();
            std::task::ready!(Pin::new(&mut self.inner).poll_read(cx, out))?;
            self.peer
                .progress
                .add(Direction::Up, out.filled().len() - before);
            return Poll::Ready(Ok(()));
        }
        let length = self.ahead.len().min(out.remaining());
        out.put_slice(&self.ahead[..length]);
        self.ahead.advance(length);
        if self.ahead.is_empty() {
            // An empty slice would still keep its buffer alive.
            self.ahead = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.inner).poll_write(cx, bytes);
        self.count_written(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.inner).poll_write_vectored(cx, slices);
        self.count_written(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let ending = *self.peer.ending.lock();
        match ending {
            Ending::Clean => Pin::new(&mut self.inner).poll_shutdown(cx),
            Ending::Bare | Ending::Reset => Pin::new(&mut self.inner).poll_flush(cx),
        }
    }
}
