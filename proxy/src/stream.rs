//! Connections: a client's is counted while it is open, and can take back bytes read too early.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use egressd_policy::Claim;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::limits;
use crate::progress::{Direction, Progress};
use crate::site::{SiteState, Stage};
use crate::tls::ClientCertificate;

/// Enough for the first request or ClientHello of nearly every client, in one read.
const READ_AHEAD_BYTES: usize = 2048;

/// Any byte stream.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// A socket, which can be spliced, or anything on top of one.
pub(crate) enum Transport {
    Tcp(TcpStream),
    Other(Box<dyn Stream>),
}

/// Counts a client connection as open until it is dropped.
pub(crate) struct Presence {
    site: Arc<SiteState>,
    _keeps_site_draining: watch::Receiver<Stage>,
}

impl Presence {
    pub(crate) fn new(site: Arc<SiteState>) -> Self {
        site.shared.metrics.open_connections.inc();
        Self {
            _keeps_site_draining: site.stage.subscribe(),
            site,
        }
    }

    pub(crate) fn site(&self) -> &SiteState {
        &self.site
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.site.shared.metrics.open_connections.dec();
    }
}

/// What is known of a client connection.
pub(crate) struct Peer {
    pub(crate) site: Arc<SiteState>,
    pub(crate) progress: Progress,
    /// What the connection itself shows; a request may add a token.
    pub(crate) claim: Claim,
    pub(crate) certificate: Option<Box<ClientCertificate>>,
    /// Whether it can be asked for a token.
    pub(crate) knows_of_proxy: bool,
    _presence: Presence,
}

impl Peer {
    pub(crate) fn new(
        presence: Presence,
        source: SocketAddr,
        certificate: Option<ClientCertificate>,
        knows_of_proxy: bool,
    ) -> Arc<Self> {
        let mut claim = Claim::default();
        claim.source = Some(source.ip());
        claim.certificate_names = certificate
            .as_ref()
            .map(ClientCertificate::names)
            .unwrap_or_default();
        Arc::new(Self {
            site: presence.site.clone(),
            progress: Progress::new(limits::TUNNEL_IDLE),
            claim,
            certificate: certificate.map(Box::new),
            knows_of_proxy,
            _presence: presence,
        })
    }
}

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

    /// A reset reads as a failure, where a close would read as the end of an answer. Inside TLS,
    /// the lack of a closing alert says the same.
    pub(crate) fn reset(self) {
        if let Transport::Tcp(socket) = &self.inner {
            let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
        }
    }

    fn count_written(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(length)) = written {
            self.peer.progress.add(Direction::Down, length);
        }
        written
    }
}

/// Adds to `ahead` what can be read next, and returns how much that is. It holds no buffer while
/// it waits, and loses nothing if cancelled.
pub(crate) async fn read_ahead(
    from: &mut (impl AsyncRead + Unpin),
    ahead: &mut Bytes,
) -> io::Result<usize> {
    std::future::poll_fn(|cx| {
        let mut chunk = [0; READ_AHEAD_BYTES];
        let length = std::task::ready!(std::pin::pin!(from.read(&mut chunk)).poll(cx))?;
        let mut bytes = Vec::from(std::mem::take(ahead));
        bytes.extend_from_slice(&chunk[..length]);
        *ahead = bytes.into();
        Poll::Ready(Ok(length))
    })
    .await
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
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

impl Transport {
    fn stream(self: Pin<&mut Self>) -> Pin<&mut dyn Stream> {
        Pin::new(match self.get_mut() {
            Self::Tcp(socket) => socket,
            Self::Other(stream) => &mut **stream,
        })
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(cx, out)
    }
}

impl AsyncWrite for Transport {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}
