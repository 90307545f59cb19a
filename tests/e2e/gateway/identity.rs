//! Clients known by token, certificate or source.

use super::token;
use crate::inspection::{curl, serve_policy};
use crate::kit::{self, World};
use crate::proxy::{ask, echoes, read_rest};

#[test]
fn a_token_picks_the_clients_rules_through_every_listener() {
    kit::sealed(|world| {
        let _origins = ["a", "b", "banned"].map(|name| world.http(&format!("{name}.example.com")));
        let ((a, a_hash), (b, b_hash)) = (token(), token());
        let policy = format!(
            "network: {{deny: banned.example.com}}
clients:
  a: {{token_sha256: {a_hash}, network: {{allow: a.example.com}}}}
  b: {{token_sha256: {b_hash}, network: {{allow: [b.example.com, banned.example.com]}}}}"
        );
        let gateway = serve_policy(world, &policy);
        let (login, bearer, socks) = (
            format!("a:{a}"),
            format!("Proxy-Authorization: Bearer {a}"),
            format!("socks5h://x:{a}@{}", gateway.address),
        );
        for listener in [
            vec!["-U", &login],
            vec!["-p", "--proxy-anyauth", "-U", &login],
            vec!["--proxy-header", &bearer],
            vec!["-x", &socks],
        ] {
            gateway
                .curl(["-f", "http://a.example.com/"])
                .args(&listener)
                .ok();
            assert_ne!(
                gateway
                    .curl(["-f", "http://b.example.com/"])
                    .args(&listener)
                    .run()
                    .code,
                0
            );
        }
        let as_b = format!("{b}:");
        gateway
            .curl(["-f", "-U", &as_b, "http://b.example.com/"])
            .ok();
        gateway
            .curl(["-U", &as_b, "http://banned.example.com/"])
            .run()
            .says("deny:banned.example.com");
        for stranger in [vec![], vec!["-U", "a:wrong"]] {
            gateway
                .curl(stranger)
                .args(["-i", "http://a.example.com/"])
                .run()
                .says("407")
                .says("Proxy-Authenticate: Basic");
        }
        gateway.stop().ok();
        assert!(
            world
                .audit_log()
                .iter()
                .any(|event| event["client"] == "b" && event["host"] == "b.example.com")
        );
        assert!(!world.egressd(["audit", "log", "--json"]).ok().contains(&a));
        world
            .egressd([
                "policy",
                "explain",
                "--policy",
                &world.policy(&policy),
                "--client",
                "a",
                "a.example.com",
            ])
            .ok();
        world
            .egressd([
                "policy",
                "explain",
                "--policy",
                &world.policy(&policy),
                "--client",
                "b",
                "a.example.com",
            ])
            .run()
            .exits(1);
    });
}

#[test]
fn no_connection_credential_or_dlp_rule_crosses_clients() {
    kit::sealed(|world| {
        let (origin, key) = (world.https("example.com"), kit::random_text(32));
        let plain = world.http("example.com");
        world.write("~/key", &key);
        let policy = "network: {allow: example.com, inspect: all}
clients:
  a: {source: 127.0.0.2, credentials: {env: KEY, file: ~/key, hosts: example.com, placeholder: stand-in-7f3a9c1e5b}}
  b: {source: 127.0.0.3, dlp: {rules: {id: acme, regex: 'acme_[0-9]{6}'}}}";
        let gateway = serve_policy(world, policy);
        for (source, answer) in [("127.0.0.2", "hello"), ("127.0.0.3", "dlp:acme")] {
            curl(
                &gateway,
                [
                    "--interface",
                    source,
                    "-H",
                    "X-Api-Key: stand-in-7f3a9c1e5b",
                    "https://example.com/",
                ],
            )
            .ok();
            curl(&gateway, ["--interface", source, "http://example.com/"]).ok();
            curl(
                &gateway,
                ["--interface", source, "http://example.com/acme_123456"],
            )
            .run()
            .says(answer);
        }
        assert_eq!(
            origin
                .requests()
                .iter()
                .map(|request| request.contains(&key))
                .collect::<Vec<_>>(),
            [true, false]
        );
        assert_eq!(plain.connections(), 2);
        curl(&gateway, ["http://example.com/"])
            .run()
            .says("403")
            .says("proxy:unknown-client");
    });
}

#[test]
fn revoking_a_token_closes_its_tunnels() {
    kit::sealed(|world| {
        world.tcp_echo("example.com", 7);
        let ((old, old_hash), (new, new_hash)) = (token(), token());
        let policy = |hashes: &str| {
            world.policy(&format!(
                "clients: {{a: {{token_sha256: [{hashes}], network: {{allow: 'example.com:7'}}}}}}"
            ))
        };
        let gateway = world.serve(["--policy", &policy(&format!("{old_hash}, {new_hash}"))]);
        let [mut with_old, mut with_new] = [old, new].map(|token| {
            ask(
                &gateway,
                format!(
                    "CONNECT example.com:7 HTTP/1.1\r\nProxy-Authorization: Bearer {token}\r\n\r\n"
                ),
            )
            .1
        });
        assert!(echoes(&mut with_old));
        policy(&new_hash);
        assert_eq!(read_rest(&mut with_old), "");
        assert!(echoes(&mut with_new));
    });
}

