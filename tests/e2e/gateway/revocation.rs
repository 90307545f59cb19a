//! A client that the policy's files no longer list is refused, whatever else is wrong with them.

use std::fs;
use std::net::TcpStream;

use super::identity::make_certificates;
use super::{reloading, status, token};
use crate::inspection::{curl, serve_policy};
use crate::kit::{self, Gateway, Reply};
use crate::proxy::{ask, echoes, read_rest};

const NETWORK: &str = "network: {allow: [example.com, 'example.com:7']}\n";

fn open_tunnel(gateway: &Gateway, token: &str) -> TcpStream {
    let request =
        format!("CONNECT example.com:7 HTTP/1.1\r\nProxy-Authorization: Bearer {token}\r\n\r\n");
    let mut stream = ask(gateway, request).1;
    assert!(echoes(&mut stream));
    stream
}

#[test]
fn a_lost_credential_file_stops_that_credential_and_holds_up_no_revocation() {
    kit::sealed(|world| {
        let _plain = world.http("example.com");
        let key = kit::random_text(32);
        let echoed = key.clone();
        let api = world.origin("api.example.com").tls();
        let api = api.answer(move |_| Reply::ok(format!("hello {echoed}")));
        let file = world.write("~/key", &key);
        let ((a, a_hash), (b, b_hash)) = (token(), token());
        let only_a = format!(
            "network: {{allow: [example.com, api.example.com]}}
clients:
  a:
    token_sha256: {a_hash}
    credentials: {{env: KEY, file: ~/key, hosts: api.example.com, placeholder: stand-in-7f3a9c1e5b}}
"
        );
        let gateway = serve_policy(world, &format!("{only_a}  b: {{token_sha256: {b_hash}}}"));
        let login = format!("a:{a}");
        let call = |header| {
            curl(
                &gateway,
                ["-U", &login, "-H", header, "https://api.example.com/"],
            )
            .run()
        };
        let with_placeholder = "X-Api-Key: stand-in-7f3a9c1e5b";
        call(with_placeholder).says("hello");
        assert!(api.only_request().contains(&key));
        assert_eq!(status(&gateway, Some(&b)), "200");

        reloading(&gateway, || fs::remove_file(&file).unwrap());
        reloading(&gateway, || world.policy(&only_a));
        assert_eq!(
            [&a, &b].map(|token| status(&gateway, Some(token))),
            ["200", "407"]
        );
        call(with_placeholder).says("credential:unavailable");
        call("X-Api-Key: one-of-my-own").says("credential:foreign");
        assert_eq!(api.requests().len(), 1);
        assert!(!call("Accept: */*").says("hello").stdout.contains(&key));
        assert_eq!(gateway.metric("egressd_policy_stale"), Some(1.0));
        let check = world.egressd(["policy", "check", "../policy.yaml"]).run();
        check.exits(1).says("KEY").says("key is missing or empty");

        reloading(&gateway, || world.write("~/key", &key));
        call(with_placeholder).says("hello");
        assert_eq!(gateway.metric("egressd_policy_stale"), Some(0.0));

        // The same while no new policy can come into force.
        reloading(&gateway, || world.policy(&format!("{only_a}typo: 1")));
        call(with_placeholder).says("hello");
        reloading(&gateway, || fs::remove_file(&file).unwrap());
        call(with_placeholder).says("credential:unavailable");
    });
}

#[test]
fn no_fault_elsewhere_in_the_policy_keeps_a_removed_client_or_token() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        world.tcp_echo("example.com", 7);
        let [(a, a_hash), (old, old_hash), (b, b_hash)] = [token(), token(), token()];
        let whole = format!(
            "clients:\n  a: {{token_sha256: [{a_hash}, {old_hash}]}}\n  b: {{token_sha256: {b_hash}}}\n{NETWORK}"
        );
        let gateway = world.serve(["--policy", &world.policy(&whole)]);
        for fault in [
            "network: {allow: [{file: gone.txt}]}",
            "network: {extra_ca: gone.pem}",
            "dlp: {gitleaks: gone.toml}",
            "extends: gone.yaml",
            "audit: {max_age: 3d}",
            "network: {alow: example.com}",
            "  c: {token_sha256: not-a-hash}",
            "network: {allow: [example.com}",
            "\tnetwork:",
        ] {
            let [mut kept, cut @ ..] = [&a, &old, &b].map(|token| open_tunnel(&gateway, token));
            let revoking = format!(
                "clients:\n  a: {{token_sha256: {a_hash}}}\n# b: {{token_sha256: {b_hash}}}\n{fault}\n"
            );
            reloading(&gateway, || world.policy(&revoking));
            assert_eq!(gateway.metric("egressd_policy_stale"), Some(1.0), "{fault}");
            let statuses = [&a, &old, &b].map(|token| status(&gateway, Some(token)));
            assert_eq!(statuses, ["200", "407", "407"], "{fault}");
            assert_eq!(cut.map(|mut tunnel| read_rest(&mut tunnel)), ["", ""]);
            assert!(echoes(&mut kept), "{fault}");
            reloading(&gateway, || world.policy(&whole));
        }
        world.audit_event(|event| event["target"] == "revoke" && event["client"] == "b");
    });
}

