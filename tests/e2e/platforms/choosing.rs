//! Which backend a host gets, what is said about it, and when nothing runs.

use super::DIRECT;
use crate::kit::{self, Host, World};

fn last_layers(world: &World) -> String {
    let events = world.audit_log();
    let start = events.iter().rfind(|event| event["kind"] == "start");
    let text = start.unwrap().to_string();
    let (_, rest) = text.split_once("\"layers\":\"").unwrap();
    rest.split('"').next().unwrap().into()
}

#[test]
fn without_namespaces_landlock_takes_over_and_one_line_says_so() {
    kit::sealed_as_both(|world| {
        world.https("example.com");
        world.write("~/.ssh/id", "planted");
        let script = format!("{DIRECT} https://example.com/; ! cat ~/.ssh/id 2>/dev/null");
        for (host, remedy) in [
            (Host::NoUserNamespaces, "sysctl user.max_user_namespaces"),
            (Host::Docker, "in a container"),
            (Host::Ubuntu, "AppArmor"),
        ] {
            let run = world
                .sandboxed_on(host, ["--allow", "example.com"], &script)
                .run();
            assert_eq!(run.ok(), "hello from example.com");
            run.says("without namespaces, Landlock").says(remedy);
            assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
        }
        let layers = last_layers(world);
        assert!(layers.starts_with("seccomp,no-capabilities,landlock-abi-"));
        assert!(
            layers.ends_with("capture,socket-guard,supervisor,broker"),
            "{layers}"
        );
    });
}

#[test]
fn a_backend_that_was_asked_for_is_used_without_a_word_or_not_at_all() {
    kit::sealed(|world| {
        let asked = world
            .sandboxed(["--backend", "landlock"], "echo $TMPDIR")
            .run();
        assert!(asked.ok().starts_with("/tmp/egressd-") && asked.stderr.is_empty());
        let run = world.sandboxed_on(Host::Docker, ["--backend", "namespaces"], "touch ran");
        run.run().exits(125).says("user namespace");
        assert!(!world.path("ran").exists());
    });
}

#[test]
fn without_a_fresh_proc_the_namespaces_stay() {
    kit::sealed_as_both(|world| {
        let secret = kit::random_text(20);
        let other = world.cmd("sleep").arg("60").env("PLANTED", &secret).spawn();
        let read = format!("cat /proc/{}/environ", other.pid());
        kit::wait_until("it runs", || world.sh(&read).run().stdout.contains(&secret));
        let script = format!("echo $$ > /dev/stdout; ls -A /proc/fs; ! {read} && touch /tmp/a");
        let run = world.sandboxed_on(Host::MaskedProc, [], &script).run();
        assert_eq!(run.ok(), "2");
        run.says("without private-proc")
            .says("systempaths=unconfined");
        let layers = last_layers(world);
        assert!(layers.contains("pid") && !layers.contains("private-proc"));
    });
}

#[test]
fn without_nftables_the_broker_captures() {
    kit::sealed(|world| {
        world.https("example.com");
        let other = world.http("other.example");
        let script = format!("{DIRECT} https://example.com/; ! {DIRECT} -f http://other.example/");
        for host in [Host::NoNftables, Host::NoNftablesInContainer] {
            let run = world
                .sandboxed_on(host, ["--allow", "example.com"], &script)
                .run();
            assert_eq!(run.ok(), "hello from example.com");
            assert!(
                !run.says("refused other.example:80")
                    .stderr
                    .contains("without")
            );
        }
        assert_eq!(other.connections(), 0);
        let layers = last_layers(world);
        assert!(layers.contains("network") && layers.ends_with("broker"));
    });
}

#[test]
fn without_landlock_the_mounts_hold_but_a_read_list_cannot() {
    kit::sealed(|world| {
        let run = world.sandboxed_on(Host::NoLandlock, [], "touch a && ! touch ~/a");
        run.run().exits(0).says("without landlock").says("lsm=");
        assert!(!last_layers(world).contains("landlock"));
        let policy = world.policy("filesystem: {read: []}");
        let run = world.sandboxed_on(Host::NoLandlock, ["--policy", &policy], "true");
        run.run().exits(125).says("`filesystem.read` cannot hold");
    });
}

#[test]
fn the_first_landlock_works_and_says_what_it_breaks() {
    kit::sealed(|world| {
        let flags = ["--landlock-abi", "1"];
        let run = world.sandboxed_on(Host::Docker, flags, "touch a && ! touch ~/a");
        run.run()
            .exits(0)
            .says("cannot be renamed")
            .says("Linux 5.19");
    });
}

#[test]
fn without_a_boundary_nothing_runs_unless_that_is_accepted() {
    kit::sealed(|world| {
        world.http("other.example");
        for (host, gap) in [
            (Host::Bare, "without landlock"),
            (Host::NoListener, "without broker"),
        ] {
            let refused = world.sandboxed_on(host, [], "touch ran").run();
            refused.exits(125).says(gap).says("--allow-unconfined");
            assert!(!world.path("ran").exists());
            let script = "curl -sSf http://other.example/";
            let accepted = world
                .sandboxed_on(host, ["--allow-unconfined"], script)
                .run();
            accepted.fails_with("403").says(gap);
        }
        assert!(!last_layers(world).contains("capture"));
    });
}

#[test]
fn a_policy_can_require_layers() {
    kit::sealed(|world| {
        let requiring = |layer: &str| world.policy(&format!("sandbox: {{require: [{layer}]}}"));
        let all = requiring("namespaces, private-proc, landlock, capture");
        world.sandboxed(["--policy", &all], "true").ok();
        for (host, layer) in [
            (Host::Docker, "namespaces"),
            (Host::NoLandlock, "landlock"),
            (Host::NoListener, "socket-guard"),
            (Host::NoListener, "capture"),
            (Host::MaskedProc, "private-proc"),
        ] {
            let flags = ["--allow-unconfined", "--policy", &requiring(layer)];
            let run = world.sandboxed_on(host, flags, "touch ran").run();
            run.exits(125)
                .says(&format!("names {layer}, which is off here: "));
        }
        assert!(!world.path("ran").exists());
        let mistyped = world.sandboxed(["--policy", &requiring("landlok")], "true");
        mistyped.run().exits(125).says("landlock");
        let gateway = world.serve(["--policy", &requiring("landlock")]);
        gateway.stop().says("`sandbox`");
    });
}

#[test]
fn without_a_listener_only_a_policys_own_command_rules_stop_the_run() {
    kit::sealed(|world| {
        let run = world.sandboxed_on(Host::Supervised, [], "true").run();
        run.exits(0).says("without supervisor");
        assert!(!last_layers(world).contains("supervisor"));
        let policy = world.policy("commands: {deny: [curl]}");
        let run = world.sandboxed_on(Host::Supervised, ["--policy", &policy], "true");
        run.run().exits(125).says("listener");
    });
}
