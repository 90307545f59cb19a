//! Presets, and how those of package managers find their hosts.

use super::says_allow;
use crate::kit::{self, Cmd, World};

fn using(world: &World, preset: &str) -> Cmd {
    world.egressd(["--policy", &world.policy(&format!("use: {preset}"))])
}

fn on_path(world: &World, preset: &str, path: &str) -> Cmd {
    let (binary, policy) = (
        world.sh("command -v egressd").ok(),
        world.policy(&format!("use: {preset}")),
    );
    world
        .cmd("env")
        .args([&format!("PATH={path}"), &binary, "--policy", &policy])
}

/// A stand-in for npm that names `host` as its default, and counts its runs in ~/runs.
fn plant_npm(world: &World, folder: &str, host: &str) -> String {
    let script =
        format!("#!/bin/sh\necho \"$PWD ${{NPM_TOKEN:-bare}}\" >> ~/runs\necho https://{host}/\n");
    world.write_with_mode(format!("{folder}/npm"), script, 0o755);
    world.path(folder).display().to_string()
}

#[test]
fn each_package_manager_gets_the_mirrors_of_its_own_configuration() {
    kit::sealed(|world| {
        world.write("~/.npmrc", "; registry=https://old.example\r\nregistry = \"https://npm.example/\"\r\n@acme:registry=http://${TEAM}.example:4873/\r\n");
        world.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://me:word@pip.example/simple\nextra_index_url =\n  https://one.example\n  https://two.example\n");
        world.write("~/.cargo/config.toml", "[source.crates-io]\nreplace-with = 'corp'\n[source.corp]\nregistry = 'sparse+https://cargo.example/'\n");
        world.write(
            "~/.cargo/registry/index/cargo.example-0123/config.json",
            r#"{"dl": "https://dl.example/{crate}", "api": "https://api.example"}"#,
        );
        for (preset, allowed, others) in [
            (
                "npm",
                &["npm.example", "acme.example:4873"][..],
                ["old.example", "npm.example:80"],
            ),
            (
                "pip",
                &["pip.example", "one.example", "two.example"],
                ["npm.example", "pip.example:22"],
            ),
            (
                "cargo",
                &["cargo.example", "dl.example"],
                ["api.example", "pip.example"],
            ),
        ] {
            let allows = |target: &&str| {
                says_allow(
                    using(world, preset)
                        .env("TEAM", "acme")
                        .env_remove("CARGO_HOME"),
                    target,
                )
            };
            assert!(
                allowed.iter().all(allows) && !others.iter().any(allows),
                "{preset}"
            );
        }
        assert!(says_allow(
            using(world, "pip").env("PIP_INDEX_URL", "https://set.example"),
            "set.example"
        ));

        world.sh("rm -r ~/.cargo/registry").ok();
        using(world, "cargo")
            .env_remove("CARGO_HOME")
            .args(["policy", "check"])
            .run()
            .exits(0)
            .says("keeps its downloads")
            .says("--allow");
    });
}

#[test]
fn nothing_in_the_workspace_names_a_registry() {
    kit::sealed(|world| {
        let with_config = |path| {
            using(world, "npm").env(
                "NPM_CONFIG_USERCONFIG",
                world.write(path, "registry=https://planted.example"),
            )
        };
        assert!(says_allow(with_config("~/elsewhere"), "planted.example"));
        assert!(!says_allow(with_config(".npmrc"), "planted.example"));
        world.sh("ln -s project/.npmrc ~/.npmrc").ok();
        assert!(!says_allow(using(world, "npm"), "planted.example"));

        world.sh("ln -sf ../elsewhere .npmrc").ok();
        assert!(!says_allow(using(world, "npm"), "planted.example"));

        let first_on_path =
            |folder: String| on_path(world, "npm", &format!("{folder}:/usr/bin:/bin"));
        assert!(!says_allow(
            first_on_path(plant_npm(world, "node_modules/.bin", "planted.example")),
            "planted.example"
        ));
        assert!(!world.path("~/runs").exists());
        assert!(says_allow(
            first_on_path(plant_npm(world, "~/bin", "planted.example")),
            "planted.example"
        ));
    });
}

