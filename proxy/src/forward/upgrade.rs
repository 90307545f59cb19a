//! Relays a connection after it switches protocols. WebSocket messages are inspected; anything else is a
//! plain stream.

use std::future::poll_fn;

use bytes::BytesMut;
use egressd_payload::{Filter, Sender, Step, close_frame};
use http::HeaderMap;
use http::header::{SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::body::{BodyReader, FilterDriver};
use crate::flow::{Admitted, Flow, may_relay_unread};
use crate::inspection::Inspector;
use crate::limits;
use crate::net::Stream;
use crate::progress::Direction;
use crate::provider;
use crate::rejection::{Cause, Rejection};
use crate::relay::copy_both;

// Close codes, from RFC 6455 and IANA's registry.
const PROTOCOL_ERROR: u16 = 1002;
const POLICY_VIOLATION: u16 = 1008;
const TRY_AGAIN_LATER: u16 = 1013;

const READ_BYTES: usize = 16 << 10;

/// `ends` are the client's and the origin's, if the client did offer to switch.
pub(super) fn join(
    admitted: &Admitted,
    inspector: &Inspector,
    headers: &HeaderMap,
    ends: Option<(OnUpgrade, OnUpgrade)>,
) -> Result<(), Rejection> {
    let (client, origin) = ends.ok_or_else(|| {
        Rejection::new(Cause::BadResponse, "the origin switched protocols unasked")
    })?;
    let flow = admitted.flow.clone();
    let mut checks = [None, None];
    let filters = if headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        checks = provider::frame_readers(&flow);
        inspector.websocket()
    } else {
        may_relay_unread(&flow.context, &admitted.permit, true)?;
        flow.note(|outcome| outcome.inspected = Some(false));
        [None, None]
    };
    let is_read = checks.iter().any(Option::is_some) || filters.iter().any(Option::is_some);
    if is_read && headers.contains_key(SEC_WEBSOCKET_EXTENSIONS) {
        return Err(Rejection::new(
            Cause::BadResponse,
            "the origin chose a WebSocket extension that was not offered",
        ));
    }
    flow.progress.set_idle_limit(limits::TUNNEL_IDLE);
    let holder = flow.route.peer.holder().clone();
    let buffers = holder.memory(limits::HTTP_CONNECTION_BYTES);
    holder.spawn(async move {
        let _buffers = buffers;
        let relaying = async {
            let Ok((client, origin)) = tokio::try_join!(client, origin) else {
                return;
            };
            let [client, origin] = [client, origin].map(TokioIo::new);
            match is_read {
                true => relay_messages(client, origin, filters, checks, &flow).await,
                false => copy_both(client, origin, &flow).await,
            }
        };
        tokio::select! {
            () = relaying => {}
            _ = flow.must_end() => {}
        }
    });
    Ok(())
}

async fn relay_messages(
    client: impl Stream,
    origin: impl Stream,
    [up, down]: [Option<Box<dyn Filter>>; 2],
    [check, meter]: [Option<Box<dyn BodyReader>>; 2],
    flow: &Flow,
) {
    let ((mut from_client, mut to_client), (from_origin, mut to_origin)) =
        (tokio::io::split(client), tokio::io::split(origin));
    let up = relay(
        &mut from_client,
        &mut to_origin,
        up,
        check,
        flow,
        Direction::Up,
    );
    let down = relay(
        from_origin,
        &mut to_client,
        down,
        meter,
        flow,
        Direction::Down,
    );
    if let Err(Some(denial)) = tokio::try_join!(up, down) {
        let denial = flow.reject(denial);
        let (code, reason) = match denial.rule.as_deref() {
            _ if denial.is_protocol_error => (PROTOCOL_ERROR, format!("egressd: {denial}")),
            _ if denial.cause == Cause::Overloaded => {
                (TRY_AGAIN_LATER, format!("egressd: {denial}"))
            }
            rule => (
                POLICY_VIOLATION,
                format!("egressd denied a message: {}", rule.unwrap_or_default()),
            ),
        };
        let farewell = async {
            to_client
                .write_all(&close_frame(Sender::Server, code, &reason))
                .await?;
            to_client.shutdown().await?;
            tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(limits::LINGER, farewell).await;
    }
}

/// Fails with the denial, or with none if a connection broke.
async fn relay(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    filter: Option<Box<dyn Filter>>,
    mut check: Option<Box<dyn BodyReader>>,
    flow: &Flow,
    direction: Direction,
) -> Result<(), Option<Rejection>> {
    let mut driver = filter.map(|filter| FilterDriver::new(filter, flow));
    let mut buffer = BytesMut::new();
    loop {
        let step = match &mut driver {
            Some(driver) => poll_fn(|cx| driver.poll_step(cx, direction)).await?,
            None => Step::NeedInput,
        };
        let data = match step {
            Step::Data(data) => data,
            Step::Done => break,
            Step::NeedInput | Step::Heavy => {
                to.flush().await.map_err(|_| None)?;
                buffer.reserve(READ_BYTES);
                let length = from.read_buf(&mut buffer).await.map_err(|_| None)?;
                flow.carry(direction, length)?;
                let input = (length > 0).then(|| buffer.split().freeze());
                match (&mut driver, input) {
                    (None, Some(input)) => input,
                    (None, None) => break,
                    (Some(driver), input) => {
                        driver.feed(input);
                        continue;
                    }
                }
            }
        };
        if let Some(check) = &mut check {
            check.read(&data).await?;
        }
        to.write_all(&data).await.map_err(|_| None)?;
    }
    to.shutdown().await.map_err(|_| None)
}
