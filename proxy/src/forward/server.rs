//! Serves HTTP on a client's connection, with a limit on every wait.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::{Instant, sleep_until};

use super::Carried;
use crate::limits;
use crate::rejection::Rejection;
use crate::site::Stage;
use crate::stream::{Replay, Stream};

pub(crate) async fn serve_http1<Answer>(
    client: Replay<impl Stream>,
    first_request_by: Instant,
    answer: impl Fn(Request<Incoming>) -> Answer,
) where
    Answer: Future<Output = Result<Response<Carried>, Rejection>>,
{
    let peer = client.peer.clone();
    let has_asked = AtomicBool::new(false);
    let service = service_fn(|request| {
        has_asked.store(true, Relaxed);
        answer(request).map(|answer| {
            Ok::<_, Infallible>(answer.unwrap_or_else(|why| why.response().map(Carried::from)))
        })
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::KEEP_ALIVE)
        .max_header_size(limits::HEAD_BYTES)
        .max_buf_size(limits::HTTP_BUFFER_BYTES)
        .half_close(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    let mut overdue = pin!(async {
        sleep_until(first_request_by).await;
        if has_asked.load(Relaxed) {
            peer.progress.stalled().await;
        }
    });
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = &mut overdue => return,
        () = peer.site.reaches(Stage::Draining) => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        _ = connection => {}
        () = overdue => {}
        () = peer.site.reaches(Stage::Closed) => {}
    }
}
