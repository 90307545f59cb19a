//! HTTP versions, streams and request rules inside a tunnel, and what is not HTTP.

use std::io::{Read, Write};

use http::Version;

use super::{curl, inspecting, serve_policy};
use crate::kit::{self, Reply};
use crate::proxy::{echoes, read_head, read_rest, tunnel};

#[test]
fn both_http_versions_work_on_one_connection_each() {
    kit::sealed(|world| {
        let origin = world
            .origin("example.com")
            .tls()
            .answer(|request| Reply::ok(request.body.clone()));
        let old = world
            .origin("old.example.com")
            .tls()
            .protocols(&["http/1.1"])
            .start();
        let gateway = inspecting(world, "");
        for (flag, version) in [
            ("--http1.1", Version::HTTP_11),
            ("--http2", Version::HTTP_2),
        ] {
            curl(
                &gateway,
                [
                    flag,
                    "-d",
                    "some text",
                    "https://example.com/a",
                    "https://example.com/b?c",
                ],
            )
            .run()
            .says("some text");
            let last = origin.requests().pop().unwrap();
            assert_eq!(
                (last.version, &*last.host, &*last.target),
                (version, "example.com", "/b?c")
            );
        }
        assert_eq!((origin.requests().len(), origin.connections()), (4, 2));
        curl(&gateway, ["--http2", "https://old.example.com/"]).ok();
        assert_eq!(old.only_request().version, Version::HTTP_11);
    });
}

#[test]
fn trailers_and_100_continue_pass() {
    kit::sealed(|world| {
        let origin = world.origin("example.com").tls().answer(|_| {
            let reply = Reply::stream(|sink| {
                sink.send("body");
                sink.trailers(&[("x-sum", "42")]);
            });
            reply.header("trailer", "x-sum")
        });
        let gateway = inspecting(world, "");
        for version in ["--http1.1", "--http2"] {
            let flags = [
                version,
                "-H",
                "TE: trailers",
                "-H",
                "Expect: 100-continue",
                "-d",
                "sent",
                "https://example.com/",
            ];
            assert!(
                curl(&gateway, flags)
                    .ok()
                    .to_lowercase()
                    .contains("x-sum: 42"),
                "{version}"
            );
            assert_eq!(origin.requests().pop().unwrap().text(), "sent");
        }
    });
}

#[test]
fn a_body_far_larger_than_memory_use_streams_through() {
    const MEGABYTES: u64 = 300;
    kit::sealed(|world| {
        let origin = world.https("example.com");
        let gateway = inspecting(world, "");
        let upload = format!(
            "yes 'a line of text' | head -c {MEGABYTES}M | curl -sS -x {} --cacert ca.pem -T - https://example.com/",
            gateway.url
        );
        world.sh(&upload).timeout(kit::PATIENCE * 3).ok();
        assert_eq!(origin.only_request().body_length, MEGABYTES << 20);
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", gateway.process.pid())).unwrap();
        let peak_kib: u64 = status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!(peak_kib < 100 << 10, "{peak_kib} KiB");
    });
}

#[test]
fn methods_and_paths_are_judged_for_each_request() {
    kit::sealed(|world| {
        let origin = world.https("example.com");
        let gateway = serve_policy(
            world,
            "network: {allow: {host: example.com, methods: GET, paths: /repos/acme/**}}",
        );
        let urls = [
            "/repos/acme/a%2Fb",
            "/repos/other",
            "/repos/acme/../other",
            "/repos/acme/b",
        ]
        .map(|path| format!("https://example.com{path}"));
        for version in ["--http1.1", "--http2"] {
            let shown = curl(
                &gateway,
                [version, "--path-as-is", "-w", "%{stderr}%{http_code} "],
            )
            .args(&urls)
            .run();
            assert_eq!(shown.stderr, "200 403 403 200 ");
        }
        curl(&gateway, ["-X", "DELETE", &urls[0]])
            .run()
            .says("no allow rule covers this method and path");
        let targets: Vec<_> = origin
            .requests()
            .into_iter()
            .map(|request| request.target)
            .collect();
        assert_eq!(targets, ["/repos/acme/a%2Fb", "/repos/acme/b"].repeat(2));
    });
}

