//! The hosts of the soak: an honest one, a liar, and those that nothing may reach.

use std::io::{self, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use crate::kit::{Origin, Received, Reply, TcpOrigin, World};
use crate::proxy::read_head;

pub(super) const LIES: [&str; 9] = [
    "reset",
    "short",
    "bad-chunk",
    "noise",
    "two-lengths",
    "long-head",
    "stall",
    "continue",
    "bomb",
];

pub(super) struct Origins {
    /// A gibibyte of zeros, compressed twice.
    pub(super) bomb: Vec<u8>,
    good: [Origin; 2],
    out_of_bounds: [TcpOrigin; 2],
    rebinding: [IpAddr; 2],
}

impl Origins {
    pub(super) fn start(world: &World) -> Self {
        let bomb = world
            .sh("yes '                ' | head -c 1G | zstd -q1 | zstd -q")
            .run()
            .stdout_bytes;
        let echo = |request: &Received| Reply::ok(request.body.clone());
        world.dns.set_ttl(1);
        world.dns.stay_silent_below("silent.example");
        world.tcp_echo("good.example", 7);
        let answer = bomb.clone();
        world.tcp("liar.example", 80, move |stream| drop(lie(stream, &answer)));
        let private = world.host_at("private.example", "10.1.2.3");
        Self {
            bomb,
            good: [
                world.origin("good.example").answer(echo),
                world.origin("good.example").tls().answer(echo),
            ],
            out_of_bounds: ["forbidden.example", "private.example"]
                .map(|host| world.tcp_echo(host, 80)),
            rebinding: [world.host("good.example"), private],
        }
    }

    /// Has one name lead to the good host and to the private one in turn.
    pub(super) fn rebind(&self, world: &World, turn: usize) {
        world
            .dns
            .set("rebinding.example", [self.rebinding[turn % 2]]);
    }

    pub(super) fn assert_nothing_forbidden_arrived(&self, secret: &str) {
        assert_eq!(
            self.out_of_bounds.each_ref().map(TcpOrigin::connections),
            [0, 0]
        );
        for request in self.good.iter().flat_map(Origin::requests) {
            assert!(
                !request.contains(secret) && !request.target.contains("forbidden"),
                "{}",
                request.target
            );
        }
    }
}

pub(super) fn reset(stream: TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO));
}

fn lie(mut stream: TcpStream, bomb: &[u8]) -> io::Result<()> {
    const OK: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n";
    let head = read_head(&mut stream);
    match head.split(['/', ' ']).nth(2).unwrap_or_default() {
        "short" => write!(stream, "{OK}Content-Length: 100\r\n\r\nless"),
        "bad-chunk" => write!(
            stream,
            "{OK}Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\nzz\r\n0\r\n\r\n"
        ),
        "noise" => stream.write_all(&[0xfe; 5000]),
        "two-lengths" => write!(
            stream,
            "{OK}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"
        ),
        "long-head" => write!(stream, "{OK}X: {}", "a".repeat(1 << 20)),
        "continue" => stream.write_all(&b"HTTP/1.1 100 Continue\r\n\r\n".repeat(1000)),
        "bomb" => write!(stream, "{OK}Content-Encoding: zstd, zstd\r\n\r\n")
            .and_then(|()| stream.write_all(bomb)),
        "endless" => {
            write!(stream, "{OK}\r\n")?;
            (0..1000).try_for_each(|_| stream.write_all(&[b' '; 1 << 16]))
        }
        "stall" => {
            std::thread::sleep(Duration::from_millis(500));
            Ok(())
        }
        _ => {
            reset(stream);
            Ok(())
        }
    }
}
