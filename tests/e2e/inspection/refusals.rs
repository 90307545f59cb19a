//! What a refusal records, and which setting it names.

use std::collections::BTreeSet;

use super::{curl, inspecting, secret};
use crate::kit::{self, Reply};

const RULES: [&str; 3] = ["github-pat-classic", "npm-token", "stripe-key"];

#[test]
fn each_secret_of_a_blocked_request_is_recorded() {
    for in_head in 0..=3 {
        kit::sealed(|world| {
            let origin = world.https("example.com");
            let gateway = inspecting(world, "");
            let secrets = RULES.map(secret);
            let header = format!("X-Note: {}", secrets[..in_head].join(" "));
            let body = format!("a {0} and again {0}", secrets[in_head..].join(" "));
            let request = ["-H", &header, "-d", &body, "https://example.com/"];
            curl(&gateway, request).run().says("dlp:github-pat-classic");
            gateway.stop();
            assert!(origin.requests().is_empty());
            let mut denials = world.audit_log();
            denials.retain(|event| event["verdict"] == "deny");
            let rules: BTreeSet<_> = denials
                .iter()
                .map(|event| event["rule"].as_str().unwrap().to_owned())
                .collect();
            assert_eq!(rules, RULES.map(|rule| format!("dlp:{rule}")).into());
            assert_eq!(denials.len(), 3);
            assert!(
                denials
                    .iter()
                    .all(|event| event["details"]["fingerprint"].is_string())
            );
        });
    }
}

#[test]
fn an_unreadable_response_names_the_setting_for_responses() {
    kit::sealed(|world| {
        world.origin("example.com").tls().answer(|_| {
            let reply = Reply::ok("this is not gzip").header("content-type", "text/plain");
            reply.header("content-encoding", "gzip")
        });
        let gateway = inspecting(world, "dlp: {responses: block}");
        curl(&gateway, ["https://example.com/"]).run();
        let denial = world.audit_event(|event| event["rule"] == "dlp:unreadable");
        let remedy = denial["details"]["remedy"].as_str().unwrap();
        assert!(remedy.ends_with("set dlp.responses to report"), "{remedy}");
    });
}

#[test]
fn a_response_with_no_type_is_scanned_too() {
    kit::sealed(|world| {
        let token = secret("github-pat-classic");
        let body = format!("token {token}\n");
        world
            .origin("example.com")
            .tls()
            .answer(move |_| Reply::ok(body.clone()));
        world
            .cmd("curl")
            .args(["-sS", "https://example.com/"])
            .run()
            .says(&token);
        let gateway = inspecting(world, "dlp: {responses: redact}");
        let fetched = curl(&gateway, ["https://example.com/"]).run();
        assert!(!fetched.stdout.contains(&token[..12]));
        world.audit_event(|event| {
            event["rule"]
                .as_str()
                .is_some_and(|rule| rule.ends_with("github-pat-classic"))
        });
    });
}

#[test]
fn a_client_is_told_inside_tls_why_a_host_is_denied() {
    kit::sealed(|world| {
        world.host_at("inner.example", "10.1.2.3");
        let origins = ["denied.example", "inner.example"].map(|host| world.https(host));
        world.trust_gateway();
        let policy = world.policy("network: {allow: inner.example, passthrough: pinned.example}");
        let gateway = world.serve(["--policy", &policy]);
        for proxy in ["http", "socks5h"].map(|scheme| format!("{scheme}://{}", gateway.address)) {
            let curl = |url| (world.cmd("curl").args(["-sSi", "-x", &proxy, url])).run();
            let said = curl("https://denied.example/");
            said.says("403 Forbidden").says("no allow rule covers it");
            said.says("--allow denied.example");
            curl("https://inner.example/").says("Rule: guard:");
            // These clients may not trust the CA, or may not speak TLS.
            for url in ["https://pinned.example/", "https://denied.example:8443/"] {
                assert_ne!(curl(url).code, 0);
            }
        }
        gateway.stop().exits(0);
        let is_it =
            |event: &&serde_json::Value| event["host"] == "denied.example" && event["port"] == 443;
        assert_eq!(world.audit_log().iter().filter(is_it).count(), 2);
        assert_eq!(origins.map(|origin| origin.connections()), [0, 0]);
        assert_eq!(world.dns.queries_for("denied.example"), 0);
    });
}
