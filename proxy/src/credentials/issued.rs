//! Credentials that a host issues. One that was got with a held credential is held too, and the
//! client gets a placeholder. Any other passes, and is recorded.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use egressd_audit::Verdict;
use egressd_dlp::Rule;
use egressd_payload::{Cause, Filter, Step, Stop};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, RANGE};
use http::{Method, request, response};
use hyper::body::Body as _;
use percent_encoding::percent_decode_str;

use super::document::replace_fields;
use super::{AwsKeys, Credentials, HeldCredential, SECRET_PLACEHOLDER, Secret, aws};
use crate::body::ProxyBody;
use crate::flow::Flow;
use crate::progress::Direction;
use crate::rejection::Rejection;
use crate::{fields, limits};

pub const ISSUED_RULE: &str = "credential:issued";

/// How the last segment of a path ends, in the singular, where a POST or PUT makes a credential.
const MAKING: &[&str] = &[
    "token",
    "key",
    "credential",
    "secret",
    "password",
    "rotate",
    "signjwt",
    "login",
];
/// The whole of that segment, where a GET does.
const FETCHING: &[&str] = &["token", "access_token", "auth", "credentials"];
/// The signing names of the AWS services that issue credentials.
const AWS_ISSUERS: &[&str] = &[
    "sts",
    "iam",
    "ecr",
    "ecr-public",
    "cognito-identity",
    "eks-auth",
    "lakeformation",
];
/// Field names in lower case, without `_` and `-`.
const TOKEN_NAMES: &[&str] = &[
    "token",
    "accesstoken",
    "refreshtoken",
    "idtoken",
    "clienttoken",
    "authorizationtoken",
    "apikey",
    "rawkey",
    "clientsecret",
    "signedjwt",
    "privatekeydata",
];
const SECRET_KEY_NAMES: &[&str] = &["secretaccesskey", "secretkey"];
const SESSION_NAME: &str = "sessiontoken";
/// A shorter value is an id or a word.
const MIN_TOKEN_BYTES: usize = 16;

/// A request whose reply may hold a credential.
pub(super) struct Issuing {
    /// The credential that is to hold it. With none, the client gets it.
    owner: Option<Arc<HeldCredential>>,
    /// A download may have such a name too, so only JSON is read.
    is_get: bool,
}

pub(super) fn is_token_path(head: &request::Parts) -> bool {
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let last = path
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default();
    if head.method == Method::GET {
        return FETCHING.iter().any(|word| last.eq_ignore_ascii_case(word));
    }
    let last = last
        .trim_end_matches(".json")
        .trim_end_matches('s')
        .as_bytes();
    let ends_with = |word: &&str| {
        let start = last.len().checked_sub(word.len());
        start.is_some_and(|start| last[start..].eq_ignore_ascii_case(word.as_bytes()))
    };
    matches!(head.method, Method::POST | Method::PUT)
        && MAKING.iter().any(ends_with)
        && !["count_token", "counttoken"].iter().any(ends_with)
}

impl Issuing {
    pub(super) fn expect(head: &mut request::Parts, credentials: &Credentials) -> Option<Self> {
        let host = credentials.flow.target().host.as_text();
        let service = match &credentials.resigning {
            Some(resigning) => resigning.service(),
            None if host.ends_with(".amazonaws.com") => host.split('.').next()?,
            None => "",
        };
        let mut parameters = form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
        let is_aws_issuer = AWS_ISSUERS.contains(&service)
            || service == "s3express" && parameters.any(|(name, _)| name == "session");
        let is_issuer = is_aws_issuer
            || credentials.grant.is_some()
            || !aws::is_s3(service) && is_token_path(head);
        if !is_issuer {
            return None;
        }
        let is_get = head.method == Method::GET && !is_aws_issuer;
        let used = || credentials.used().map(|real| &real.held);
        // A registry gives anyone a token, which opens nothing that is not public.
        if is_get && used().next().is_none() && !head.headers.contains_key(AUTHORIZATION) {
            return None;
        }
        // What an agent makes with its login elsewhere, such as an API key, it keeps in another file. A
        // placeholder there would not outlast the run.
        let owner = (credentials.grant.as_ref().and_then(|grant| grant.owner()))
            .or_else(|| used().find(|held| held.rule.login.is_none()))
            .filter(|held| held.rule.issued.are_held());
        // Some SDKs sign this header when it asks for no compression.
        if head
            .headers
            .get_all(ACCEPT_ENCODING)
            .iter()
            .any(|it| it != "identity")
        {
            head.headers.remove(ACCEPT_ENCODING);
        }
        if owner.is_some() {
            head.headers.remove(RANGE);
        }
        Some(Self {
            owner: owner.cloned(),
            is_get,
        })
    }
}

