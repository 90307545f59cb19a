//! Request and response DLP.

use std::io::Write;

use super::{curl, inspecting, secret};
use crate::kit::{self, Reply};
use crate::proxy::{ask, read_head};

#[test]
fn a_secret_is_blocked_wherever_it_stands_and_is_never_logged() {
    kit::sealed(|world| {
        let (secure, plain) = (world.https("example.com"), world.http("example.com"));
        let token = secret("github-pat-classic");
        let (bearer, custom, login) = (
            format!("Authorization: Bearer {token}"),
            format!("X-Note: {token}"),
            format!("me:{token}"),
        );
        let send_all = |gateway: &kit::Gateway, expected: &str| {
            for (version, site) in [
                ("--http1.1", "https://example.com"),
                ("--http2", "https://example.com"),
                ("--http1.1", "http://example.com"),
            ] {
                let (in_path, in_query) =
                    (format!("{site}/{token}"), format!("{site}/?token={token}"));
                let places = [
                    vec![&*in_path],
                    vec![&*in_query],
                    vec!["-H", &bearer, site],
                    vec!["-H", &custom, site],
                    vec!["-u", &login, site],
                    vec!["-d", &token, site],
                ];
                for place in places {
                    curl(gateway, place).arg(version).run().says(expected);
                }
            }
        };
        let gateway = inspecting(world, "");
        send_all(&gateway, "dlp:github-pat-classic");
        assert_eq!((secure.requests().len(), plain.connections()), (0, 0));
        assert_eq!(
            gateway
                .metric(r#"egressd_dlp_findings_total{action="block",rule="github-pat-classic"}"#),
            Some(18.0)
        );
        let said = gateway.metrics() + &gateway.stop().stderr;

        let reporting = inspecting(world, "dlp: {requests: report}");
        send_all(&reporting, "hello from example.com");
        reporting.stop().ok();
        let log = world.egressd(["audit", "log", "--json"]).ok();
        assert!(log.contains("GET /[REDACTED:github-pat-classic]"));
        assert!(
            !(said + &log)
                .to_lowercase()
                .contains(&token[4..].to_lowercase())
        );
    });
}

#[test]
fn a_secret_in_a_host_name_reaches_neither_dns_nor_the_log() {
    kit::sealed(|world| {
        let token = secret("github-pat-classic");
        let gateway = inspecting(world, "");
        for (domain, rule) in [("com", "dlp:github-pat-classic"), ("org", "default")] {
            let url = format!("https://{token}.example.{domain}/");
            curl(&gateway, [&*url]).run().says(&format!("Rule: {rule}"));
        }
        assert_eq!(world.dns.queries(), [""; 0]);
        ask(
            &gateway,
            "CONNECT harmless.example.com:443 HTTP/1.1\r\n\r\n",
        );
        assert_ne!(world.dns.queries(), [""; 0]);
        gateway.stop().ok();
        assert!(
            !world
                .egressd(["audit", "log", "--json"])
                .ok()
                .to_lowercase()
                .contains(&token[4..].to_lowercase())
        );
    });
}

#[test]
fn a_secret_in_a_trailer_or_late_in_a_stream_never_arrives() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let (gateway, token) = (inspecting(world, ""), secret("github-pat-classic"));
        let head = "POST http://example.com/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\nTrailer: X-Note\r\n\r\n";
        for (note, status) in [("harmless", "200"), (&token, "403")] {
            assert!(
                ask(
                    &gateway,
                    format!("{head}2\r\nhi\r\n0\r\nX-Note: {note}\r\n\r\n")
                )
                .0
                .contains(status)
            );
        }
        assert_eq!(origin.requests()[0].trailers["x-note"], "harmless");

        let mut stream = gateway.connect();
        write!(stream, "{head}a\r\n {}\r\n", &token[..9]).unwrap();
        kit::wait_until("the request is under way", || {
            world
                .audit_log()
                .iter()
                .any(|event| event["details"]["phase"] == "open")
        });
        write!(
            stream,
            "{:x}\r\n{} \r\n0\r\n\r\n",
            token.len() - 8,
            &token[9..]
        )
        .unwrap();
        assert!(read_head(&mut stream).contains("403"));

        world.write(
            "large",
            "a line of text\n".repeat(400_000) + &token + &"\nmore".repeat(400_000),
        );
        curl(&gateway, ["--data-binary", "@large", "http://example.com/"])
            .run()
            .says("dlp:github-pat-classic");
        assert!(
            origin
                .requests()
                .iter()
                .all(|request| !request.contains(&token[..9]))
        );
        assert_eq!(
            origin
                .requests()
                .iter()
                .filter(|request| request.complete)
                .count(),
            1
        );
    });
}

