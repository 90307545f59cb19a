//! Waits for whichever side of a tunnel speaks first, and takes no byte from either.

use tokio::io::{AsyncBufReadExt, BufReader};

use super::Preamble;
use crate::flow::Admitted;
use crate::net::{Stream, Transport, read_ahead};
use crate::peer::ClientStream;
use crate::rejection::Rejection;
use crate::tls::missing_client_certificate;

/// What the client opens with. If the origin speaks first, it is not HTTP.
pub(super) async fn first_words(
    admitted: &Admitted,
    client: &mut ClientStream,
    origin: &mut Transport,
) -> Result<Preamble, Rejection> {
    if client.ahead.is_empty() {
        tokio::select! {
            biased;
            _ = read_ahead(&mut client.inner, &mut client.ahead) => {}
            spoken = speaks(origin) => return spoken.map(|()| Preamble::Other),
        }
    }
    Preamble::read(client, admitted.permit.target().port).await
}

/// Resolves when the origin sends or closes, leaving its bytes unread. An HTTP/2 server's
/// SETTINGS do not count, since it sends them without waiting.
async fn speaks(origin: &mut Transport) -> Result<(), Rejection> {
    let is_settings = |bytes: &[u8]| matches!(bytes, [0, _, _, 4, 0, 0, 0, 0, 0, ..]);
    let is_http2 = match origin {
        Transport::Tcp(socket) => {
            let mut first = [0; 9];
            socket
                .peek(&mut first)
                .await
                .is_ok_and(|length| is_settings(&first[..length]))
        }
        Transport::Other(stream) => {
            const PEEKED_BYTES: usize = 64;
            let inner = std::mem::replace(stream, Box::new(tokio::io::empty()));
            let mut peeking = Restore {
                reader: Some(BufReader::with_capacity(PEEKED_BYTES, inner)),
                to: stream,
            };
            match peeking.first_bytes().await {
                Some(Err(error)) => return missing_client_certificate(&error).map_or(Ok(()), Err),
                bytes => bytes.and_then(Result::ok).is_some_and(is_settings),
            }
        }
    };
    if is_http2 {
        std::future::pending().await
    }
    Ok(())
}

/// Puts a stream back with what was peeked from it, even if the wait is cancelled.
struct Restore<'s> {
    reader: Option<BufReader<Box<dyn Stream>>>,
    to: &'s mut Box<dyn Stream>,
}

impl Restore<'_> {
    async fn first_bytes(&mut self) -> Option<std::io::Result<&[u8]>> {
        Some(self.reader.as_mut()?.fill_buf().await)
    }
}

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        if let Some(reader) = self.reader.take() {
            *self.to = if reader.buffer().is_empty() {
                reader.into_inner()
            } else {
                Box::new(reader)
            };
        }
    }
}
