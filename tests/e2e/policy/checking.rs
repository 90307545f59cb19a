//! `policy check`, `explain` and `schema`.

use serde_json::{Value, json};

use super::copy_fixtures;
use crate::kit;

#[test]
fn the_example_policies_pass_their_own_tests_without_a_warning() {
    kit::sealed(|world| {
        let files = copy_fixtures(world, "policies");
        let policies: Vec<_> = files
            .iter()
            .filter(|file| file.ends_with(".yaml"))
            .collect();
        assert!(policies.len() >= 3);
        for file in policies {
            assert!(
                world
                    .egressd(["policy", "check", "--strict", file])
                    .ok()
                    .contains("tests pass")
            );
        }
    });
}

#[test]
fn mistakes_warnings_and_failed_tests_each_have_their_exit_status() {
    kit::sealed(|world| {
        let check = |yaml, flags: &[&str]| {
            world
                .egressd(["policy", "check", &world.policy(yaml)])
                .args(flags)
                .run()
        };
        check("network:\n  alow: [a.example]", &[])
            .exits(2)
            .says("policy.yaml:2:3")
            .says("`allow`");
        let wide = "network:\n  allow:\n    - '*.com'";
        check(wide, &[])
            .exits(0)
            .says("warning: this is very wide")
            .says("policy.yaml:3");
        check(wide, &["--strict"]).exits(1);
        let failing = "network: {allow: a.example}\ntests:\n- {target: a.example, expect: allow}\n- {target: a.example:22, expect: allow}";
        check(failing, &[])
            .exits(1)
            .says("policy.yaml:4: test failed: a.example:22: expected allow, got deny");
        check(failing, &["--allow", "a.example:22"]).exits(0);
        check("tests: {target: a.example, expect: deny, rule: other}", &[]).exits(1);
        check("tests: {target: 'a b', expect: deny}", &[])
            .exits(2)
            .says("policy.yaml:1");

        let lines = check(wide, &["--json"]).json_lines();
        assert_eq!(
            (&lines[0]["level"], &lines[0]["line"]),
            (&json!("warning"), &json!(3))
        );
        assert_eq!(
            (&lines[1]["ok"], &lines[1]["warnings"]),
            (&json!(true), &json!(1))
        );
    });
}

#[test]
fn explain_gives_the_canonical_target_and_asks_no_name_server() {
    kit::sealed(|world| {
        let origin = world.https("api.example.com");
        let explain = |target| {
            world
                .egressd([
                    "policy",
                    "explain",
                    "--json",
                    "--allow",
                    "*.example.com",
                    target,
                ])
                .run()
        };
        let allowed = &explain("HTTPS://API.Example.com./a").json_lines()[0];
        assert_eq!(
            [
                &allowed["verdict"],
                &allowed["rule"],
                &allowed["host"],
                &allowed["port"]
            ],
            [
                &json!("allow"),
                &json!("allow:*.example.com"),
                &json!("api.example.com"),
                &json!(443)
            ]
        );
        explain("api.example.com:22").exits(1);
        assert_eq!((world.dns.queries().len(), origin.connections()), (0, 0));

        world
            .cmd("curl")
            .args(["-sS", "https://api.example.com/"])
            .ok();
        assert!(world.dns.queries_for("api.example.com") > 0);
    });
}

#[test]
fn the_schema_takes_the_examples_and_refuses_what_the_parser_refuses() {
    const VALIDATE: &str = "import json, sys, jsonschema, yaml
schema = json.load(open('schema.json'))
jsonschema.Draft7Validator.check_schema(schema)
print(json.dumps([jsonschema.Draft7Validator(schema).is_valid(yaml.safe_load(open(f))) for f in sys.argv[1:]]))";
    kit::sealed(|world| {
        if world
            .sh("python3 -c 'import jsonschema, yaml' && echo found")
            .run()
            .stdout
            .is_empty()
        {
            return kit::skip("python3-jsonschema and python3-yaml are not installed");
        }
        let mut files = copy_fixtures(world, "policies");
        files.retain(|file| file.ends_with(".yaml"));
        world.write("schema.json", world.egressd(["policy", "schema"]).ok());
        let cases = [
            "network:\ndlp: {output: off}\nuse: github",
            "network: {hosts: {db.internal: [10.1.2.3]}, deny: {host: a.example, methods: PUT}}",
            "network: {alow: []}",
            "network: {mode: quiet}",
            "network: {allow: [{methods: GET}]}",
            "use: [nonesuch]",
            "filesystem: {write: {a: b}}",
        ];
        for (number, yaml) in cases.iter().enumerate() {
            files.push(
                world
                    .write(format!("{number}.yaml"), yaml)
                    .display()
                    .to_string(),
            );
        }
        let by_parser: Vec<_> = files
            .iter()
            .map(|file| {
                !world
                    .egressd(["policy", "check", file])
                    .run()
                    .stdout
                    .is_empty()
            })
            .collect();
        let by_schema = world
            .cmd("python3")
            .args(["-c", VALIDATE])
            .args(&files)
            .ok();
        assert_eq!(
            serde_json::from_str::<Value>(&by_schema).unwrap(),
            json!(by_parser)
        );
        assert_eq!(by_parser.iter().filter(|&&loads| !loads).count(), 5);
    });
}

#[test]
fn explain_says_what_the_sandbox_then_does_with_a_path() {
    kit::sealed(|world| {
        for file in ["~/.ssh/key", "~/notes", "source"] {
            world.write(file, "planted");
        }
        let cases = [
            ("--read", "~/.ssh/key", false),
            ("--read", "~/notes", true),
            ("--write", "~/notes", false),
            ("--write", "source", true),
        ];
        for (flag, path, is_allowed) in cases {
            let action = if flag == "--read" { "cat" } else { "touch" };
            let explained = world.egressd(["policy", "explain", flag, path]).run();
            explained.exits(if is_allowed { 0 } else { 1 });
            let done = world.sandboxed([], &format!("{action} {path}")).run();
            assert_eq!(done.code == 0, is_allowed, "{flag} {path}");
        }
    });
}