impl Credentials<'_> {
    /// Runs before the response is scanned, which then finds placeholders only.
    pub(crate) fn watch_issued(
        &self,
        head: &mut response::Parts,
        body: ProxyBody,
    ) -> Result<ProxyBody, Rejection> {
        let Some(issuing) = &self.issuing else {
            return Ok(body);
        };
        let says = |word| fields::mentions(&head.headers, CONTENT_TYPE, word);
        let is_stream = ["event-stream", "grpc", "ndjson"].into_iter().any(says);
        let is_download = issuing.is_get && !says("json");
        if !head.status.is_success() || body.is_end_stream() || is_stream || is_download {
            return Ok(body);
        }
        let reply = Reply {
            flow: self.flow.clone(),
            owner: issuing.owner.clone(),
            is_get: issuing.is_get,
            bytes: Vec::new(),
            is_passing: false,
            has_ended: false,
        };
        match (fields::decoder(&head.headers), &issuing.owner) {
            (Ok(None), None) => Ok(body.then(Box::new(reply))),
            (Ok(decoder), _) => Ok(body.rewritten(&mut head.headers, decoder, reply)),
            (Err(_), None) => Ok(body),
            (Err(stop), Some(_)) => Err(Rejection::unreadable(&stop, Direction::Down)),
        }
    }
}

/// Reads a reply whole.
struct Reply {
    flow: Arc<Flow>,
    owner: Option<Arc<HeldCredential>>,
    /// A long reply to a GET is a download with a name like a token endpoint's.
    is_get: bool,
    bytes: Vec<u8>,
    /// Set once it has been judged, or has proved too long for that.
    is_passing: bool,
    has_ended: bool,
}

impl Filter for Reply {
    fn push(&mut self, input: Bytes) {
        self.bytes.extend_from_slice(&input);
    }

    fn finish(&mut self) {
        self.has_ended = true;
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        if !self.is_passing {
            if self.bytes.len() <= limits::ISSUED_REPLY_BYTES {
                if !self.has_ended {
                    return Ok(Step::NeedInput);
                }
                self.judge();
            } else if self.owner.is_some() && !self.is_get {
                return Err(Cause::Limit("the size of a token endpoint's reply").into());
            }
            self.is_passing = true;
        }
        Ok(match (self.bytes.is_empty(), self.has_ended) {
            (false, _) => Step::Data(std::mem::take(&mut self.bytes).into()),
            (true, false) => Step::NeedInput,
            (true, true) => Step::Done,
        })
    }
}

fn plain_name(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-'], "")
}

impl Reply {
    fn judge(&mut self) {
        let keys = aws_keys_in(&self.bytes);
        let mut found = BTreeSet::new();
        let replaced = replace_fields(&self.bytes, &mut |name, value| {
            let name = plain_name(name);
            let known = [TOKEN_NAMES, SECRET_KEY_NAMES, &[SESSION_NAME]].concat();
            let known = known.into_iter().find(|known| *known == name);
            if name == "accesskeyid" {
                let keys = keys.clone().filter(|keys| keys.key_id == value)?;
                return Some(self.owner.as_ref()?.hold(Secret::Aws(keys)));
            }
            let has_vendor = || {
                Rule::vendor_prefix(value.as_bytes()).is_some()
                    && !self.flow.context.engine.scan(value.as_bytes()).is_empty()
            };
            if value.len() < MIN_TOKEN_BYTES || known.is_none() && !has_vendor() {
                return None;
            }
            found.insert(known.unwrap_or("token"));
            let owner = self.owner.as_ref()?;
            Some(match keys.is_some() && !TOKEN_NAMES.contains(&&*name) {
                true => SECRET_PLACEHOLDER.into(),
                false => hold_token(owner, value),
            })
        });
        if found.is_empty() {
            return;
        }
        let (verdict, action, reason) = match &self.owner {
            Some(_) => (Verdict::Allow, "hold", "the client got placeholders for"),
            None => (Verdict::Report, "report", "the client was given"),
        };
        let reason = format!(
            "{reason} what this host issued ({})",
            Vec::from_iter(found).join(", ")
        );
        let name = self.owner.as_ref().map_or("", |held| held.name());
        super::record(&self.flow, verdict, ISSUED_RULE, name, &reason);
        let findings = &self.flow.context.shared().metrics.findings;
        findings
            .with_label_values(&["issued-credential", action])
            .inc();
        if let Some(replaced) = replaced {
            self.bytes = replaced;
        }
    }
}

/// ECR's token is a Basic login, which clients take apart.
fn hold_token(owner: &HeldCredential, token: &str) -> String {
    let login = BASE64_STANDARD.decode(token).unwrap_or_default();
    match str::from_utf8(&login)
        .ok()
        .and_then(|it| it.strip_prefix("AWS:"))
    {
        Some(password) => BASE64_STANDARD.encode(format!("AWS:{}", owner.hold_token(password))),
        None => owner.hold_token(token),
    }
}

/// The first set of AWS keys in a reply.
fn aws_keys_in(reply: &[u8]) -> Option<AwsKeys> {
    let (mut key_id, mut secret_key, mut session_token) = (None, None, None);
    replace_fields(reply, &mut |name, value| {
        let slot = match &*plain_name(name) {
            "accesskeyid" => &mut key_id,
            SESSION_NAME => &mut session_token,
            name if SECRET_KEY_NAMES.contains(&name) => &mut secret_key,
            _ => return None,
        };
        slot.get_or_insert_with(|| value.to_owned());
        None
    });
    Some(AwsKeys {
        key_id: key_id?,
        secret_key: secret_key?,
        session_token,
    })
}
