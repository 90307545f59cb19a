//! Slips whose error has to name the cause.

use crate::kit;

#[test]
fn a_preset_is_suggested_by_its_start_or_by_its_tool() {
    kit::sealed(|world| {
        for (typed, meant) in [
            ("claude", "claude-code"),
            ("golang", "go"),
            ("mvn", "maven"),
            ("githb", "github"),
        ] {
            let run = world.sandboxed(["--use", typed], "true").run();
            run.exits(125).says(&format!("did you mean `{meant}`?"));
        }
        world.sandboxed(["--use", "go"], "true").ok();
    });
}

#[test]
fn what_came_along_from_a_page_is_named() {
    kit::sealed(|world| {
        let check = |text| {
            world
                .egressd(["policy", "check", &world.policy(text)])
                .run()
        };
        for (text, cause, line) in [
            (
                "network:\u{a0}\n  allow: [a.example]\n",
                "no-break space",
                1,
            ),
            ("network:\n  default:\u{a0}ask\n", "no-break space", 2),
            (
                "network:\n\u{a0}\u{a0}allow: [a.example]\n",
                "no-break space",
                2,
            ),
            (
                "filesystem:\n  hide:\n    -\u{a0}secrets\n",
                "no-break space",
                3,
            ),
            ("```yaml\nuse: [github]\n```\n", "Markdown fence", 1),
            ("use: [github]\n```\n", "Markdown fence", 2),
            ("  ```\n  use: [github]\n  ```\n", "Markdown fence", 1),
        ] {
            check(text)
                .exits(2)
                .says(cause)
                .says(&format!("policy.yaml:{line}:"))
                .says("1 mistake");
        }
        check("# note:\u{a0}fine\nenv:\n  set:\n    A: \"b:\u{a0}c\"\n    B: |\n      ```\n")
            .exits(0);
    });
}
