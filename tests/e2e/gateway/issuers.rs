//! JWTs from an OpenID issuer as identities. OpenSSL makes the keys and the signatures.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

use super::reloading;
use crate::kit::{self, Origin, Reply, World};
use crate::proxy::{echoes, read_rest};

const ISSUER: &str = "https://issuer.example";
const ECHO: &str = "example.com:7";
const RULES: &str =
    "network: {allow: [example.com, 'example.com:7']}\nroles: {builder: {}, reader: {}}\n";

/// An RSA key in the file of this name, which is also its id.
struct Key<'w>(&'w World, &'static str);

impl<'w> Key<'w> {
    fn new(world: &'w World, name: &'static str) -> Self {
        world.sh(&format!("openssl genrsa -out {name} 2048")).ok();
        Self(world, name)
    }

    fn public(&self) -> Value {
        let modulus = self
            .0
            .sh(&format!("openssl rsa -in {} -noout -modulus", self.1))
            .ok();
        let modulus = hex::decode(modulus.trim_start_matches("Modulus=")).unwrap();
        json!({"kty": "RSA", "use": "sig", "kid": self.1, "e": "AQAB", "n": BASE64.encode(modulus)})
    }

    fn sign(&self, changes: Value) -> String {
        self.sign_as(
            json!({"alg": "RS256", "kid": self.1}),
            changes,
            &format!("-sign {}", self.1),
        )
    }

