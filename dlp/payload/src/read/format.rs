//! Tells a format from the first bytes, since the sender may lie about the type.

use crate::codec::Coding;
use crate::head::starts_with_ignoring_case;

/// How much of an input can bear on its format. A tar file's mark ends here.
pub(super) const SNIFFED: usize = 265;
/// RFC 2046 allows 70; some clients go further.
const MAX_BOUNDARY: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Format {
    Plain,
    /// Not text, though it may open like text.
    Binary,
    Compressed(Coding),
    Zip,
    Tar,
    Git,
    Grpc,
    Protobuf,
    AwsChunked,
    Multipart(Vec<u8>),
    Unsupported(&'static str),
}

/// In a pattern, `?` is any byte and `%` a hexadecimal digit.
const PATTERNS: &[(&[u8], Format)] = &[
    (b"\x1f\x8b\x08", Format::Compressed(Coding::Gzip)),
    (b"\x28\xb5\x2f\xfd", Format::Compressed(Coding::Zstd)),
    (b"?\x2a\x4d\x18", Format::Compressed(Coding::Zstd)),
    (b"\x78\x01", Format::Compressed(Coding::Zlib)),
    (b"\x78\x5e", Format::Compressed(Coding::Zlib)),
    (b"\x78\x9c", Format::Compressed(Coding::Zlib)),
    (b"\x78\xda", Format::Compressed(Coding::Zlib)),
    (b"PK\x03\x04", Format::Zip),
    (b"PK\x07\x08PK", Format::Zip),
    (b"PK00PK\x03\x04", Format::Zip),
    (b"PACK\0\0\0", Format::Git),
    (b"# v? git bundle\n", Format::Git),
    (b"%%%%shallow ", Format::Git),
    (b"%%%%push-cert\0", Format::Git),
    (&push_command::<{ 4 + 40 + 1 + 40 }>(), Format::Git),
    (&push_command::<{ 4 + 64 + 1 + 64 }>(), Format::Git),
    (b"\x01????\x1f\x8b\x08", Format::Grpc),
    // S3 goes by another header, so some clients send no Content-Encoding with these.
    (b"%;chunk-signature=", Format::AwsChunked),
    (b"%%;chunk-signature=", Format::AwsChunked),
    (b"%%%;chunk-signature=", Format::AwsChunked),
    (b"%%%%;chunk-signature=", Format::AwsChunked),
    (b"%%%%%;chunk-signature=", Format::AwsChunked),
    (b"%%%%%%;chunk-signature=", Format::AwsChunked),
    (b"?PDF-", Format::Binary),
    (b"\xfd7zXZ\0", Format::Compressed(Coding::Xz)),
    (
        b"\x5d\0\0??\xff\xff\xff\xff",
        Format::Unsupported("lzma data"),
    ),
    (b"BZh?1AY&SY", Format::Compressed(Coding::Bzip2)),
    (b"7z\xbc\xaf\x27\x1c", Format::Unsupported("a 7z archive")),
    (b"Rar!\x1a\x07", Format::Unsupported("a rar archive")),
    (b"\x04\x22\x4d\x18", Format::Compressed(Coding::Lz4)),
    (b"LZIP\x01", Format::Unsupported("lzip data")),
    (b"\x89LZO\0\r\n", Format::Unsupported("lzop data")),
    (b"\x1f\x9d\x90", Format::Unsupported("compress (.Z) data")),
    (b"\xff\x06\0\0sNaPpY", Format::Compressed(Coding::Snappy)),
    (b"MSCF\0\0\0\0", Format::Unsupported("a cabinet archive")),
];

/// A packet's length, then two object ids with a space between.
const fn push_command<const LENGTH: usize>() -> [u8; LENGTH] {
    let mut pattern = [b'%'; LENGTH];
    pattern[4 + (LENGTH - 5) / 2] = b' ';
    pattern
}

/// The format of an input that opens with `head`, or `None` if that depends on what comes next.
/// It never waits for a tar file's mark, which would stall a stream of short messages.
pub(super) fn sniff(head: &[u8], is_whole: bool) -> Option<Format> {
    if is_tar(head) {
        return Some(Format::Tar);
    }
    let mut may_match = false;
    for (pattern, format) in PATTERNS {
        let fits = |(&wanted, byte): (&u8, &u8)| match wanted {
            b'?' => true,
            b'%' => byte.is_ascii_hexdigit(),
            _ => wanted == *byte,
        };
        if pattern.iter().zip(head).all(fits) {
            if head.len() >= pattern.len() {
                return Some(format.clone());
            }
            may_match = true;
        }
    }
    multipart(head)
        .filter(|_| !may_match)
        .or(is_whole.then_some(Format::Plain))
}

pub(super) fn is_tar(head: &[u8]) -> bool {
    matches!(head.get(257..SNIFFED), Some(b"ustar\x0000" | b"ustar  \0"))
}

/// A line of `--boundary`, then a header.
fn multipart(head: &[u8]) -> Option<Format> {
    const HEADER: &[u8] = b"content-";
    let Some(rest) = head.strip_prefix(b"--") else {
        return Some(Format::Plain);
    };
    let Some(end) = rest
        .iter()
        .take(MAX_BOUNDARY)
        .position(|byte| *byte == b'\n')
    else {
        return (rest.len() >= MAX_BOUNDARY).then_some(Format::Plain);
    };
    let (boundary, next) = (rest[..end].trim_ascii_end(), &rest[end + 1..]);
    match starts_with_ignoring_case(next, HEADER) {
        true if !boundary.is_empty() => Some(Format::Multipart(boundary.to_vec())),
        false if starts_with_ignoring_case(HEADER, next) => None,
        _ => Some(Format::Plain),
    }
}

/// The format that a Content-Type claims.
pub(super) fn declared(content_type: &[u8]) -> Format {
    let is_any = |types: &[&str]| {
        types
            .iter()
            .any(|name| starts_with_ignoring_case(content_type, name.as_bytes()))
    };
    if is_any(&[
        "application/json",
        "text/",
        "image/svg",
        "application/grpc-web-text",
    ]) {
        Format::Plain
    } else if is_any(&["application/grpc", "application/connect+"]) {
        Format::Grpc
    } else if is_any(&["multipart/"]) {
        parameter(content_type, b"boundary=").map_or(Format::Plain, |boundary| {
            Format::Multipart(boundary.to_vec())
        })
    } else if is_any(&["application/x-protobuf", "application/proto"]) {
        Format::Protobuf
    } else if is_any(&["image/", "audio/", "video/", "font/"]) {
        Format::Binary
    } else {
        Format::Plain
    }
}

/// The value of a parameter such as `name="value"` in a header. `key` includes the `=`.
pub(super) fn parameter<'a>(header: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let mut fields = header
        .split(|byte| matches!(byte, b';' | b'\n'))
        .map(<[u8]>::trim_ascii);
    let value = &fields.find(|field| starts_with_ignoring_case(field, key))?[key.len()..];
    let value = value
        .strip_prefix(b"\"")
        .and_then(|value| value.strip_suffix(b"\""))
        .unwrap_or(value);
    Some(value).filter(|value| !value.is_empty())
}