#[test]
fn target_server_name_and_host_must_agree() {
    kit::sealed(|world| {
        let (secure, plain) = (world.https("example.com"), world.http("example.com"));
        let gateway = inspecting(world, "");
        for flags in [
            ["--http1.1", "https://example.com/"],
            ["--http2", "https://example.com/"],
            ["-p", "http://example.com/"],
        ] {
            curl(&gateway, flags)
                .args(["-H", "Host: other.example.com"])
                .run()
                .says("proxy:host-mismatch");
        }
        curl(
            &gateway,
            [
                "--connect-to",
                "::example.com:",
                "https://other.example.com/",
            ],
        )
        .run()
        .fails_with("access denied");
        assert!(secure.requests().is_empty() && plain.requests().is_empty());
        curl(
            &gateway,
            ["-H", "Host: EXAMPLE.com.:443", "https://example.com/"],
        )
        .run()
        .says("hello from");
    });
}

#[test]
fn a_passthrough_host_cannot_front_for_an_inspected_one() {
    kit::sealed(|world| {
        let origin = world.https("example.com");
        world.host_at("front.example.com", &origin.address.ip().to_string());
        let fronted = [
            "--connect-to",
            "::front.example.com:",
            "https://example.com/",
        ];
        let network =
            "network: {allow: [example.com, front.example.com], passthrough: front.example.com";
        serve_policy(world, &format!("{network}}}"))
            .curl(fronted)
            .run()
            .fails_with("access denied");
        assert!(origin.requests().is_empty());
        serve_policy(world, &format!("{network}, inspect: needed}}"))
            .curl(fronted)
            .ok();
    });
}

#[test]
fn what_is_not_http_is_relayed_unless_rules_need_to_read_it() {
    kit::sealed(|world| {
        world.tcp_echo("open.example.com", 7);
        world.tcp_echo("ruled.example.com", 7);
        world.tls("open.example.com", 993, |stream| {
            stream.write_all(b"* ready\r\n").unwrap();
            let mut line = [0; 8];
            stream.read_exact(&mut line).unwrap();
            stream.write_all(&line).unwrap();
            stream.conn.send_close_notify();
            stream.flush().unwrap();
        });
        let gateway = serve_policy(
            world,
            "network: {inspect: all, allow: ['open.example.com:*', {host: 'ruled.example.com:7', methods: GET}]}",
        );
        assert!(echoes(&mut tunnel(&gateway, "open.example.com:7")));
        world.audit_event(|event| event["port"] == 7 && event["details"]["inspected"] == false);
        assert!(!echoes(&mut tunnel(&gateway, "ruled.example.com:7")));
        world.audit_event(|event| event["rule"] == "proxy:not-http");

        let address = gateway.address.to_string();
        let flags = [
            "s_client",
            "-quiet",
            "-verify_return_error",
            "-CAfile",
            "ca.pem",
            "-proxy",
            &address,
            "-connect",
            "open.example.com:993",
        ];
        let mail = world.cmd("openssl").args(flags).spawn();
        mail.wait_for_stdout("* ready");
        mail.send("1 NOOP\r\n");
        mail.wait_for_stdout("1 NOOP");
    });
}

#[test]
fn http_sent_slowly_or_oddly_is_still_read() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = inspecting(world, "");
        let mut stream = tunnel(&gateway, "example.com:80");
        stream.write_all(b"\r\nG").unwrap();
        world.audit_event(|event| event["details"]["phase"] == "open");
        stream
            .write_all(b"ET / HTTP/1.1\r\nHost: other.example.com\r\nConnection: close\r\n\r\n")
            .unwrap();
        assert!(
            read_head(&mut stream).contains("403")
                && read_rest(&mut stream).contains("host-mismatch")
        );
        assert!(origin.requests().is_empty());
    });
}

#[test]
fn an_odd_request_line_is_still_http() {
    kit::sealed(|world| {
        let origin = world.tcp_echo("example.com", 80);
        let gateway = inspecting(world, "");
        for line in ["GET ftp://other.test/", "X1 /", "GET x"] {
            let mut stream = tunnel(&gateway, "example.com:80");
            write!(stream, "{line} HTTP/1.1\r\nHost: other.test\r\n\r\n").unwrap();
            assert!(read_head(&mut stream).starts_with("HTTP/1.1 4"), "{line}");
        }
        assert!(echoes(&mut tunnel(&gateway, "example.com:80")));
        assert_eq!(origin.connections(), 4);
    });
}

#[test]
fn a_reload_that_turns_inspection_on_closes_unread_tunnels() {
    kit::sealed(|world| {
        world.tcp_echo("example.com", 7);
        let gateway = serve_policy(world, "network: {allow: 'example.com:7', inspect: needed}");
        let mut stream = tunnel(&gateway, "example.com:7");
        assert!(echoes(&mut stream));
        world.policy("network: {allow: 'example.com:7', inspect: all}");
        assert_eq!(read_rest(&mut stream), "");
    });
}
