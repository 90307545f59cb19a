//! `policy trust` and `policy init`.

use super::says_allow;
use crate::kit;

#[test]
fn a_project_policy_counts_only_while_it_and_all_it_includes_are_as_trusted() {
    kit::sealed(|world| {
        let files = [
            ("egressd.yaml", "extends: base.yaml\n"),
            (
                "base.yaml",
                "network: {allow: {file: hosts.txt}, extra_ca: ca.pem}\ndlp: {gitleaks: leaks.toml}\n",
            ),
            ("hosts.txt", "a.example\n"),
            ("leaks.toml", "extend.path = 'more.toml'\n"),
            ("more.toml", "title = 'more'\n"),
            ("ca.pem", "\n"),
        ];
        for (name, content) in files {
            world.write(name, content);
        }
        let explain = || world.egressd(["policy", "explain", "a.example"]).run();
        explain().exits(2).says("egressd policy trust");
        assert!(says_allow(
            world.egressd(["--policy", "egressd.yaml"]),
            "a.example"
        ));

        world
            .egressd(["policy", "trust"])
            .run()
            .exits(0)
            .says("more.toml");
        for (name, content) in files {
            explain().exits(0);
            world.write(name, format!("{content}# changed\n"));
            explain().exits(2).says("changed since it was trusted");
            world.write(name, content);
        }
        world.egressd(["policy", "check", "--use", "github"]).ok();

        world.sh("cp -r . ../copy").ok();
        world
            .egressd(["policy", "check"])
            .cwd(world.path("~/copy"))
            .run()
            .exits(2)
            .says("not trusted yet");
    });
}

#[test]
fn init_picks_presets_and_takes_no_host_from_the_project() {
    kit::sealed(|world| {
        world.write("~/.npmrc", "registry=https://mirror.example/");
        world.write(".npmrc", "registry=https://planted.example/");
        world.write("package.json", "{}");
        world.sh("git init -q && git remote add origin git@github.com:acme/shop.git && git remote add other https://planted.example/x").ok();

        world
            .egressd(["policy", "init"])
            .env("OPENAI_API_KEY", "set")
            .run()
            .exits(0)
            .says("npm, github");
        world.egressd(["policy", "check", "--strict"]).ok();
        for (target, allowed) in [
            ("mirror.example", true),
            ("github.com:22", true),
            ("api.openai.com", true),
            ("planted.example", false),
        ] {
            assert_eq!(says_allow(world.egressd([]), target), allowed, "{target}");
        }
    });
}

#[test]
fn init_neither_replaces_nor_trusts_a_policy_that_is_there() {
    kit::sealed(|world| {
        world.write("egressd.yaml", "network: {default: allow}");
        world
            .egressd(["policy", "init"])
            .run()
            .exits(2)
            .says("exists");
        assert_eq!(world.read("egressd.yaml"), "network: {default: allow}");
        world
            .egressd(["policy", "check"])
            .run()
            .exits(2)
            .says("not trusted");

        let fresh = world.policy(&world.egressd(["policy", "init", "--print"]).ok());
        world.egressd(["policy", "check", "--strict", &fresh]).ok();
    });
}
