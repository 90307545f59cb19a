//! Serves HTTP on a client's connection, with a limit on every wait.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::{Instant, sleep_until};

use crate::body::ProxyBody;
use crate::instance::Stage;
use crate::limits;
use crate::net::Transport;
use crate::peer::{ClientStream, Peer};
use crate::rejection::Rejection;

type Answered = Result<Response<ProxyBody>, Rejection>;

fn respond<E>(answer: Answered) -> Result<Response<ProxyBody>, E> {
    Ok(answer.unwrap_or_else(|why| why.response().map(|text| ProxyBody::whole(text.into()))))
}

fn respond_or_reset(answer: Answered) -> Result<Response<ProxyBody>, h2::Error> {
    match answer.as_ref().err().and_then(|why| why.reset) {
        Some(reason) => Err(reason.into()),
        None => respond(answer),
    }
}

pub(crate) async fn serve_http1<Answer>(
    client: ClientStream,
    first_request_by: Instant,
    answer: impl Fn(Request<Incoming>) -> Answer,
) where
    Answer: Future<Output = Answered>,
{
    let peer = client.peer.clone();
    // Inside TLS, a client that closes has given up, and its request should end at once.
    let may_half_close = matches!(client.inner, Transport::Tcp(_));
    let _buffers = peer.holder().memory(limits::HTTP_CONNECTION_BYTES);
    let (has_asked, was_refused) = (&AtomicBool::new(false), &AtomicBool::new(false));
    let is_http10 = &AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| {
        has_asked.store(true, Relaxed);
        is_http10.store(request.version() == Version::HTTP_10, Relaxed);
        answer(request)
            .inspect(|answer| was_refused.store(answer.is_err(), Relaxed))
            .map(respond::<Infallible>)
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::KEEP_ALIVE)
        .max_header_size(limits::HEAD_BYTES)
        .max_buf_size(limits::HTTP_BUFFER_BYTES)
        .half_close(may_half_close)
        .title_case_headers(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades();
    let overdue = async {
        sleep_until(first_request_by).await;
        if has_asked.load(Relaxed) {
            peer.progress.stalled().await;
        }
    };
    let ended = drive(
        &peer,
        &mut connection,
        |connection| connection.graceful_shutdown(),
        overdue,
    )
    .await;
    let has_answered_early = match &ended {
        Some(Ok(())) => was_refused.load(Relaxed),
        Some(Err(error)) => error.is_parse(),
        None => false,
    };
    // HTTP/1.0 has no chunks, so a body that was cut off would end as a whole one does.
    let is_cut_off = is_http10.load(Relaxed)
        && ended.is_none_or(|ended| ended.is_err_and(|error| error.is_user()));
    if (has_answered_early || is_cut_off)
        && let Some(parts) = connection.into_parts()
    {
        let mut client = parts.io.into_inner();
        match is_cut_off {
            true => client.reset(),
            false => client.dismiss(b"").await,
        }
    }
}

pub(super) async fn serve_http2<Answer>(
    client: ClientStream,
    answer: impl Fn(Request<Incoming>) -> Answer + Unpin,
) where
    Answer: Future<Output = Answered> + Send + 'static,
{
    let peer = client.peer.clone();
    let _buffers = peer.holder().memory(limits::HTTP_CONNECTION_BYTES);
    let window = peer.holder().budget.http2_window();
    peer.holder().widen_read_ahead(window);
    let connection = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(limits::HTTP2_STREAMS)
        .max_header_list_size(limits::HEAD_BYTES as u32)
        .initial_stream_window_size(window)
        .initial_connection_window_size(limits::HTTP2_WINDOW)
        .max_send_buf_size(limits::HTTP_BUFFER_BYTES)
        .auto_date_header(false)
        .serve_connection(
            TokioIo::new(client),
            service_fn(move |request| answer(request).map(respond_or_reset)),
        );
    drive(
        &peer,
        &mut { connection },
        |connection| connection.graceful_shutdown(),
        peer.progress.stalled(),
    )
    .await;
}

/// Runs a connection to its end, letting it finish its requests when the instance drains.
async fn drive<C: Future + Unpin>(
    peer: &Peer,
    connection: &mut C,
    wind_down: impl FnOnce(Pin<&mut C>),
    overdue: impl Future,
) -> Option<C::Output> {
    let mut overdue = pin!(overdue);
    tokio::select! {
        biased;
        ended = &mut *connection => return Some(ended),
        _ = &mut overdue => return None,
        () = peer.instance.reaches(Stage::Draining) => wind_down(Pin::new(connection)),
    }
    tokio::select! {
        ended = connection => Some(ended),
        _ = overdue => None,
        () = peer.instance.reaches(Stage::Closed) => None,
    }
}
