//! Moves a tunnel's bytes. Small messages go through one buffer for each thread, and bulk through
//! a borrowed pipe, so an idle tunnel holds neither.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::flow::Flow;
use crate::inspection;
use crate::limits;
use crate::net::{Pipe, Stream};
use crate::progress::Direction;

/// From this size on, a splice costs less than a copy.
const BULK_BYTES: usize = 16 << 10;

thread_local! {
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; limits::COPY_BYTES].into());
}

enum Step {
    /// How many bytes were read, and those of them that the receiver has not taken yet.
    Moved(usize, Vec<u8>),
    Over(End),
}

enum End {
    Closed,
    /// The receiver is gone, but what it sent before is still to be delivered the other way.
    Unwanted,
}

/// Relays one direction between two sockets until its sender closes. Fails if the sender does,
/// and when the tunnel is over.
pub(crate) async fn pump(
    from: &mut ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    flow: &Flow,
    direction: Direction,
) -> io::Result<()> {
    let mut is_bulk = false;
    loop {
        poll_fn(|cx| from.as_ref().poll_read_ready(cx)).await?;
        let pipe = is_bulk
            .then(|| flow.context.shared().pipes.borrow())
            .flatten();
        let step = match pipe {
            Some(pipe) => {
                Box::pin(splice_burst(
                    from.as_ref(),
                    to.as_ref(),
                    pipe,
                    flow,
                    direction,
                ))
                .await?
            }
            None => poll_fn(|cx| copy_once(cx, from, to, flow, direction)).await?,
        };
        is_bulk = matches!(step, Step::Moved(BULK_BYTES.., _));
        if let Some(end) = finish(step, to, flow).await {
            return Box::pin(wind_down(end, from, flow)).await;
        }
    }
}

/// Relays one direction between streams that cannot be spliced.
pub(crate) async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    flow: &Flow,
    direction: Direction,
) -> io::Result<()> {
    loop {
        let step = poll_fn(|cx| copy_once(cx, &mut from, &mut to, flow, direction)).await?;
        if let Some(end) = finish(step, &mut to, flow).await {
            return Box::pin(wind_down(end, &mut from, flow)).await;
        }
    }
}

/// Relays what has been decrypted, or has left HTTP for another protocol.
pub(crate) async fn copy_both(client: impl Stream, origin: impl Stream, flow: &Arc<Flow>) {
    let (from_client, to_client) = tokio::io::split(client);
    let (from_origin, to_origin) = tokio::io::split(origin);
    let up = async {
        match flow.context.scans_requests() {
            true => scan_up(from_client, to_origin, flow).await,
            false => copy(from_client, to_origin, flow, Direction::Up).await,
        }
    };
    let down = copy(from_origin, to_client, flow, Direction::Down);
    let _ = futures_util::future::try_join(up, down).await;
}

/// As [`copy`], for the client's direction, which ends at a secret.
pub(crate) async fn scan_up(
    mut from: impl AsyncRead + Unpin,
    to: impl AsyncWrite + Unpin,
    flow: &Arc<Flow>,
) -> io::Result<()> {
    let end = match inspection::copy_scanned(&mut from, to, flow).await {
        Ok(()) => End::Closed,
        Err(error) if error.kind() == ErrorKind::BrokenPipe => End::Unwanted,
        Err(error) => return Err(error),
    };
    wind_down(end, &mut from, flow).await
}

/// Finishes the work that a step left, and says how the direction has ended if it has.
async fn finish(step: Step, to: &mut (impl AsyncWrite + Unpin), flow: &Flow) -> Option<End> {
    match step {
        Step::Moved(_, rest) => {
            let holder = flow.route.peer.holder();
            let _charge = (!rest.is_empty()).then(|| Box::new(holder.memory(rest.len())));
            let is_taken = to.write_all(&rest).await.is_ok() && to.flush().await.is_ok();
            (!is_taken).then_some(End::Unwanted)
        }
        Step::Over(End::Closed) => {
            let _ = to.shutdown().await;
            Some(End::Closed)
        }
        Step::Over(end) => Some(end),
    }
}

/// Fails once both directions have ended, which stops whatever is left of the other.
async fn wind_down(end: End, from: &mut (impl AsyncRead + Unpin), flow: &Flow) -> io::Result<()> {
    if flow.progress.close_half() {
        return Err(ErrorKind::BrokenPipe.into());
    }
    if let End::Unwanted = end {
        // A sender that is left blocked may never read what is still on its way to it.
        tokio::io::copy(from, &mut tokio::io::sink()).await?;
    }
    Ok(())
}

fn copy_once(
    cx: &mut Context,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    flow: &Flow,
    direction: Direction,
) -> Poll<io::Result<Step>> {
    BUFFER.with_borrow_mut(|buffer| {
        let mut buffer = ReadBuf::new(buffer);
        ready!(Pin::new(from).poll_read(cx, &mut buffer))?;
        let bytes = buffer.filled();
        if bytes.is_empty() {
            return Poll::Ready(Ok(Step::Over(End::Closed)));
        }
        flow.carry(direction, bytes.len())
            .map_err(io::Error::other)?;
        Poll::Ready(Ok(match Pin::new(to).poll_write(cx, bytes) {
            Poll::Ready(Ok(written)) => Step::Moved(bytes.len(), bytes[written..].to_vec()),
            Poll::Ready(Err(_)) => Step::Over(End::Unwanted),
            Poll::Pending => Step::Moved(bytes.len(), bytes.to_vec()),
        }))
    })
}

/// Splices until the sender has no more for now, or the receiver stalls.
async fn splice_burst(
    from: &TcpStream,
    to: &TcpStream,
    mut pipe: Pipe<'_>,
    flow: &Flow,
    direction: Direction,
) -> io::Result<Step> {
    let mut total = 0usize;
    loop {
        let length = match from.try_io(Interest::READABLE, || pipe.fill_from(from.as_fd())) {
            // Splice also stops at urgent data, so only a read can tell the end for sure.
            Ok(0) => return Ok(Step::Moved(0, Vec::new())),
            Ok(length) => length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Ok(Step::Moved(total, Vec::new()));
            }
            Err(error) => return Err(error),
        };
        total = total.saturating_add(length);
        flow.carry(direction, length).map_err(io::Error::other)?;
        while !pipe.is_empty() {
            match to.try_io(Interest::WRITABLE, || pipe.drain_to(to.as_fd())) {
                Ok(()) => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    return Ok(Step::Over(End::Unwanted));
                }
                Err(_) if timeout(limits::PIPE_STALL, to.writable()).await.is_ok() => {}
                Err(_) => return Ok(Step::Moved(0, pipe.spill()?)),
            }
        }
        tokio::task::consume_budget().await;
    }
}
