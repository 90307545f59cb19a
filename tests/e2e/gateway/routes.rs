//! Leaving through another proxy, and arriving by a firewall's redirect.

use super::token;
use crate::kit::{self, World};
use crate::proxy::{echoes, tunnel};

/// A second egressd as the upstream proxy, with a log of its own. Returns its URL too.
fn parent(world: &World) -> (kit::Gateway<'_>, String) {
    let (token, hash) = token();
    let policy = format!(
        "{{network: {{inspect: none, default: allow, allow_private: 10.0.0.0/8}}, clients: {{child: {{token_sha256: {hash}}}}}}}"
    );
    let file = world.write("parent.yaml", policy);
    let gateway = world.serve(["--policy", file.to_str().unwrap(), "--state", "parent"]);
    let url = format!("http://child:{token}@{}", gateway.address);
    (gateway, url)
}

fn hosts_seen_by(world: &World, parent: kit::Gateway) -> Vec<String> {
    parent.process.signal(kit::Signal::TERM);
    parent.stop().ok();
    let events = world
        .egressd([
            "audit", "log", "--json", "--state", "parent", "--kind", "network",
        ])
        .run()
        .json_lines();
    let hosts: std::collections::BTreeSet<_> = events
        .iter()
        .map(|event| format!("{} {}", event["details"]["door"], event["host"]))
        .collect();
    hosts
        .into_iter()
        .map(|line| line.replace('"', ""))
        .collect()
}

#[test]
fn an_upstream_proxy_gets_only_what_the_policy_and_the_guard_allow() {
    kit::sealed(|world| {
        world.host_at("inner.example.com", "10.1.2.3");
        let (origin, _others) = (
            world.http("example.com"),
            ["direct", "inner", "denied"].map(|name| world.http(&format!("{name}.example.com"))),
        );
        world.https("example.com");
        let (upstream, url) = parent(world);
        world.trust_gateway();
        let policy = "network: {allow: [example.com, '*.example.com'], deny: denied.example.com, upstream_proxy: {env: CORP, except: direct.example.com}}";
        world
            .egressd([
                "serve",
                "--listen",
                "4000",
                "--admin",
                "4001",
                "--policy",
                &world.policy(policy),
            ])
            .run()
            .exits(2)
            .says("CORP");
        let gateway = world.serve_with(
            world
                .egressd(["serve", "--policy", &world.policy(policy)])
                .env("CORP", &url),
        );
        for url in [
            "http://example.com/",
            "https://example.com/",
            "http://direct.example.com/",
        ] {
            gateway.curl(["-f", url]).ok();
        }
        gateway
            .curl(["http://inner.example.com/"])
            .run()
            .says("guard:private");
        gateway
            .curl(["-p", "http://inner.example.com/"])
            .run()
            .fails_with("403");
        gateway
            .curl(["http://denied.example.com/"])
            .run()
            .says("egressd denied");
        assert_eq!(origin.only_request().header("proxy-authorization"), None);
        assert_eq!(
            hosts_seen_by(world, upstream),
            ["connect example.com", "http example.com"]
        );
    });
}

#[test]
fn a_pinning_upstream_proxy_gets_the_guarded_address_and_a_wrong_password_is_explained() {
    kit::sealed(|world| {
        let address = world.tcp_echo("example.com", 7).address.ip();
        world.http("example.com");
        let (upstream, url) = parent(world);
        let serve = |url: &str| {
            world.serve(["--policy", &world.policy(&format!("network: {{allow: 'example.com:*', upstream_proxy: {{url: '{url}', dns: pin}}}}"))])
        };
        let pinning = serve(&url);
        assert!(echoes(&mut tunnel(&pinning, "example.com:7")));
        drop(pinning);
        serve(&url.replace("child:", "child:x"))
            .curl(["-i", "http://example.com/"])
            .run()
            .says("502")
            .says("user and password");
        assert_eq!(
            hosts_seen_by(world, upstream),
            [format!("connect {address}")]
        );
    });
}

#[test]
fn redirected_connections_are_decided_by_the_name_they_show() {
    kit::sealed_as_root(|world| {
        let (allowed, denied) = (world.http("example.com"), world.http("other.example.com"));
        world.https("example.com");
        world.https("other.example.com");
        world
            .sh("curl -fsS --interface 127.0.0.2 http://other.example.com/")
            .ok();
        world.trust_gateway();
        let _gateway = world.serve(["--listen-transparent", "4129", "--allow", "example.com"]);
        // 127.0.0.2 plays the VM whose traffic is redirected.
        let rules = "add table ip t; add chain ip t c { type nat hook output priority -100; }; add rule ip t c ip saddr 127.0.0.2 tcp dport { 80, 443 } redirect to :4129";
        world.cmd("nft").arg(rules).ok();
        let fetch = |arguments: &str| {
            world
                .sh(&format!("curl -sS --interface 127.0.0.2 {arguments}"))
                .run()
        };
        for scheme in ["http", "https"] {
            assert_eq!(
                fetch(&format!("{scheme}://example.com/")).ok(),
                "hello from example.com"
            );
            fetch(&format!("{scheme}://other.example.com/")).says("denied");
        }
        let elsewhere = format!(
            "--resolve example.com:80:{} http://example.com/",
            denied.address.ip()
        );
        assert_eq!(
            fetch(&elsewhere).ok(),
            "hello from example.com",
            "the name is resolved by the proxy"
        );
        assert_eq!((allowed.requests().len(), denied.requests().len()), (2, 1));
    });
}
