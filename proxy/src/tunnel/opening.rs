//! Tells from a client's first bytes what a tunnel carries. The bytes stay in the stream.

use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncRead;
use tokio::time::timeout;

use super::hello::{self, Hello, Parsed};
use crate::flow::is_web_port;
use crate::limits;
use crate::net::read_ahead;
use crate::peer::ClientStream;
use crate::rejection::Rejection;

/// How long to wait for bytes that may yet become a request line, on ports that do not usually carry HTTP.
const UNDECIDED_WAIT: Duration = Duration::from_millis(250);
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Preamble {
    Tls(Hello),
    Http1,
    Http2,
    Other,
}

impl Preamble {
    /// The caller must limit the wait for the very first byte.
    pub(crate) async fn read(client: &mut ClientStream, port: u16) -> Result<Self, Rejection> {
        if client.ahead.is_empty() && !has_more(&mut client.inner, &mut client.ahead).await {
            return Ok(Self::Other);
        }
        if let Some(hello) = read_hello(&mut client.inner, &mut client.ahead).await? {
            return Ok(Self::Tls(hello));
        }
        let reading = async {
            loop {
                match http_version(&client.ahead) {
                    Some(opening) => return opening,
                    None if client.ahead.len() >= limits::OPENING_BYTES => return Self::Http1,
                    None if has_more(&mut client.inner, &mut client.ahead).await => {}
                    None => return Self::Other,
                }
            }
        };
        // Where HTTP is expected, sending it slowly must not get it relayed unread.
        let (patience, otherwise) = if is_web_port(port) {
            (limits::HANDSHAKE, Self::Http1)
        } else {
            (UNDECIDED_WAIT, Self::Other)
        };
        Ok(timeout(patience, reading).await.unwrap_or(otherwise))
    }
}

async fn has_more(client: &mut (impl AsyncRead + Unpin), ahead: &mut Bytes) -> bool {
    matches!(read_ahead(client, ahead).await, Ok(1..))
}

/// None while it cannot be told. Whatever a lenient server would take for HTTP counts as HTTP.
pub(crate) fn http_version(bytes: &[u8]) -> Option<Preamble> {
    if HTTP2_PREFACE.starts_with(bytes) || bytes.starts_with(HTTP2_PREFACE) {
        return (bytes.len() >= HTTP2_PREFACE.len()).then_some(Preamble::Http2);
    }
    let text = bytes.trim_ascii_start();
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or(text);
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    if words
        .next()
        .is_some_and(|method| !method.iter().all(u8::is_ascii_graphic))
    {
        return Some(Preamble::Other);
    }
    let is_version = |word: &[u8]| {
        word.get(..5)
            .is_some_and(|start| start.eq_ignore_ascii_case(b"HTTP/"))
    };
    // The oldest form of a request has a path and no version.
    if words
        .clone()
        .next()
        .is_some_and(|target| target.starts_with(b"/"))
        || words.any(is_version)
    {
        return Some(Preamble::Http1);
    }
    (line.len() < text.len()).then_some(Preamble::Other)
}

/// Reads ahead until there is a whole ClientHello, or it is clear that this is not TLS.
pub(super) async fn read_hello(
    client: &mut (impl AsyncRead + Unpin),
    ahead: &mut Bytes,
) -> Result<Option<Hello>, Rejection> {
    let unreadable = |why: &str| {
        Err(Rejection::denied(
            "proxy:server-name",
            format_args!("its TLS ClientHello {why}"),
        ))
    };
    let reading = async {
        loop {
            match hello::parse(ahead) {
                Parsed::Hello(hello) => return Ok(Some(hello)),
                Parsed::NotTls => return Ok(None),
                Parsed::Malformed => return unreadable("is malformed"),
                Parsed::Incomplete if ahead.len() >= limits::OPENING_BYTES => {
                    return unreadable("is too large");
                }
                Parsed::Incomplete if has_more(client, ahead).await => {}
                Parsed::Incomplete => return unreadable("is cut short"),
            }
        }
    };
    timeout(limits::HANDSHAKE, reading)
        .await
        .unwrap_or_else(|_| unreadable("came too slowly"))
}

/// The Host of the first request, without its port.
pub(crate) async fn read_host_header(client: &mut ClientStream) -> Option<String> {
    loop {
        let mut headers = vec![httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&client.ahead).ok()?.is_complete() {
            let host = request
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case("host"))?;
            return Some(
                http::uri::Authority::try_from(host.value)
                    .ok()?
                    .host()
                    .to_owned(),
            );
        }
        if client.ahead.len() >= limits::HEAD_BYTES
            || !has_more(&mut client.inner, &mut client.ahead).await
        {
            return None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn http_is_told_from_other_protocols_however_it_is_cut() {
        let http1 = [
            "GET /",
            "\r\n\r\nget\t /",
            "M-SEARCH * HTTP/",
            "GET ftp://a/ HTTP/",
            "X1 x http/",
        ]
        .map(|text| (text, Preamble::Http1));
        let others = [
            "SSH-2.0-x\r\n",
            "PING\r\n",
            "GET k\n",
            "*1\r\n",
            "\0",
            "p\x01",
        ]
        .map(|text| (text, Preamble::Other));
        for (text, expected) in http1
            .into_iter()
            .chain(others)
            .chain([("PRI * HTTP/2.0", Preamble::Http2)])
        {
            assert_eq!(http_version(text.as_bytes()), Some(expected), "{text:?}");
            for cut in 0..text.len() {
                assert_eq!(
                    http_version(&text.as_bytes()[..cut]),
                    None,
                    "{:?}",
                    &text[..cut]
                );
            }
        }
    }
}
