//! AWS Signature Version 4. A client signs with placeholder keys. Its signature is taken off, and once
//! the request has been scanned and rewritten it is signed again, for the same region and service.

pub(crate) mod claim;

use std::time::SystemTime;

use aws_credential_types::Credentials as SigningKeys;
use aws_lc_rs::digest;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST};
use http::{HeaderValue, request};
use http_body_util::BodyExt as _;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use self::claim::{Claim, Scope};
use super::swaps::set_query;
use super::{AwsKeys, Credentials, Secret, denial};
use crate::body::ProxyBody;
use crate::held_credential::Real;
use crate::inspection::Inspector;
use crate::rejection::Rejection;
use crate::{fields, limits};

/// What a client has for a secret key or a session token. Only the key id tells credentials apart.
pub const SECRET_PLACEHOLDER: &str = "placeholder";

const PAYLOAD_HASH: &str = "x-amz-content-sha256";
const SESSION_TOKEN: &str = "x-amz-security-token";
/// S3's directory buckets take their session's token under this name.
const S3_SESSION_TOKEN: &str = "x-amz-s3session-token";
const UNSIGNED: &str = "UNSIGNED-PAYLOAD";
/// An aws-chunked upload with a checksum in its trailer, as today's SDKs send to S3.
const UNSIGNED_CHUNKS: &str = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub(super) struct Resigning {
    pub(super) real: Real,
    scope: Scope,
    is_presigned: bool,
    has_s3_session: bool,
    payload: Payload,
}

/// What the signature says of the body.
enum Payload {
    /// A word that says that it is unsigned.
    Unsigned(String),
    /// The client's own hash. The body streams, and must stay as it is.
    Hashed(String),
    /// The body is read whole and hashed, after any rewriting.
    ToHash,
}

impl Resigning {
    /// None if the request is not signed with a placeholder.
    pub(super) fn take_from(
        head: &mut request::Parts,
        credentials: &Credentials,
    ) -> Result<Option<Self>, Rejection> {
        let Some(claim) = Claim::of(head) else {
            return Ok(None);
        };
        let candidates = credentials.held.iter();
        let candidates: Vec<_> = (candidates.filter_map(|it| it.keys_for(&claim.key_id))).collect();
        let Some(first) = candidates.first() else {
            return Ok(None);
        };
        let scope = claim.scope.ok_or_else(|| {
            unsupported(
                "it is not signed with Signature Version 4 for one region, so it cannot be signed \
                 again; with boto3, pass Config(signature_version='s3v4')",
            )
        })?;
        let real = match candidates.iter().find(|it| check_scope(it, &scope).is_ok()) {
            Some(real) => real.clone(),
            None => return check_scope(first, &scope).map(|()| None),
        };
        if scope.expires.is_some_and(|end| end < SystemTime::now()) {
            let reason = format_args!("this presigned URL has expired");
            return Err(denial("credential:expired", reason));
        }
        let query = head.uri.query().unwrap_or_default();
        let has_s3_session = head.headers.remove(S3_SESSION_TOKEN).is_some()
            || claim.is_presigned && query.contains("X-Amz-S3session-Token=");
        match claim.is_presigned {
            true => set_query(head, claim::other_pairs(query))?,
            false => _ = head.headers.remove(AUTHORIZATION),
        }
        head.headers.remove(SESSION_TOKEN);
        Ok(Some(Self {
            payload: Payload::of(head, &scope, claim.is_presigned)?,
            is_presigned: claim.is_presigned,
            has_s3_session,
            real,
            scope,
        }))
    }

    pub(super) fn service(&self) -> &str {
        &self.scope.service
    }

    /// DLP rewrites no body under such a header, and blocks a secret in it instead.
    pub(super) fn keep_body_from_rewriting(&self, head: &mut request::Parts) {
        if matches!(self.payload, Payload::Hashed(_)) && !self.is_presigned {
            let mark = HeaderValue::from_static("AWS4-HMAC-SHA256");
            head.headers.insert(AUTHORIZATION, mark);
        }
    }

    pub(super) async fn sign(
        &self,
        head: &mut request::Parts,
        mut body: ProxyBody,
        inspector: &Inspector<'_>,
    ) -> Result<ProxyBody, Rejection> {
        let hash = match &self.payload {
            Payload::Unsigned(text) | Payload::Hashed(text) => text.clone(),
            Payload::ToHash => {
                let hash;
                (body, hash) = hash_whole(head, body, inspector).await?;
                hash
            }
        };
        let Secret::Aws(keys) = &*self.real.secret().await? else {
            return Err(unsupported("its credential has no AWS keys"));
        };
        // The library's errors may quote a header.
        (self.sign_head(head, keys, hash))
            .ok_or_else(|| Rejection::bad_request("its URL or headers cannot be signed"))?;
        Ok(body)
    }

