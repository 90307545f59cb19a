//! One decision path for HTTP, CONNECT and SOCKS5.

use std::io::{Read, Write};

use super::{ask, read_rest};
use crate::kit::{self, Cmd, Gateway, OWN_ADDRESS};

/// The same fetch through each listener.
fn fetches(gateway: &Gateway, url: &str) -> [Cmd; 3] {
    let socks = format!("socks5h://{}", gateway.address);
    [
        vec![url],
        vec!["--proxytunnel", url],
        vec!["--proxy", &socks, url],
    ]
    .map(|arguments| gateway.curl(arguments).arg("--fail"))
}

#[test]
fn an_allowed_fetch_works_through_every_listener() {
    kit::sealed_as_both(|world| {
        world.http("example.com");
        world.https("example.com");
        world.trust_gateway();
        let gateway = world.serve(["--allow", "example.com"]);
        for url in ["http://example.com/", "https://EXAMPLE.com/"] {
            for fetch in fetches(&gateway, url) {
                assert_eq!(fetch.ok(), "hello from example.com");
            }
        }
        assert_eq!(
            world.dns.queries_for("example.com"),
            2,
            "one A and one AAAA, then the cache"
        );
        assert_eq!(
            gateway.metric(r#"egressd_dns_lookups_total{result="cached"}"#),
            Some(5.0)
        );
    });
}

#[test]
fn a_denied_name_causes_no_dns_query_and_no_connection() {
    kit::sealed_as_both(|world| {
        let origin = world.http("other.example.com");
        let gateway = world.serve(["--allow", "example.com"]);
        for fetch in fetches(&gateway, "http://other.example.com/") {
            assert_ne!(fetch.run().code, 0);
        }
        assert_eq!((world.dns.queries(), origin.connections()), (vec![], 0));
        assert_eq!(
            gateway.metric(r#"egressd_decisions_total{verdict="deny"}"#),
            Some(3.0)
        );
        assert_eq!(
            world.sh("curl -sS other.example.com").ok(),
            "hello from other.example.com"
        );
    });
}

#[test]
fn a_denial_says_what_which_rule_and_what_to_ask_for() {
    kit::sealed(|world| {
        let gateway = world.serve(["--allow", "*.example.com", "--deny", "bad.example.com"]);
        let unlisted = gateway.curl(["-i", "http://example.org:8080/"]).run();
        unlisted
            .says("HTTP/1.1 403")
            .says("Proxy-Status: egressd; error=http_request_denied");
        unlisted
            .says("X-Egressd-Rule: default")
            .says("--allow example.org:8080");
        gateway
            .curl(["-i", "http://bad.example.com/"])
            .run()
            .says("X-Egressd-Rule: deny:bad.example.com");
    });
}

#[test]
fn a_name_that_resolves_to_a_guarded_address_is_refused() {
    kit::sealed_as_both(|world| {
        let own = OWN_ADDRESS.to_string();
        let guarded = [
            "127.0.0.2",
            "10.1.2.3",
            "169.254.169.254",
            "fd00:ec2::254",
            "64:ff9b::a01:203",
            &own,
        ];
        for (number, address) in guarded.into_iter().enumerate() {
            let name = format!("n{number}.example.com");
            world.host_at(&name, address);
            let (origin, url) = (world.http(&name), format!("http://{name}/"));
            let gateway = world.serve(["--allow", &name]);
            gateway
                .curl(["-i", &url])
                .run()
                .says("403")
                .says("destination_ip_prohibited");
            for fetch in fetches(&gateway, &url) {
                assert_ne!(fetch.run().code, 0, "{address}");
            }
            assert_eq!(origin.connections(), 0, "{address}");

            let policy = world.policy(&format!(
                "network: {{allow: {name}, allow_private: '{address}'}}"
            ));
            assert_eq!(
                world.serve(["--policy", &policy]).curl([&*url]).ok(),
                format!("hello from {name}")
            );
        }
    });
}

#[test]
fn a_name_that_turns_private_is_refused_from_then_on() {
    kit::sealed(|world| {
        world.dns.set_ttl(0);
        let (public, private) = (world.http("example.com"), world.http("10.1.2.3"));
        let gateway = world.serve(["--allow", "example.com"]);
        let fetch = || gateway.curl(["--proxytunnel", "http://example.com/"]).run();
        world
            .dns
            .set("example.com", [private.address.ip(), public.address.ip()]);
        assert_eq!(fetch().ok(), "hello from example.com");
        world.dns.set("example.com", [private.address.ip()]);
        fetch().fails_with("403");
        assert_eq!(private.connections(), 0);
    });
}

#[test]
fn no_spelling_of_an_address_gets_around_the_guard() {
    kit::sealed(|world| {
        let origin = world.http("127.0.0.1");
        let open = world.serve(["--allow", "127.0.0.1:80"]);
        let guarded = world.serve(["--allow", "*"]);
        for host in [
            "127.1",
            "2130706433",
            "0x7f.0.0.1",
            "0177.0.0.1",
            "[::ffff:7f00:1]",
            "localhost",
        ] {
            let request = format!("GET http://{host}/ HTTP/1.1\r\n\r\n");
            assert!(
                ask(&guarded, &request).0.contains("guard:private"),
                "{host}"
            );
            assert!(
                host == "localhost" || ask(&open, &request).0.starts_with("HTTP/1.1 200"),
                "{host}"
            );
        }
        assert_eq!(origin.requests().len(), 5);
    });
}

#[test]
fn the_admin_port_cannot_be_reached_through_the_proxy() {
    kit::sealed(|world| {
        world.http("127.0.0.1");
        let policy = world.policy("network: {default: allow, allow_private: 127.0.0.0/8}");
        let gateway = world.serve(["--policy", &policy]);
        assert_eq!(
            gateway.curl(["http://127.0.0.1/"]).ok(),
            "hello from 127.0.0.1"
        );
        for own in [gateway.admin, gateway.address] {
            gateway
                .curl([&*format!("http://{own}/metrics")])
                .run()
                .says("guard:self");
        }
    });
}

#[test]
fn static_names_and_the_hosts_file_need_no_dns() {
    kit::sealed(|world| {
        let address = world.http("11.22.33.200").address.ip();
        std::fs::write("/etc/hosts", format!("{address} listed.example.com\n")).unwrap();
        let policy = world.policy(&format!(
            "network: {{allow: '*.example.com', hosts: {{fixed.example.com: {address}}}}}"
        ));
        let gateway = world.serve(["--policy", &policy]);
        for url in ["http://fixed.example.com/", "http://listed.example.com/"] {
            assert_eq!(gateway.curl([url]).ok(), "hello from 11.22.33.200");
        }
        assert_eq!(world.dns.queries(), [""; 0]);
    });
}

#[test]
fn socks_refuses_what_is_no_host_and_all_but_connect() {
    kit::sealed(|world| {
        world.tcp_echo("example.com", 80);
        let gateway = world.serve(["--allow", "example.com"]);
        let reply_to = |command: u8, name: &[u8]| {
            let mut stream = gateway.connect();
            stream
                .write_all(
                    &[
                        &[5, 1, 0, 5, command, 0, 3, name.len() as u8],
                        name,
                        &[0, 80],
                    ]
                    .concat(),
                )
                .unwrap();
            let mut reply = [0; 12];
            stream.read_exact(&mut reply).unwrap();
            reply[3]
        };
        assert_eq!(reply_to(1, b"example.com"), 0);
        for name in [
            &b"example.com\0.evil.test"[..],
            b"example.com\r\n",
            b"\xff",
            b"",
        ] {
            assert_eq!(reply_to(1, name), 1);
        }
        assert_eq!(
            [2, 3].map(|command| reply_to(command, b"example.com")),
            [7, 7]
        );
        let mut version4 = gateway.connect();
        version4
            .write_all(&[4, 1, 0, 80, 11, 22, 33, 1, 0])
            .unwrap();
        assert!(read_rest(&mut version4).starts_with("\0["));
    });
}

#[test]
fn each_decision_is_one_event_and_counted() {
    kit::sealed(|world| {
        world.http("example.com");
        world.http("unlisted.example.com");
        let policy =
            world.policy("network: {mode: report, allow: example.com, deny: bad.example.com}");
        let gateway = world.serve(["--policy", &policy]);
        gateway
            .curl(["-d", "12345", "http://example.com/path?query"])
            .ok();
        gateway.curl(["http://unlisted.example.com/"]).ok();
        gateway
            .curl(["http://bad.example.com/"])
            .run()
            .says("denied");
        for verdict in ["allow", "report", "deny"] {
            let series = format!(r#"egressd_decisions_total{{verdict="{verdict}"}}"#);
            kit::wait_until("it is counted", || gateway.metric(&series) == Some(1.0));
        }
        assert_eq!(
            gateway.metric(r#"egressd_bytes_total{direction="up"}"#),
            Some(5.0)
        );
        assert!(!gateway.metrics().contains("example.com"));
        gateway.stop().ok();

        let mut events = world.audit_log();
        events.retain(|event| event["kind"] == "network" && event["details"]["phase"] != "open");
        let summary = |event: &serde_json::Value| {
            ["verdict", "host", "rule", "target"].map(|key| event[key].as_str().unwrap().to_owned())
        };
        let expected = [
            ["allow", "example.com", "allow:example.com", "POST /path"],
            ["report", "unlisted.example.com", "report", "GET /"],
            ["deny", "bad.example.com", "deny:bad.example.com", "GET /"],
        ];
        assert_eq!(events.iter().map(summary).collect::<Vec<_>>(), expected);
        assert_eq!(
            (&events[0]["bytes_up"], &events[0]["bytes_down"]),
            (&5.into(), &22.into())
        );
    });
}