#[test]
fn a_token_may_authenticate_to_its_own_provider_and_do_nothing_else_there() {
    kit::sealed(|world| {
        let (github, gateway) = (world.https("api.github.com"), inspecting(world, ""));
        let (token, url) = (secret("github-pat-classic"), "https://api.github.com/gists");
        let (bearer, login, search) = (
            format!("Authorization: Bearer {token}"),
            format!("me:{token}"),
            format!("{url}?q={token}"),
        );
        for flags in [["-H", &bearer, url], ["-u", &login, url]] {
            curl(&gateway, flags).run().says("hello from");
        }
        let foreign = format!("Authorization: Bearer {}", secret("slack-bot"));
        for flags in [
            vec!["-d", &token, url],
            vec![&search],
            vec!["-A", &token, url],
            vec!["-H", &foreign, url],
        ] {
            curl(&gateway, flags).run().says("egressd denied");
        }
        assert_eq!(github.requests().len(), 2);
    });
}

#[test]
fn ordinary_traffic_that_looks_secret_passes_untouched() {
    kit::sealed(|world| {
        let (origin, anthropic) = (
            world.https("example.com"),
            world.https("console.anthropic.com"),
        );
        let policy = world.policy("network: {allow: [example.com, console.anthropic.com]}");
        let (key_id, random) = (secret("aws-access-key-id"), kit::random_text(43));
        let refresh = format!(
            r#"{{"grant_type":"refresh_token","refresh_token":"{}"}}"#,
            secret("anthropic-oauth-refresh")
        );
        let script = format!(
            "set -e; get() {{ curl -fsS \"$@\"; }}
            get 'https://example.com/f?X-Amz-Credential={key_id}%2F20260101%2Fus-east-1%2Fs3%2Faws4_request&X-Amz-Signature={random}'
            get -H 'Authorization: AWS4-HMAC-SHA256 Credential={key_id}/20260101/us-east-1/s3/aws4_request' https://example.com/
            get -H 'Authorization: Bearer {random}' -b 'session_token={random}' https://example.com/
            get -d 'grant_type=refresh_token&refresh_token={random}&client_secret={random}' https://example.com/oauth/token
            get -d '\"integrity\": \"sha512-{random}{random}==\"' https://example.com/audit
            get -d '{refresh}' https://console.anthropic.com/v1/oauth/token
            ! get -d '{refresh}' https://example.com/v1/oauth/token"
        );
        world.sandboxed(["--policy", &policy], &script).ok();
        assert_eq!(
            (origin.requests().len(), anthropic.only_request().text()),
            (5, refresh)
        );
    });
}

