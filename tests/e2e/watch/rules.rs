//! Rules hold for each operation, for files made later, and under every other name.

use super::{DENIED, READ_ONLY, under, watched, with_fuse};
use crate::kit::{self, World};

/// Each script works in a watched workspace that `prepare` has filled, and fails under `keys`.
#[track_caller]
fn refuses(world: &World, prepare: &str, keys: &str, scripts: &[&str], error: &str) {
    for script in scripts {
        world
            .sh(&format!("find . -mindepth 1 -delete && {prepare}"))
            .ok();
        under(world, keys, script).run().fails_with(error);
        world
            .sh(&format!("find . -mindepth 1 -delete && {prepare}"))
            .ok();
        watched(world, script).ok();
    }
}

#[test]
fn a_rule_refuses_its_own_operation_and_no_other() {
    kit::sealed(with_fuse(|world| {
        let operations = [
            ("read", "cat d/file"),
            ("list", "ls d"),
            ("write", "echo >> d/file"),
            ("create", "mkdir d/new"),
            ("attributes", "chmod 600 d/file"),
            ("rename", "mv d/file d/other"),
            ("delete", "rm d/last"),
        ];
        let script =
            operations.map(|(name, script)| format!("({script}) >/dev/null 2>&1 || echo {name}"));
        for (name, _) in operations {
            world
                .sh("rm -rf d && mkdir d && touch d/file d/last d/other")
                .ok();
            let keys = format!("watch: {{deny: {{paths: d, operations: {name}}}}}");
            // A rename writes the file that it replaces.
            let expected = if name == "write" {
                "write\nrename"
            } else {
                name
            };
            assert_eq!(under(world, &keys, &script.join("; ")).ok(), expected);
        }
    }));
}

#[test]
fn no_other_name_gets_round_a_rule_on_reading() {
    kit::sealed_as_both(with_fuse(|world| {
        let prepare = "mkdir -p a/keys && echo planted > a/keys/k.pem && ln a/keys/k.pem old-link";
        let scripts = [
            "cat a/keys/k.pem",
            "cat old-link",
            "ln -s a/keys b && cat b/k.pem",
            "ln a/keys/k.pem b",
            "mv a/keys/k.pem a/keys/k.txt",
            "mv a/keys a/b",
            "mv a b",
            "exec 3< a && cat /proc/self/fd/3/keys/k.pem /proc/self/root$PWD/a/keys/k.pem",
            "python3 -c \"import os; open('/proc/self/fd/%d' % os.open('a/keys/k.pem', os.O_PATH))\"",
        ];
        let keys = "watch: {deny: {paths: 'a/keys/*.pem', operations: read}}";
        refuses(world, prepare, keys, &scripts, DENIED);
        // The rule goes along, so this move takes nothing out from under it.
        let keys = "watch: {deny: {paths: '**/*.pem', operations: read}}";
        under(world, keys, "mv a b && echo moved && cat b/keys/k.pem")
            .run()
            .fails_with(DENIED);
        assert!(world.path("b").exists());
    }));
}

#[test]
fn no_other_name_gets_round_a_rule_on_writing() {
    kit::sealed(with_fuse(|world| {
        let prepare = "mkdir -p ci/jobs free/jobs && touch ci/jobs/a.yml free/jobs/b.yml";
        let scripts = [
            "truncate -s 1 ci/jobs/a.yml",
            "python3 -c \"import os; os.open('ci/jobs/a.yml', os.O_RDONLY | os.O_TRUNC)\"",
            "exec 3< ci/jobs/a.yml && echo x > /proc/self/fd/3",
            "exec 3> open && mv open ci/jobs/a.yml && echo x >&3",
            "ln free/jobs/b.yml ci/jobs/b.yml",
            "ln ci/jobs/a.yml mine",
            "ln -s ../../free/jobs/b.yml ci/jobs/b.yml",
            "mv ci old",
            "rm -r ci && mv free ci",
            "rm -r ci && ln -s free ci",
            "rm -r ci && mkdir x && ln -s ../free/jobs x/jobs && mv x ci",
            "python3 -c \"import ctypes as c, os; l = c.CDLL(None, use_errno=True); \
             assert l.renameat2(-100, b'free', -100, b'ci', 2) == 0, os.strerror(c.get_errno())\"",
        ];
        let keys = "write: ci/jobs, watch: {deny: {paths: 'ci/jobs/*.yml', operations: write}}";
        refuses(world, prepare, keys, &scripts, DENIED);
    }));
}

#[test]
fn a_move_is_no_way_to_delete() {
    kit::sealed(with_fuse(|world| {
        let keys = "watch: {deny: {paths: src/kept, operations: delete}}";
        let scripts = ["mv src/kept/a b", "mv src b", "mv src/kept/a /tmp/"];
        refuses(
            world,
            "mkdir -p src/kept && touch src/kept/a",
            keys,
            &scripts,
            DENIED,
        );
        under(
            world,
            keys,
            "echo x > src/kept/a && sed -i s/x/y/ src/kept/a",
        )
        .ok();
    }));
}