#[test]
fn a_file_that_is_gone_lists_no_client_until_it_is_back() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let [(a, a_hash), (b, b_hash)] = [token(), token()];
        let team = world.write(
            "~/team.yaml",
            format!("clients: {{b: {{token_sha256: {b_hash}}}}}"),
        );
        let own =
            format!("extends: team.yaml\n{NETWORK}clients: {{a: {{token_sha256: {a_hash}}}}}\n");
        let policy = world.policy(&own);
        let gateway = world.serve(["--policy", &policy]);
        let statuses = || [&a, &b].map(|token| status(&gateway, Some(token)));
        reloading(&gateway, || world.policy(&format!("{own}]")));
        assert_eq!(statuses(), ["200", "200"]);
        reloading(&gateway, || fs::remove_file(&team).unwrap());
        assert_eq!(statuses(), ["200", "407"]);
        reloading(&gateway, || fs::remove_file(&policy).unwrap());
        assert_eq!(statuses(), ["407", "407"]);
        reloading(&gateway, || world.policy(&own));
        assert_eq!(statuses(), ["200", "407"]);
    });
}

#[test]
fn a_credentials_command_that_hangs_or_fails_holds_up_no_revocation() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let clients = [("a", token()), ("b", token()), ("c", token())];
        let (source, key) = (world.path("~/source"), kit::random_text(32));
        world.write(&source, &key);
        let policy = |count: usize| {
            let listed = clients[..count].iter();
            let listed: String = listed
                .map(|(name, (_, hash))| format!("  {name}: {{token_sha256: {hash}}}\n"))
                .collect();
            // Only a command that has changed is run again.
            let more = ", /dev/null".repeat(count);
            world.policy(&format!(
                "{NETWORK}credentials: {{env: KEY, command: [cat, {source:?}{more}], hosts: api.example.com}}\nclients:\n{listed}"
            ))
        };
        let gateway = world.serve(["--policy", &policy(3)]);
        let statuses = || [0, 1, 2].map(|index| status(&gateway, Some(&clients[index].1.0)));
        assert_eq!(statuses(), ["200"; 3]);

        // `cat` now waits for a writer.
        world.sh("rm ~/source && mkfifo ~/source").ok();
        policy(2);
        kit::wait_until("c is refused", || statuses() == ["200", "200", "407"]);
        policy(1);
        kit::wait_until("b is refused", || statuses() == ["200", "407", "407"]);
        assert!(!gateway.process.stderr().contains("took over"));

        world.sh("mv ~/source ~/pipe && : > ~/pipe").ok();
        gateway.process.wait_for_stderr("cat failed");
        assert_eq!(statuses(), ["200", "407", "407"]);
        world.write(&source, &key);
        kit::wait_until("the command is tried again", || {
            gateway.metric("egressd_policy_stale") == Some(0.0)
        });
    });
}

#[test]
fn a_broken_tls_file_keeps_no_certificate_that_was_removed_or_revoked() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        make_certificates(world);
        let agent = format!("{NETWORK}clients:\n  agent: {{certificate: 'spiffe://corp/agent'}}\n");
        let policy = world.policy(&format!("{agent}  builder: {{certificate: builder}}"));
        let tls = "--listen-tls 4443 --tls-cert proxy.pem --tls-key proxy.key --client-ca root.pem --client-crl crl.pem";
        let gateway = world.serve(tls.split(' ').chain(["--policy", &policy]));
        let passing = || {
            ["agent", "builder"].map(|name| {
                let curl = format!("curl -fsS -x https://127.0.0.1:4443 --proxy-cacert root.pem --proxy-cert {name}.pem --proxy-key {name}.key http://example.com/");
                world.sh(&curl).run().code == 0
            })
        };
        reloading(&gateway, || world.write("proxy.key", "broken"));
        assert_eq!(passing(), [true, true]);
        reloading(&gateway, || world.policy(&agent));
        assert_eq!(passing(), [true, false]);
        let revoke = "openssl ca -config ca.cnf -revoke agent.pem && openssl ca -config ca.cnf -gencrl -out next && mv next crl.pem";
        reloading(&gateway, || world.sh(revoke).ok());
        assert_eq!(passing(), [false, false]);
    });
}

