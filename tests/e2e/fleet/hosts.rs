//! The systemd units and nftables rules of deploy/, given to the real tools.

use super::{ALLOWED, deployed};
use crate::kit::{self, User, World};

const OTHER: &str = "other.example";

#[test]
fn systemd_accepts_the_units_and_finds_them_hardened() {
    kit::sealed_as_root(|world| {
        for name in ["egressd.service", "egressd.socket"] {
            let unit = deployed(&format!("systemd/{name}"));
            world.write(name, unit.replace("/usr/local/bin/", "/srv/bin/"));
        }
        let verified = world
            .sh("systemd-analyze verify ./egressd.service ./egressd.socket")
            .run();
        assert!(
            !verified.exits(0).stderr.contains("egressd"),
            "{verified:?}"
        );
        world
            .sh("systemd-analyze security --offline=true --threshold=20 ./egressd.service")
            .ok();
    });
}

/// Joins a new network namespace to this one by the link `agents0`. Gives the process that keeps
/// it, and the words that run a command in it.
fn guest(world: &World) -> (kit::Process, String) {
    let keeper = world
        .sh("exec unshare --net sh -c 'echo made; cat'")
        .spawn();
    keeper.wait_for_stdout("made");
    let (pid, inside) = (keeper.pid(), format!("nsenter -n -t {}", keeper.pid()));
    world
        .sh(&format!(
            "set -e; ip link add agents0 type veth peer name eth0 netns {pid}
             ip address add 10.7.0.1/24 dev agents0; ip link set agents0 up
             {inside} ip address add 10.7.0.2/24 dev eth0; {inside} ip link set eth0 up
             {inside} ip link set lo up; {inside} ip route add default via 10.7.0.1"
        ))
        .ok();
    (keeper, inside)
}

fn curl(world: &World, host: &str) -> String {
    format!(
        "curl -fsS --resolve {host}:443:{} https://{host}/",
        world.host(host)
    )
}

#[test]
fn the_rules_for_inside_a_vm_leave_only_the_proxy_a_way_out() {
    kit::sealed_as_root(|world| {
        if !world.has_real_root() {
            return kit::skip("the proxy and the agent need two users, which takes root");
        }
        let (_allowed, other) = (world.https(ALLOWED), world.https(OTHER));
        let (datagrams, address) = (world.udp_echo(OTHER, 7), world.host(OTHER));
        let (_keeper, inside) = guest(world);
        let agent = |script: &str| world.sh(&format!("{inside} {script}")).run();
        let send_datagram = format!("bash -c 'echo >/dev/udp/{address}/7'");
        agent(&curl(world, OTHER)).says("hello from");
        agent(&send_datagram).exits(0);
        kit::wait_until("the datagram arrives", || datagrams.datagrams().len() == 1);

        let (name, id) = (User::Ordinary.name(), User::Ordinary.id());
        world.write(
            "rules",
            deployed("nftables/local.nft").replace("\"egressd\"", name),
        );
        for _ in 0..2 {
            agent("nft -f rules").exits(0);
        }
        let proxy = (world.sh(&format!(
            "exec {inside} setpriv --reuid={id} --regid={id} --clear-groups egressd serve \
             --state /tmp/state --allow {ALLOWED} --listen-transparent 127.0.0.1:3129 \
             --listen-dns 127.0.0.1:3153"
        )))
        .spawn();
        proxy.wait_for_stderr("listening");
        let ca = world
            .cmd_as(User::Ordinary, "egressd")
            .args(["ca", "--state", "/tmp/state"])
            .ok();
        std::fs::write(kit::SYSTEM_BUNDLE, format!("{}{ca}\n", world.ca.pem())).unwrap();
        agent(&curl(world, ALLOWED)).says("hello from");
        agent(&format!("curl -sS https://{ALLOWED}/")).says("hello from");
        agent("curl -sS http://secret.unlisted.test/").says("egressd denied");
        assert_eq!(world.dns.queries_for("secret.unlisted.test"), 0);
        agent(&format!("curl -sS -x 127.0.0.1:3128 https://{ALLOWED}/")).says("hello from");
        assert_ne!(agent(&curl(world, OTHER)).code, 0);
        agent(&send_datagram).fails_with("not permitted");
        assert_eq!((other.connections(), datagrams.datagrams().len()), (1, 1));
    });
}

#[test]
fn the_rules_for_a_host_send_its_guests_through_the_proxy() {
    kit::sealed_as_root(|world| {
        let (_keeper, inside) = guest(world);
        let (_allowed, other) = (world.https(ALLOWED), world.https(OTHER));
        let agent = |script: &str| world.sh(&format!("{inside} {script}")).run();
        agent(&curl(world, OTHER)).says("hello from");

        world.write("rules", deployed("nftables/bridge.nft"));
        world.sh("nft -f rules && nft -f rules").ok();
        world.trust_gateway();
        let _proxy = world.serve([
            "--allow",
            ALLOWED,
            "--allow-anyone",
            "--listen-transparent",
            "10.7.0.1:3129",
        ]);
        let redirected = format!("--connect-to ::{}:80", world.host(OTHER));
        let fetch = format!("curl -fsS {redirected} -o ca.pem http://egressd.invalid/ca.pem");
        agent(&fetch).exits(0);
        agent(&format!("{} --cacert ca.pem", curl(world, ALLOWED))).says("hello from");
        assert_ne!(agent(&curl(world, OTHER)).code, 0);
        world.audit_event(|event| event["host"] == OTHER && event["verdict"] == "deny");
        assert_eq!(other.connections(), 1);
    });
}