#[test]
fn a_tool_is_asked_once_away_from_the_workspace_and_without_secrets() {
    kit::sealed(|world| {
        let with_path = |path: &str| on_path(world, "npm", path).env("NPM_TOKEN", "secret");
        with_path("/nonexistent")
            .args(["policy", "check"])
            .run()
            .exits(0)
            .says("allows no host")
            .says("--allow HOST");

        let folder = plant_npm(world, "~/bin", "default.example");
        assert!(says_allow(with_path(&folder), "default.example"));
        assert!(says_allow(with_path(&folder), "default.example"));
        assert_eq!(world.read("~/runs"), "/ bare\n");

        plant_npm(world, "~/bin", "upgraded.example");
        assert!(says_allow(with_path(&folder), "upgraded.example"));
    });
}

#[test]
fn the_real_tools_tell_their_defaults_without_the_network() {
    kit::sealed(|world| {
        let toolchain = std::path::Path::new(env!("CARGO"))
            .ancestors()
            .nth(2)
            .unwrap();
        let path = format!(
            "{}/bin:/usr/local/bin:/usr/bin:/bin",
            world.share(toolchain, "rust").display()
        );
        for (preset, hosts) in [("npm", 1), ("pip", 2), ("cargo", 1)] {
            if world
                .sh(&format!("PATH={path}; command -v {preset}"))
                .run()
                .stdout
                .is_empty()
            {
                return kit::skip(&format!("{preset} is not installed"));
            }
            let check = on_path(world, preset, &path).args(["policy", "check", "--json"]);
            let check = check
                .env("PIP_CONFIG_FILE", "/dev/null")
                .env("NPM_CONFIG_GLOBALCONFIG", "/dev/null");
            assert_eq!(check.run().json_lines()[0]["allow"], hosts, "{preset}");
        }
        assert_eq!(world.dns.queries(), [""; 0]);
    });
}

#[test]
fn a_gateway_takes_a_presets_hosts_and_leaves_the_rest() {
    kit::sealed(|world| {
        let origin = world.https("api.anthropic.com");
        let serve = world.egressd(["serve", "--use", "claude-code,worktrees"]);
        let gateway = world.serve_with(serve.env("ANTHROPIC_API_KEY", kit::random_text(40)));
        world.trust_gateway();
        gateway.curl(["https://api.anthropic.com/"]).ok();
        assert_eq!(origin.requests().len(), 1);
        gateway.stop().says("worktrees is about the sandbox");
        assert!(!world.path("~/.claude").exists());
    });
}

#[test]
fn an_agent_keeps_its_login_but_cannot_plant_a_hook() {
    kit::sealed(|world| {
        let log_in = "echo token > ~/.claude/.credentials.json";
        world.sandboxed([], log_in).run().fails_with(".claude");
        world.sandboxed(["--use", "claude-code"], log_in).ok();
        assert_eq!(world.read("~/.claude/.credentials.json"), "token\n");

        world.write("~/.claude/settings.json", "{}");
        let plant = world.sandboxed(
            ["--use", "claude-code"],
            "echo hook > ~/.claude/settings.json",
        );
        plant.run().says("held ").ok();
        assert_eq!(world.read("~/.claude/settings.json"), "{}");
    });
}

#[test]
fn what_claude_code_obeys_in_its_folder_is_held_and_its_counters_are_not() {
    kit::sealed(|world| {
        let files = "CLAUDE.md agents/a commands/a skills/a/b plugins/cache/a plugins/synced/a \
                     plugins/installed_plugins.json plugins/store/a";
        let plant = format!(
            "cd ~/.claude; for file in {files}; do mkdir -p $(dirname $file); echo x > $file; done"
        );
        let found = || world.sh("cd ~/.claude; find . -type f -size +0").ok();
        world.sandboxed(["--use", "claude-code"], &plant).ok();
        assert_eq!(found(), "./plugins/store/a");
        world.sandboxed(["--write", "~/.claude"], &plant).ok();
        assert!(found().contains("plugins/cache/a"));
    });
}

#[test]
fn a_sandbox_starts_with_every_preset_at_once() {
    kit::sealed(|world| {
        let presets = world
            .egressd(["policy", "presets", "--json"])
            .run()
            .json_lines();
        let names: Vec<_> = presets
            .iter()
            .filter_map(|preset| preset["name"].as_str())
            .collect();
        world.write(".env", "GREETING=hello");
        let script = "cat .env; mkdir ../.worktrees/branch && echo made";
        assert_eq!(
            world.sandboxed(["--use", &names.join(",")], script).ok(),
            "made"
        );
        assert!(world.path("~/.worktrees/branch").is_dir());
    });
}
