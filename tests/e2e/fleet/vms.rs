//! Sealed VMs: the name server, deploy/nftables/bridge.nft and `egressd env --install`.

use std::io::{Read, Write};

use super::machines::{self, BRIDGE, Bridge, LISTENERS, Vm};
use super::servers::Redis;
use super::{ALLOWED, replica};
use crate::kit::{self, Gateway, World};

const POLICY: &str = "
network: {allow: [allowed.example, '*.corp.example:*', 'listed.example:22']}
clients: {vms: {source: 10.7.0.0/16}}";

fn gateway<'w>(world: &'w World, policy: &str) -> Gateway<'w> {
    let policy = world.policy(policy);
    world.serve(LISTENERS.into_iter().chain(["--policy", &policy]))
}

/// Speaks first, as an ssh or mail server does, so that nothing on the wire names the host.
fn greeter(world: &World, host: &'static str) -> kit::TcpOrigin {
    world.tcp(host, 22, move |mut stream| {
        let _ = write!(stream, "SSH-2.0-{host}\r\n");
        let _ = stream.read(&mut [0; 64]);
    })
}

fn greeting(vm: &Vm, host: &str) -> String {
    let read = vm.sh(&format!("bash -c 'head -n1 </dev/tcp/{host}/22'"));
    read.run().stdout.trim().replace("SSH-2.0-", "")
}

fn address_of(vm: &Vm, host: &str) -> String {
    vm.sh(&format!(
        "getent ahostsv4 {host} | awk '{{print $1; exit}}'"
    ))
    .ok()
}

#[test]
fn a_vm_resolves_every_name_and_no_query_of_its_own_leaves() {
    kit::sealed_as_root(|world| {
        let bridge = Bridge::new(world);
        let (vm, _origin) = (bridge.vm(2), world.http(ALLOWED));
        let was_asked = |word: &str| {
            let queries = world.dns.queries();
            queries
                .iter()
                .any(|name| name.contains(&word.to_lowercase()))
        };
        vm.sh("curl http://control.unlisted.test/").run();
        assert!(was_asked("control"));

        bridge.seal();
        let _gateway = gateway(world, POLICY);
        assert_eq!(
            vm.sh("curl -sS http://allowed.example/").ok(),
            "hello from allowed.example"
        );
        let (word, key) = (
            kit::random_text(20),
            format!("AIza{}", kit::random_text(35)),
        );
        let fetch = |url: String| vm.sh(&format!("curl -sSk {url}")).run();
        fetch(format!("http://{word}.unlisted.test/")).says("no allow rule covers it");
        fetch(format!("https://{word}.unlisted.test/")).says("no allow rule covers it");
        // curl sends the name to TLS in lower case, in which it is no key.
        fetch(format!("https://{key}.corp.example/"));
        world.audit_event(|event| event["kind"] == "dlp" && event["client"] == "vms");
        let over_tcp = format!("RES_OPTIONS=use-vc getent hosts {word}.unlisted.test");
        assert!(vm.sh(&over_tcp).ok().starts_with("28."));
        world.dns.set_txt(ALLOWED, "a record");
        let text_of = |host: &str| {
            let script =
                format!("node -e 'dns.resolveTxt(\"{host}\", (_, it) => console.log(`${{it}}`))'");
            vm.sh(&script).ok()
        };
        assert_eq!(text_of(ALLOWED), "a record");
        assert_eq!(text_of(&format!("{word}.unlisted.test")), "undefined");
        assert!(!was_asked(&word) && !was_asked(&key));
        let kept = format!("cat {}/names.db* | grep -aic {key}", world.state.display());
        assert_eq!(world.sh(&kept).run().stdout.trim(), "0");
    });
}

