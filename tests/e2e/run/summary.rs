//! What a run says at its end, `--fail-on`, `--summary`, `--dry-run`, and its record in the log.

use serde_json::{Value, json};

use super::token;
use crate::kit;

#[test]
fn the_flag_that_is_suggested_works() {
    kit::sealed(|world| {
        let _origin = world.origin("api.example").port(8080).start();
        let script = "for i in 1 2 3; do curl -sf http://api.example:8080/; done";
        let refused = world.sandboxed([], script).run();
        assert_eq!(
            refused.stderr,
            "egressd: refused api.example:8080 (3 times); to allow it: --allow api.example:8080\n"
        );
        let flags: Vec<_> = refused
            .stderr
            .trim()
            .rsplit(": ")
            .next()
            .unwrap()
            .split(' ')
            .collect();
        assert_eq!(world.sandboxed(flags, script).run().exits(0).stderr, "");

        let flood = world
            .sandboxed([], "curl -s http://host[1-30].example/ >/dev/null")
            .run();
        assert_eq!(flood.says("refused 22 more").stderr.lines().count(), 9);
    });
}

#[test]
fn fail_on_turns_only_success_into_123() {
    kit::sealed(|world| {
        world.write("key", token());
        let denied = "curl -s http://other.example/ >/dev/null";
        for (fail_on, script, code) in [
            ("denied,findings", "true", 0),
            ("denied", denied, 123),
            ("findings", denied, 0),
            ("findings", "cat key", 123),
            ("denied", "cat key", 0),
            ("findings", "cat key; exit 3", 3),
        ] {
            world
                .sandboxed(["--fail-on", fail_on], script)
                .run()
                .exits(code);
        }
    });
}

#[test]
fn the_summary_file_cannot_be_forged_or_redirected() {
    kit::sealed(|world| {
        let secret = token();
        world.write("key", &secret);
        let script =
            "curl -s http://other.example/; cat key; echo {} > out.json; rm out.json; exit 4";
        world
            .sandboxed(["--summary", "out.json"], script)
            .run()
            .exits(4);
        assert!(!world.read("out.json").contains(&secret));
        let summary: Value = serde_json::from_str(&world.read("out.json")).unwrap();
        let (denied, finding) = (&summary["denied"][0], &summary["findings"][0]);
        assert_eq!(
            json!([
                summary["version"],
                summary["exit"],
                denied["host"],
                denied["allow"],
                denied["count"],
                finding["action"]
            ]),
            json!([1, 4, "other.example", "other.example", 1, "redact"])
        );

        world.write("~/precious", "kept");
        world.sh("ln -s ~/precious link.json").ok();
        world
            .sandboxed(["--summary", "link.json"], "true")
            .run()
            .exits(125);
        assert_eq!(world.read("~/precious"), "kept");
    });
}

#[test]
fn a_dry_run_prints_a_usable_policy_and_changes_nothing() {
    kit::sealed(|world| {
        let secret = token();
        world.write("~/.aws/credentials", "");
        let policy = world.policy(&format!(
            "filesystem: {{write: [out/, missing]}}\nenv: {{set: {{A: x {secret}}}}}"
        ));
        let flags = [
            "--policy",
            &policy,
            "--allow",
            "example.com",
            "--output",
            "report",
            "--dry-run",
        ];
        let printed = world
            .sandboxed(flags, "touch ran")
            .env("MY_TOKEN", &secret)
            .run();
        printed
            .says("example.com")
            .says("output: report")
            .says("#   /srv/home/.aws")
            .says("#   MY_TOKEN");
        assert!(!printed.stdout.contains(&secret));
        assert!(world.sh("ls -A").ok().is_empty() && !world.state.exists());
        world.write("again.yaml", &printed.stdout);
        world
            .egressd(["policy", "explain", "example.com", "--policy", "again.yaml"])
            .ok();

        let data = world
            .egressd(["run", "--json"])
            .args(flags)
            .run()
            .json_lines();
        assert_eq!(
            data[0]["sandbox"]["rules_that_match_nothing"],
            json!(["missing"])
        );
    });
}

#[test]
fn a_run_is_recorded_from_start_to_end_without_its_secrets() {
    kit::sealed(|world| {
        let secret = token();
        world
            .sandboxed([], &format!("echo {secret}; exit 5"))
            .run()
            .exits(5);
        let log = world.audit_log();
        let kinds: Vec<_> = log
            .iter()
            .map(|event| event["kind"].as_str().unwrap())
            .collect();
        assert_eq!(kinds, ["start", "command", "dlp", "end"]);
        let text = json!(log).to_string();
        assert!(
            !text.contains(&secret) && text.contains("sh -c 'echo [REDACTED:"),
            "{text}"
        );
        assert!(
            text.contains("landlock-abi-") && text.contains("\"exit\":5"),
            "{text}"
        );
        world.egressd(["audit", "verify"]).ok();
    });
}

#[test]
fn a_failure_that_the_sandbox_caused_says_so() {
    kit::sealed(|world| {
        world.write_with_mode("/tmp/tool", "#!/bin/sh\n", 0o755);
        world
            .egressd(["run", "/tmp/tool"])
            .run()
            .exits(127)
            .says("filesystem.expose");
        let policy = world.policy("filesystem: {expose: [/tmp/tool]}");
        world
            .egressd(["run", "--policy", &policy, "/tmp/tool"])
            .ok();

        world.write("~/.ssh/id", "");
        let _server = world.tcp("git.example", 22, drop);
        let ssh = world
            .sandboxed(["--allow", "git.example:22"], "ssh git.example")
            .run();
        ssh.exits(255).says("--ssh-agent");
    });
}
