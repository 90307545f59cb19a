//! What a proxy has to change in a message's head: the headers of one hop go, and the framing
//! must have only one reading.

use http::header::{
    CONNECTION, CONTENT_LENGTH, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, Version, request, response};

use super::host_and_port;
use crate::rejection::{Cause, Rejection};

/// Returns whether the request still offers to switch protocols.
pub(super) fn prepare_request(head: &mut request::Parts) -> Result<bool, Rejection> {
    if !has_plain_framing(&head.headers) {
        return Err(Rejection::bad_request(
            "its Transfer-Encoding is something other than chunked",
        ));
    }
    let is_chunked = head.headers.contains_key(TRANSFER_ENCODING);
    let wants_trailers =
        tokens(&head.headers, TE).any(|token| token.eq_ignore_ascii_case("trailers"));
    // After a switch to h2c, further requests would pass undecided.
    let is_h2 =
        |protocol: &str| protocol.to_ascii_lowercase().starts_with("h2") || protocol.contains("/2");
    let upgrade = head
        .headers
        .get(UPGRADE)
        .filter(|_| !tokens(&head.headers, UPGRADE).any(is_h2))
        .cloned();
    let upgrade = upgrade.filter(|_| head.version == Version::HTTP_11);
    remove_hop_headers(&mut head.headers);
    if is_chunked {
        // Without this, hyper would drop the body of a GET.
        head.headers
            .insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if wants_trailers {
        head.headers
            .insert(TE, HeaderValue::from_static("trailers"));
    }
    let offers_upgrade = upgrade.is_some();
    restore_upgrade(&mut head.headers, upgrade);

    // The URL was decided on, so it overrules the Host header (RFC 9112, section 3.2.2).
    let host = host_and_port(&head.uri);
    let mut given = head.headers.get_all(HOST).iter();
    if given.next().is_none_or(|given| given != host) || given.next().is_some() {
        head.headers.insert(
            HOST,
            HeaderValue::from_str(host).map_err(Rejection::bad_request)?,
        );
    }
    head.uri = match head.uri.path_and_query() {
        Some(path) if path.as_str().starts_with('?') => format!("/{}", path.as_str())
            .parse()
            .map_err(Rejection::bad_request)?,
        Some(path) => path.clone().into(),
        None => Uri::default(),
    };
    head.version = Version::HTTP_11;
    Ok(offers_upgrade)
}

pub(super) fn prepare_response(head: &mut response::Parts) -> Result<(), Rejection> {
    if !has_plain_framing(&head.headers) {
        return Err(Rejection::new(
            Cause::BadResponse,
            "the origin's Transfer-Encoding is not plain chunked",
        ));
    }
    if head.headers.contains_key(TRANSFER_ENCODING) {
        head.headers.remove(CONTENT_LENGTH);
    }
    let upgrade =
        (head.status == StatusCode::SWITCHING_PROTOCOLS).then(|| head.headers.remove(UPGRADE));
    remove_hop_headers(&mut head.headers);
    restore_upgrade(&mut head.headers, upgrade.flatten());
    head.version = Version::HTTP_11;
    Ok(())
}

fn has_plain_framing(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    let is_chunked = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"chunked");
    codings.next().is_none_or(is_chunked) && codings.next().is_none()
}

fn restore_upgrade(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    let is_for_one_hop = |name: &HeaderName| {
        matches!(
            *name,
            CONNECTION
                | PROXY_AUTHENTICATE
                | PROXY_AUTHORIZATION
                | TE
                | TRANSFER_ENCODING
                | UPGRADE
        ) || matches!(
            name.as_str(),
            "keep-alive" | "proxy-connection" | "http2-settings"
        )
    };
    let named =
        tokens(headers, CONNECTION).filter(|token| !token.eq_ignore_ascii_case("keep-alive"));
    let named = named.filter_map(|token| HeaderName::try_from(token).ok());
    let unwanted: Vec<_> = headers
        .keys()
        .filter(|name| is_for_one_hop(name))
        .cloned()
        .chain(named)
        .collect();
    for name in unwanted {
        headers.remove(name);
    }
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    values
        .filter_map(|token| str::from_utf8(token).ok())
        .map(str::trim)
}
