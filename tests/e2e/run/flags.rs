//! The flags for paths and variables.

use super::token;
use crate::kit;

#[test]
fn each_path_flag_does_what_its_key_does_from_the_current_folder() {
    kit::sealed(|world| {
        world.sh("git init -q").ok();
        world.write("a,b/kept", "old");
        world.write("~/.kube/config", "cluster");
        for (flag, path, script, works_without) in [
            ("--write", "../../out/", "echo x > ~/out/file", false),
            (
                "--expose",
                "~/.kube",
                "grep -q cluster ~/.kube/config",
                false,
            ),
            ("--hide", "kept", "test -s kept", true),
            ("--read-only", "k*", "echo new > kept", true),
        ] {
            let works = |flags: &[&str]| {
                let script = format!("({script}) 2>/dev/null && echo yes || echo no");
                world
                    .sandboxed(flags.iter().copied(), &script)
                    .cwd(world.path("a,b"))
                    .ok()
                    == "yes"
            };
            assert_eq!(works(&[]), works_without, "{flag}");
            assert_eq!(works(&[flag, path]), !works_without, "{flag}");
        }
        assert_eq!(world.read("~/out/file"), "x\n");
        world
            .sandboxed(["--write", "~/typo"], "true")
            .run()
            .says("names nothing");
        world
            .sandboxed(["--hide", ""], "true")
            .run()
            .exits(125)
            .says("--hide");
    });
}

#[test]
fn env_passes_or_sets_a_variable_and_shows_no_secret() {
    kit::sealed(|world| {
        let secret = kit::random_text(24);
        let script = format!("test \"$MY_TOKEN\" = {secret} && echo \"$MODE\"");
        let run = |flags: &[&str]| {
            world
                .sandboxed(flags.iter().copied(), &script)
                .env("MY_TOKEN", &secret)
                .run()
        };
        run(&[]).exits(1);
        assert_eq!(
            run(&["--env", "MY_TOKEN", "--env", "MODE=a=b, c"]).ok(),
            "a=b, c"
        );
        let bad = run(&["--env", &format!("MY TOKEN={secret}")]);
        assert!(
            !bad.exits(125)
                .says("variable's name")
                .stderr
                .contains(&secret)
        );
        let policy = world.policy("env: {deny: [MY_*]}");
        run(&["--policy", &policy, "--env", "MY_TOKEN"])
            .exits(125)
            .says("env.deny");
        let given = world.sandboxed(
            ["--env", &format!("DB_PASSWORD={secret}")],
            "echo $DB_PASSWORD",
        );
        assert!(!given.ok().contains(&secret));
    });
}

#[test]
fn a_git_setting_with_a_token_is_withheld_whole() {
    kit::sealed(|world| {
        let token = token();
        for (key, value) in [
            (
                "http.extraheader".to_owned(),
                format!("Authorization: token {token}"),
            ),
            (
                format!("url.https://{token}@example.com/.insteadOf"),
                "https://example.com/".to_owned(),
            ),
        ] {
            let list = world
                .sandboxed(["--output", "off"], "git config --list")
                .env("GIT_CONFIG_COUNT", "2");
            let list = list
                .env("GIT_CONFIG_KEY_0", key)
                .env("GIT_CONFIG_VALUE_0", value);
            let list = list
                .env("GIT_CONFIG_KEY_1", "user.name")
                .env("GIT_CONFIG_VALUE_1", "Kept")
                .ok();
            assert!(
                list.contains("user.name=Kept") && !list.contains(&token),
                "{list}"
            );
        }
    });
}
