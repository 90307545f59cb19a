//! Plain HTTP: pooling, streaming, headers and upstream failures.

use std::io::{Read, Write};
use std::sync::{Mutex, mpsc};

use super::{ask, read_head, read_rest};
use crate::kit::{self, Reply};

#[test]
fn upstream_connections_are_pooled_across_clients() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = world.serve(["--allow", "example.com", "--threads", "1"]);
        for _ in 0..5 {
            gateway
                .curl(["http://example.com/", "http://example.com/"])
                .ok();
        }
        assert_eq!((origin.requests().len(), origin.connections()), (10, 1));
    });
}

#[test]
fn each_request_on_one_connection_is_decided_by_itself() {
    kit::sealed(|world| {
        let (_, other) = (world.http("example.com"), world.http("other.example.com"));
        let gateway = world.serve(["--allow", "example.com"]);
        let urls = [
            "http://example.com/",
            "http://other.example.com/",
            "http://example.com/",
        ];
        let shown = gateway
            .curl(urls)
            .args(["-w", "%{stderr}%{http_code}:%{num_connects} "])
            .run();
        assert_eq!(shown.stderr, "200:1 403:0 200:0 ");
        assert_eq!(other.connections(), 0);
    });
}

#[test]
fn a_response_streams_and_large_bodies_arrive_whole() {
    kit::sealed(|world| {
        let (go_on, told) = mpsc::channel();
        let told = Mutex::new(Some(told));
        world.origin("slow.example.com").answer(move |_| {
            let told = told.lock().unwrap().take().unwrap();
            Reply::stream(move |sink| {
                sink.send("first");
                told.recv().unwrap();
                sink.send("second");
            })
        });
        world
            .origin("echo.example.com")
            .answer(|request| Reply::ok(request.body.clone()));
        let gateway = world.serve(["--allow", "*.example.com"]);
        let curl = gateway.curl(["-N", "http://slow.example.com/"]).spawn();
        curl.wait_for_stdout("first");
        go_on.send(()).unwrap();
        assert_eq!(curl.wait().ok(), "firstsecond");

        let body = "a line of text\n".repeat(200_000);
        world.write("body", &body);
        for framing in ["X-Framing: length", "Transfer-Encoding: chunked"] {
            let echoed = gateway
                .curl([
                    "-H",
                    framing,
                    "--data-binary",
                    "@body",
                    "http://echo.example.com/",
                ])
                .run();
            assert!(echoed.stdout == body, "{framing}");
        }
    });
}

#[test]
fn the_headers_of_one_hop_go_and_the_url_overrules_host() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = world.serve(["--allow", "example.com"]);
        let request = "GET http://example.com/@scope%2Fpkg/../x?a=%2f HTTP/1.1\r\nHost: other.example.com\r\n\
            Proxy-Authorization: Basic eDp5\r\nProxy-Connection: keep-alive\r\nConnection: X-Hop, Upgrade\r\n\
            X-Hop: 1\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\nKeep-Alive: 5\r\nX-Kept: 2\r\n\r\n";
        assert!(ask(&gateway, request).0.starts_with("HTTP/1.1 200"));
        let received = origin.only_request();
        assert_eq!(
            (&*received.host, &*received.target),
            ("example.com", "/@scope%2Fpkg/../x?a=%2f")
        );
        let mut names: Vec<_> = received.headers.keys().map(|name| name.as_str()).collect();
        names.sort_unstable();
        assert_eq!(names, ["host", "x-kept"]);
    });
}

#[test]
fn ambiguous_framing_is_never_forwarded() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = world.serve(["--allow", "example.com"]);
        let post = |framing: &str| {
            ask(
                &gateway,
                format!(
                    "POST http://example.com/ HTTP/1.1\r\n{framing}\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
                ),
            )
            .0
        };
        for framing in [
            "Transfer-Encoding: gzip, chunked",
            "Content-Length: 1\r\nContent-Length: 2",
            "Content-Length: -1",
        ] {
            assert!(post(framing).starts_with("HTTP/1.1 400"), "{framing}");
        }
        assert_eq!(origin.connections(), 0);
        post("Content-Length: 3\r\nTransfer-Encoding: chunked");
        for received in origin.requests() {
            assert_eq!(received.text(), "hi");
            assert!(
                received.header("content-length").is_none()
                    || received.header("transfer-encoding").is_none()
            );
        }
    });
}

#[test]
fn head_requests_and_old_clients_work() {
    kit::sealed(|world| {
        world.http("example.com");
        let gateway = world.serve(["--allow", "example.com"]);
        gateway
            .curl(["-I", "http://example.com/"])
            .run()
            .says("Content-Length: 22");
        let (head, mut stream) = ask(&gateway, "GET http://example.com HTTP/1.0\r\n\r\n");
        assert!(head.starts_with("HTTP/1.0 200"), "{head}");
        assert_eq!(read_rest(&mut stream), "hello from example.com");
    });
}

#[test]
fn a_request_that_meets_a_dying_pooled_connection_is_sent_again_only_if_safe() {
    kit::sealed(|world| {
        let origin = world.tcp("example.com", 80, |mut stream| {
            read_head(&mut stream);
            stream
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
                .unwrap();
            let _ = stream.read(&mut [0]);
        });
        let gateway = world.serve(["--allow", "example.com", "--threads", "1"]);
        for _ in 0..3 {
            assert_eq!(gateway.curl(["http://example.com/"]).ok(), "ok");
        }
        gateway
            .curl(["-i", "-X", "POST", "http://example.com/"])
            .run()
            .says("502");
        assert_eq!(origin.connections(), 3);
    });
}

#[test]
fn an_upstream_failure_is_a_502_that_says_why() {
    kit::sealed(|world| {
        world.host("closed.example.com");
        world.tcp("garbled.example.com", 80, |mut stream| {
            read_head(&mut stream);
            stream.write_all(b"not HTTP\r\n\r\n").unwrap();
        });
        world.tcp("cut.example.com", 80, |mut stream| {
            read_head(&mut stream);
            stream
                .write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
                .unwrap();
        });
        let gateway = world.serve(["--allow", "*.example.com"]);
        for (host, error) in [
            ("unknown", "dns_error"),
            ("closed", "connection_refused"),
            ("garbled", "http_protocol_error"),
        ] {
            gateway
                .curl(["-i", &format!("http://{host}.example.com/")])
                .run()
                .says("HTTP/1.1 502")
                .says(error);
        }
        assert_ne!(
            gateway.curl(["http://cut.example.com/"]).run().code,
            0,
            "a cut body must not look whole"
        );
    });
}

#[test]
fn an_address_that_does_not_answer_is_passed_over() {
    kit::sealed_as_root(|world| {
        let (silent, origin) = (
            world.host_v6("silent.example.com"),
            world.http("example.com"),
        );
        let rule = format!(
            "add table ip6 t; add chain ip6 t c {{ type filter hook input priority 0; }}; add rule ip6 t c ip6 daddr {silent} drop"
        );
        world.cmd("nft").arg(rule).ok();
        world.dns.set("example.com", [silent, origin.address.ip()]);
        let gateway = world.serve(["--allow", "example.com"]);
        assert_eq!(
            gateway.curl(["http://example.com/"]).ok(),
            "hello from example.com"
        );
    });
}
