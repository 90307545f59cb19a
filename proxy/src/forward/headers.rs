//! What a proxy has to change in a message's head: it removes hop-by-hop headers, and makes sure that the
//! framing is unambiguous.

use egressd_policy::Target;
use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::uri::PathAndQuery;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version, request,
    response,
};
use hyper::body::Body;

use super::host_and_port;
use crate::fields::{set_chunked, tokens};
use crate::net::pool::Form;
use crate::rejection::{Cause, Rejection};

/// The host that a request names, as it was written.
pub(super) fn named_host<B>(request: &Request<B>) -> &str {
    match request.uri().authority() {
        Some(_) => host_and_port(request.uri()),
        None => request
            .headers()
            .get(HOST)
            .and_then(|host| host.to_str().ok())
            .unwrap_or_default(),
    }
}

/// Inside a tunnel, every host that a request names must be the tunnel's.
pub(super) fn check_host<B>(request: &Request<B>, tunnel: &Target) -> Result<(), Rejection> {
    let in_url = request
        .uri()
        .authority()
        .map(|_| host_and_port(request.uri()));
    let in_headers = request
        .headers()
        .get_all(HOST)
        .iter()
        .map(|host| host.to_str().unwrap_or_default());
    let agrees = |named: &str| {
        Target::parse(named, Some(tunnel.port))
            .is_ok_and(|named| named.port == tunnel.port && named.host.is_same_as(&tunnel.host))
    };
    if request.method() == Method::CONNECT || !in_url.into_iter().chain(in_headers).all(agrees) {
        return Err(Rejection::denied(
            "proxy:host-mismatch",
            "the request names another host than its tunnel",
        ));
    }
    Ok(())
}

/// HTTP/1.0 may leave the host out, but the request goes on as HTTP/1.1, which may not.
pub(super) fn supply_host<B>(request: &mut Request<B>, tunnel: &Target) {
    if request.version() == Version::HTTP_10
        && let Ok(host) = HeaderValue::try_from(tunnel.to_string())
    {
        request.headers_mut().entry(HOST).or_insert(host);
    }
}

/// Whether the header offers or asks for a login that holds for a connection, not for a request.
pub(super) fn has_bound_login(headers: &HeaderMap, name: HeaderName) -> bool {
    let mut schemes = tokens(headers, name).filter_map(|token| token.split_whitespace().next());
    schemes.any(|scheme| {
        ["ntlm", "negotiate", "kerberos", "nego2"]
            .iter()
            .any(|bound| scheme.eq_ignore_ascii_case(bound))
    })
}

/// Whether only the close of its connection says where a response's body ends.
pub(super) fn ends_with_connection(head: &response::Parts) -> bool {
    let is_framed = [CONTENT_LENGTH, TRANSFER_ENCODING].map(|name| head.headers.contains_key(name));
    head.version != Version::HTTP_2 && is_framed == [false, false]
}

/// The approximate size of a request's head on the wire.
pub(super) fn size(head: &request::Parts) -> usize {
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len());
    head.uri
        .path_and_query()
        .map_or(0, |path| path.as_str().len())
        + headers.sum::<usize>()
}

/// Leaves the request with a bare path and a Host header, whatever its version.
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
        set_chunked(&mut head.headers);
    }
    if wants_trailers {
        head.headers
            .insert(TE, HeaderValue::from_static("trailers"));
    }
    let offers_upgrade = upgrade.is_some();
    restore_upgrade(&mut head.headers, upgrade);
    if wants_trailers && !offers_upgrade && head.version != Version::HTTP_2 {
        // TE is for one hop, and must say so (RFC 9110, section 10.1.4).
        head.headers
            .insert(CONNECTION, HeaderValue::from_static("TE"));
    }

    // The proxy has told the client to go on by the time it sends anything.
    head.headers.remove(EXPECT);

    // The URL was decided on, so it overrules the Host header (RFC 9112, section 3.2.2).
    if head.uri.authority().is_some() {
        let host = host_and_port(&head.uri);
        let mut given = head.headers.get_all(HOST).iter();
        if given.next().is_none_or(|given| given != host) || given.next().is_some() {
            head.headers.insert(
                HOST,
                HeaderValue::from_str(host).map_err(Rejection::bad_request)?,
            );
        }
        head.uri = path_of(&head.uri)?.into();
    }
    Ok(offers_upgrade)
}

fn path_of(uri: &Uri) -> Result<PathAndQuery, Rejection> {
    match uri.path_and_query() {
        Some(path) if path.as_str().starts_with('?') => format!("/{}", path.as_str())
            .parse()
            .map_err(Rejection::bad_request),
        path => Ok(path.cloned().unwrap_or(PathAndQuery::from_static("/"))),
    }
}

