//! Tells from a client's first bytes what a tunnel carries.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::hello::{self, Hello, Parsed};
use crate::limits;
use crate::rejection::Rejection;
use crate::stream::{Replay, Stream};

const READ_BYTES: usize = 2048;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Tls(Hello),
    Http1,
    Other,
}

impl Opening {
    /// Reads the first bytes and hands them back to the stream.
    pub(crate) async fn read(client: &mut Replay<impl Stream>) -> io::Result<Self> {
        let mut first = Vec::new();
        let opening = match read_tls(client, &mut first).await? {
            Ok(Some(hello)) => Self::Tls(hello),
            _ if first.windows(7).any(|bytes| bytes == b" HTTP/1") => Self::Http1,
            _ => Self::Other,
        };
        client.unread(first);
        Ok(opening)
    }
}

/// Adds to `first` until it holds a whole ClientHello, or shows that this is not TLS.
pub(super) async fn read_tls(
    client: &mut (impl AsyncRead + Unpin),
    first: &mut Vec<u8>,
) -> io::Result<Result<Option<Hello>, Rejection>> {
    let unreadable = |why: &str| {
        Ok(Err(Rejection::denied(
            "proxy:server-name",
            format_args!("its TLS ClientHello {why}"),
        )))
    };
    if first.is_empty() && read_more(client, first).await? == 0 {
        return Ok(Ok(None));
    }
    let reading = async {
        loop {
            match hello::parse(first) {
                Parsed::Hello(hello) => return Ok(Ok(Some(hello))),
                Parsed::NotTls => return Ok(Ok(None)),
                Parsed::Malformed => return unreadable("is malformed"),
                Parsed::Incomplete if first.len() >= limits::OPENING_BYTES => {
                    return unreadable("is too large");
                }
                Parsed::Incomplete if read_more(client, first).await? == 0 => {
                    return unreadable("is cut short");
                }
                Parsed::Incomplete => {}
            }
        }
    };
    timeout(limits::HANDSHAKE, reading)
        .await
        .unwrap_or_else(|_| unreadable("came too slowly"))
}

async fn read_more(
    client: &mut (impl AsyncRead + Unpin),
    first: &mut Vec<u8>,
) -> io::Result<usize> {
    first.reserve(READ_BYTES);
    client.read_buf(first).await
}
