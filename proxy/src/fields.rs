//! Header fields that more than one stage reads or changes.

use egressd_payload::{Filter, Stop};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};

/// The members of a list-valued header, across all of its lines.
pub(crate) fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    values
        .filter_map(|token| str::from_utf8(token).ok())
        .map(str::trim)
}

/// Whether any line of a header holds `word`, which is in lower case.
pub(crate) fn mentions(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let has_it = |line: &HeaderValue| {
        String::from_utf8_lossy(line.as_bytes())
            .to_lowercase()
            .contains(word)
    };
    headers.get_all(name).iter().any(has_it)
}

/// What undoes a body's Content-Encoding. None if it is not encoded.
pub(crate) fn decoder(headers: &HeaderMap) -> Result<Option<Box<dyn Filter>>, Stop> {
    egressd_payload::decoder(&content_encoding(headers))
}

/// All the lines of Content-Encoding as one.
pub(crate) fn content_encoding(headers: &HeaderMap) -> Vec<u8> {
    let lines = headers.get_all(CONTENT_ENCODING).iter();
    let lines: Vec<_> = lines.map(HeaderValue::as_bytes).collect();
    lines.join(&b',')
}

pub(crate) fn set_length(headers: &mut HeaderMap, length: usize) {
    headers.remove(TRANSFER_ENCODING);
    headers.insert(CONTENT_LENGTH, length.into());
}

pub(crate) fn set_chunked(headers: &mut HeaderMap) {
    headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
}

pub(crate) fn is_checksum(name: &HeaderName) -> bool {
    match name.as_str() {
        "content-md5" | "digest" | "content-digest" | "repr-digest" | "x-goog-hash" => true,
        name => name.starts_with("x-amz-checksum-"),
    }
}

/// Removes the headers that describe only the encoded form of a response's body.
pub(crate) fn mark_decoded(headers: &mut HeaderMap) {
    headers.remove(CONTENT_ENCODING);
    mark_rewritten(headers);
}

/// Removes the headers that are valid only if a response's body is unchanged.
pub(crate) fn mark_rewritten(headers: &mut HeaderMap) {
    let checksums = headers.keys().filter(|name| is_checksum(name));
    let checksums: Vec<_> = checksums.cloned().collect();
    for name in checksums.into_iter().chain([CONTENT_LENGTH]) {
        headers.remove(name);
    }
}
