//! What the audit log and the summary say of a watched workspace.

use super::{watched, with_fuse};
use crate::kit::{self, random_text};

#[test]
fn each_file_that_is_used_is_recorded_with_no_secret_in_its_path() {
    kit::sealed(with_fuse(|world| {
        let token = format!("{}_{}", "ghp", random_text(36));
        world.write(
            "script",
            format!("echo 1 > a; echo 2 > a; cat a; mv a 'b c'; rm 'b c'; mkdir {token}"),
        );
        watched(world, "sh script").ok();
        let log = world.audit_log();
        let files: Vec<_> = log
            .iter()
            .filter(|event| event["kind"] == "file" && event["rule"] == "default")
            .collect();
        let targets: Vec<_> = files
            .iter()
            .map(|event| event["target"].as_str().unwrap())
            .collect();
        let expected = [
            "read script",
            "create a",
            "write a",
            "read a",
            "rename a to \"b c\"",
            "delete \"b c\"",
        ];
        assert_eq!(targets[..6], expected);
        assert!(targets[6].starts_with("create [REDACTED:"), "{targets:?}");
        assert!(files[4].to_string().contains(r#""to":"b c""#));
        assert!(!format!("{log:?}").contains(&token));
    }));
}

#[test]
fn a_denial_is_in_the_summary_and_can_fail_the_run() {
    kit::sealed(with_fuse(|world| {
        world.write("kept", "");
        let policy = world.policy(
            "filesystem: {watch: {deny: [{id: keep-it, paths: kept, operations: delete}]}}",
        );
        let flags = [
            "--policy",
            &policy,
            "--fail-on",
            "denied",
            "--summary",
            "/srv/home/summary.json",
        ];
        world.sandboxed(flags, "cat kept").ok();
        world
            .sandboxed(flags, "rm kept; true")
            .run()
            .exits(123)
            .says("refused `delete kept`");
        let summary: serde_json::Value =
            serde_json::from_str(&world.read("~/summary.json")).unwrap();
        assert_eq!(summary["refused"][0]["rule"], "keep-it");
    }));
}