#[test]
fn an_address_still_means_its_name_after_a_restart() {
    kit::sealed_as_root(|world| {
        let bridge = Bridge::new(world);
        let (vm, other) = (bridge.vm(2), bridge.vm(3));
        let hosts = ["git.corp.example", "listed.example"];
        let _origins = hosts.map(|host| greeter(world, host));
        bridge.seal();
        let first = gateway(world, POLICY);
        let [wild, listed] = hosts.map(|host| address_of(&vm, host));
        assert_eq!(greeting(&vm, &wild), hosts[0]);
        first.stop().ok();

        let second = gateway(world, POLICY);
        assert_eq!(greeting(&vm, &wild), hosts[0]);
        // The policy names one host. The other is known only to the VM that looked it up.
        assert_eq!(greeting(&other, &listed), hosts[1]);
        assert_eq!(greeting(&other, &wild), "");
        world.audit_event(|event| {
            event["reason"]
                .to_string()
                .contains("look the name up again")
        });
        // A client that looks a name up itself, and then asks the proxy for the address.
        let look_up = "node -e 'dns.setServers([\"10.7.0.1:3153\"]); \
                       dns.resolve4(\"git.corp.example\", (_, [it]) => console.log(it))'";
        assert_eq!(world.sh(look_up).ok(), wild);
        let port = second.address.port();
        let tunnel =
            format!("PROXY:127.0.0.1:{wild}:22,proxyport={port},bind={BRIDGE},readbytes=24");
        let read = world.cmd("socat").args(["-u", &tunnel, "-"]);
        assert_eq!(read.ok(), "SSH-2.0-git.corp.example");
    });
}

#[test]
fn a_replica_knows_the_names_that_another_has_answered() {
    kit::sealed_as_root(|world| {
        let (bridge, mut redis) = (Bridge::new(world), Redis::new(world));
        let vm = bridge.vm(2);
        let _greeters = ["a.corp.example", "listed.example"].map(|host| greeter(world, host));
        let _origin = world.https("web.corp.example");
        bridge.seal();
        world.egressd(["ca", "--create", "ca"]).ok();
        let policy = world.policy(POLICY);
        let start = |name, dns, transparent| {
            let serve = (replica(world, name).args(["--policy", &policy]))
                .args(["--ca-cert", "ca/ca.pem", "--ca-key", "ca/ca.key"])
                .args(["--listen-dns", dns, "--listen-transparent", transparent]);
            world.serve_with(redis.given_to(serve.args(["--proxy-protocol-from", "127.0.0.1"])))
        };
        let _answers = start("answers", "10.7.0.1:3153", "127.0.0.1:4001");
        let _carries = start("carries", "127.0.0.1:3153", "127.0.0.1:4002");
        let _balancer = machines::balance(world, 3129, &["127.0.0.1:4002"]);
        assert_eq!(greeting(&vm, "a.corp.example"), "a.corp.example");

        // Only a name that neither the wire nor the policy spells out needs the store.
        redis.stop();
        assert_eq!(greeting(&vm, "listed.example"), "listed.example");
        let fetch = vm.sh("curl -sS --cacert ca/ca.pem https://web.corp.example/");
        assert_eq!(fetch.ok(), "hello from web.corp.example");
    });
}

#[test]
fn a_vm_can_neither_take_anothers_address_nor_reach_it() {
    kit::sealed_as_root(|world| {
        let bridge = Bridge::new(world);
        let (thief, owner) = (bridge.vm(2), bridge.vm(3));
        let origin = world.http(ALLOWED);
        let policy = "clients: {owner: {source: 10.7.0.3, network: {allow: allowed.example}}}";
        let _gateway = gateway(world, policy);
        let fetch = format!(
            "curl -sf -m 1 -H 'Host: {ALLOWED}' --request-target / http://{}/",
            world.host(ALLOWED)
        );
        let server = owner.sh("exec socat -d -d TCP-LISTEN:7,fork,reuseaddr SYSTEM:'echo reached'");
        let server = server.spawn();
        server.wait_for_stderr("listening");
        let reaches = |vm: &Vm| {
            let dial = vm.sh("socat -u TCP:10.7.0.3:7,connect-timeout=1 -");
            dial.run().stdout.contains("reached")
        };
        // While the owner is away, with or without its hardware address.
        let steals = |vm: &Vm, hardware_address: &str| {
            owner.sh("ip link set eth0 down").ok();
            let become_ = |address: String, hardware_address| {
                let script = format!(
                    "ip link set eth0 address {hardware_address} && ip address flush eth0 && \
                     ip address add {address}/16 dev eth0 && ip route add default via {BRIDGE}"
                );
                vm.sh(&script).ok();
                world.sh("ip neighbour flush dev agents0").ok();
            };
            become_(owner.address.to_string(), hardware_address);
            let has_passed = vm.sh(&fetch).run().code == 0;
            become_(vm.address.to_string(), &vm.hardware_address);
            let back = format!("ip link set eth0 up && ip route add default via {BRIDGE}");
            owner.sh(&back).ok();
            has_passed
        };
        bridge.seal();
        let unguard =
            "flush table bridge egressd_bridge; flush chain inet egressd_bridge unchecked";
        world.cmd("nft").arg(unguard).ok();
        let bridged_past_ip_rules = "sysctl -qe net.bridge.bridge-nf-call-iptables=0";
        world.sh(bridged_past_ip_rules).ok();
        assert!(reaches(&thief) && steals(&thief, &thief.hardware_address));

        bridge.seal();
        assert!(!reaches(&thief));
        assert!(!steals(&thief, &thief.hardware_address));
        assert!(!steals(&thief, &owner.hardware_address));
        for (number, port) in [(4, "vm4"), (5, "tap5")] {
            let stranger = bridge.unregistered_vm(number, port);
            assert!(!reaches(&stranger) && !steals(&stranger, &stranger.hardware_address));
        }
        assert_eq!(origin.requests().len(), 1);
        world.sh("ip neighbour flush dev agents0").ok();
        owner.sh(&fetch.replace("-m 1", "")).ok();
    });
}

