//! Starting, reloading and stopping.

use std::os::unix::fs::symlink;

use super::{echoes, read_rest, tunnel};
use crate::kit::{self, Signal};

const APPLIED: &str = r#"egressd_reloads_total{result="applied"}"#;

#[test]
fn nothing_starts_with_a_bad_or_missing_policy_or_a_port_in_use() {
    kit::sealed(|world| {
        let policy = world.policy("network: {alow: example.com}");
        world
            .egressd(["serve", "--policy", &policy])
            .run()
            .exits(2)
            .says("did you mean `allow`");
        world
            .egressd(["serve", "--policy", "typo.yaml"])
            .run()
            .exits(2)
            .says("cannot read typo.yaml");
        let gateway = world.serve([]);
        world
            .egressd(["serve", "--listen", &gateway.address.to_string()])
            .run()
            .exits(2)
            .says("--listen");
    });
}

#[test]
fn a_reload_closes_only_what_the_new_policy_forbids() {
    kit::sealed(|world| {
        world.tcp_echo("kept.example.com", 7);
        world.tcp_echo("dropped.example.com", 7);
        let origin = world.http("10.1.2.3");
        let before =
            "network: {allow: ['*.example.com:7', 10.1.2.0/24], allow_private: 10.0.0.0/8}";
        let gateway = world.serve(["--policy", &world.policy(before)]);
        let [mut kept, mut dropped] =
            ["kept", "dropped"].map(|name| tunnel(&gateway, &format!("{name}.example.com:7")));
        assert!(echoes(&mut dropped));
        gateway.curl(["--fail", "http://10.1.2.3/"]).ok();

        world.policy("network: {allow: ['kept.example.com:7', 10.1.2.0/24]}");
        assert_eq!(read_rest(&mut dropped), "");
        assert!(echoes(&mut kept));
        gateway
            .curl(["http://10.1.2.3/"])
            .run()
            .says("guard:private");
        assert_eq!(
            origin.requests().len(),
            1,
            "the pooled connection must not outlive its policy"
        );

        gateway.process.signal(Signal::HUP);
        kit::wait_until("SIGHUP reloads", || gateway.metric(APPLIED) == Some(2.0));
        assert!(echoes(&mut kept));
    });
}

#[test]
fn a_bad_file_keeps_the_old_policy_and_a_swapped_link_is_noticed() {
    kit::sealed(|world| {
        world.http("example.com");
        let swap_in = |folder: &str, yaml: &str| {
            world.write(format!("{folder}/policy.yaml"), yaml);
            symlink(folder, world.path("next")).unwrap();
            std::fs::rename(world.path("next"), world.path("..data")).unwrap();
        };
        swap_in("one", "network: {allow: example.com}");
        symlink("..data/policy.yaml", world.path("policy.yaml")).unwrap();
        let gateway = world.serve(["--policy", "policy.yaml"]);

        swap_in("two", "network: {alow: []}");
        gateway
            .process
            .wait_for_stderr("the old one stays in force");
        assert_eq!(gateway.metric("egressd_policy_stale"), Some(1.0));
        assert_eq!(
            gateway.curl(["http://example.com/"]).ok(),
            "hello from example.com"
        );

        swap_in("three", "network: {allow: []}");
        gateway.process.wait_for_stderr("reloaded the policy");
        gateway.curl(["http://example.com/"]).run().says("denied");
        assert_eq!(gateway.metric("egressd_policy_stale"), Some(0.0));
    });
}

#[test]
fn sigterm_drains_and_leaves_a_log_that_verifies() {
    kit::sealed(|world| {
        world.tcp_echo("example.com", 7);
        let gateway = world.serve(["--allow", "example.com:7"]);
        let mut stream = tunnel(&gateway, "example.com:7");
        gateway.process.signal(Signal::TERM);
        kit::wait_until("the port closes", || {
            world.connect(gateway.address).is_err()
        });
        assert_eq!(gateway.admin_get("/readyz").0, 503);
        assert!(echoes(&mut stream));
        drop(stream);
        gateway.process.wait().ok();
        assert!(world.audit_log().iter().any(|event| event["bytes_up"] == 5));
        world.egressd(["audit", "verify"]).ok();
    });
}

#[test]
fn it_takes_its_socket_from_systemd_and_reports_readiness() {
    kit::sealed(|world| {
        world.http("example.com");
        let path = world.path("notify");
        let notify = std::os::unix::net::UnixDatagram::bind(&path).unwrap();
        notify.set_read_timeout(Some(kit::PATIENCE)).unwrap();
        world.give_to_user(&path);
        let activator =
            world
                .cmd("systemd-socket-activate")
                .args(["-l", "127.0.0.1:4000", "-E", "HOME", "-E"]);
        let activator = activator.arg(format!("NOTIFY_SOCKET={}", path.display()));
        let service = activator
            .args(["egressd", "serve", "--allow", "example.com"])
            .spawn();
        service.wait_for_stderr("Listening on");
        assert_eq!(
            world
                .sh("curl -sS -x 127.0.0.1:4000 http://example.com/")
                .ok(),
            "hello from example.com"
        );
        let mut message = [0; 64];
        notify.recv(&mut message).unwrap();
        assert!(message.starts_with(b"READY=1"));
    });
}

#[test]
fn mending_a_file_that_only_the_refused_policy_names_reloads() {
    kit::sealed(|world| {
        let gateway = world.serve(["--policy", &world.policy("version: 1")]);
        let base = world.write("base.yaml", "netwrok: {}");
        world.policy(&format!("extends: {}", base.display()));
        gateway
            .process
            .wait_for_stderr("the old one stays in force");
        world.write("base.yaml", "network: {}");
        gateway.process.wait_for_stderr("reloaded the policy");
    });
}
