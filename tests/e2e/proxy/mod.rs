//! `egressd serve`, driven by curl and by raw sockets.

mod connections;
mod decisions;
mod forwarding;
mod hostile;
mod lifecycle;
mod standards;
mod tunnels;

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::kit::Gateway;

/// Reads up to the end of a message's head, and no further.
pub(crate) fn read_head(stream: &mut impl Read) -> String {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") && stream.read(&mut byte).unwrap_or(0) == 1 {
        head.push(byte[0]);
    }
    String::from_utf8_lossy(&head).into_owned()
}

/// Reads until the other side closes or resets.
pub(crate) fn read_rest(stream: &mut impl Read) -> String {
    let mut rest = Vec::new();
    if let Err(error) = stream.read_to_end(&mut rest) {
        assert_ne!(
            error.kind(),
            std::io::ErrorKind::WouldBlock,
            "the connection stayed open"
        );
    }
    String::from_utf8_lossy(&rest).into_owned()
}

/// Sends `request` on a new connection, and returns the head of the answer.
pub(crate) fn ask(gateway: &Gateway, request: impl AsRef<[u8]>) -> (String, TcpStream) {
    let mut stream = gateway.connect();
    let _ = stream.write_all(request.as_ref());
    (read_head(&mut stream), stream)
}

#[track_caller]
pub(crate) fn tunnel(gateway: &Gateway, target: &str) -> TcpStream {
    let (head, stream) = ask(gateway, format!("CONNECT {target} HTTP/1.1\r\n\r\n"));
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    stream
}

/// Whether a tunnel to an echo server still carries bytes both ways.
pub(crate) fn echoes(stream: &mut TcpStream) -> bool {
    let mut answer = [0; 5];
    stream.write_all(b"ping\n").is_ok()
        && stream.read_exact(&mut answer).is_ok()
        && &answer == b"ping\n"
}