const FETCH_IN_JAVA: &str = r#"
class Fetch {
    public static void main(String[] urls) throws Exception {
        new java.net.URL(urls[0]).openStream().transferTo(System.out);
    }
}"#;

#[test]
fn one_command_makes_a_fresh_vms_programs_trust_the_gateway() {
    kit::sealed_as_root(|world| {
        let (bridge, python) = (Bridge::new(world), world.python());
        let vm = bridge.vm(2).with_own_system();
        let _origins = (world.https(ALLOWED), world.git_origin("git.corp.example"));
        bridge.seal();
        let first = gateway(world, POLICY);
        world.write("Fetch.java", FETCH_IN_JAVA);
        let url = format!("https://{ALLOWED}/");
        let curl = format!("curl -sS {url}");
        let programs = [
            curl.clone(),
            format!("node -e 'fetch(\"{url}\").then(it => it.text()).then(console.log)'"),
            format!("{python} -c 'import requests; print(requests.get(\"{url}\").text)'"),
            format!(
                "python3 -c 'import urllib.request as u; print(u.urlopen(\"{url}\").read().decode())'"
            ),
            format!("java Fetch.java {url}"),
            "git clone -q https://git.corp.example/project.git && echo hello from allowed.example"
                .into(),
        ];
        for program in &programs[..2] {
            vm.login(program).run().fails_with("certificate");
        }
        let own = "EDITOR=ed\nJAVA_TOOL_OPTIONS=\"-Xss2m\"";
        vm.sh("cat >/etc/environment").stdin(own).ok();
        vm.sh("umask 077; egressd env --install").ok();
        for program in &programs {
            assert_eq!(vm.login(program).ok(), "hello from allowed.example");
        }
        assert_eq!(vm.sh(&curl).ok(), "hello from allowed.example");
        assert_eq!(
            vm.login("env | grep -ci '_[p]roxy='").run().stdout.trim(),
            "0"
        );
        let unreadable = "find /etc/egressd-trust /etc/environment /etc/profile.d ! -perm -4";
        assert_eq!(vm.sh(unreadable).ok(), "");

        // Another gateway's CA replaces the first, and the machine's own settings stay.
        let earlier = world.egressd(["ca"]).ok();
        first.stop().ok();
        std::fs::remove_file(world.state.join("ca.key")).unwrap();
        let _second = gateway(world, POLICY);
        let at_once = format!("eval \"$(egressd env --install)\" && {}", programs[1]);
        assert_eq!(vm.sh(&at_once).ok(), "hello from allowed.example");
        let roots = vm.sh("cat /etc/ssl/certs/*.crt /etc/egressd-trust/*.pem");
        assert!(!roots.ok().contains(&earlier));
        let environment = vm.sh("cat /etc/environment").ok();
        assert!(environment.starts_with(own) && environment.contains("\"-Xss2m -Djavax"));
        assert_eq!(environment.matches("NODE_EXTRA_CA_CERTS").count(), 1);
        let with_token =
            "egressd env --install --ca-cert /etc/egressd-trust/ca.pem --proxy a:b@c:1";
        vm.sh(with_token).run().fails_with("read the token");
    });
}
