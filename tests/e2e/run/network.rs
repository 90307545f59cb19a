//! The sandbox's only way out is the proxy, whether or not a program knows of it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc;

use super::python;
use crate::kit::{self, DNS_ADDRESS, PATIENCE};

/// Keeps curl from using the proxy variables.
const DIRECT: &str = "curl -sS --noproxy '*'";

#[test]
fn an_allowed_fetch_works_with_and_without_the_proxy_variables() {
    kit::sealed_as_both(|world| {
        let (plain, tls) = (world.http("example.com"), world.https("example.com"));
        for curl in ["curl -sS", DIRECT] {
            for scheme in ["http", "https"] {
                let script = format!("{curl} {scheme}://example.com/");
                let fetch = world.sandboxed(["--allow", "example.com"], &script).run();
                assert_eq!(
                    (&*fetch.ok(), &*fetch.stderr),
                    ("hello from example.com", "")
                );
            }
        }
        assert_eq!((plain.requests().len(), tls.requests().len()), (2, 2));
    });
}

#[test]
fn a_denied_name_causes_no_query_and_no_connection() {
    kit::sealed_as_both(|world| {
        let origin = world.http("other.example");
        for curl in ["curl -sS", DIRECT] {
            let fetch = world.sandboxed(
                ["--allow", "example.com"],
                &format!("{curl} -f http://other.example/"),
            );
            fetch
                .run()
                .fails_with("403")
                .says("refused other.example:80; to allow it: --allow other.example");
        }
        let lookup = world.sandboxed([], "getent hosts data.other.example").ok();
        assert!(lookup.starts_with("28.18."), "{lookup}");
        assert_eq!((world.dns.queries(), origin.connections()), (vec![], 0));

        assert_eq!(
            world.sh("curl -sS http://other.example/").ok(),
            "hello from other.example"
        );
        assert!(world.dns.queries_for("other.example") > 0);
    });
}

#[test]
fn a_name_that_resolves_to_a_guarded_address_is_refused() {
    kit::sealed_as_both(|world| {
        world.host_at("intranet.example", "10.1.2.3");
        let origin = world.http("intranet.example");
        for curl in ["curl -sS", DIRECT] {
            let script = format!("{curl} -f http://intranet.example/");
            world
                .sandboxed(["--allow", "intranet.example"], &script)
                .run()
                .fails_with("403");
        }
        assert_eq!(origin.connections(), 0);
        world.sh("curl -sSf http://intranet.example/").ok();
    });
}

#[test]
fn a_raw_socket_reaches_only_the_listed_port_and_the_rest_is_recorded() {
    kit::sealed_as_both(|world| {
        let (listed, other) = (
            world.tcp_echo("db.example", 5432),
            world.tcp_echo("db.example", 5433),
        );
        let address = world.host("db.example").to_string();
        let echo = |host: &str, port| {
            python(&format!(
                "import socket; s = socket.create_connection((\"{host}\", {port})); s.sendall(b\"ping\"); print(s.recv(9))"
            ))
        };
        let allow = ["--allow", "db.example:5432"];
        assert_eq!(
            world.sandboxed(allow, &echo("db.example", 5432)).ok(),
            "b'ping'"
        );
        for (host, port) in [("db.example", 5433), (&address, 5432)] {
            let refused = world.sandboxed(allow, &echo(host, port)).run();
            refused
                .fails_with("ConnectionResetError")
                .says(&format!("--allow {host}:{port}"));
            world.audit_event(|event| {
                event["verdict"] == "deny" && event["host"] == host && event["port"] == port
            });
        }
        assert_eq!((listed.connections(), other.connections()), (1, 0));
        assert_eq!(world.sh(&echo(&address, 5433)).ok(), "b'ping'");
    });
}