/// A CA made by openssl, with a certificate for the proxy and for each client.
pub(super) fn make_certificates(world: &World) {
    world.write("ca.cnf", "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\ndefault_crl_days=1\ncertificate=root.pem\nprivate_key=root.key\n");
    let script = "set -e; : > index; echo 01 > number
        new() { name=$1; shift; openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=$name -keyout $name.key -out $name.pem \"$@\"; }
        leaf() { new $1 -CA root.pem -CAkey root.key -addext basicConstraints=CA:FALSE -addext subjectAltName=$2; }
        new root; new impostor -addext subjectAltName=URI:spiffe://corp/agent
        leaf proxy IP:127.0.0.1; leaf agent URI:spiffe://corp/agent; leaf builder DNS:unlisted
        openssl ca -config ca.cnf -gencrl -out crl.pem";
    world.sh(script).ok();
}

#[test]
fn a_certificate_identifies_a_client_until_it_is_revoked() {
    kit::sealed(|world| {
        world.https("example.com");
        world.trust_gateway();
        make_certificates(world);
        let policy = world.policy("{network: {allow: example.com}, clients: {agent: {certificate: 'spiffe://corp/agent'}, builder: {certificate: builder}}}");
        world
            .egressd(["serve", "--policy", &policy])
            .run()
            .exits(2)
            .says("--client-ca");
        let tls = "--listen-tls 4443 --tls-cert proxy.pem --tls-key proxy.key --client-ca root.pem --client-crl crl.pem";
        let gateway = world.serve(tls.split(' ').chain(["--policy", &policy]));
        let passes = |name: &str| {
            let certificate = if name.is_empty() {
                String::new()
            } else {
                format!("--proxy-cert {name}.pem --proxy-key {name}.key")
            };
            world.sh(&format!("curl -fsS -x https://127.0.0.1:4443 --proxy-cacert root.pem {certificate} https://example.com/")).run().code == 0
        };
        assert_eq!(
            ["agent", "builder", "impostor", ""].map(passes),
            [true, true, false, false]
        );
        world.audit_event(|event| event["client"] == "builder");
        world.sh("openssl ca -config ca.cnf -revoke agent.pem && openssl ca -config ca.cnf -gencrl -out next && mv next crl.pem").ok();
        gateway.process.wait_for_stderr("reloaded");
        assert_eq!(["agent", "builder"].map(passes), [false, true]);
    });
}

#[test]
fn only_a_listed_balancer_may_say_where_a_client_comes_from() {
    kit::sealed(|world| {
        world.http("example.com");
        let policy =
            world.policy("clients: {inner: {source: 10.9.0.0/16, network: {allow: example.com}}}");
        let trusting = world.serve(["--policy", &policy, "--proxy-protocol-from", "127.0.0.1"]);
        let wary = world.serve(["--policy", &policy, "--proxy-protocol-from", "127.0.0.9"]);
        let version1 =
            |source: &str| format!("PROXY TCP4 {source} 127.0.0.1 5000 3128\r\n").into_bytes();
        let version2 =
            b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x0a\x09\0\x01\x7f\0\0\x01\x13\x88\x0c\x38"
                .to_vec();
        let status = |gateway, header: &[u8]| {
            let (head, _) = ask(
                gateway,
                [header, b"GET http://example.com/ HTTP/1.1\r\n\r\n"].concat(),
            );
            head.split(' ').nth(1).unwrap_or_default().to_owned()
        };
        assert_eq!(
            [version1("10.9.0.1"), version2, version1("10.8.0.1"), vec![]]
                .map(|header| status(&trusting, &header)),
            ["200", "200", "403", ""]
        );
        assert_eq!(status(&wary, &version1("10.9.0.1")), "400");
    });
}

#[test]
fn listening_beyond_loopback_needs_clients_or_a_flag() {
    kit::sealed(|world| {
        world
            .egressd(["serve", "--listen", "0.0.0.0:4000"])
            .run()
            .exits(2)
            .says("--allow-anyone");
        world
            .egressd(["serve", "--listen", "0.0.0.0:4000", "--allow-anyone"])
            .spawn()
            .wait_for_stderr("listening");
        let policy = world.policy("clients: {a: {source: 10.0.0.0/8}}");
        let gateway = world
            .egressd([
                "serve",
                "--listen",
                "0.0.0.0:4001",
                "--admin",
                "4002",
                "--policy",
                &policy,
            ])
            .spawn();
        gateway.wait_for_stderr("listening");
        world.policy("network: {}");
        gateway.wait_for_stderr("the old one stays in force");
    });
}
