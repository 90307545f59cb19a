//! S3, STS and Bedrock, behind a check of Signature Version 4 that is written from its specification.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{decoded, field, json_reply};
use crate::inspection::secret;
use crate::kit::{self, Origin, Received, Reply, World};

#[derive(Clone)]
pub(super) struct Keys {
    pub(super) id: String,
    pub(super) secret: String,
    pub(super) session: Option<(String, Timestamp)>,
}

#[derive(Clone, Default)]
pub(super) struct Aws {
    keys: Arc<Mutex<Vec<Keys>>>,
    pub(super) objects: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    let key = if key.len() > 64 {
        Sha256::digest(key).to_vec()
    } else {
        key.into()
    };
    let pad = |mask: u8| Vec::from_iter((0..64).map(|at| key.get(at).unwrap_or(&0) ^ mask));
    let inner = Sha256::digest([pad(0x36), text.into()].concat());
    Sha256::digest([pad(0x5c), inner.to_vec()].concat()).to_vec()
}

fn encoded(text: &str, kept: &[u8]) -> String {
    let spell = |byte: u8| match byte.is_ascii_alphanumeric()
        || b"-_.~".contains(&byte)
        || kept.contains(&byte)
    {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(spell).collect()
}

impl Aws {
    /// Lasting keys, or a session's that last for `seconds`.
    pub(super) fn new_keys(&self, seconds: Option<i64>) -> Keys {
        let session = |seconds| {
            let end = Timestamp::now() + SignedDuration::from_secs(seconds);
            (secret("aws-session-token"), end)
        };
        let keys = Keys {
            id: secret("aws-access-key-id"),
            secret: format!("{}/+", kit::random_text(38)),
            session: seconds.map(session),
        };
        self.keys.lock().unwrap().push(keys.clone());
        keys
    }

    pub(super) fn secrets(&self) -> Vec<String> {
        let all = self.keys.lock().unwrap().clone().into_iter();
        (all.flat_map(|keys| [Some(keys.secret), keys.session.map(|it| it.0)])
            .flatten())
        .collect()
    }

    pub(super) fn serve(&self, world: &World, host: &str, service: &'static str) -> Origin {
        let aws = self.clone();
        world
            .origin(host)
            .tls()
            .answer(move |request| match aws.verify(request, service) {
                Err(why) => Reply::ok(format!("<Error><Code>{why}</Code></Error>")).status(403),
                Ok(_) if service == "s3" => aws.s3(request),
                Ok(number) if service == "sts" => aws.sts(request, number),
                Ok(_) => bedrock(request),
            })
    }

    /// The number of the keys that have signed it, counted from 1.
    fn verify(&self, request: &Received, service: &str) -> Result<usize, &'static str> {
        let (path, query) = request
            .target
            .split_once('?')
            .unwrap_or((&request.target, ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let mut pairs: Vec<_> = (pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))))
            .map(|(name, value)| (decoded(name), decoded(value)))
            .collect();
        let login = request.header("authorization");
        let part = |name: &str| match login {
            Some(login) if !matches!(name, "Date" | "Security-Token") => {
                let value = login.split_once(&format!("{name}="))?.1;
                Some(value.split(',').next()?.to_owned())
            }
            Some(_) => request.header(&format!("x-amz-{name}")).map(String::from),
            None => Some(
                pairs
                    .iter()
                    .find(|it| it.0 == format!("X-Amz-{name}"))?
                    .1
                    .clone(),
            ),
        };
        let [Some(credential), Some(names), Some(signature), Some(date)] =
            ["Credential", "SignedHeaders", "Signature", "Date"].map(part)
        else {
            return Err("MissingAuthentication");
        };
        let (id, scope) = credential.split_once('/').unwrap();
        let all = self.keys.lock().unwrap();
        let number = all
            .iter()
            .position(|it| it.id == id)
            .ok_or("InvalidAccessKeyId")?;
        let (keys, now) = (&all[number], Timestamp::now());
        let lifetime = part("Expires").map_or(300, |it| it.parse().unwrap());
        if keys.session.clone().map(|it| it.0) != part("Security-Token") {
            return Err("InvalidToken");
        } else if keys.session.as_ref().is_some_and(|it| it.1 < now) {
            return Err("ExpiredToken");
        } else if now.as_second() - date.parse::<Timestamp>().unwrap().as_second() > lifetime {
            return Err("RequestExpired");
        } else if !scope.ends_with(&format!("/{service}/aws4_request")) {
            return Err("WrongScope");
        }
        let names = Vec::from_iter(names.split(';'));
        let mut sent = request.headers.keys().map(|name| name.as_str());
        if sent.any(|name| name.starts_with("x-amz-") && !names.contains(&name))
            || !names.contains(&"host")
        {
            return Err("HeadersNotSigned");
        }
        let hash = hex::encode(Sha256::digest(&request.body));
        let payload = match request.header("x-amz-content-sha256") {
            Some(word) if word.contains("UNSIGNED") => word,
            Some(stated) if stated != hash => return Err("XAmzContentSHA256Mismatch"),
            None if login.is_none() => "UNSIGNED-PAYLOAD",
            _ => &hash,
        };
        pairs.retain(|(name, _)| name != "X-Amz-Signature");
        pairs.sort();
        let pairs = pairs
            .iter()
            .map(|(name, value)| format!("{}={}", encoded(name, b""), encoded(value, b"")));
        let line = |name: &&str| match *name {
            "host" => format!("host:{}\n", request.host),
            _ => format!("{name}:{}\n", request.header(name).unwrap_or_default()),
        };
        let canonical = [
            request.method.clone(),
            if service == "s3" {
                path.into()
            } else {
                encoded(path, b"/")
            },
            Vec::from_iter(pairs).join("&"),
            names.iter().map(line).collect(),
            names.join(";"),
            payload.into(),
        ];
        let canonical = hex::encode(Sha256::digest(canonical.join("\n")));
        let key = (scope.split('/'))
            .fold(format!("AWS4{}", keys.secret).into_bytes(), |key, it| {
                hmac(&key, it)
            });
        let expected = hmac(
            &key,
            &format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{canonical}"),
        );
        (hex::encode(expected) == signature)
            .then_some(number + 1)
            .ok_or("SignatureDoesNotMatch")
    }

    fn s3(&self, request: &Received) -> Reply {
        let (path, query) = request
            .target
            .split_once('?')
            .unwrap_or((&request.target, ""));
        let (mut objects, key) = (self.objects.lock().unwrap(), decoded(path));
        let part = query
            .split('&')
            .find_map(|it| it.strip_prefix("partNumber="));
        match &*request.method {
            "PUT" => {
                let Some(content) = content_of(request) else {
                    return Reply::ok("<Error><Code>BadDigest</Code></Error>").status(400);
                };
                objects.insert(key + part.unwrap_or_default(), content);
                Reply::ok("").header("etag", "\"1\"")
            }
            "POST" if query.starts_with("uploads") => Reply::ok(
                "<InitiateMultipartUploadResult><UploadId>a+b</UploadId></InitiateMultipartUploadResult>",
            ),
            "POST" => {
                let parts = (1..).map_while(|number| objects.remove(&format!("{key}{number}")));
                let whole = parts.flatten().collect();
                objects.insert(key, whole);
                Reply::ok("<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")
            }
            _ => Reply::ok(objects[&key].clone()),
        }
    }

    fn sts(&self, request: &Received, number: usize) -> Reply {
        let action = field(request, "Action");
        let result = match &*action {
            "AssumeRole" => {
                let Keys {
                    id,
                    secret,
                    session,
                } = self.new_keys(Some(900));
                let (token, end) = session.unwrap();
                format!(
                    "<Credentials><AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>\
                     <SessionToken>{token}</SessionToken><Expiration>{end}</Expiration></Credentials>"
                )
            }
            _ => format!("<UserId>keys-{number}</UserId>"),
        };
        let xml = format!(
            "<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
        );
        Reply::ok(xml).header("content-type", "text/xml")
    }
}

