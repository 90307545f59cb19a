//! The SOCKS5 listener (RFC 1928). Only CONNECT: BIND and UDP would open ways that no rule describes.

use std::io;
use std::net::IpAddr;

use egressd_policy::{ClientEvidence, Host, Target};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use super::certificate;
use crate::flow::{Route, Via, refuse_host};
use crate::net::Stream;
use crate::peer::ClientStream;
use crate::rejection::Cause;
use crate::tunnel::Tunnel;

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const PASSWORD_TAKEN: &[u8] = &[1, 0];
const NO_ACCEPTABLE_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const SOCKS4_REJECTED: &[u8] = &[0, 91, 0, 0, 0, 0, 0, 0];

#[derive(Clone, Copy)]
enum Reply {
    Succeeded = 0,
    Failure = 1,
    NotAllowed = 2,
    HostUnreachable = 4,
    Refused = 5,
    TimedOut = 6,
    CommandNotSupported = 7,
    AddressNotSupported = 8,
}

impl Reply {
    /// The bound address is left zero: it would only tell the client about the proxy's network.
    fn bytes(self) -> [u8; 10] {
        [VERSION, self as u8, 0, 1, 0, 0, 0, 0, 0, 0]
    }

    fn to(cause: Cause) -> Self {
        match cause {
            Cause::Denied
            | Cause::Guarded
            | Cause::Unidentified
            | Cause::OverQuota
            | Cause::OverBudget => Self::NotAllowed,
            Cause::Dns | Cause::Unreachable => Self::HostUnreachable,
            Cause::Refused => Self::Refused,
            Cause::DnsTimeout | Cause::ConnectTimeout => Self::TimedOut,
            _ => Self::Failure,
        }
    }
}

pub(crate) enum Asked {
    Connect {
        host: String,
        port: u16,
    },
    /// An unsupported request, with the reply that tells the client so.
    Unsupported(Vec<u8>),
}

pub(super) async fn serve(mut client: ClientStream, deadline: Instant) {
    let mut claim = client.peer.claim.clone();
    let (spelling, port) = match timeout_at(deadline, negotiate(&mut client, &mut claim)).await {
        Ok(Ok(Asked::Connect { host, port })) => (host, port),
        Ok(Ok(Asked::Unsupported(answer))) => return client.dismiss(&answer).await,
        _ => return,
    };
    let peer = client.peer.clone();
    let opened = match Host::parse(&spelling) {
        Ok(host) if port != 0 => {
            let target = Target { host, port };
            if certificate::is_its_host(&target) {
                if send(&mut client, &Reply::Succeeded.bytes()).await.is_ok() {
                    Box::pin(certificate::serve(client)).await;
                }
                return;
            }
            Tunnel::open(Route::new(peer, claim, Via::Socks5, target), &spelling).await
        }
        Ok(_) => Err(refuse_host(&peer, Via::Socks5, "the port is 0")),
        Err(error) => Err(refuse_host(&peer, Via::Socks5, error)),
    };
    match opened {
        Ok(tunnel) => tunnel.carry(async move {
            send(&mut client, &Reply::Succeeded.bytes())
                .await
                .ok()
                .map(|()| client)
        }),
        Err(rejection) => client.dismiss(&Reply::to(rejection.cause).bytes()).await,
    }
}

async fn send(client: &mut impl Stream, bytes: &[u8]) -> io::Result<()> {
    client.write_all(bytes).await?;
    client.flush().await
}

pub(crate) async fn negotiate(
    client: &mut impl Stream,
    claim: &mut ClientEvidence,
) -> io::Result<Asked> {
    if client.read_u8().await? != VERSION {
        return Ok(Asked::Unsupported(SOCKS4_REJECTED.into()));
    }
    let methods = read_counted(client).await?;
    if methods.contains(&PASSWORD) {
        // RFC 1929. The token is judged with the request, so that a refusal is recorded with its target.
        send(client, &[VERSION, PASSWORD]).await?;
        client.read_u8().await?;
        let (user, password) = (read_counted(client).await?, read_counted(client).await?);
        match password.is_empty() {
            true => claim.set_login_name(&user),
            false => claim.set_token(&password),
        }
        send(client, PASSWORD_TAKEN).await?;
    } else if methods.contains(&NO_AUTHENTICATION) {
        send(client, &[VERSION, NO_AUTHENTICATION]).await?;
    } else {
        return Ok(Asked::Unsupported(vec![VERSION, NO_ACCEPTABLE_METHOD]));
    }
    let [version, command, _, address_type] = read_array(client).await?;
    if (version, command) != (VERSION, CONNECT) {
        return Ok(Asked::Unsupported(
            Reply::CommandNotSupported.bytes().into(),
        ));
    }
    let host = match address_type {
        1 => IpAddr::from(read_array::<4>(client).await?).to_string(),
        3 => String::from_utf8_lossy(&read_counted(client).await?).into_owned(),
        4 => IpAddr::from(read_array::<16>(client).await?).to_string(),
        _ => {
            return Ok(Asked::Unsupported(
                Reply::AddressNotSupported.bytes().into(),
            ));
        }
    };
    Ok(Asked::Connect {
        host,
        port: client.read_u16().await?,
    })
}

async fn read_array<const N: usize>(client: &mut impl Stream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// Reads a length byte and that many more.
async fn read_counted(client: &mut impl Stream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
