//! The listeners' parsers, on plain bytes. No part of this crate's stable interface.

use std::io::Cursor;
use std::net::SocketAddr;

use futures_util::FutureExt;

use crate::git::commands::Commands;
use crate::listener::{greeting, socks5};
use crate::tunnel::{self, hello};

/// The host and port of a CONNECT, and how many bytes were read.
pub fn socks5(input: &[u8]) -> Option<((String, u16), usize)> {
    let mut client = tokio::io::join(Cursor::new(input.to_vec()), tokio::io::sink());
    match socks5::negotiate(&mut client, &mut Default::default())
        .now_or_never()?
        .ok()?
    {
        socks5::Asked::Connect { host, port } => {
            Some(((host, port), client.reader().position() as usize))
        }
        socks5::Asked::Unsupported(_) => None,
    }
}

/// The source that a PROXY header names, and how many bytes were read.
pub fn proxy_header(input: &[u8]) -> Option<(Option<SocketAddr>, usize)> {
    let mut rest = input;
    let ends = greeting::read_proxy_header(&mut rest)
        .now_or_never()?
        .ok()?;
    Some((ends.map(|ends| ends.source), input.len() - rest.len()))
}

/// The names of the refs that a push changes, read in pieces of `size` bytes. None if it is refused.
pub fn pushed_refs(input: &[u8], size: usize) -> Option<Vec<Vec<u8>>> {
    let mut commands = Commands::default();
    for piece in input.chunks(size) {
        commands.push(piece).ok()?;
    }
    let names = commands.updates.iter().map(|update| update.name().to_vec());
    commands.may_end().then(|| names.collect())
}

#[derive(Debug, PartialEq, Eq)]
pub enum Preamble {
    /// TLS, with its server name.
    Tls(Option<String>),
    Http,
    Other,
    /// These bytes are refused, unless more follow.
    Refused,
}

/// What a tunnel's first bytes are taken for.
pub fn opening(input: &[u8]) -> Preamble {
    match hello::parse(input) {
        hello::Parsed::Hello(hello) => Preamble::Tls(hello.server_name),
        hello::Parsed::Incomplete | hello::Parsed::Malformed => Preamble::Refused,
        hello::Parsed::NotTls => match tunnel::opening::http_version(input) {
            Some(tunnel::Preamble::Http1 | tunnel::Preamble::Http2) => Preamble::Http,
            _ => Preamble::Other,
        },
    }
}

/// The region and service of an AWS signature, taken as an Authorization header and as a query.
pub fn aws_scope(input: &[u8]) -> Option<[String; 2]> {
    let in_header = http::Request::get("/").header("authorization", input);
    let in_query = http::Request::get(&[b"/?", input].concat()[..]);
    [in_header, in_query].into_iter().find_map(|request| {
        let head = request.body(()).ok()?.into_parts().0;
        let scope = crate::credentials::aws::claim::Claim::of(&head)?.scope?;
        Some([scope.region, scope.service])
    })
}

/// A token endpoint's document with the fields that `visit` replaces, if it replaces any.
pub fn replace_fields(
    input: &[u8],
    visit: &mut dyn FnMut(&str, &str) -> Option<String>,
) -> Option<Vec<u8>> {
    crate::credentials::document::replace_fields(input, visit)
}