#[test]
fn redact_rewrites_a_body_keeps_its_framing_and_blocks_what_it_cannot_rewrite() {
    kit::sealed(|world| {
        let (origin, token) = (world.https("example.com"), secret("github-pat-classic"));
        let gateway = inspecting(world, "dlp: {requests: redact}");
        let filler = "a line of text\n".repeat(400_000);
        world.write("large", format!("{filler}{token}\n"));
        for version in ["--http1.1", "--http2"] {
            curl(
                &gateway,
                [
                    version,
                    "--json",
                    &format!(r#"{{"note":"{token}"}}"#),
                    "https://example.com/",
                ],
            )
            .ok();
            assert_eq!(
                origin.requests().pop().unwrap().text(),
                r#"{"note":"[REDACTED:github-pat-classic]"}"#
            );
            curl(&gateway, [version, "-T", "large", "https://example.com/"]).ok();
            assert!(
                origin.requests().pop().unwrap().text()
                    == format!("{filler}{}\n", "*".repeat(token.len()))
            );
        }
        curl(
            &gateway,
            ["-H", "Content-MD5: x", "-d", &token, "https://example.com/"],
        )
        .run()
        .says("egressd denied");
        curl(&gateway, [&*format!("https://example.com/{token}")])
            .run()
            .says("egressd denied");
        curl(
            &gateway,
            [
                "-H",
                "Content-Encoding: rot13",
                "-d",
                "x",
                "https://example.com/",
            ],
        )
        .run()
        .says("dlp:unreadable");
        assert_eq!(origin.requests().len(), 4);
    });
}

#[test]
fn a_model_sees_a_stable_placeholder_and_the_reply_gets_the_secret_back() {
    kit::sealed(|world| {
        let model = world.origin("api.anthropic.com").tls().answer(|request| {
            Reply::ok(request.body.clone()).header("content-type", "application/json")
        });
        let token = secret("github-pat-classic");
        let prompt = format!(r#"{{"text":"keep {token} in the file"}}"#);
        for _ in 0..2 {
            let gateway = inspecting(world, "");
            assert!(
                curl(
                    &gateway,
                    ["--json", &prompt, "https://api.anthropic.com/v1/messages"]
                )
                .ok()
                .ends_with(&prompt)
            );
        }
        let seen: Vec<_> = model.requests().iter().map(kit::Received::text).collect();
        assert!(
            seen[0].contains("[REDACTED:github-pat-classic:")
                && !seen[0].contains(&token)
                && seen[0] == seen[1]
        );
    });
}

#[test]
fn a_reply_with_no_content_type_gets_the_secret_back() {
    kit::sealed(|world| {
        world.origin("api.anthropic.com").tls().answer(|request| {
            let (form, text) = (request.target.clone(), request.text());
            Reply::stream(move |sink| {
                let pieces = match &*form {
                    "/json" => ["\n", &text, ""],
                    "/events" => ["da", "ta: ", &format!("{text}\n\n")],
                    "/other" => ["date ", &text, ""],
                    _ => ["da", "", ""],
                };
                pieces.into_iter().for_each(|piece| _ = sink.send(piece));
            })
        });
        let (gateway, token) = (inspecting(world, ""), secret("github-pat-classic"));
        let prompt = format!(r#"{{"text":"keep {token} in the file"}}"#);
        let reply = |form| {
            let url = format!("https://api.anthropic.com/{form}");
            curl(&gateway, ["--json", &prompt, &url]).ok()
        };
        assert!(reply("json").ends_with(&prompt));
        assert!(reply("events").ends_with(&format!("data: {prompt}")));
        assert!(reply("other").contains(r#"date {"text":"keep [REDACTED:"#));
        assert!(reply("short").ends_with("\nda"));
    });
}

#[test]
fn responses_are_exact_by_default_and_text_is_masked_when_asked() {
    kit::sealed(|world| {
        let token = secret("github-pat-classic");
        let body = format!("key {token}\n");
        world.origin("example.com").tls().answer(move |request| {
            Reply::ok(body.clone()).header("content-type", &request.target[1..])
        });
        let (text, download) = (
            "https://example.com/text/plain",
            "https://example.com/application/octet-stream",
        );
        curl(&inspecting(world, ""), [text]).run().says(&token);
        let masking = inspecting(world, "dlp: {responses: redact}");
        assert!(
            curl(&masking, [text])
                .ok()
                .ends_with("key [REDACTED:github-pat-classic]")
        );
        curl(&masking, [download]).run().says(&token);
        let blocked = curl(&inspecting(world, "dlp: {responses: block}"), [text]).run();
        assert!(blocked.code != 0 && !blocked.stdout.contains(&token));
    });
}