/// Rewrites the request's target into the form that its upstream connection needs.
pub(super) fn shape(request: &mut Request<impl Body>, form: Form) -> Result<(), Rejection> {
    let is_from_http2 = request.version() == Version::HTTP_2;
    *request.version_mut() = if matches!(form, Form::Parts(_)) {
        Version::HTTP_2
    } else {
        Version::HTTP_11
    };
    if let Some(authority) = request.uri().authority() {
        let host = HeaderValue::from_str(authority.as_str()).map_err(Rejection::bad_request)?;
        request.headers_mut().insert(HOST, host);
        *request.uri_mut() = path_of(request.uri())?.into();
    }
    if is_from_http2 && !matches!(form, Form::Parts(_)) {
        fit_to_http1(request)?;
    }
    let headers = request.headers_mut();
    let (scheme, host) = match form {
        Form::Path => return Ok(()),
        Form::Parts(scheme) => (scheme, headers.remove(HOST)),
        Form::WholeUrl => ("http", headers.get(HOST).cloned()),
    };
    let host = host.ok_or_else(|| Rejection::bad_request("it has no Host header"))?;
    let mut path = path_of(request.uri())?;
    if form == Form::WholeUrl && path == "*" {
        // It would become a part of the host's name.
        path = PathAndQuery::from_static("/");
    }
    let uri = Uri::builder()
        .scheme(scheme)
        .authority(host.as_bytes())
        .path_and_query(path);
    *request.uri_mut() = uri.build().map_err(Rejection::bad_request)?;
    Ok(())
}

/// Converts a request that came by HTTP/2, for an origin that no longer offers it.
fn fit_to_http1(request: &mut Request<impl Body>) -> Result<(), Rejection> {
    let has_body = !request.body().is_end_stream();
    let headers = request.headers_mut();
    if has_body && !headers.contains_key(CONTENT_LENGTH) {
        set_chunked(headers);
    }
    if headers.contains_key(COOKIE) {
        let crumbs = headers.get_all(COOKIE).iter();
        let crumbs: Vec<_> = crumbs.map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]));
        headers.insert(COOKIE, joined.map_err(Rejection::bad_request)?);
    }
    Ok(())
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
    state_length_once(&mut head.headers)?;
    let upgrade =
        (head.status == StatusCode::SWITCHING_PROTOCOLS).then(|| head.headers.remove(UPGRADE));
    remove_hop_headers(&mut head.headers);
    restore_upgrade(&mut head.headers, upgrade.flatten());
    head.version = Version::HTTP_11;
    Ok(())
}

/// hyper reads a length that is repeated, but cannot always write one (RFC 9110, section 8.6).
fn state_length_once(headers: &mut HeaderMap) -> Result<(), Rejection> {
    if tokens(headers, CONTENT_LENGTH).nth(1).is_none() {
        return Ok(());
    }
    let lengths: Vec<_> = tokens(headers, CONTENT_LENGTH).collect();
    match lengths[0].parse::<u64>() {
        Ok(length) if lengths.iter().all(|other| *other == lengths[0]) => {
            headers.insert(CONTENT_LENGTH, length.into());
            Ok(())
        }
        _ => Err(Rejection::new(
            Cause::BadResponse,
            "the origin stated more than one length",
        )),
    }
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
    let named = named
        .filter_map(|token| HeaderName::try_from(token).ok())
        .filter(|name| name != HOST);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_http2_request_keeps_its_host_cookies_and_body_over_http1() {
        let request = Request::get("https://a.example/x").version(Version::HTTP_2);
        let request = request.header(COOKIE, "a=1").header(COOKIE, "b=2");
        let mut request = request.body("text".to_owned()).unwrap();
        shape(&mut request, Form::Path).unwrap();
        assert_eq!(request.uri(), "/x");
        assert_eq!(
            [HOST, COOKIE, TRANSFER_ENCODING].map(|name| &request.headers()[name]),
            ["a.example", "a=1; b=2", "chunked"]
        );
    }

    #[test]
    fn an_asterisk_never_joins_the_name_of_the_host() {
        let shaped = |form| {
            let request = Request::options("*").header(HOST, "a.example");
            let mut request = request.body(String::new()).unwrap();
            shape(&mut request, form).unwrap();
            request.uri().clone()
        };
        assert_eq!(shaped(Form::Path).to_string(), "*");
        assert_eq!(shaped(Form::Parts("https")).path(), "*");
        assert_eq!(shaped(Form::WholeUrl).to_string(), "http://a.example/");
    }
}