    /// A token like a pod's, with `changes` to its claims.
    fn sign_as(&self, header: Value, changes: Value, how: &str) -> String {
        let mut claims = json!({
            "iss": ISSUER, "aud": ["egressd"], "iat": now(), "exp": now() + 600,
            "sub": "system:serviceaccount:agents:ci",
            "kubernetes.io": {"namespace": "agents", "pod": {"name": "ci-0"}},
        });
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        let text = [header, claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        let digest = self.0.sh(&format!("openssl dgst -sha256 -hex -r {how}"));
        let signature = hex::decode(digest.stdin(text.clone()).ok().split(' ').next().unwrap());
        format!("{text}.{}", BASE64.encode(signature.unwrap()))
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Serves the keys that the cell holds, and fails while that is null.
fn issuer(world: &World, keys: &Arc<Mutex<Value>>) -> Origin {
    let keys = keys.clone();
    world.origin("issuer.example").tls().answer(move |request| {
        let about = json!({"issuer": ISSUER, "jwks_uri": format!("{ISSUER}/keys")});
        match (request.target.as_str(), &*keys.lock().unwrap()) {
            (_, Value::Null) => Reply::ok("").status(500),
            ("/.well-known/openid-configuration", _) => Reply::ok(about.to_string()),
            (_, keys) => Reply::ok(json!({"keys": keys}).to_string()),
        }
    })
}

#[test]
fn a_token_is_an_identity_only_if_all_about_it_is_right() {
    kit::sealed(|world| {
        let (_origin, _echo) = (world.http("example.com"), world.tcp_echo("example.com", 7));
        let (key, other) = (Key::new(world, "one"), Key::new(world, "other"));
        let secret = json!({"kty": "oct", "kid": "shared", "k": BASE64.encode("known")});
        let _issuer = issuer(world, &Arc::new(json!([key.public(), secret]).into()));
        let policy = world.policy(&format!(
            "{RULES}issuers:
  - {{url: '{ISSUER}', audience: egressd, role: builder, claims: {{sub: 'system:*:agents:*'}}}}
  - url: {ISSUER}
    audience: egressd
    role: reader
    name: /kubernetes.io/pod/name
    claims: {{/kubernetes.io/namespace: [docs, 'web[1]']}}"
        ));
        let gateway = world.serve(["--policy", &policy]);
        let fetch = |token: &str| world.fetch_as(token, gateway.address, "example.com");

        let good = key.sign(json!({}));
        gateway
            .curl(["-U", &format!("pod:{good}"), "http://example.com/"])
            .run()
            .says("hello");
        let pod =
            json!({"sub": "x", "kubernetes.io": {"namespace": "web[1]", "pod": {"name": "web-3"}}});
        assert_eq!(fetch(&key.sign(pod)).0, 200);
        for (client, role) in [
            ("system:serviceaccount:agents:ci", "builder"),
            ("web-3", "reader"),
        ] {
            assert_eq!(
                world.audit_event(|it| it["client"] == client)["details"]["role"],
                role
            );
        }

        let unsigned = key.sign_as(json!({"alg": "none"}), json!({}), "");
        for (token, reason) in [
            (key.sign(json!({"aud": "vault"})), "audience egressd"),
            (key.sign(json!({"aud": null})), "audience egressd"),
            (key.sign(json!({"exp": now() - 1})), "has expired"),
            (key.sign(json!({"exp": null})), "how long"),
            (key.sign(json!({"exp": 1e300})), "how long"),
            (key.sign(json!({"nbf": now() + 300})), "not valid yet"),
            (
                key.sign(json!({"iss": "https://other.example"})),
                "none of the policy's issuers",
            ),
            (
                key.sign(json!({"sub": "system:serviceaccount:web:ci"})),
                "`sub`",
            ),
            (
                other.sign_as(
                    json!({"alg": "RS256", "kid": "one"}),
                    json!({}),
                    "-sign other",
                ),
                "not signed",
            ),
            (
                key.sign_as(json!({"alg": "HS256"}), json!({}), "-hmac known"),
                "not signed",
            ),
            (
                format!("{}.", unsigned.rsplit_once('.').unwrap().0),
                "not a signed JWT",
            ),
        ] {
            let (status, refusal) = fetch(&token);
            assert!(
                status == 407 && refusal.contains(reason),
                "{reason}: {status} {refusal}"
            );
        }

        let brief = key.sign(json!({"exp": now() + 4}));
        let [mut cut, mut kept] =
            [&brief, &good].map(|it| world.tunnel_as(it, gateway.address, ECHO));
        assert_eq!(read_rest(&mut cut), "");
        assert!(echoes(&mut kept));
        world
            .egressd(["client", "stop", "system:serviceaccount:agents:ci"])
            .ok();
        assert_eq!(read_rest(&mut kept), "");
        let told = gateway.stop().stderr + &json!(world.audit_log()).to_string();
        assert!(!told.contains(good.rsplit('.').next().unwrap()));
    });
}

#[test]
fn keys_are_rotated_without_a_restart_and_outlast_the_issuers_outage() {
    kit::sealed(|world| {
        let (_origin, _echo) = (world.http("example.com"), world.tcp_echo("example.com", 7));
        let [old, new, unknown] = ["old", "new", "unknown"].map(|name| Key::new(world, name));
        let keys = Arc::new(Mutex::new(json!([old.public()])));
        let _issuer = issuer(world, &keys);
        let policy =
            format!("{RULES}issuers: {{url: '{ISSUER}', audience: egressd, role: builder}}");
        let gateway = world.serve(["--policy", &world.policy(&policy)]);
        let status = |token: &str| world.fetch_as(token, gateway.address, "example.com").0;
        let retired = old.sign(json!({}));
        let mut tunnel = world.tunnel_as(&retired, gateway.address, ECHO);

        *keys.lock().unwrap() = json!([new.public()]);
        assert_eq!(status(&new.sign(json!({}))), 200);
        assert_eq!(read_rest(&mut tunnel), "");
        assert_eq!(status(&retired), 407);

        *keys.lock().unwrap() = Value::Null;
        assert_eq!(status(&unknown.sign(json!({}))), 503);
        reloading(&gateway, || world.policy(&format!("{policy}\n# changed")));
        assert_eq!(status(&new.sign(json!({"sub": "another"}))), 200);
        assert_eq!(
            gateway.metric(&format!("egressd_issuer_up{{issuer=\"{ISSUER}\"}}")),
            Some(0.0)
        );
    });
}

#[test]
fn keys_may_come_from_a_file_and_a_narrower_entry_cuts_whom_it_no_longer_takes() {
    kit::sealed(|world| {
        let (_origin, _echo) = (world.http("example.com"), world.tcp_echo("example.com", 7));
        let key = Key::new(world, "one");
        world.write("~/keys.json", json!({"keys": [key.public()]}).to_string());
        let policy = |more: &str| {
            let entry =
                format!("url: '{ISSUER}', audience: egressd, role: builder, jwks_file: keys.json");
            world.policy(&format!("{RULES}issuers: {{{entry}, lifetime: 1h{more}}}"))
        };
        let gateway = world.serve(["--policy", &policy("")]);
        let status = |token: &str| world.fetch_as(token, gateway.address, "example.com").0;
        let token = key.sign(json!({"iat": now() - 600, "exp": now() - 300}));
        assert_eq!(status(&key.sign(json!({"iat": now() - 3700}))), 407);
        let mut tunnel = world.tunnel_as(&token, gateway.address, ECHO);
        reloading(&gateway, || policy(" "));
        assert!(echoes(&mut tunnel));
        reloading(&gateway, || policy(", claims: {sub: nobody}"));
        assert_eq!(read_rest(&mut tunnel), "");
        assert_eq!(
            (status(&token), world.dns.queries_for("issuer.example")),
            (407, 0)
        );
    });
}

#[test]
fn an_entry_that_would_let_strangers_in_is_a_mistake() {
    kit::sealed(|world| {
        for (entry, reason) in [
            (
                "url: 'https://token.actions.githubusercontent.com', role: builder",
                "anyone can get a token",
            ),
            (
                "url: 'http://issuer.example', role: builder",
                "only from an https URL",
            ),
            (
                "url: 'https://issuer.example', role: admin",
                "no role admin",
            ),
            (
                "url: 'https://issuer.example', role: builder, claims: {sub: []}",
                "no token could",
            ),
        ] {
            let policy = world.policy(&format!("{RULES}issuers: {{audience: egressd, {entry}}}"));
            world
                .egressd(["policy", "check", &policy])
                .run()
                .fails_with(reason);
        }
    });
}
