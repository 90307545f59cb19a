//! `policy import`, and other tools' files given to `--policy`.

use super::{copy_fixtures, says_allow};
use crate::kit;

#[test]
fn a_foreign_file_decides_the_same_directly_imported_and_saved_on_windows() {
    kit::sealed(|world| {
        let files = copy_fixtures(world, "import");
        assert_eq!(files.len(), 4);
        for file in &files {
            let imported = world.egressd(["policy", "import", file]).ok();
            world.write("imported.yaml", &imported);
            let windows = format!("\u{FEFF}{}", world.read(file).replace('\n', " \r\n"));
            world.write(
                "windows",
                windows
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes)
                    .collect::<Vec<_>>(),
            );
            assert_eq!(
                world.egressd(["policy", "import", "windows"]).ok(),
                imported
            );
            world.write("extending.yaml", format!("extends: {file}"));
            for policy in [file, "imported.yaml", "extending.yaml"] {
                let allows = |target| says_allow(world.egressd(["--policy", policy]), target);
                assert!(
                    allows("good.example.com")
                        && !allows("bad.example.com")
                        && !allows("example.com"),
                    "{file}"
                );
            }
        }
    });
}

#[test]
fn what_does_not_carry_over_is_said_at_every_use() {
    kit::sealed(|world| {
        copy_fixtures(world, "import");
        let import = world.egressd(["policy", "import", "agentsh.yaml"]).run();
        assert!(
            import
                .ok()
                .contains("NOT ENFORCED:\n#   line 26: the setting `signal_rules`"),
            "{import:?}"
        );
        let listed = &world
            .egressd(["policy", "import", "--json", "agentsh.yaml"])
            .run()
            .json_lines()[0];
        assert_eq!(listed["differences"][0]["kind"], "not_enforced");
        let direct = world
            .egressd([
                "policy",
                "explain",
                "--policy",
                "agentsh.yaml",
                "a.example.com",
            ])
            .run();
        direct
            .exits(0)
            .says("do not hold here: 1")
            .says("egressd policy import agentsh.yaml");
        world
            .egressd(["policy", "check", "agentsh.yaml"])
            .run()
            .exits(0)
            .says("agentsh.yaml:26");
    });
}

#[test]
fn a_file_that_is_no_foreign_policy_is_told_for_what_it_is() {
    kit::sealed(|world| {
        for (content, hint) in [
            (
                "server: {http: {addr: ':8080'}}\npolicies: {dir: /etc/agentsh}",
                "holds no rules",
            ),
            ("network: {allow: a.example}", "egressd policy already"),
            ("[extend]\nuseDefault = true", "gitleaks: file"),
            ("# hosts\n.a.example\nb.example\n", "{file: file}"),
            (
                "network_rules:\n  - domains:\n      - *.a.example\n",
                "put quotes around",
            ),
            ("version: v1\nservices:\n\t- name: a\n", "no tab"),
            (
                "{\"network\": {\"allowedDomains\": [\"https://a.example\"]}}",
                "file:1:",
            ),
            ("colour: blue", "--from"),
        ] {
            world.write("file", content);
            let import = world.egressd(["policy", "import", "file"]).run();
            assert_eq!(import.exits(2).says(hint).stdout, "");
        }
    });
}

#[test]
fn the_sandbox_enforces_a_foreign_files_paths() {
    const TRY: &str = "cat ~/notes/a; echo >> locked.txt && echo wrote-locked; echo >> free.txt && echo wrote-free";
    kit::sealed(|world| {
        copy_fixtures(world, "import");
        world.write("~/notes/a", "read-notes\n");
        world.write("locked.txt", "");
        assert_eq!(
            world.sandboxed([], TRY).ok(),
            "read-notes\nwrote-locked\nwrote-free"
        );
        for file in ["srt-settings.json", "agentsh.yaml", "agentvault.yaml"] {
            assert_eq!(
                world.sandboxed(["--policy", file], TRY).ok(),
                "wrote-free",
                "{file}"
            );
        }
    });
}

#[test]
fn the_files_that_srt_always_protects_stay_protected_further_down() {
    kit::sealed(|world| {
        copy_fixtures(world, "import");
        world.write("app/web/.claude/commands/a", "");
        let change = "echo >> app/web/.claude/commands/a";
        world.sandboxed([], change).ok();
        world
            .sandboxed(["--policy", "srt-settings.json"], change)
            .run()
            .fails_with("Read-only");
    });
}

#[test]
fn a_gitleaks_rule_masks_its_secret_and_heeds_its_allowlist() {
    kit::sealed(|world| {
        copy_fixtures(world, "policies");
        let (secret, sample, dull) = (
            kit::random_text(24),
            format!("sample{}", kit::random_text(18)),
            "ab".repeat(12),
        );
        let input = format!("deploy-key = {secret}\ndeploy-key = {sample}\ndeploy-key = {dull}");
        let output = world
            .egressd(["redact", "--policy", "company.yaml"])
            .stdin(input.clone())
            .ok();
        assert_eq!(
            output,
            input.replace(&secret, "[REDACTED:gitleaks.deploy-key]")
        );
    });
}

#[test]
fn a_smokescreen_acl_keeps_clients_that_trust_no_ca_working_and_says_so() {
    kit::sealed(|world| {
        let _origin = world.https("example.com");
        let acl =
            "version: v1\nservices: []\ndefault: {action: enforce, allowed_domains: [example.com]}";
        world.write("acl.yaml", acl);
        let imported = world.egressd(["policy", "import", "acl.yaml"]).run();
        imported.exits(0).says("HTTPS is not scanned");
        world.write("imported.yaml", &imported.stdout);
        world.write("extending.yaml", "extends: acl.yaml");
        world.write("scanning.yaml", "network: {inspect: auto}");
        world.write("both.yaml", "extends: [scanning.yaml, acl.yaml]");
        let fetch = |policy| {
            let gateway = world.serve(["--policy", policy]);
            let fetched = gateway.curl(["https://example.com/"]).run();
            (
                fetched.code,
                gateway.stop().stderr.contains("HTTPS is not scanned"),
            )
        };
        assert_eq!(["acl.yaml", "extending.yaml"].map(fetch), [(0, true); 2]);
        assert_eq!(fetch("imported.yaml").0, 0);
        // curl's code for a certificate that it does not trust.
        assert_eq!(fetch("both.yaml"), (60, false));
    });
}