#[test]
fn globs_and_built_in_names_hold_for_files_made_later() {
    kit::sealed_as_both(with_fuse(|world| {
        let keys = "watch: true, hide: ['**/.env', '**/vault'], read_only: '**/*.lock'";
        let script = "echo ready; read _; cat new/.env; ls new/vault; cat new/vault/key new/a.lock; echo >> new/a.lock";
        let run = under(world, keys, script).spawn();
        run.wait_for_stdout("ready");
        world.write("new/.env", "planted\n");
        world.write("new/vault/key", "planted\n");
        world.write("new/a.lock", "shown\n");
        run.send("\n");
        let output = run.wait();
        assert_eq!(output.fails_with(READ_ONLY).stdout, "ready\nshown\n");

        refuses(
            world,
            "mkdir d && touch d/.env",
            keys,
            &["touch b.lock", "touch .env", "rm d/.env"],
            READ_ONLY,
        );
        for plant in [
            "touch .envrc",
            "mkdir -p .vscode && touch .vscode/tasks.json",
            "mkdir -p e && touch e/mcp.json && mv e .cursor",
            "ln -s e .claude",
        ] {
            watched(world, plant).run().exits(0).says("egressd: held");
            assert_eq!(
                world
                    .sh("ls -d .envrc .vscode/* .cursor/* .claude")
                    .run()
                    .stdout,
                ""
            );
        }
    }));
}

#[test]
fn the_rules_of_mounts_hold_as_they_do_unwatched() {
    kit::sealed(with_fuse(|world| {
        let prepare = "git init -q && mkdir -p secret/open docs/drafts && echo planted > secret/key \
            && echo shown > secret/open/file && ln -s secret/key link";
        world.sh(prepare).ok();
        let keys = "hide: secret, expose: secret/open, read_only: docs, write: docs/drafts";
        let script = "ls secret; cat link secret/open/file; for change in 'touch docs/drafts/a' 'touch docs/a' 'mv docs x' \
            'touch secret/a' 'touch secret/open/a'; do $change; echo $?; done";
        let expected = "open\nshown\n0\n1\n1\n1\n1";
        assert_eq!(under(world, keys, script).ok(), expected);
        assert_eq!(
            under(world, &format!("{keys}, watch: true"), script).ok(),
            expected
        );
        let keys = "read_only: ., write: docs, watch: true";
        under(world, keys, "touch docs/b && touch b")
            .run()
            .fails_with(READ_ONLY);
        assert!(world.path("docs/b").exists());
        let script = "cat .git/config";
        assert!(watched(world, script).ok().contains("[core]"));
        assert_eq!(under(world, "watch: {deny: .git}", script).run().stdout, "");
    }));
}

#[test]
fn the_server_is_not_led_out_of_the_workspace() {
    kit::sealed(with_fuse(|world| {
        world.write("~/.ssh/id", "planted\n");
        world.write("keys/id", "own\n");
        // The kernel still takes `keys` for a folder when the host has put a link in its place.
        let script = "cd keys && cat id && echo ready && read _; cat id ../keys/id ../proc/self/environ; touch made ../keys/made";
        let proc = world.mkdir("proc");
        rustix::mount::mount_bind("/proc", &proc).unwrap();
        let run = watched(world, script).spawn();
        run.wait_for_stdout("ready");
        world
            .sh("rm -r keys && ln -s ~/.ssh keys && cat keys/id proc/self/environ")
            .ok();
        run.send("\n");
        assert_eq!(run.wait().stdout, "own\nready\n");
        assert!(!world.path("~/.ssh/made").exists());
    }));
}

#[test]
fn explain_knows_the_rules_and_a_useless_one_is_refused() {
    kit::sealed(|world| {
        let policy = world.policy(
            "filesystem:\n  hide: '**/.env'\n  watch:\n    ask: [{paths: [docs, other], operations: write}]\n    \
             deny: [{id: keys, paths: '**/*.pem'}]\n",
        );
        for (flag, path, verdict, rule) in [
            ("--read", "docs/a.pem", "deny", "keys"),
            ("--write", "docs/a.pem", "deny", "keys"),
            ("--write", "docs/a.md", "ask", "ask:docs"),
            ("--read", "docs/a.md", "allow", "/srv/home/project"),
            ("--read", "later/.env", "deny", "hide"),
            ("--write", ".envrc", "deny", "/srv/home/project/.envrc"),
        ] {
            let explain = world
                .egressd([
                    "policy", "explain", "--json", "--policy", &policy, flag, path,
                ])
                .run();
            let said: serde_json::Value = serde_json::from_str(&explain.stdout).unwrap();
            assert_eq!(
                (&said["verdict"], &said["rule"]),
                (&verdict.into(), &rule.into()),
                "{path}"
            );
        }
        under(world, "watch: {deny: ~/notes}", "true")
            .run()
            .exits(125)
            .says("only the workspace is watched");
    });
}
