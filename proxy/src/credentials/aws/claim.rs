//! Reads what a client's SigV4 signature says of itself. The signature is not checked: the client
//! signs with a placeholder, so it proves nothing.

use std::time::{Duration, SystemTime};

use http::header::AUTHORIZATION;
use http::request;
use percent_encoding::percent_decode_str;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// The parameters that are a presigned URL's login.
const PARAMETERS: [&str; 8] = [
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-SignedHeaders",
    "X-Amz-Signature",
    "X-Amz-Security-Token",
    "X-Amz-S3session-Token",
];

pub(crate) struct Claim {
    pub(super) key_id: String,
    /// None unless it is a well-formed signature of version 4.
    pub(crate) scope: Option<Scope>,
    pub(super) is_presigned: bool,
}

pub(crate) struct Scope {
    pub(crate) region: String,
    pub(crate) service: String,
    pub(super) signed_headers: Vec<String>,
    /// For a presigned URL.
    pub(super) expires: Option<SystemTime>,
}

impl Claim {
    pub(crate) fn of(head: &request::Parts) -> Option<Self> {
        let header = head.headers.get(AUTHORIZATION);
        let header = header.and_then(|value| Self::in_header(value.to_str().ok()?));
        header.or_else(|| Self::in_query(head.uri.query()?))
    }

    fn in_header(value: &str) -> Option<Self> {
        let (scheme, rest) = value.split_once(' ')?;
        let field = |name: &str| {
            let mut fields = rest.split(',');
            fields.find_map(|field| field.trim().strip_prefix(name))
        };
        let credential = match scheme {
            "AWS" => rest.split(':').next()?,
            _ if scheme.starts_with("AWS4-") => field("Credential=")?,
            _ => return None,
        };
        let headers = field("SignedHeaders=").filter(|_| scheme == ALGORITHM);
        Some(Self {
            key_id: credential.split('/').next()?.into(),
            scope: headers.and_then(|headers| Scope::new(credential, headers, None)),
            is_presigned: false,
        })
    }

    fn in_query(query: &str) -> Option<Self> {
        let field = |name: &str| {
            let mut pairs = query.split('&');
            let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
            Some(percent_decode_str(value).decode_utf8_lossy())
        };
        let credential = field("X-Amz-Credential").or_else(|| field("AWSAccessKeyId"))?;
        let scope = || {
            field("X-Amz-Algorithm").filter(|algorithm| algorithm == ALGORITHM)?;
            let signed: jiff::Timestamp = field("X-Amz-Date")?.parse().ok()?;
            let lifetime = Duration::from_secs(field("X-Amz-Expires")?.parse().ok()?);
            let expires = SystemTime::try_from(signed).ok()?.checked_add(lifetime)?;
            Scope::new(&credential, &field("X-Amz-SignedHeaders")?, Some(expires))
        };
        Some(Self {
            key_id: credential.split('/').next()?.into(),
            scope: scope(),
            is_presigned: true,
        })
    }
}

impl Scope {
    fn new(credential: &str, headers: &str, expires: Option<SystemTime>) -> Option<Self> {
        let [_, _, region, service, "aws4_request"] = credential.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        // These two go out unscanned, in the new signature.
        let is_name = |name: &str| {
            let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
            (1..=40).contains(&name.len()) && name.bytes().all(is_allowed)
        };
        (is_name(region) && is_name(service)).then(|| Self {
            region: region.into(),
            service: service.into(),
            signed_headers: headers.split(';').map(String::from).collect(),
            expires,
        })
    }
}

/// The pairs of a query that are no part of its login.
pub(super) fn other_pairs(query: &str) -> Vec<String> {
    let is_login = |pair: &&str| PARAMETERS.contains(&pair.split('=').next().unwrap_or_default());
    let pairs = query.split('&').filter(|pair| !is_login(pair));
    pairs.map(String::from).collect()
}
