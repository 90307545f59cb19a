//! A client's connection: counted while it is open, and able to take back bytes read too early.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::limits;
use crate::progress::{Direction, Progress};
use crate::site::{SiteState, Stage};

/// Any byte stream.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

pub(crate) type ClientStream = Replay<TcpStream>;

/// What is known of a client connection. It counts as open until this is dropped.
pub(crate) struct Peer {
    pub(crate) site: Arc<SiteState>,
    pub(crate) progress: Progress,
    _keeps_site_draining: watch::Receiver<Stage>,
}

impl Peer {
    pub(crate) fn new(site: Arc<SiteState>) -> Arc<Self> {
        site.shared.metrics.open_connections.inc();
        let progress = Progress::new(limits::TUNNEL_IDLE);
        Arc::new(Self {
            _keeps_site_draining: site.stage.subscribe(),
            progress,
            site,
        })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.site.shared.metrics.open_connections.dec();
    }
}

/// A client's stream, which first yields the bytes that were handed back to it.
pub(crate) struct Replay<S> {
    pub(crate) unread: Bytes,
    pub(crate) inner: S,
    pub(crate) peer: Arc<Peer>,
}

impl<S: Stream> Replay<S> {
    pub(crate) fn new(inner: S, peer: Arc<Peer>) -> Self {
        Self {
            unread: Bytes::new(),
            inner,
            peer,
        }
    }

    pub(crate) fn unread(&mut self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        if !bytes.is_empty() {
            self.unread = if self.unread.is_empty() {
                bytes
            } else {
                [bytes, self.unread.clone()].concat().into()
            };
        }
    }

    /// Sends a last answer. Closing with input unread would reset the connection and lose it.
    pub(crate) async fn dismiss(&mut self, answer: &[u8]) {
        let farewell = async {
            self.write_all(answer).await?;
            self.shutdown().await?;
            let mut discarded = vec![0; limits::COPY_BYTES];
            while self.read(&mut discarded).await? > 0 {}
            io::Result::Ok(())
        };
        let _ = tokio::time::timeout(limits::LINGER, farewell).await;
    }

    fn count_written(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(length)) = written {
            self.peer.progress.add(Direction::Down, length);
        }
        written
    }
}

impl<S: Stream> AsyncRead for Replay<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let before = out.filled().len();
            std::task::ready!(Pin::new(&mut self.inner).poll_read(cx, out))?;
            self.peer
                .progress
                .add(Direction::Up, out.filled().len() - before);
            return Poll::Ready(Ok(()));
        }
        let length = self.unread.len().min(out.remaining());
        out.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        if self.unread.is_empty() {
            // An empty slice would still keep its buffer alive.
            self.unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Stream> AsyncWrite for Replay<S> {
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
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
