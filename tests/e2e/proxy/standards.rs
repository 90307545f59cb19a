//! Corners of RFC 9110, 9112, 9113 and 6455, with raw bytes on both sides.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use super::{ask, echoes, read_head, read_rest, tunnel};
use crate::inspection::{inspecting, secret};
use crate::kit::{self, Reply, World};

/// An origin that gives every request the same bytes, and closes.
fn answering(world: &World, host: &str, answer: &'static str) {
    world.tcp(host, 80, move |mut stream| {
        read_head(&mut stream);
        stream.write_all(answer.as_bytes()).unwrap();
    });
}

#[test]
fn a_repeated_length_is_stated_once() {
    kit::sealed(|world| {
        let list = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2, 2\r\n\r\nok";
        let lines = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\n";
        let unlike = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\n";
        answering(world, "list.example.com", list);
        answering(world, "lines.example.com", lines);
        answering(world, "unlike.example.com", unlike);
        let gateway = world.serve(["--allow", "*.example.com"]);
        let head = |start| ask(&gateway, format!("{start}.example.com/ HTTP/1.1\r\n\r\n")).0;
        for start in ["GET http://list", "HEAD http://lines"] {
            assert_eq!(head(start), "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n");
        }
        assert!(head("HEAD http://unlike").starts_with("HTTP/1.1 502"));
    });
}

#[test]
fn a_cut_body_does_not_look_whole_to_an_http10_client() {
    kit::sealed(|world| {
        let cut = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n";
        let whole = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nall\r\n0\r\n\r\n";
        answering(world, "cut.example.com", cut);
        answering(world, "whole.example.com", whole);
        let gateway = world.serve(["--allow", "*.example.com"]);
        let fetch = |host| {
            let (mut stream, mut text) = (gateway.connect(), String::new());
            let request = format!("GET http://{host}.example.com/ HTTP/1.0\r\n\r\n");
            stream.write_all(request.as_bytes()).unwrap();
            stream.read_to_string(&mut text).map(|_| text)
        };
        assert!(fetch("whole").unwrap().ends_with("\r\n\r\nall"));
        assert_eq!(fetch("cut").unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn what_goes_on_from_a_tunnel_is_valid_http11() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = inspecting(world, "");
        let send = |request: &str| {
            let mut stream = tunnel(&gateway, "example.com:80");
            stream.write_all(request.as_bytes()).unwrap();
            assert!(read_head(&mut stream).contains(" 200 "), "{request}");
            origin.requests().pop().unwrap()
        };
        assert_eq!(send("GET / HTTP/1.0\r\n\r\n").host, "example.com:80");
        let options = send("OPTIONS * HTTP/1.1\r\nHost: example.com\r\nTE: trailers\r\n\r\n");
        assert_eq!(options.target, "*");
        assert_eq!(options.header("connection"), Some("TE"));
    });
}

#[test]
fn a_response_that_is_decoded_loses_its_checksums() {
    kit::sealed(|world| {
        world.sh("printf text | gzip > text.gz").ok();
        let packed = std::fs::read(world.path("text.gz")).unwrap();
        world.origin("example.com").answer(move |_| {
            Reply::ok(packed.clone())
                .header("content-type", "text/plain")
                .header("content-encoding", "gzip")
                .header("content-digest", "sha-256=:AAAA:")
        });
        for (more, is_kept) in [("", true), ("dlp: {responses: redact}", false)] {
            let gateway = inspecting(world, more);
            let shown = gateway
                .curl(["-i", "--compressed", "http://example.com/"])
                .ok();
            assert!(shown.ends_with("text"), "{shown}");
            assert_eq!(shown.contains("Content-Digest"), is_kept);
        }
    });
}

#[test]
fn a_response_that_may_be_masked_loses_its_checksums() {
    kit::sealed(|world| {
        world.origin("example.com").answer(|_| {
            Reply::ok(b"text".to_vec())
                .header("content-type", "text/plain")
                .header("content-md5", "AAAA")
        });
        for (more, is_kept) in [("", true), ("dlp: {responses: redact}", false)] {
            let gateway = inspecting(world, more);
            let shown = gateway.curl(["-i", "http://example.com/"]).ok();
            assert!(shown.ends_with("text"), "{shown}");
            assert_eq!(shown.to_lowercase().contains("content-md5"), is_kept);
        }
    });
}

#[test]
fn an_upstream_proxy_may_send_interim_answers_and_bare_line_feeds() {
    kit::sealed(|world| {
        world.host("example.com");
        world.tcp("parent.example.net", 3128, |mut stream| {
            read_head(&mut stream);
            let answers = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\n\n";
            stream.write_all(answers).unwrap();
            let _ = std::io::copy(&mut &stream, &mut &stream);
        });
        let policy = world.policy(
            "network: {allow: 'example.com:7', upstream_proxy: 'http://parent.example.net:3128'}",
        );
        let gateway = world.serve(["--policy", &policy]);
        assert!(echoes(&mut tunnel(&gateway, "example.com:7")));
    });
}

const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [
        &[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream],
        payload,
    ]
    .concat()
}

/// The kind and payload of the next frame on stream 1.
fn first_of_stream(stream: &mut TcpStream) -> (u8, Vec<u8>) {
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).unwrap();
        let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
        stream.read_exact(&mut payload).unwrap();
        if head[8] == 1 {
            return (head[3], payload);
        }
    }
}

