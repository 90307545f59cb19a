//! A tunnel that is not read as HTTP. It is relayed once the server name in its first bytes has passed.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use egressd_policy::{Host, Target};
use futures_util::future::try_join;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{TLS_ACCESS_DENIED, opening};
use crate::flow::{Depth, Flow, depth};
use crate::net::{Transport, read_ahead};
use crate::peer::ClientStream;
use crate::progress::Direction;
use crate::rejection::Rejection;
use crate::relay::{copy, pump, scan_up};

/// The origin's bytes flow from the start, since in some protocols it speaks first. With
/// `scans`, the client's are scanned unless they are encrypted.
pub(super) async fn relay(
    flow: &Arc<Flow>,
    mut client: ClientStream,
    mut origin: Transport,
    scans: bool,
) {
    flow.note(|outcome| outcome.inspected = Some(false));
    let ahead = &mut client.ahead;
    let relaying = async {
        match (&mut client.inner, &mut origin) {
            (Transport::Tcp(client), Transport::Tcp(origin)) => {
                let ((mut from_client, mut to_client), (mut from_origin, mut to_origin)) =
                    (client.split(), origin.split());
                let up = async {
                    pass_opening(flow, ahead, &mut from_client, &mut to_origin, scans).await?;
                    if !ahead.is_empty() {
                        return Box::pin(scan_up((&ahead[..]).chain(from_client), to_origin, flow))
                            .await;
                    }
                    pump(&mut from_client, &mut to_origin, flow, Direction::Up).await
                };
                try_join(
                    up,
                    pump(&mut from_origin, &mut to_client, flow, Direction::Down),
                )
                .await
            }
            (client, origin) => {
                Box::pin(async {
                    let ((mut from_client, to_client), (from_origin, mut to_origin)) =
                        (tokio::io::split(client), tokio::io::split(origin));
                    let up = async {
                        pass_opening(flow, ahead, &mut from_client, &mut to_origin, scans).await?;
                        if !ahead.is_empty() {
                            return scan_up((&ahead[..]).chain(from_client), to_origin, flow).await;
                        }
                        copy(from_client, to_origin, flow, Direction::Up).await
                    };
                    try_join(up, copy(from_origin, to_client, flow, Direction::Down)).await
                })
                .await
            }
        }
    };
    let is_refused = tokio::select! {
        biased;
        ended = relaying => ended.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied),
        _ = flow.must_end() => false,
    };
    if is_refused {
        client.dismiss(TLS_ACCESS_DENIED).await;
    }
}

/// Leaves the first bytes in `ahead` if the stream is to be scanned.
async fn pass_opening(
    flow: &Flow,
    ahead: &mut Bytes,
    client: &mut (impl AsyncRead + Unpin),
    origin: &mut (impl AsyncWrite + Unpin),
    scans: bool,
) -> io::Result<()> {
    if ahead.is_empty() && read_ahead(client, ahead).await? == 0 {
        return Ok(());
    }
    // Boxed only now, so that a tunnel whose client has sent nothing yet is as small as any idle one.
    Box::pin(async {
        let hello = opening::read_hello(client, ahead).await;
        if scans && matches!(hello, Ok(None)) && !ahead.starts_with(b"SSH-") {
            return Ok(());
        }
        let name = hello.map(|hello| hello.and_then(|hello| hello.server_name));
        if let Err(denial) =
            name.and_then(|name| name.map_or(Ok(()), |name| check_server_name(flow, &name)))
        {
            flow.reject(denial);
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let first = std::mem::take(ahead);
        flow.carry(Direction::Up, first.len())
            .map_err(io::Error::other)?;
        // If the origin is gone, what it sent before is still to be delivered.
        let _ = origin.write_all(&first).await.and(origin.flush().await);
        Ok(())
    })
    .await
}

/// On a shared address the server name selects the website, so it must be allowed as well.
fn check_server_name(flow: &Flow, spelling: &str) -> Result<(), Rejection> {
    let refuse = |why: &dyn std::fmt::Display| {
        Rejection::denied(
            "proxy:server-name",
            format_args!("its TLS server name {why}"),
        )
    };
    let host =
        Host::parse(spelling).map_err(|error| refuse(&format_args!("is not valid: {error}")))?;
    if host.is_same_as(&flow.target().host) {
        return Ok(());
    }
    if flow.context.redacted(spelling) != spelling {
        return Err(refuse(&"holds a secret"));
    }
    let named = Target {
        host,
        port: flow.target().port,
    };
    flow.note(|outcome| outcome.server_name = Some(Box::new(named.clone())));
    let denial = match flow.context.decide(&named, None, false).permit() {
        Ok(permit) if depth(&flow.context, &permit, flow.route.via) != Depth::TlsToo => {
            return Ok(());
        }
        Ok(_) => refuse(&format_args!(
            "is {}, which is inspected and must be reached by that name",
            named.host
        )),
        Err(denial) => {
            let reason = format!(
                "its TLS server name is {}, and {}",
                named.host, denial.reason
            );
            Rejection::from(denial).with(|details| details.reason = reason)
        }
    };
    Err(denial)
}
