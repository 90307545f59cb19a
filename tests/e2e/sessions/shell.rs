//! egressd where a harness expects a shell.

use std::os::unix::fs::symlink;

use crate::kit::{self, World};

fn egressd(world: &World) -> String {
    world.sh("command -v egressd").ok()
}

#[test]
fn it_takes_what_harnesses_pass_to_a_shell() {
    kit::sealed_as_both(|world| {
        let script = "echo $0 $1 $EGRESSD_SANDBOX";
        for options in [
            "-c",
            "-lc",
            "-l -c",
            "-c -l",
            "--noprofile --norc -c",
            "-euo pipefail -c",
            "-c --",
        ] {
            let shell = world
                .egressd(options.split(' '))
                .args([script, "name", "one two"]);
            assert_eq!(shell.ok(), "name one two 1", "{options}");
        }
        assert_eq!(
            world.egressd(["-s"]).stdin("echo $EGRESSD_SANDBOX").ok(),
            "1"
        );
        world.egressd(["-c", "exit 7"]).run().exits(7);
        world.egressd(["-c", "no-such-program"]).run().exits(127);
        world
            .egressd(["--policy", "missing.yaml", "-c", "true"])
            .run()
            .exits(125);
        world
            .egressd(["-c", "true"])
            .env("EGRESSD_SHELL", egressd(world))
            .run()
            .exits(125)
            .says("EGRESSD_SHELL");
        let python = "import subprocess; subprocess.run('echo $EGRESSD_SANDBOX', shell=True, executable='egressd')";
        assert_eq!(world.cmd("python3").args(["-c", python]).ok(), "1");

        let link = world.mkdir("~/shims").join("sh");
        symlink(egressd(world), &link).unwrap();
        world.write("run", "echo ${BASH_VERSION-plain} $EGRESSD_SANDBOX");
        assert_eq!(
            world.cmd(&link).arg("run").ok(),
            world.sh("EGRESSD_SANDBOX=1 sh run").ok()
        );
    });
}

#[test]
fn each_command_is_sandboxed_whatever_the_environment_claims() {
    kit::sealed(|world| {
        let _origin = world.https("example.com");
        let policy = world.policy("version: 1\nnetwork: {allow: [example.com]}");
        let fetch = "curl -sS https://example.com";
        assert_eq!(
            world
                .egressd(["-c", fetch])
                .env("EGRESSD_POLICY", policy)
                .ok(),
            "hello from example.com"
        );
        let mut unprivileged =
            world
                .cmd("setpriv")
                .args(["--no-new-privs", "egressd", "-c", fetch]);
        unprivileged = unprivileged.env("EGRESSD_SANDBOX", "1");
        unprivileged.run().fails_with("refused example.com");

        let elsewhere = world.mkdir("~/elsewhere");
        let touch = |name: &str| {
            world
                .egressd(["-c", "touch ~/elsewhere/$0", name])
                .cwd(&elsewhere)
        };
        touch("one").ok();
        touch("two")
            .env("EGRESSD_WORKSPACE", &world.workspace)
            .run()
            .fails_with("Read-only");
    });
}

#[test]
fn inside_a_sandbox_it_is_the_plain_shell() {
    kit::sealed_as_both(|world| {
        let _origin = world.https("example.com");
        world.write("Makefile", "all:\n\t@curl -sS https://example.com\n");
        let script = "$SHELL -lc 'env -i \"$0\" -c \"exit 9\"' $SHELL; echo $?; make SHELL=$SHELL";
        let nested = world
            .egressd(["-c", script])
            .env("SHELL", egressd(world))
            .run();
        nested.fails_with("refused example.com");
        assert_eq!(nested.stdout, "9\n");
        let starts = world
            .audit_log()
            .into_iter()
            .filter(|event| event["kind"] == "start");
        assert_eq!(starts.count(), 1);
    });
}
