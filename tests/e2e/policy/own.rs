//! The user's own policy, beneath a project's.

use crate::kit::{self, World};

const OWN: &str = "~/.config/egressd/policy.yaml";

fn trust(world: &World, policy: &str) {
    world.write("egressd.yaml", policy);
    world.egressd(["policy", "trust"]).ok();
}

#[test]
fn a_personal_hide_still_holds_after_init_and_no_project_lifts_it() {
    kit::sealed(|world| {
        world.write("~/.diary/today/page", "dear diary");
        world.write("~/Documents/tax", "sums");
        world.mkdir("~/notes/drafts");
        world.egressd(["policy", "init"]).ok();
        let script = "cat ~/.diary/today/page ~/Documents/tax; touch ~/notes/drafts/a && echo ' wrote'; true";
        assert_eq!(world.sandboxed([], script).ok(), "dear diary");
        world.write(
            OWN,
            "use: private-home\nfilesystem: {hide: [~/.diary], read_only: [~/notes]}",
        );
        assert_eq!(world.sandboxed([], script).ok(), "");

        trust(
            world,
            "filesystem: {expose: [~/.diary/today, ~/Documents], write: [~/notes/drafts]}",
        );
        let run = world.sandboxed([], script).run();
        assert_eq!(run.says("stays closed").ok(), "");
        assert_eq!(
            world.sandboxed(["--expose", "~/.diary/today"], script).ok(),
            "dear diary"
        );
        std::fs::remove_file(world.path(OWN)).unwrap();
        assert_eq!(world.sandboxed([], script).ok(), "dear diarysums wrote");
    });
}

#[test]
fn each_kind_of_restriction_holds_and_no_grant_does() {
    kit::sealed(|world| {
        trust(
            world,
            "network: {default: allow, allow: [a.example]}\ncommands: {permit: [strict:ssh]}\nmcp: {default: allow}",
        );
        for (own, question) in [
            ("network: {deny: a.example}", &["a.example"][..]),
            ("network: {default: deny, allow: b.example}", &["b.example"]),
            ("use: strict", &["--exec", "ssh host"]),
            ("commands: {allow: [ls]}", &["--exec", "cat"]),
            ("mcp: {deny: [erase]}", &["--tool", "erase"]),
            ("mcp: {allow: [look]}", &["--tool", "erase"]),
        ] {
            let verdict = |own| {
                world.write(OWN, own);
                let explain = world
                    .egressd(["policy", "explain", "--json"])
                    .args(question)
                    .run();
                serde_json::from_str::<serde_json::Value>(&explain.stdout).unwrap()["verdict"]
                    .take()
            };
            assert_eq!(verdict(""), "allow", "{own}");
            assert_eq!(verdict(own), "deny", "{own}");
        }

        trust(
            world,
            "env: {allow: [ONE, TWO]}\ndlp: {output: off}\nlimits: {timeout: 2h}",
        );
        let token = format!("{}_{}", "ghp", kit::random_text(36));
        let script = format!("echo ${{ONE-no}} ${{TWO-no}} {token}");
        let run = |own| {
            world.write(OWN, own);
            world
                .sandboxed([], &script)
                .env("ONE", "1")
                .env("TWO", "2")
                .ok()
        };
        assert_eq!(run(""), format!("1 2 {token}"));
        let held = run(
            "env: {deny: ONE, only: [PATH, ONE]}\ndlp: {output: redact}\nlimits: {timeout: 1h}",
        );
        assert!(
            held.starts_with("no no ") && !held.contains(&token),
            "{held}"
        );
        assert!(
            world
                .egressd(["run", "--dry-run"])
                .ok()
                .contains("timeout: 3600s")
        );

        world.write(OWN, "netwrok: {}");
        world
            .sandboxed([], "true")
            .run()
            .exits(125)
            .says("policy.yaml");
    });
}
