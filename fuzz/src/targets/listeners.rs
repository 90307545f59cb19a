//! What a client sends before its first request.

use std::sync::Arc;

use egressd_proxy::fuzzing::{self, Preamble};
use rustls::server::Acceptor;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::owned;
use crate::Target;

pub(super) const SOCKS5: Target = Target {
    name: "socks5",
    check: |input| reads_no_further(input, fuzzing::socks5),
    seeds: || {
        owned(&[
            &b"\x05\x01\x00\x05\x01\x00\x03\x09a.example\x01\xbb"[..],
            b"\x05\x02\x00\x02\x01\x01u\x01p\x05\x01\x00\x01\x01\x02\x03\x04\x00\x50",
            b"\x05\x01\x00\x05\x01\x00\x040123456789abcdef\x00\x16",
        ])
    },
};

pub(super) const PROXY_HEADER: Target = Target {
    name: "proxy-header",
    check: |input| reads_no_further(input, fuzzing::proxy_header),
    seeds: || {
        owned(&[
            &b"PROXY TCP4 192.0.2.1 192.0.2.2 40000 3128\r\nGET"[..],
            b"PROXY TCP6 2001:db8::1 ::1 40000 3128\r\n",
            b"PROXY UNKNOWN\r\n",
            b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xc0\0\x02\x01\xc0\0\x02\x02\x9c\x40\x0c\x38\x04\0\x01x",
        ])
    },
};

/// What follows a greeting belongs to the tunnel, so the result must not depend on it.
fn reads_no_further<T: PartialEq + std::fmt::Debug>(
    input: &[u8],
    read: fn(&[u8]) -> Option<(T, usize)>,
) {
    if let Some((result, length)) = read(input) {
        assert_eq!(read(&input[..length]), Some((result, length)));
        assert_eq!(read(&input[..length - 1]), None);
    }
}

pub(super) const CLIENT_HELLO: Target = Target {
    name: "client-hello",
    check: agrees_with_rustls,
    seeds: || {
        vec![
            hello("a.example"),
            hello("192.0.2.1"),
            b"GET / HTTP/1.1\r\n".into(),
        ]
    },
};

/// No hello that a server takes may show the proxy another name, or pass for something else.
fn agrees_with_rustls(input: &[u8]) {
    let ours = fuzzing::opening(input);
    let half = fuzzing::opening(&input[..input.len() / 2]);
    if matches!(half, Preamble::Tls(_)) {
        assert_eq!(half, ours, "more bytes change nothing");
    }
    let (mut server, mut rest) = (Acceptor::default(), input);
    while server.read_tls(&mut rest).is_ok_and(|length| length > 0) {
        let name = match server.accept() {
            Ok(Some(accepted)) => accepted.client_hello().server_name().map(str::to_owned),
            Ok(None) => continue,
            Err(_) => return,
        };
        return match (ours, name) {
            (Preamble::Refused, _) | (Preamble::Tls(_), None) => {}
            (Preamble::Tls(Some(ours)), Some(theirs)) => {
                assert!(ours.eq_ignore_ascii_case(&theirs), "{ours} {theirs}")
            }
            (ours, theirs) => panic!("the proxy reads {ours:?}, and a server {theirs:?}"),
        };
    }
}

fn hello(name: &'static str) -> Vec<u8> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    let mut bytes = Vec::new();
    let mut client = ClientConnection::new(Arc::new(config), name.try_into().unwrap()).unwrap();
    client.write_tls(&mut bytes).unwrap();
    bytes
}
