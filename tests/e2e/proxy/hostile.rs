//! Malformed, oversized, slow and countless clients cost the others nothing.

use std::io::Write;

use super::{ask, read_rest, tunnel};
use crate::kit;

#[test]
fn malformed_and_oversized_requests_get_a_4xx() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = world.serve(["--allow", "example.com"]);
        let huge = format!(
            "GET http://example.com/ HTTP/1.1\r\nX: {}\r\n\r\n",
            "a".repeat(70_000)
        );
        let requests = [
            "\x01\x02 nonsense\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: example.com\r\n\r\n",
            "GET ftp://example.com/ HTTP/1.1\r\n\r\n",
            "GET http://example.com:99999/ HTTP/1.1\r\n\r\n",
            "GET http://example..com/ HTTP/1.1\r\n\r\n",
            "GET http://example.com/ HTTP/1.1\r\nBad Name: x\r\n\r\n",
            "GET http://example.com@other.example.com/ HTTP/1.1\r\n\r\n",
            "CONNECT example.com HTTP/1.1\r\n\r\n",
            "CONNECT example.com:0 HTTP/1.1\r\n\r\n",
            "CONNECT x@example.com:80 HTTP/1.1\r\n\r\n",
            "CONNECT / HTTP/1.1\r\n\r\n",
            &huge,
        ];
        for request in requests {
            let (head, _) = ask(&gateway, request);
            assert!(head.starts_with("HTTP/1.1 4"), "{:.60}: {head}", request);
        }
        assert_eq!(origin.connections(), 0);
        assert_eq!(
            gateway.curl(["http://example.com/"]).ok(),
            "hello from example.com"
        );
    });
}

#[test]
fn slow_clients_are_closed_while_others_are_served() {
    kit::sealed(|world| {
        world.http("example.com");
        world.tcp_echo("example.com", 443);
        let gateway = world.serve(["--allow", "example.com", "--threads", "1"]);
        let openings: [&[u8]; 4] = [
            b"",
            b"GET http://example.com/ HTTP/1.1\r\nX-Slow",
            &[5],
            &[5, 1, 0, 5],
        ];
        let mut slow: Vec<_> = (0..200).map(|_| gateway.connect()).collect();
        for (stream, opening) in slow.iter_mut().zip(openings.iter().cycle()) {
            stream.write_all(opening).unwrap();
        }
        let mut half_a_hello = tunnel(&gateway, "example.com:443");
        half_a_hello.write_all(&[22, 3, 1, 2, 0, 1]).unwrap();
        assert_eq!(
            gateway.curl(["http://example.com/"]).ok(),
            "hello from example.com"
        );
        for mut stream in slow.into_iter().chain([half_a_hello]) {
            assert!(
                read_rest(&mut stream).len() < 8,
                "closed, with nothing relayed"
            );
        }
    });
}
