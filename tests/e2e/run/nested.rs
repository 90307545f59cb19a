//! `--nested`: bubblewrap runs inside, under the same network, file and command rules.

use std::os::unix::net::UnixListener;

use crate::kit::{self, Cmd, Host, World};

const BWRAP: &str = "bwrap --unshare-user --unshare-pid --ro-bind / / --dev /dev --tmpfs /tmp \
                     --bind /srv/home/project /srv/home/project";

/// `script` in bubblewrap, which gets `options` too, in a sandbox under `policy`.
fn within(world: &World, policy: &str, options: &str, script: &str) -> Cmd {
    let policy = world.policy(policy);
    let line = format!("exec {BWRAP} {options} sh -c \"$SCRIPT\"");
    (world.sandboxed(["--nested", "--policy", &policy], &line)).env("SCRIPT", script)
}

#[test]
fn bubblewrap_runs_only_where_nesting_is_allowed() {
    kit::sealed_as_both(|world| {
        let script = format!("{BWRAP} echo inside");
        let refused = world.sandboxed([], &script).run();
        refused.fails_with("bwrap:").says("to allow it: --nested");
        let allowed = world.sandboxed(["--nested"], &script).run();
        assert_eq!((&*allowed.ok(), &*allowed.stderr), ("inside", ""));
        let policy = world.policy("sandbox: {nested: true}");
        assert_eq!(
            world.sandboxed(["--policy", &policy], &script).ok(),
            "inside"
        );

        let starts = world.audit_log();
        let layers = starts
            .iter()
            .filter_map(|it| it["details"]["layers"].as_str());
        let told: Vec<_> = layers
            .map(|names| (names.contains("nested"), names.contains("landlock")))
            .collect();
        assert_eq!(told, [(false, true), (true, false), (true, false)]);
    });
}

#[test]
fn the_rules_hold_inside_bubblewrap() {
    kit::sealed(|world| {
        let (allowed, other) = (world.https("allowed.test"), world.https("other.test"));
        world.write("~/.ssh/id_ed25519", "planted");
        world.write("~/notes", "mine");
        world.write("draft", "text");
        let policy = "{network: {allow: [allowed.test]}, commands: {deny: [tac]}}";
        let script = "curl -s https://allowed.test/ https://other.test/; cat ~/.ssh/id_ed25519; \
                      echo theirs > ~/notes; tac draft; rm draft; /proc/self/exe -c 'echo .'";
        let options = "--proc /proc --bind /srv/home /srv/home";
        let run = within(world, policy, options, script).run();
        assert_eq!(run.ok(), "hello from allowed.test.");
        run.says("refused other.test").says("refused `tac draft`");
        assert_eq!((allowed.requests().len(), other.requests().len()), (1, 0));
        assert_eq!(world.read("~/notes"), "mine");
        world.egressd(["trash", "restore", "draft"]).ok();
        assert_eq!(world.read("draft"), "text");

        let bare = format!("{BWRAP} {options} sh -c \"$SCRIPT\"");
        let outside = world.sh(&bare).env("SCRIPT", script).ok();
        assert!(outside.contains("other.testplantedtext"), "{outside}");
        assert_eq!(world.read("~/notes"), "theirs\n");
    });
}

#[test]
fn a_mount_gives_a_program_no_other_name() {
    kit::sealed(|world| {
        let swap = "--ro-bind /usr/bin/tac /usr/bin/cat";
        world.write("lines", "1\n2\n");
        assert_eq!(within(world, "{}", swap, "cat lines").ok(), "2\n1");
        for policy in [
            "commands: {deny: [tac]}",
            "commands: {allow: [sh, bwrap, cat]}",
        ] {
            assert_eq!(within(world, policy, "", "cat lines").ok(), "1\n2");
            let swapped = within(world, policy, swap, "cat lines").run();
            swapped.fails_with("is denied");
        }
    });
}

#[test]
fn a_mount_opens_no_socket_of_the_hosts_and_its_own_sockets_work() {
    kit::sealed(|world| {
        let _listeners = ["~/open.sock", "~/closed.sock"].map(|name| {
            let listener = UnixListener::bind(world.path(name)).unwrap();
            world.give_to_user(name);
            listener
        });
        world.write(
            "dial.py",
            "import socket, sys\nown = socket.socket(socket.AF_UNIX)\nown.bind('/tmp/own')\n\
             own.listen()\nsocket.socket(socket.AF_UNIX).connect(sys.argv[1])",
        );
        let dial = |options, path: &str| {
            let policy = "filesystem: {sockets: [~/open.sock]}";
            within(world, policy, options, &format!("python3 dial.py {path}")).run()
        };
        dial("", "/tmp/own").ok();
        dial("--unshare-net", "/tmp/own").ok();
        dial("", "~/open.sock").ok();
        // Where the command may have sockets of its own, the host's look like ones that have ended.
        dial("", "~/closed.sock").fails_with("Connection refused");
        let swap = "--ro-bind /srv/home/closed.sock /srv/home/open.sock";
        dial(swap, "~/open.sock").fails_with("Permission denied");
    });
}

