//! Reads a URL or a domain as a provider would, and refuses one that could be read in two ways.

use egressd_policy::Target;
use http::uri::PathAndQuery;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// Characters that people write in a path, but that a request line cannot hold.
const UNFIT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Address {
    /// The host as it was written, in which a secret would still be recognised.
    pub(super) spelling: String,
    pub(super) target: Target,
    pub(super) path: PathAndQuery,
}

impl Address {
    /// With no scheme, it is HTTPS. A bucket is decided as its own HTTPS address.
    pub(super) fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Some parsers end the host at a backslash, and all of them drop tabs and line breaks.
        if authority.contains('\\') || url.contains(['\t', '\r', '\n']) {
            return None;
        }
        let host = authority.rsplit('@').next()?;
        let path = path.split('#').next()?;
        let path = path.strip_prefix('/').unwrap_or(path);
        let (spelling, port, path) = match scheme.to_ascii_lowercase().as_str() {
            "https" | "wss" => (host.to_owned(), 443, format!("/{path}")),
            "http" | "ws" => (host.to_owned(), 80, format!("/{path}")),
            "gs" => (
                "storage.googleapis.com".into(),
                443,
                format!("/{host}/{path}"),
            ),
            "s3" => (format!("{host}.s3.amazonaws.com"), 443, format!("/{path}")),
            _ => return None,
        };
        Some(Self {
            target: Target::parse(&spelling, Some(port)).ok()?,
            path: utf8_percent_encode(&path, UNFIT).to_string().parse().ok()?,
            spelling,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Option<String> {
        Address::parse(url).map(|address| format!("{}{}", address.target, address.path))
    }

    #[test]
    fn a_url_gives_the_host_that_a_provider_would_dial() {
        for (url, expected) in [
            (
                "HTTPS://a.example@B.example/x y?q#z",
                "b.example:443/x%20y?q",
            ),
            ("http://a.example?b.example/", "a.example:80/?b.example/"),
            ("https://a.example#@b.example", "a.example:443/"),
            ("a.example/docs", "a.example:443/docs"),
            (
                "gs://bucket/a.pdf",
                "storage.googleapis.com:443/bucket/a.pdf",
            ),
            ("s3://bucket/a.pdf", "bucket.s3.amazonaws.com:443/a.pdf"),
            ("http://0x7f.1:8080/", "127.0.0.1:8080/"),
        ] {
            assert_eq!(read(url).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_url_with_two_readings_has_none() {
        for url in [
            "https://b.example\\@a.example/",
            "https:b.example",
            "//b.example/",
            "https:///b.example/",
            "ht\ttps://b.example/",
            "ftp://a.example/",
            "b.example/x?https://a.example",
        ] {
            assert_eq!(read(url), None, "{url}");
        }
    }
}