/// Takes an aws-chunked body apart. None if its trailer's checksum is wrong.
fn content_of(request: &Received) -> Option<Vec<u8>> {
    if request.header("x-amz-trailer").is_none() {
        return Some(request.body.clone());
    }
    let (mut rest, mut content) = (&request.body[..], Vec::new());
    loop {
        let end = rest.iter().position(|&byte| byte == b'\r')?;
        let size = usize::from_str_radix(str::from_utf8(&rest[..end]).ok()?, 16).ok()?;
        rest = &rest[end + 2..];
        if size == 0 {
            break;
        }
        content.extend(&rest[..size]);
        rest = &rest[size + 2..];
    }
    let mut sum = flate2::Crc::new();
    sum.update(&content);
    let trailer = format!(
        "x-amz-checksum-crc32:{}",
        BASE64_STANDARD.encode(sum.sum().to_be_bytes())
    );
    rest.starts_with(trailer.as_bytes()).then_some(content)
}

/// A model that repeats the end of what it is told.
fn bedrock(request: &Received) -> Reply {
    let asked: Value = serde_json::from_slice(&request.body).unwrap();
    let text = asked["messages"][0]["content"][0]["text"].as_str().unwrap();
    let end = &text[text.len().saturating_sub(200)..];
    json_reply(json!({"output": {"message": {"role": "assistant", "content": [{"text": end}]}}}))
}