#[test]
fn an_http2_client_hears_that_its_post_may_be_sent_again() {
    kit::sealed(|world| {
        let gateway = inspecting(world, "");
        let [internal_error, refused, needs_http1] = [2, 7, 13].map(|code| vec![0, 0, 0, code]);
        let cases = [
            (frame(RST_STREAM, 0, 1, &refused), Some(&refused)),
            (frame(RST_STREAM, 0, 1, &needs_http1), Some(&needs_http1)),
            // These two may have been acted on.
            (frame(GOAWAY, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0]), None),
            (frame(RST_STREAM, 0, 1, &internal_error), None),
        ];
        for (number, (refusal, expected)) in cases.into_iter().enumerate() {
            let host = format!("h{number}.example.com");
            let origin = world.tcp(&host, 80, move |mut stream| {
                stream.read_exact(&mut [0; PREFACE.len()]).unwrap();
                stream.write_all(&frame(SETTINGS, 0, 0, &[])).unwrap();
                first_of_stream(&mut stream);
                stream.write_all(&refusal).unwrap();
                if refusal[3] == GOAWAY {
                    stream.shutdown(std::net::Shutdown::Write).unwrap();
                }
                read_rest(&mut stream);
            });
            // POST, http and / from the static table, and then the authority.
            let fields = [&[0x83, 0x86, 0x84, 1, host.len() as u8], host.as_bytes()].concat();
            let (settings, request) = (frame(SETTINGS, 0, 0, &[]), frame(HEADERS, 5, 1, &fields));
            let mut stream = tunnel(&gateway, &format!("{host}:80"));
            stream
                .write_all(&[&PREFACE[..], &settings, &request].concat())
                .unwrap();
            let (kind, payload) = first_of_stream(&mut stream);
            assert_eq!((kind == RST_STREAM).then_some(&payload), expected, "{host}");
            assert_eq!(origin.connections(), 1);
        }
    });
}

/// h2spec's 8.1.2.1/3 and 6.9.1/3, both at once and after the request has gone on to the origin.
#[test]
fn an_http2_stream_that_breaks_the_protocol_is_reset_with_the_right_code() {
    kit::sealed(|world| {
        let (asked, origin_has_request) = std::sync::mpsc::channel();
        world.tcp("example.com", 80, move |mut stream| {
            stream.read_exact(&mut [0; PREFACE.len()]).unwrap();
            stream.write_all(&frame(SETTINGS, 0, 0, &[])).unwrap();
            let mut head = [0; 9];
            while stream.read_exact(&mut head).is_ok() && head[3] != HEADERS {
                stream.read_exact(&mut vec![0; head[2].into()]).unwrap();
            }
            let _ = asked.send(());
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        });
        let gateway = inspecting(world, "");
        let fields = [&[0x83, 0x86, 0x84, 1, 11][..], b"example.com"].concat();
        let (settings, request) = (frame(SETTINGS, 0, 0, &[]), frame(HEADERS, 4, 1, &fields));
        let method_in_trailers = [frame(DATA, 0, 1, b"test"), frame(HEADERS, 4, 1, &[0x83])];
        let overflow = frame(WINDOW_UPDATE, 0, 1, &i32::MAX.to_be_bytes()).repeat(2);
        for waits in [true, false] {
            for (fault, code) in [(&method_in_trailers.concat(), 1), (&overflow, 3)] {
                let mut stream = tunnel(&gateway, "example.com:80");
                (stream.write_all(&[&PREFACE[..], &settings, &request].concat())).unwrap();
                if waits {
                    origin_has_request.recv_timeout(kit::PATIENCE).unwrap();
                }
                stream.write_all(fault).unwrap();
                let answer = first_of_stream(&mut stream);
                assert_eq!(answer, (RST_STREAM, vec![0, 0, 0, code]));
            }
        }
    });
}

/// The kinds of frame in Autobahn's sections 2 to 5 that a server must close on.
#[test]
fn a_websocket_is_closed_with_1002_for_a_broken_frame_and_1008_for_a_secret() {
    kit::sealed(|world| {
        world.tcp("example.com", 80, |mut stream| {
            read_head(&mut stream);
            let answer = "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
            stream.write_all(answer.as_bytes()).unwrap();
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        });
        let gateway = inspecting(world, "");
        let masked = |first: u8, text: &str| {
            [
                &[first, 0x80 | text.len() as u8, 0, 0, 0, 0],
                text.as_bytes(),
            ]
            .concat()
        };
        let cases = [
            ("a long ping", b"\x89\xfe\0\x7e\0\0\0\0".to_vec(), 1002),
            ("a reserved bit", masked(0x91, "a"), 1002),
            ("a reserved opcode", masked(0x83, "a"), 1002),
            ("a reserved control opcode", masked(0x8b, "a"), 1002),
            ("a fragmented ping", masked(0x09, "a"), 1002),
            ("a continuation of nothing", masked(0x80, "a"), 1002),
            ("a message in a message", masked(0x01, "").repeat(2), 1002),
            ("no mask", b"\x81\x01a".to_vec(), 1002),
            (
                "a secret",
                masked(0x81, &secret("github-pat-classic")),
                1008,
            ),
        ];
        for (what, frames, code) in cases {
            let upgrade = "Connection: upgrade\r\nUpgrade: websocket";
            let request = format!("GET http://example.com/ HTTP/1.1\r\n{upgrade}\r\n\r\n");
            let (head, mut stream) = ask(&gateway, request);
            assert!(head.starts_with("HTTP/1.1 101"), "{head}");
            stream.write_all(&frames).unwrap();
            let mut close = [0; 4];
            stream.read_exact(&mut close).unwrap();
            let found = (close[0], u16::from_be_bytes([close[2], close[3]]));
            assert_eq!(found, (0x88, code), "{what}");
        }
    });
}
