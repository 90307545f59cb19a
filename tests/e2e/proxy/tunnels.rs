//! Tunnels: exact bytes, half-close, server names and the pool of pipes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use super::{ask, echoes, read_rest, tunnel};
use crate::kit;

/// Sends megabytes through an echo server, and checks that exactly they come back.
fn echo_bulk(mut stream: TcpStream, seed: u64) {
    let mut sent = vec![0; 8 << 20];
    fastrand::Rng::with_seed(seed).fill(&mut sent[1..]);
    let (mut writer, mut received) = (stream.try_clone().unwrap(), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            writer.write_all(&sent).unwrap();
            writer.shutdown(Shutdown::Write).unwrap();
        });
        stream.read_to_end(&mut received).unwrap();
    });
    assert!(
        received == sent,
        "{} bytes came back, or other ones",
        received.len()
    );
}

#[test]
fn bulk_is_spliced_exactly_in_many_tunnels_at_once() {
    kit::sealed(|world| {
        world.tcp_echo("example.com", 7);
        let gateway = world.serve_unread("example.com:7");
        let streams: Vec<_> = (0..6).map(|_| tunnel(&gateway, "example.com:7")).collect();
        std::thread::scope(|scope| {
            for (seed, stream) in (0..).zip(streams) {
                scope.spawn(move || echo_bulk(stream, seed));
            }
        });
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", gateway.process.pid())).unwrap();
        let links = descriptors.filter_map(|entry| std::fs::read_link(entry.unwrap().path()).ok());
        assert!(
            links
                .filter(|link| link.to_string_lossy().starts_with("pipe:"))
                .count()
                > 3,
            "beyond the standard streams"
        );
        assert_eq!(
            gateway.metric(r#"egressd_bytes_total{direction="down"}"#),
            Some(f64::from(6 << 23))
        );
    });
}

#[test]
fn bulk_that_is_scanned_arrives_exactly() {
    kit::sealed(|world| {
        world.tcp_echo("example.com", 7);
        let gateway = world.serve(["--allow", "example.com:7"]);
        echo_bulk(tunnel(&gateway, "example.com:7"), 0);
    });
}

#[test]
fn stalled_tunnels_give_their_pipes_back_and_lose_no_byte() {
    const LENGTH: usize = 12 << 20;
    kit::sealed(|world| {
        let pattern: std::sync::Arc<[u8]> = (0..LENGTH).map(|at| (at % 251) as u8).collect();
        let served = pattern.clone();
        world.tcp("flood.example.com", 7, move |mut stream| {
            _ = stream.write_all(&served)
        });
        world.tcp_echo("example.com", 7);
        let gateway = world.serve_unread("example.com:7, flood.example.com:7");
        let mut stalled: Vec<_> = (0..80)
            .map(|_| tunnel(&gateway, "flood.example.com:7"))
            .collect();
        echo_bulk(tunnel(&gateway, "example.com:7"), 0);
        kit::wait_until("no pipe is held", || {
            gateway.metric("egressd_pipes_in_use") == Some(0.0)
        });
        for stream in stalled.iter_mut().step_by(16) {
            let mut received = Vec::new();
            stream.read_to_end(&mut received).unwrap();
            assert!(*received == *pattern);
        }
    });
}

#[test]
fn either_side_may_close_its_half_first() {
    kit::sealed(|world| {
        world.tcp("example.com", 1, |mut stream| {
            let question = read_rest(&mut stream);
            write!(stream, "got {question}").unwrap();
        });
        let (heard, hear) = std::sync::mpsc::channel();
        world.tcp("example.com", 2, move |mut stream| {
            stream.shutdown(Shutdown::Write).unwrap();
            heard.send(read_rest(&mut stream)).unwrap();
        });
        let gateway = world.serve(["--allow", "example.com:1-2"]);

        // Sent and closed before the proxy has even answered.
        let mut eager = gateway.connect();
        eager
            .write_all(b"CONNECT example.com:1 HTTP/1.1\r\n\r\nearly")
            .unwrap();
        eager.shutdown(Shutdown::Write).unwrap();
        assert!(read_rest(&mut eager).ends_with("\r\n\r\ngot early"));

        let mut late = tunnel(&gateway, "example.com:2");
        assert_eq!(read_rest(&mut late), "");
        late.write_all(b"still heard").unwrap();
        drop(late);
        assert_eq!(hear.recv().unwrap(), "still heard");
    });
}

#[test]
fn a_server_may_speak_first() {
    kit::sealed(|world| {
        world.tcp("example.com", 22, |mut stream| {
            stream.write_all(b"SSH-2.0-mock\r\n").unwrap();
            std::io::copy(&mut stream.try_clone().unwrap(), &mut stream).unwrap();
        });
        let gateway = world.serve(["--allow", "example.com:22"]);
        let (mut stream, mut banner) = (tunnel(&gateway, "example.com:22"), [0; 14]);
        stream.read_exact(&mut banner).unwrap();
        assert_eq!(&banner, b"SSH-2.0-mock\r\n");
        assert!(echoes(&mut stream));
        assert!(
            ask(&gateway, "CONNECT example.com:23 HTTP/1.1\r\n\r\n")
                .0
                .contains("403")
        );
    });
}

#[test]
fn the_tls_server_name_must_be_allowed_too() {
    kit::sealed(|world| {
        let shared = world.host("front.example.com");
        world.host_at("tenant.example.com", &shared.to_string());
        let origin = world.https("tenant.example.com");
        let fronted = [
            "--connect-to",
            "::front.example.com:",
            "https://tenant.example.com/",
        ];
        world
            .serve_unread("front.example.com")
            .curl(fronted)
            .run()
            .fails_with("access denied");
        assert!(origin.requests().is_empty());
        let both = world.serve_unread("front.example.com, tenant.example.com");
        assert_eq!(both.curl(fronted).ok(), "hello from tenant.example.com");
    });
}

#[test]
fn a_long_tunnel_records_its_opening_and_its_close() {
    kit::sealed(|world| {
        world.tcp_echo("example.com", 7);
        let gateway = world.serve(["--allow", "example.com:7"]);
        let mut stream = tunnel(&gateway, "example.com:7");
        world.audit_event(|event| event["details"]["phase"] == "open");
        assert!(echoes(&mut stream));
        drop(stream);
        let close = world.audit_event(|event| event["details"]["phase"] == "close");
        assert_eq!(
            (&close["bytes_up"], &close["bytes_down"]),
            (&5.into(), &5.into())
        );
        assert_eq!(
            gateway.metric(r#"egressd_decisions_total{verdict="allow"}"#),
            Some(1.0)
        );
        kit::wait_until("it is closed", || {
            gateway.metric("egressd_open_connections") == Some(0.0)
        });
    });
}

#[test]
fn a_client_that_vanishes_with_both_directions_full_frees_its_tunnel() {
    kit::sealed(|world| {
        world.tcp_echo("example.com", 7);
        let gateway = world.serve(["--allow", "example.com:7"]);
        let mut stream = tunnel(&gateway, "example.com:7");
        stream
            .set_write_timeout(Some(std::time::Duration::from_millis(300)))
            .unwrap();
        assert!((0..1000).any(|_| stream.write_all(&[0; 1 << 20]).is_err()));
        drop(stream);
        kit::wait_until("the tunnel is closed", || {
            gateway.metric("egressd_open_connections") == Some(0.0)
        });
    });
}
