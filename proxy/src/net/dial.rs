//! Happy Eyeballs (RFC 8305), over addresses that have passed the guard.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use egressd_policy::ClearedAddr;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::limits;
use crate::rejection::{Cause, Rejection};

/// An attempt's head start on the next one.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

pub(crate) async fn first_to_answer(
    addresses: &[ClearedAddr],
) -> Result<(TcpStream, SocketAddr), Rejection> {
    let connecting = async {
        match addresses {
            [only] => dial(*only).await,
            several => Box::pin(race(several)).await,
        }
    };
    match timeout(limits::CONNECT, connecting).await {
        Ok(connected) => connected.map_err(|error| Rejection::cannot_connect(&error)),
        Err(_) => Err(Rejection::new(
            Cause::ConnectTimeout,
            "connecting timed out",
        )),
    }
}

async fn race(addresses: &[ClearedAddr]) -> io::Result<(TcpStream, SocketAddr)> {
    let mut waiting = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    loop {
        attempts.extend(waiting.next().map(|&address| dial(address)));
        match timeout(ATTEMPT_DELAY, attempts.next()).await {
            Ok(Some(Ok(connected))) => return Ok(connected),
            // A refused connection is a more useful error than the other address family having no route.
            Ok(Some(Err(error))) if failure.kind() != io::ErrorKind::ConnectionRefused => {
                failure = error
            }
            Ok(None) => return Err(failure),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

#[allow(clippy::disallowed_methods, reason = "the one place that dials")]
async fn dial(address: ClearedAddr) -> io::Result<(TcpStream, SocketAddr)> {
    let stream = TcpStream::connect(address.get()).await?;
    stream.set_nodelay(true)?;
    Ok((stream, address.get()))
}