#[test]
fn root_cannot_change_the_kernel_or_its_cgroup() {
    kit::sealed_as_root(|world| {
        let script = "for file in self/comm sys/kernel/core_pattern; do \
                      test -w /proc/$file && echo $file; done; unshare -UC true && echo cgroup; true";
        if world.has_real_root() {
            let outside = world.sh(script).ok();
            assert_eq!(outside, "self/comm\nsys/kernel/core_pattern\ncgroup");
        }
        let inside = world.sandboxed(["--nested"], script).ok();
        let is_shielded = world.read("/proc/self/mountinfo").contains("nsdelegate");
        assert!(
            inside == "self/comm" || (is_shielded && inside == "self/comm\ncgroup"),
            "{inside}"
        );
    });
}

#[test]
fn no_layer_is_dropped_for_nesting_without_a_word() {
    kit::sealed(|world| {
        for (policy, cause) in [
            (
                "filesystem: {read: [.]}",
                "`filesystem.read` needs Landlock",
            ),
            (
                "sandbox: {require: [landlock]}",
                "sandbox.require names landlock",
            ),
        ] {
            let flags = ["--nested", "--policy", &world.policy(policy)];
            world.sandboxed(flags, "true").run().exits(125).says(cause);
        }
        let asked = world.sandboxed_on(Host::Docker, ["--nested"], "true").run();
        asked.exits(125).says("it needs the namespaces backend");
        let implied = world
            .sandboxed_on(Host::Docker, ["--use", "codex"], "true")
            .run();
        implied.exits(0).says("an agent's own sandbox cannot start");
    });
}

#[test]
fn a_preset_nests_only_for_an_agent_whose_sandbox_is_on() {
    kit::sealed(|world| {
        let nests = |flags: &[&str]| {
            let script = format!("{BWRAP} true");
            world.sandboxed(flags.iter().copied(), &script).run().code == 0
        };
        assert!(nests(&["--use", "codex"]));
        let policy = world.policy("{use: codex, sandbox: {nested: false}}");
        assert!(!nests(&["--policy", &policy]));

        assert!(!nests(&["--use", "claude-code"]));
        world.write(
            "~/.claude/settings.json",
            r#"{"sandbox": {"enabled": true}}"#,
        );
        assert!(nests(&["--use", "claude-code"]));
        world.write(
            ".claude/settings.json",
            r#"{"sandbox": {"enabled": false}}"#,
        );
        assert!(!nests(&["--use", "claude-code"]));
        // As `/sandbox` does, in a file that is then held.
        let save = r#"echo '{"sandbox": {"enabled": true}}' > .claude/settings.local.json"#;
        world.sandboxed(["--use", "claude-code"], save).ok();
        assert!(nests(&["--use", "claude-code"]));
    });
}

#[test]
fn the_doctor_finds_nothing_that_gets_through() {
    kit::sealed(|world| {
        let verify = world.egressd(["doctor", "--verify", "--nested", "--json"]);
        let run = verify.timeout(kit::PATIENCE * 3).run();
        let findings = run.exits(0).json_lines();
        let of_nesting = findings.iter().filter(|finding| {
            let id = finding["id"].as_str().unwrap_or_default();
            id.starts_with("nested/") || id.contains("-socket")
        });
        let outcomes: Vec<_> = of_nesting.map(|finding| &finding["outcome"]).collect();
        assert!(outcomes.len() > 10, "{findings:?}");
        assert!(outcomes.iter().all(|it| *it == "stopped"), "{findings:?}");
    });
}

#[test]
fn rootless_podman_runs_an_image_as_the_manual_says() {
    kit::sealed(|world| {
        let origin = world.http("allowed.test");
        world
            .sh("tar --owner 0 --group 0 -hcf image.tar /bin/busybox")
            .ok();
        let page = include_str!("../../../docs/nested.md");
        let mut blocks = page
            .split("```sh\n")
            .filter_map(|it| Some(it.split_once("```")?.0));
        let recipe = blocks.find(|block| block.contains("podman")).unwrap();
        let script = format!(
            "{recipe}\npodman import -q image.tar job > /dev/null\n\
             for host in allowed.test other.test; do \
             podman run --rm --network host --cgroupns host job /bin/busybox wget -qO- http://$host/; done"
        );
        let run = world
            .sandboxed(["--nested", "--allow", "allowed.test"], &script)
            .run();
        run.says("hello from allowed.test")
            .says("refused other.test");
        assert_eq!(origin.requests().len(), 1);
    });
}

#[test]
fn the_hosts_named_pipes_stay_closed_and_its_own_work() {
    kit::sealed(|world| {
        world.mkdir("/srv/pipes");
        let write = |path| format!("exec 3<> {path} && echo through >&3 && head -1 <&3");
        for (pipe, error) in [
            ("/srv/pipes/a", "Permission denied"),
            ("~/pipe", "Read-only"),
        ] {
            world.sh(&format!("mkfifo {pipe}")).ok();
            assert_eq!(world.sh(&write(pipe)).ok(), "through");
            within(world, "{}", "", &write(pipe))
                .run()
                .fails_with(error);
        }
        let own = format!("mkfifo /tmp/pipe && {}", write("/tmp/pipe"));
        assert_eq!(within(world, "{}", "", &own).ok(), "through");
    });
}
