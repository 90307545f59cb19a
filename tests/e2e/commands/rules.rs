//! The built-in denials, the `strict` preset, and asking about a command without running it.

use super::{script, under};
use crate::kit;

#[test]
fn su_is_refused_unless_permitted() {
    kit::sealed_as_both(|world| {
        let refused = world.sandboxed([], "su --version").run();
        refused
            .exits(126)
            .says("by rule builtin:su:")
            .says("add su to commands.permit");
        assert!(
            under(world, "{permit: su}", "su --version")
                .ok()
                .starts_with("su from")
        );
        let listing = world.egressd(["run", "--dry-run"]).ok();
        assert!(
            listing.contains("# refused commands:\n#   sudo\n"),
            "{listing}"
        );
    });
}

#[test]
fn strict_refuses_risky_commands_and_leaves_their_neighbours() {
    kit::sealed(|world| {
        let strict = |script| world.sandboxed(["--use", "strict"], script);
        for (command, rule) in [
            ("ssh -V", "strict:ssh"),
            ("busybox nc --help", "strict:network-tools"),
            ("env kill -l", "strict:kill"),
            ("mount --version", "strict:administration"),
            ("mkdir -p a/b; rm -fR a", "strict:recursive-rm"),
            ("mkdir -p a/b; rm a --rec", "strict:recursive-rm"),
        ] {
            world.sandboxed([], command).ok();
            strict(command)
                .run()
                .exits(126)
                .says(&format!("by rule {rule}:"));
        }
        strict("touch a-r; rm -f --preserve-root a-r; pgrep sh; git --version").ok();
        let permitted = "{permit: [ssh, 'strict:recursive-rm']}\nuse: strict";
        under(world, permitted, "ssh -V && rm -r a").ok();
        under(world, permitted, "scp").run().says("strict:ssh");
    });
}

#[test]
fn explain_and_tests_agree_with_a_run() {
    kit::sealed(|world| {
        script(world, "tool", "#!/usr/bin/id\n");
        script(world, "scripts/build", "#!/bin/sh\n");
        let policy = world.policy(
            "commands:\n  allow: [sh, git, ./tool, ./scripts/*]\n  deny: [{name: git, args: '^log( |$)'}]",
        );
        for (command, rule) in [
            ("git --version", "allow:git"),
            ("git log", "deny:git:^log( |$)"),
            ("scripts/build 'a b'", "allow:./scripts/*"),
            ("./tool", "default"),
            ("su", "builtin:su"),
        ] {
            let explain = [
                "policy", "explain", "--json", "--policy", &policy, "--exec", command,
            ];
            let explained = world.egressd(explain).run();
            let answer: serde_json::Value = serde_json::from_str(&explained.stdout).unwrap();
            assert_eq!(answer["rule"], rule, "{command}");
            let is_allowed = rule.starts_with("allow");
            explained.exits(i32::from(!is_allowed));
            let ran = world.sandboxed(["--policy", &policy], command).run();
            ran.exits(if is_allowed { 0 } else { 126 });
        }
        let explain = |line| world.egressd(["policy", "explain", "--exec", line]).run();
        explain("doas id").exits(1).says("builtin:doas");
        explain("ls && su").exits(2).says("several commands");
        explain("'").exits(2).says("open quote");

        let tested = world.policy(
            "commands: {ask: [{name: absent, args: ^push}]}\ntests:\n\
             - {command: absent push, expect: ask}\n- {command: absent pull, expect: deny}",
        );
        let checked = world.egressd(["policy", "check", &tested]).run();
        checked
            .exits(1)
            .says("absent pull: expected deny, got allow")
            .says("1 of 2 tests");
    });
}
