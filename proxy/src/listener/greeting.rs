//! What comes before a client's first request: a balancer's PROXY header, TLS, and the first byte.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;

use super::ListenerKind;
use crate::instance::InstanceState;
use crate::net::{Transport, read_ahead};
use crate::peer::{ClientStream, ConnectionGuard, Peer};

const V1_MAX_BYTES: usize = 107;
const V2_FIXED_BYTES: usize = 16;
const V2_MAX_BYTES: usize = 4096;

/// Reads up to the first byte of the client's request. The caller limits the wait.
pub(super) async fn greet(
    mut socket: TcpStream,
    mut source: SocketAddr,
    kind: ListenerKind,
    guard: ConnectionGuard,
) -> io::Result<ClientStream> {
    let registry = guard.instance().registry().map_err(io::Error::other)?;
    let setup = &registry.common.setup;
    if let Some(ends) = balanced(guard.instance(), &mut socket, source).await? {
        source = ends.source;
    }
    let descriptor = socket.as_raw_fd();
    let (transport, certificate) = if kind == ListenerKind::Tls {
        let tls = setup.listener_tls.as_ref().ok_or(ErrorKind::Unsupported)?;
        let (stream, certificate) = Box::pin(tls.accept(socket)).await?;
        (Transport::Other(Box::new(stream)), certificate)
    } else {
        (Transport::Tcp(socket), None)
    };
    let mut client = ClientStream::new(
        transport,
        Peer::new(guard, descriptor, source, certificate, true),
    );
    read_ahead(&mut client.inner, &mut client.ahead).await?;
    Ok(client)
}

/// The ends of a connection, as the balancer saw them.
pub(crate) struct Ends {
    pub(crate) source: SocketAddr,
    pub(super) destination: SocketAddr,
}

/// Reads the PROXY header, if `source` is a balancer. The caller limits the wait.
pub(super) async fn balanced(
    instance: &InstanceState,
    socket: &mut TcpStream,
    source: SocketAddr,
) -> io::Result<Option<Ends>> {
    let registry = instance.registry().map_err(io::Error::other)?;
    let mut balancers = registry.common.setup.balancers.iter();
    match balancers.any(|range| range.contains(&source.ip().to_canonical())) {
        true => Box::pin(read_proxy_header(socket)).await,
        false => Ok(None),
    }
}

/// Reads exactly the header. It names no ends if the balancer is checking health.
pub(crate) async fn read_proxy_header(
    socket: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<Ends>> {
    // Each version and family has a type of its own, with the same fields.
    macro_rules! ends {
        ($header:expr) => {
            Some(Ends {
                source: ($header.source_address, $header.source_port).into(),
                destination: ($header.destination_address, $header.destination_port).into(),
            })
        };
    }
    let invalid = || io::Error::from(ErrorKind::InvalidData);
    let mut header = vec![0; v2::PROTOCOL_PREFIX.len()];
    socket.read_exact(&mut header).await?;
    if header == v2::PROTOCOL_PREFIX {
        header.resize(V2_FIXED_BYTES, 0);
        socket
            .read_exact(&mut header[v2::PROTOCOL_PREFIX.len()..])
            .await?;
        let length = V2_FIXED_BYTES + usize::from(u16::from_be_bytes([header[14], header[15]]));
        header.resize(
            Some(length)
                .filter(|&length| length <= V2_MAX_BYTES)
                .ok_or_else(invalid)?,
            0,
        );
        socket.read_exact(&mut header[V2_FIXED_BYTES..]).await?;
        let header = v2::Header::try_from(header.as_slice()).map_err(|_| invalid())?;
        return Ok(match (header.command, header.addresses) {
            (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => {
                ends!(ends)
            }
            (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => {
                ends!(ends)
            }
            _ => None,
        });
    }
    while header.starts_with(b"PROXY ") && !header.ends_with(b"\r\n") && header.len() < V1_MAX_BYTES
    {
        header.push(socket.read_u8().await?);
    }
    if !header.is_ascii() {
        return Err(invalid());
    }
    Ok(
        match v1::Header::try_from(header.as_slice())
            .map_err(|_| invalid())?
            .addresses
        {
            v1::Addresses::Tcp4(ends) => ends!(ends),
            v1::Addresses::Tcp6(ends) => ends!(ends),
            v1::Addresses::Unknown => None,
        },
    )
}
