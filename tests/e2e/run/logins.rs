//! The tokens that agents and developers' tools keep in the home folder.

use crate::kit::{self, Cmd, Host, World};

/// A preset, its agent's login, the variable that moves that, and the login's path from there.
const AGENTS: [(&str, &str, &str, &str); 6] = [
    (
        "claude-code",
        ".claude/.credentials.json",
        "CLAUDE_CONFIG_DIR",
        ".credentials.json",
    ),
    ("codex", ".codex/auth.json", "CODEX_HOME", "auth.json"),
    (
        "gemini-cli",
        ".gemini/oauth_creds.json",
        "GEMINI_CLI_HOME",
        ".gemini/oauth_creds.json",
    ),
    (
        "opencode",
        ".local/share/opencode/auth.json",
        "XDG_DATA_HOME",
        "opencode/auth.json",
    ),
    (
        "copilot",
        ".copilot/config.json",
        "COPILOT_HOME",
        "config.json",
    ),
    (
        "aider",
        ".aider/oauth-keys.env",
        "HOME",
        ".aider/oauth-keys.env",
    ),
];
const SEARCH: &str = "grep -rhs ^login-of ~ /srv/moved | sort | xargs";

/// The script with namespaces, and on the Landlock backend.
fn on_both_backends(world: &World, flags: &[&str], script: &str) -> [Cmd; 2] {
    [
        world.sandboxed(flags.iter().copied(), script),
        world.sandboxed_on(Host::Docker, flags.iter().copied(), script),
    ]
}

#[test]
fn stored_logins_are_hidden_without_a_preset() {
    kit::sealed(|world| {
        let others = [
            ".claude.json",
            ".gemini/mcp-oauth-tokens.json",
            ".qwen/oauth_creds.json",
            ".config/github-copilot/apps.json",
            ".config/goose/secrets.yaml",
            ".config/netlify/config.json",
            ".config/composer/auth.json",
            ".local/share/com.vercel.cli/auth.json",
        ];
        for path in AGENTS.map(|agent| agent.1).iter().chain(&others) {
            world.write(format!("~/{path}"), "login-of-someone\n");
        }
        world.write("~/.claude/CLAUDE.md", "notes");
        let script = format!("{SEARCH} | wc -w; cat ~/.claude/CLAUDE.md");
        assert_eq!(world.sh(&script).ok(), "14\nnotes");
        for run in on_both_backends(world, &[], &script) {
            assert_eq!(run.ok(), "0\nnotes");
        }
        assert_eq!(world.sandboxed([], "cat ~/.claude.json").ok(), "{}");
        let standalone = world.cmd("sandbox-launch").args(["sh", "-c", &script]);
        assert_eq!(standalone.ok(), "0\nnotes");
        let exposed = super::under(world, "filesystem: {expose: [~/.codex/auth.json]}", &script);
        assert_eq!(exposed.ok(), "1\nnotes");
        let whole_home = super::under(world, "filesystem: {write: ['~']}", &script);
        assert_eq!(whole_home.ok(), "0\nnotes");
    });
}

#[test]
fn stored_logins_are_hidden_where_a_variable_has_moved_them() {
    kit::sealed(|world| {
        let tools = [
            ("", "", "GH_CONFIG_DIR", "hosts.yml"),
            ("", "", "HF_HOME", "token"),
        ];
        for (preset, _, variable, path) in AGENTS.into_iter().chain(tools) {
            if variable == "HOME" {
                continue;
            }
            let file = world.write(format!("/srv/moved/{path}"), "login-of-someone\n");
            assert_eq!(world.sandboxed([], SEARCH).ok(), "login-of-someone");
            for run in on_both_backends(world, &[], SEARCH) {
                assert_eq!(run.env(variable, "/srv/moved").ok(), "", "{variable}");
            }
            if !preset.is_empty() {
                let own = world.sandboxed(["--use", preset], SEARCH);
                assert_eq!(own.env(variable, "/srv/moved").ok(), "login-of-someone");
            }
            std::fs::remove_file(file).unwrap();
        }
    });
}

#[test]
fn stored_logins_are_each_their_own_agents_to_create_read_and_refresh() {
    kit::sealed(|world| {
        for (preset, path, ..) in AGENTS {
            world.write(format!("~/{path}"), format!("login-of-{preset}\n"));
        }
        for (preset, path, ..) in AGENTS {
            let script = format!(
                "cd; echo login-of-nobody > {path} && cat {path} && \
                 echo login-of-{preset} > {path}.new && mv {path}.new {path} && {SEARCH}"
            );
            for run in on_both_backends(world, &["--use", preset], &script) {
                std::fs::remove_file(world.home.join(path)).unwrap();
                assert_eq!(run.ok(), format!("login-of-nobody\nlogin-of-{preset}"));
            }
            for run in on_both_backends(world, &["--use", preset], SEARCH) {
                assert_eq!(run.ok(), format!("login-of-{preset}"));
            }
        }
    });
}