    fn sign_head(&self, head: &mut request::Parts, keys: &AwsKeys, hash: String) -> Option<()> {
        let mut settings = SigningSettings::default();
        if is_s3(&self.scope.service) {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = false.into();
        }
        if self.is_presigned {
            settings.signature_location = SignatureLocation::QueryParams;
            settings.expires_in = Some(limits::PRESIGNED_AGAIN);
        } else {
            head.headers.remove("x-amz-date");
        }
        settings.session_token_name_override = match self.is_presigned {
            true => self.has_s3_session.then_some("X-Amz-S3session-Token"),
            false => self.has_s3_session.then_some(S3_SESSION_TOKEN),
        };
        if let Some(stated) = head.headers.get_mut(PAYLOAD_HASH) {
            *stated = HeaderValue::try_from(&hash).ok()?;
        }
        let token = keys.session_token.clone();
        let identity = SigningKeys::new(&keys.key_id, &keys.secret_key, token, None, "egressd");
        let identity = identity.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.scope.region)
            .name(&self.scope.service)
            .time(SystemTime::now())
            .settings(settings);
        let parameters = parameters.build().ok()?.into();

        let is_signed = |name: &str| self.scope.signed_headers.iter().any(|it| it == name);
        let headers = (head.headers.iter())
            .filter(|(name, _)| *name == HOST || is_signed(name.as_str()))
            .map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
        let headers = headers.collect::<Option<Vec<_>>>()?.into_iter();
        let host = head.headers.get(HOST)?.to_str().ok()?;
        let url = format!("https://{host}{}", head.uri.path_and_query()?);
        let payload = SignableBody::Precomputed(hash);
        let request = SignableRequest::new(head.method.as_str(), url, headers, payload).ok()?;
        let (instructions, _) = sign(request, &parameters).ok()?.into_parts();

        let (headers, login) = instructions.into_parts();
        for header in headers {
            let mut value = HeaderValue::try_from(header.value()).ok()?;
            value.set_sensitive(true);
            head.headers.insert(header.name(), value);
        }
        if self.is_presigned {
            let own = head.uri.query().map(String::from);
            let login = (login.iter())
                .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, UNRESERVED)));
            set_query(head, own.into_iter().chain(login).collect()).ok()?;
        }
        Some(())
    }
}

impl Payload {
    fn of(head: &request::Parts, scope: &Scope, is_presigned: bool) -> Result<Self, Rejection> {
        let header = |name: &str| head.headers.get(name)?.to_str().ok();
        let length = header(CONTENT_LENGTH.as_str()).and_then(|text| text.parse::<usize>().ok());
        let is_large = length.is_some_and(|length| length > limits::SIGNED_BODY_BYTES);
        let is_s3 = is_s3(&scope.service);
        match header(PAYLOAD_HASH) {
            Some(word @ (UNSIGNED | UNSIGNED_CHUNKS)) => Ok(Self::Unsigned(word.into())),
            Some(word) if word.starts_with("STREAMING-") => Err(unsupported(
                "each chunk of its body is signed, and those cannot be signed again; turn off the \
                 SDK's payload signing or chunked encoding",
            )),
            Some(hash) if is_s3 || is_large => Ok(Self::Hashed(hash.into())),
            None if is_s3 && is_presigned => Ok(Self::Unsigned(UNSIGNED.into())),
            _ if is_large => Err(too_large()),
            _ => Ok(Self::ToHash),
        }
    }
}

async fn hash_whole(
    head: &mut request::Parts,
    body: ProxyBody,
    inspector: &Inspector<'_>,
) -> Result<(ProxyBody, String), Rejection> {
    let bytes = match body.is_whole() {
        true => body.collect().await?.to_bytes(),
        false => {
            let bytes = inspector.whole_body(body, limits::SIGNED_BODY_BYTES);
            let bytes = bytes.await?.ok_or_else(too_large)?;
            fields::set_length(&mut head.headers, bytes.len());
            bytes
        }
    };
    let mut hash = digest::Context::new(&digest::SHA256);
    for (number, piece) in bytes.chunks(limits::HTTP_BUFFER_BYTES).enumerate() {
        if number > 0 {
            tokio::task::yield_now().await;
        }
        hash.update(piece);
    }
    Ok((ProxyBody::whole(bytes), hex::encode(hash.finish())))
}

fn check_scope(real: &Real, scope: &Scope) -> Result<(), Rejection> {
    let Some(aws) = &real.held.rule.aws else {
        return Ok(());
    };
    for (key, listed, name) in [
        ("region", &aws.regions, &scope.region),
        ("service", &aws.services, &scope.service),
    ] {
        if listed.as_ref().is_some_and(|listed| !listed.contains(name)) {
            let reason = format_args!("the AWS credential is not for the {key} {name}");
            let remedy = format_args!("add {name} to the credential's aws.{key}s");
            return Err(denial("credential:scope", reason).remedy(remedy));
        }
    }
    Ok(())
}

/// S3 and its relatives sign a path as it is sent.
pub(super) fn is_s3(service: &str) -> bool {
    matches!(service, "s3" | "s3express") || service.starts_with("s3-")
}

fn unsupported(reason: &str) -> Rejection {
    denial("credential:signature", format_args!("{reason}"))
}

fn too_large() -> Rejection {
    let most = limits::SIGNED_BODY_BYTES >> 20;
    unsupported(&format!(
        "its body would have to be read whole to be signed again, and is over {most} MiB"
    ))
}
