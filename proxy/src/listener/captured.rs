//! The listeners for programs that know of no proxy: their connections are redirected here.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use egressd_policy::{Host, LOCALHOST, Target, Verdict};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{ListenerKind, certificate, greeting};
use crate::flow::{Route, Via, is_web_port, refuse_host};
use crate::limits;
use crate::net::Transport;
use crate::peer::{ClientStream, ConnectionGuard, Peer};
use crate::rejection::Rejection;
use crate::tunnel::{self, Preamble, Synthetic, Tunnel};

/// How long a client has to show what it speaks, where its protocol may wait for the server.
const PROTOCOL_WAIT: Duration = Duration::from_millis(250);

pub(super) async fn serve(
    mut socket: TcpStream,
    source: SocketAddr,
    kind: ListenerKind,
    guard: ConnectionGuard,
) {
    let header = greeting::balanced(guard.instance(), &mut socket, source);
    let ends = match timeout(limits::HANDSHAKE, header).await {
        Ok(Ok(Some(ends))) => Ok((ends.source, ends.destination)),
        Ok(Ok(None)) => original_destination(&socket).map(|dialled| (source, dialled)),
        _ => return,
    };
    if let Ok((source, dialled)) = ends {
        serve_for(socket, source, dialled, kind, guard).await;
    }
}

pub(super) async fn serve_for(
    socket: TcpStream,
    source: SocketAddr,
    mut dialled: SocketAddr,
    kind: ListenerKind,
    guard: ConnectionGuard,
) {
    let is_direct = socket.local_addr().is_ok_and(|own| own == dialled);
    let peer = Peer::new(guard, socket.as_raw_fd(), source, None, false);
    let mut client = ClientStream::new(Transport::Tcp(socket), peer);
    let book = client.peer.instance.names.address_book();
    // A Kubernetes Service maps both web ports to this one, and leaves no trace of which was dialled.
    if is_direct && book.is_some_and(|it| it.fixed_address.is_some()) {
        let opening = timeout(limits::HANDSHAKE, Preamble::read(&mut client, 443)).await;
        match opening {
            Ok(Ok(Preamble::Tls(_))) => dialled.set_port(443),
            Ok(Ok(Preamble::Http1)) => dialled.set_port(80),
            _ => return client.reset(),
        }
    }
    let (via, name) = match kind {
        ListenerKind::Transparent => match Box::pin(redirected_name(&mut client, dialled)).await {
            Ok(name) => (Via::Transparent, name),
            Err(rejection) => return explain(client, &rejection, dialled.port()).await,
        },
        _ => (
            Via::Captured,
            match dialled.ip().is_loopback() {
                true => localhost_spelling(&client.peer, dialled),
                false => client.peer.instance.names.spelling_of(dialled.ip()),
            },
        ),
    };
    let spelling = name.unwrap_or_else(|| dialled.ip().to_string().into());
    let peer = client.peer.clone();
    let opened = match Host::parse(&spelling) {
        Ok(host) => {
            let target = Target {
                host,
                port: dialled.port(),
            };
            if certificate::is_its_host(&target) {
                return Box::pin(certificate::serve(client)).await;
            }
            Tunnel::open(
                Route::new(peer.clone(), peer.claim.clone(), via, target),
                &spelling,
            )
            .await
        }
        Err(error) => Err(refuse_host(&peer, via, error)),
    };
    match opened {
        Ok(tunnel) => tunnel.carry(async { Some(client) }),
        Err(rejection) => explain(client, &rejection, dialled.port()).await,
    }
}

/// A host port is one place under three names. The connection takes one that a rule or a person has
/// closed, and else the first that is not denied; `localhost` reaches a server in either family.
fn localhost_spelling(peer: &Peer, dialled: SocketAddr) -> Option<Arc<str>> {
    let registry = peer.instance.registry().ok()?;
    let context = peer.identify(&registry, &peer.claim).ok()?;
    if !context.network().is_host_port(dialled) {
        return None;
    }
    let rank = |spelling: &&str| {
        let target = Target::parse(spelling, Some(dialled.port())).ok()?;
        Some(match context.decide(&target, None, false) {
            Verdict::Deny(denial) if denial.rule == "default" => 0,
            Verdict::Ask(held) if held.allow_entry().is_some() => 1,
            Verdict::Allow(_) => 2,
            Verdict::Ask(_) => 3,
            Verdict::Deny(_) => 4,
        })
    };
    LOCALHOST.into_iter().rev().max_by_key(rank).map(Arc::from)
}

/// The name that another machine has dialled, where one can be told.
async fn redirected_name(
    client: &mut ClientStream,
    dialled: SocketAddr,
) -> Result<Option<Arc<str>>, Rejection> {
    let (peer, port) = (client.peer.clone(), dialled.port());
    let Some(synthetic) = Synthetic::of(&peer, dialled.ip()) else {
        return Ok(name_in_opening(client, port).await);
    };
    // Elsewhere than on a web port, the client may be waiting for the server to speak.
    let at_hand = || synthetic.at_hand(&peer.claim, port);
    if let Some(name) = (!is_web_port(port)).then(at_hand).flatten() {
        return Ok(Some(name));
    }
    let stated = name_in_opening(client, port).await;
    match (stated.filter(|name| synthetic.stands_for(name))).or_else(at_hand) {
        Some(name) => Ok(Some(name)),
        None => synthetic.stored(Via::Transparent).await.map(Some),
    }
}

/// The name is then resolved and dialled afresh, so it cannot be paired with another address.
async fn name_in_opening(client: &mut ClientStream, port: u16) -> Option<Arc<str>> {
    let patience = if is_web_port(port) {
        limits::HANDSHAKE
    } else {
        PROTOCOL_WAIT
    };
    let reading = async {
        match Preamble::read(client, port).await.ok()? {
            Preamble::Tls(hello) => hello.server_name,
            Preamble::Http1 => tunnel::read_host_header(client).await,
            _ => None,
        }
    };
    timeout(patience, reading).await.ok()?.map(Arc::from)
}

/// Tells a refused client why, in its own protocol if that can carry a reason.
async fn explain(mut client: ClientStream, rejection: &Rejection, port: u16) {
    let patience = if is_web_port(port) {
        limits::LINGER
    } else {
        PROTOCOL_WAIT
    };
    match timeout(patience, Preamble::read(&mut client, port)).await {
        Ok(Ok(Preamble::Http1)) => client.dismiss(&rejection.raw_response()).await,
        Ok(Ok(Preamble::Tls(_))) => client.dismiss(tunnel::TLS_ACCESS_DENIED).await,
        _ => client.reset(),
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