#[test]
fn removing_the_last_client_admits_nobody() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let (a, hash) = token();
        for (address, empty) in [
            ("127.0.0.1:4000", "{}"),
            ("0.0.0.0:4001", "{}"),
            ("0.0.0.0:4002", ""),
        ] {
            let policy = world.policy(&format!(
                "{NETWORK}clients: {{a: {{token_sha256: {hash}}}}}"
            ));
            let start = || {
                let serve = [
                    "serve", "--policy", &policy, "--admin", "4100", "--listen", address,
                ];
                let gateway = world.egressd(serve).spawn();
                gateway.wait_for_stderr("listening");
                gateway
            };
            let statuses = || {
                [format!("a:{a}@"), String::new()].map(|login| {
                    let proxy = format!("{login}{}", address.replace("0.0.0.0", "127.0.0.1"));
                    let curl = format!(
                        "curl -so /dev/null -w '%{{http_code}}' -x {proxy} http://example.com/"
                    );
                    world.sh(&curl).ok()
                })
            };
            let stop = |gateway: kit::Process| {
                gateway.signal(kit::Signal::TERM);
                gateway.wait().ok();
            };
            let gateway = start();
            assert_eq!(statuses(), ["200", "407"]);
            world.policy(&format!("{NETWORK}clients: {empty}"));
            gateway.wait_for_stderr("reloaded");
            assert_eq!(statuses(), ["407", "407"]);
            stop(gateway);
            let restarted = start();
            assert_eq!(statuses(), ["407", "407"]);
            stop(restarted);
        }
    });
}

#[test]
fn a_wrong_token_is_refused_when_only_default_remains() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        world.tcp_echo("example.com", 7);
        let (a, hash) = token();
        let policy = format!("{NETWORK}clients: {{default: {{}}, a: {{token_sha256: {hash}}}}}");
        let gateway = world.serve(["--policy", &world.policy(&policy)]);
        let mut tunnel = open_tunnel(&gateway, &a);
        reloading(&gateway, || {
            world.policy(&format!("{NETWORK}clients: {{default: {{}}}}"))
        });
        let statuses = [Some(&*a), Some("wrong"), None].map(|token| status(&gateway, token));
        assert_eq!(statuses, ["407", "407", "200"]);
        assert_eq!(read_rest(&mut tunnel), "");

        // Java offers SOCKS its user's name unasked.
        let passes = |login: &str| {
            let proxy = format!("socks5h://{login}@{}", gateway.address);
            gateway
                .curl(["-x", &proxy, "http://example.com/"])
                .run()
                .code
                == 0
        };
        assert_eq!([passes(&format!("a:{a}")), passes("tester")], [false, true]);
    });
}

#[test]
fn adding_or_removing_a_client_leaves_the_connections_of_the_others_alone() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        world.tcp_echo("example.com", 7);
        let ((a, a_hash), (b, b_hash)) = (token(), token());
        let only_a = format!("{NETWORK}clients:\n  a: {{token_sha256: {a_hash}}}\n");
        let both = format!("{only_a}  b: {{token_sha256: {b_hash}}}\n");
        let gateway = world.serve(["--policy", &world.policy(&only_a)]);
        let connections_after_a_request = || {
            assert_eq!(status(&gateway, Some(&a)), "200");
            origin.connections()
        };
        let mut kept = open_tunnel(&gateway, &a);
        assert_eq!(connections_after_a_request(), 1);

        // A valid policy removes the client, and then one that cannot come into force does.
        for without_b in [only_a.clone(), format!("{only_a}typo: 1")] {
            reloading(&gateway, || world.policy(&both));
            let mut ended = open_tunnel(&gateway, &b);
            assert_eq!(connections_after_a_request(), 1);
            reloading(&gateway, || world.policy(&without_b));
            assert_eq!(read_rest(&mut ended), "");
            assert_eq!(status(&gateway, Some(&b)), "407");
            assert_eq!(connections_after_a_request(), 1);
            assert!(echoes(&mut kept));
        }
        world.policy(&format!("{both}typo: 1"));
        kit::wait_until("the client is added again", || {
            status(&gateway, Some(&b)) == "200"
        });

        // Other fixed addresses could lead elsewhere, so the idle connections go.
        let moved = only_a.replace("network: {", "network: {hosts: {db.test: 127.0.0.1}, ");
        reloading(&gateway, || world.policy(&moved));
        assert_eq!(connections_after_a_request(), 3);
    });
}
