//! Values that could be taken for something else: units, rule ids and hidden brackets.

use crate::kit::{self, World};

#[track_caller]
fn loads(world: &World, yaml: &str) {
    world.egressd(["policy", "check", &world.policy(yaml)]).ok();
}

#[track_caller]
fn is_refused(world: &World, yaml: &str, why: &str) {
    let check = world.egressd(["policy", "check", &world.policy(yaml)]);
    check.run().exits(2).says(why);
}

#[test]
fn a_policy_refuses_a_unit_with_two_readings() {
    kit::sealed(|world| {
        for template in [
            "audit: {max_age: VALUE}",
            "filesystem: {trash: {max_age: VALUE}}",
            "limits: {timeout: VALUE}",
            "approvals: {timeout: VALUE}",
            "clients: {default: {quotas: {upload: 1GiB/VALUE}}}",
        ] {
            let with = |value| template.replace("VALUE", value);
            loads(world, &with("6m"));
            for months in ["6M", "6 M", "6 months"] {
                is_refused(world, &with(months), "`m` for minutes or `d` for days");
            }
            is_refused(world, &with("1.000h"), "thousands separator");
        }
        for template in [
            "audit: {max_size: VALUE}",
            "filesystem: {trash: {max_size: VALUE}}",
        ] {
            let with = |value| template.replace("VALUE", value);
            loads(world, &with("500MB"));
            is_refused(world, &with("500"), "500MiB");
            is_refused(world, &with("1.000MB"), "thousands separator");
        }
    });
}

#[test]
fn a_flag_refuses_an_age_with_two_readings() {
    kit::sealed(|world| {
        let purge = |age| world.egressd(["trash", "purge", "--older-than", age]).run();
        purge("1000h").exits(0);
        purge("1,000h").exits(2).says("thousands separator");
        purge("6M").exits(2).says("`m` for minutes or `d` for days");
        let log = world.egressd(["audit", "log", "--since", "6M"]).run();
        log.exits(2).says("`m` for minutes or `d` for days");
    });
}

#[test]
fn no_kind_of_rule_can_take_a_built_in_id() {
    kit::sealed(|world| {
        for template in [
            "network: {deny: {host: a.example, id: 'NAME'}}",
            "commands: {deny: {name: curl, id: 'NAME'}}",
            "mcp: {deny: {name: delete, id: 'NAME'}}",
            "filesystem: {watch: {deny: {paths: a, id: 'NAME'}}}",
            "dlp: {rules: {regex: 'acme_[a-z]{8}', keywords: acme_, id: 'NAME'}}",
        ] {
            loads(world, &template.replace("NAME", "default-trash"));
            for id in ["trash", "default", "guard:private", "proxy:mine"] {
                is_refused(world, &template.replace("NAME", id), "reserved");
            }
        }
    });
}

#[test]
fn an_imported_rule_never_gets_a_built_in_id() {
    kit::sealed(|world| {
        let rule = "{name: default, commands: [curl], decision: deny}";
        let rest = "{name: rest, commands: ['*'], decision: allow}";
        world.write(
            "agentsh.yaml",
            format!("version: 1\nname: a\ncommand_rules: [{rule}, {rest}]"),
        );
        let explain = [
            "--policy",
            "agentsh.yaml",
            "policy",
            "explain",
            "--json",
            "--exec",
            "curl",
        ];
        let output = world.egressd(explain).run();
        let expected = r#""rule":"imported-default""#;
        assert!(output.stdout.contains(expected), "{output:?}");
    });
}

#[test]
fn the_depth_limit_holds_whatever_hides_a_closing_bracket() {
    kit::sealed(|world| {
        for level in [
            "[\"]\",",
            "[']',",
            "[ #]\n",
            "[!<]> a,",
            "[a'b, \"\\\"]\",",
            "{\"}\":",
        ] {
            is_refused(world, &level.repeat(2000), "nested more than 256 deep");
        }
        let rule = "  - {name: it's, args: '\\[', reason: \"a ] or a [\"} # [\n";
        loads(world, &format!("commands:\n  deny:\n{}", rule.repeat(100)));
    });
}
