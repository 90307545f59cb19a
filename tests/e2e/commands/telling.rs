//! What the command, its user and the audit log learn.

use serde_json::Value;

use super::{events, script, under};
use crate::kit::{self, random_text};

#[test]
fn a_refusal_is_one_line_on_the_commands_own_standard_error() {
    kit::sealed_as_both(|world| {
        let section = "{deny: [{id: no-id, name: id, reason: ask whoami}]}";
        // The shell tries /usr/bin/id and then /bin/id.
        let ran = under(
            world,
            section,
            "id \"$(printf '\\033[2J')\" 2>said; echo $?",
        )
        .run();
        assert_eq!(ran.stdout, "126\n");
        let said = world.read("said");
        let lines: Vec<_> = said.lines().collect();
        assert_eq!(
            lines[0],
            r"egressd: `id '\u{1b}[2J'` is denied by rule no-id: ask whoami"
        );
        assert!(
            lines.len() == 2 && lines[1].ends_with("Operation not permitted"),
            "{said}"
        );
        assert_eq!(
            ran.complaints(),
            "egressd: refused `id '\\u{1b}[2J'`: ask whoami [no-id]\n"
        );
    });
}

#[test]
fn the_top_command_exits_126_and_any_other_counts_for_fail_on() {
    kit::sealed(|world| {
        let policy = world.policy("commands: {deny: [id]}");
        let top = world
            .egressd(["run", "--policy", &policy, "--", "id", "-u"])
            .run();
        let line = "egressd: refused `id -u`: it is under commands.deny [deny:id]\n";
        assert_eq!(top.exits(126).stderr, line);
        world.egressd(["run", "--", "absent"]).run().exits(127);

        let flags = [
            "--policy",
            &policy,
            "--fail-on",
            "denied",
            "--summary",
            "out.json",
        ];
        world.sandboxed(flags, "env true").ok();
        world.sandboxed(flags, "id; id; true").run().exits(123);
        let summary: Value = serde_json::from_str(&world.read("out.json")).unwrap();
        let refused = &summary["refused"][0];
        assert_eq!(
            [&refused["kind"], &refused["target"], &refused["rule"]],
            ["command", "id", "deny:id"]
        );
        assert_eq!(refused["count"], 2);
    });
}

#[test]
fn a_full_standard_error_holds_up_nothing() {
    kit::sealed(|world| {
        let program = r#"
import os, subprocess
_, full = os.pipe()
os.set_blocking(full, False)
os.write(full, bytes(1 << 20))
os.set_blocking(full, True)
refused = [subprocess.Popen(["sh", "-c", "exec id"], stderr=full) for _ in range(40)]
subprocess.run(["echo", "ran"])
"#;
        world.write("full.py", program);
        assert_eq!(under(world, "{deny: [id]}", "python3 full.py").ok(), "ran");
        under(world, "{deny: [id]}", "id 2>&-; id 2</dev/null")
            .run()
            .exits(126);
    });
}

#[test]
fn each_exec_is_recorded_once_and_with_no_secret() {
    kit::sealed(|world| {
        let (token, password) = (format!("{}_{}", "ghp", random_text(36)), random_text(7));
        script(world, "sub/mysql", "#!/bin/sh\n");
        let line = format!("cd sub; env PATH=/a:/b:/usr/bin true {token}; ./mysql -p{password} db");
        world.sandboxed(["--fail-on", "denied"], &line).ok();
        let log = format!("{:?}", world.audit_log());
        assert!(!log.contains(&token) && !log.contains(&password), "{log}");
        let events = events(world);
        assert_eq!(events.len(), 4, "{events:#?}");
        assert!(events.iter().all(|event| event["verdict"] == "allow"));
        assert!(
            events[2]["target"]
                .as_str()
                .unwrap()
                .starts_with("true '[REDACTED:")
        );
        assert_eq!(events[3]["target"], "./mysql '-p…' db");
        let details = &events[3]["details"];
        assert_eq!(
            details["program"],
            world.path("sub/mysql").to_str().unwrap()
        );
        assert_eq!(details["folder"], world.path("sub").to_str().unwrap());
    });
}

#[test]
fn many_execs_at_once_are_all_judged() {
    kit::sealed(|world| {
        let line = "seq 400 | xargs -P16 -n1 sh -c 'env true; id 2>/dev/null; echo $?' | uniq -c; seq 100000 | xargs true";
        assert_eq!(under(world, "{deny: [id]}", line).ok().trim(), "400 126");
        assert_eq!(
            events(world)
                .iter()
                .filter(|event| event["target"] == "true")
                .count(),
            400
        );
    });
}

#[test]
fn a_job_that_ends_just_then_does_not_fail_the_shells_exec() {
    kit::sealed_as_both(|world| {
        let script = "for n in $(seq 200); do dash -c ': & exec /bin/true' || exit; done; \
                      dash -c 'trap \"echo ended\" CHLD; sleep 0.1 & wait'";
        assert_eq!(world.sandboxed([], script).ok(), "ended");
    });
}