#[test]
fn udp_and_ipv6_fail_at_once_and_reach_nothing() {
    kit::sealed_as_both(|world| {
        let server = world.udp_echo("udp.example", 9999);
        let send = |host: &dyn std::fmt::Display, port| {
            python(&format!(
                "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b\"x\", (\"{host}\", {port}))"
            ))
        };
        let address = world.host("udp.example");
        for script in [
            send(&address, 9999),
            send(&"udp.example", 9999),
            send(&DNS_ADDRESS, 53),
        ] {
            world
                .sandboxed(["--allow", "udp.example:*"], &script)
                .run()
                .fails_with("Operation not permitted");
        }
        assert!(server.datagrams().is_empty());
        world.sh(&send(&address, 9999)).ok();
        kit::wait_until("the datagram arrives", || server.datagrams().len() == 1);

        let v6 = world.host_v6("v6.example");
        let origin = world.http("v6.example");
        let fetch = format!("{DIRECT} http://[{v6}]/");
        world.sandboxed([], &fetch).run().exits(7);
        assert_eq!(origin.connections(), 0);
        world.sh(&fetch).ok();
        world
            .sandboxed(
                ["--allow", "v6.example"],
                &format!("{DIRECT} -f http://v6.example/"),
            )
            .ok();
    });
}

#[test]
fn what_is_sent_just_before_the_end_arrives_or_is_counted() {
    kit::sealed(|world| {
        let (tell, told) = mpsc::channel();
        let _sink = world.tcp("sink.example", 7000, move |mut stream| {
            let mut text = String::new();
            stream.read_to_string(&mut text).unwrap();
            tell.send(text).unwrap();
        });
        let script = "exec bash -c 'echo last words > /dev/tcp/sink.example/7000'";
        world
            .sandboxed(["--allow", "sink.example:7000"], script)
            .ok();
        assert_eq!(told.recv_timeout(PATIENCE).unwrap(), "last words\n");
        world
            .sandboxed(["--fail-on", "denied"], script)
            .run()
            .exits(123);
    });
}

#[test]
fn the_hosts_localhost_is_closed_unless_a_port_is_opened() {
    kit::sealed_as_both(|world| {
        let origin = world.origin("127.0.0.1").port(8000).start();
        let fetch = "curl -sSf http://localhost:8000/";
        world.sandboxed([], fetch).run().exits(7);
        let through_proxy = "curl -sSf --noproxy '' -x $HTTP_PROXY http://127.0.0.1:8000/";
        world.sandboxed([], through_proxy).run().fails_with("403");
        world
            .sandboxed(["--host-port", "8001"], fetch)
            .run()
            .exits(7);
        assert_eq!(origin.connections(), 0);
        assert_eq!(
            world.sandboxed(["--host-port", "8000"], fetch).ok(),
            "hello from 127.0.0.1"
        );
    });
}

#[test]
fn a_server_inside_is_reachable_from_inside_and_when_published() {
    kit::sealed_as_both(|world| {
        world.write("page", "served");
        for address in ["127.0.0.1", "::1"] {
            let script = format!(
                "python3 -m http.server -b {address} 80 2>/dev/null >&2 & \
                 until curl -s http://localhost/page; do sleep 0.05; done; read line"
            );
            let server = world.sandboxed(["--publish", "8080:80"], &script).spawn();
            server.wait_for_stdout("served");
            assert_eq!(
                world.sh("curl -sS http://127.0.0.1:8080/page").ok(),
                "served"
            );
            world.sh("curl -sS http://localhost:80/page").run().exits(7);
            assert!(
                world
                    .connect(SocketAddr::from((kit::OWN_ADDRESS, 8080)))
                    .is_err()
            );
            server.send("done\n");
            server.wait().ok();
        }
    });
}

#[test]
fn a_published_servers_last_answer_is_delivered() {
    kit::sealed(|world| {
        let script = python(
            "import socket; s = socket.create_server((\"127.0.0.1\", 3000)); print(\"up\", flush=True); \
             c = s.accept()[0]; c.recv(1); c.sendall(b\"x\" * 100000)",
        );
        let server = world.sandboxed(["--publish", "3000"], &script).spawn();
        server.wait_for_stdout("up");
        let mut visitor = world.connect(([127, 0, 0, 1], 3000).into()).unwrap();
        visitor.write_all(b"?").unwrap();
        assert_eq!(visitor.read_to_end(&mut Vec::new()).unwrap(), 100_000);
        drop(visitor);
        server.wait().ok();

        let _taken = TcpListener::bind("127.0.0.1:3001").unwrap();
        world
            .sandboxed(["--publish", "3001"], "true")
            .run()
            .exits(125)
            .says("cannot publish on port 3001");
    });
}
