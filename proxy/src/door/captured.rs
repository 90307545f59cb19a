//! The door for programs that know of no proxy: their connections are redirected to it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use egressd_policy::{Host, Target};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::rejection::Rejection;
use crate::stream::ClientStream;
use crate::tunnel::{Opening, Tunnel};
use crate::visit::{Wish, refuse_host};

/// How long a refused client has to show that it speaks HTTP, in which it can be told why.
const PROTOCOL_WAIT: Duration = Duration::from_millis(250);

pub(super) async fn serve(client: ClientStream) {
    match dig(&client).await {
        Ok(tunnel) => _ = tokio::spawn(tunnel.carry(client)),
        Err(rejection) => explain(client, &rejection).await,
    }
}

async fn dig(client: &ClientStream) -> Result<Tunnel, Rejection> {
    let peer = client.peer.clone();
    let refuse = |why: &dyn std::fmt::Display| refuse_host(&client.peer, "captured", why);
    let dialled = original_destination(&client.inner).map_err(|error| refuse(&error))?;
    let spelling = peer
        .site
        .names
        .spelling_of(dialled.ip())
        .unwrap_or_else(|| dialled.ip().to_string().into());
    let host = Host::parse(&spelling).map_err(|error| refuse(&error))?;
    let target = Target {
        host,
        port: dialled.port(),
    };
    Tunnel::dig(
        Wish {
            peer,
            door: "captured",
            target,
            request: None,
        },
        &spelling,
    )
    .await
}

async fn explain(mut client: ClientStream, rejection: &Rejection) {
    match timeout(PROTOCOL_WAIT, Opening::read(&mut client)).await {
        Ok(Ok(Opening::Http1)) => client.dismiss(&rejection.raw_response()).await,
        // A reset reads as a failure, where a close would read as an empty answer.
        _ => _ = rustix::net::sockopt::set_socket_linger(&client.inner, Some(Duration::ZERO)),
    }
}

fn original_destination(stream: &TcpStream) -> io::Result<SocketAddr> {
    let local = stream.local_addr()?;
    #[cfg(target_os = "linux")]
    {
        use rustix::net::sockopt::{ip_original_dst, ipv6_original_dst};
        let original = match local.ip().to_canonical() {
            std::net::IpAddr::V4(_) => ip_original_dst(stream).map(SocketAddr::V4),
            std::net::IpAddr::V6(_) => ipv6_original_dst(stream).map(SocketAddr::V6),
        };
        if let Ok(original) = original {
            return Ok(original);
        }
    }
    Ok(local)
}
