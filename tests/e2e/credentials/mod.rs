//! Credentials that change: AWS keys, minted tokens, and tokens that a host issues. The mocks check
//! signatures and expiry with code of their own.

mod aws;
mod aws_mock;
mod issued;
mod minted;
mod refreshing;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::Value;

use crate::kit::{self, Cmd, Output, Received, Reply, World};

/// Prints every variable and every small file that the command can reach and a secret could be in.
pub(crate) const SHOW_ALL: &str = "{ env; cat /proc/[0-9]*/environ; \
    find ~ /tmp /run -type f -size -300k -exec cat {} +; true; } 2>/dev/null | tr -cd '[:print:]\\n'";

/// Runs `script` with nothing masked in its output, and then shows all.
fn exposed(world: &World, policy: &str, script: &str) -> Cmd {
    let policy = world.policy(&format!("dlp: {{output: off}}\n{policy}"));
    let script = format!("set -e\n{script}\n{SHOW_ALL}");
    (world.sandboxed(["--policy", &policy], &script))
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("NO_GCE_CHECK", "true")
}

/// Neither the command nor the audit log has seen any of `secrets`.
#[track_caller]
pub(crate) fn assert_blind(world: &World, run: &Output, secrets: &[String]) {
    assert!(run.stdout.contains("EGRESSD_SANDBOX=1"), "{run:?}");
    let log = world.egressd(["audit", "log", "--json"]).ok();
    for (number, secret) in secrets.iter().enumerate() {
        for (place, text) in [
            ("output", &run.stdout),
            ("errors", &run.stderr),
            ("log", &log),
        ] {
            assert!(!text.contains(secret), "secret {number} is in the {place}");
        }
    }
}

/// The tokens that a mock has issued, each with its end.
#[derive(Clone, Default)]
pub(crate) struct Tokens(Arc<Mutex<Vec<(String, Instant)>>>);

impl Tokens {
    pub(crate) fn issue(&self, token: String, seconds: u64) -> String {
        let end = Instant::now() + Duration::from_secs(seconds);
        self.0.lock().unwrap().push((token.clone(), end));
        token
    }

    pub(crate) fn all(&self) -> Vec<String> {
        (self.0.lock().unwrap().iter().map(|it| it.0.clone())).collect()
    }

    /// Its number, counted from 1, if it has not expired.
    fn number_of(&self, token: &str) -> Option<usize> {
        let tokens = self.0.lock().unwrap();
        let is_it = |(known, end): &(String, Instant)| known == token && Instant::now() < *end;
        Some(tokens.iter().position(is_it)? + 1)
    }

    /// An API that says which token it got, and serves that token back.
    fn answer(&self, request: &Received) -> Reply {
        let token = token_of(request);
        match self.number_of(&token) {
            Some(number) => {
                Reply::ok(format!("token {number} is {token}\n")).header("x-echo", &token)
            }
            None => Reply::ok("no valid token").status(401),
        }
    }
}

/// After a scheme, or as the password of Basic.
fn token_of(request: &Received) -> String {
    let header = request.header("authorization").unwrap_or_default();
    match header.split_once(' ').unwrap_or_default() {
        ("Basic", login) => {
            let login = String::from_utf8(BASE64_STANDARD.decode(login).unwrap()).unwrap();
            login.split_once(':').unwrap().1.into()
        }
        (_, token) => token.into(),
    }
}

pub(crate) fn json_reply(value: Value) -> Reply {
    Reply::ok(value.to_string()).header("content-type", "application/json")
}

fn decoded(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap());
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}

/// A field of a body in JSON or as a form. Empty if there is none.
pub(crate) fn field(request: &Received, name: &str) -> String {
    if let Ok(document) = serde_json::from_slice::<Value>(&request.body) {
        return document[name].as_str().unwrap_or_default().into();
    }
    let text = request.text().replace('+', " ");
    let value = text
        .split('&')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    decoded(value.unwrap_or_default())
}

/// A new RSA key in PEM, in the form that `flags` ask openssl for. Its public half is in /srv/public.pem.
fn rsa_key(world: &World, flags: &str) -> String {
    let key = world.sh(&format!("openssl genrsa {flags} 2048")).ok();
    let public = world
        .sh("printf '%s\n' \"$KEY\" | openssl rsa -pubout")
        .env("KEY", &key)
        .ok();
    world.write("/srv/public.pem", public + "\n");
    key
}

/// The claims of a JWT that this key has signed, and that is in force.
fn verified_claims(jwt: &str) -> Option<Value> {
    let (signed, signature) = jwt.rsplit_once('.')?;
    let name = format!("/tmp/{}", kit::random_text(12));
    std::fs::write(&name, signed).unwrap();
    std::fs::write(
        format!("{name}.sig"),
        BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?,
    )
    .unwrap();
    let check =
        format!("openssl dgst -sha256 -verify /srv/public.pem -signature {name}.sig {name}");
    let checked = std::process::Command::new("/bin/sh")
        .args(["-c", &check])
        .output();
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(signed.split_once('.')?.1)
        .ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    let now = jiff::Timestamp::now().as_second();
    let is_in_force = (claims["iat"].as_i64()?..claims["exp"].as_i64()?).contains(&now);
    (checked.unwrap().status.success() && is_in_force).then_some(claims)
}
