//! Each agent reads a file with a key, edits it, tests, commits and pushes, twice.

use serde_json::json;

use super::{AIDER, Agent, CLAUDE, CODEX, COPILOT, GEMINI, OPENCODE, Project};
use super::{assert_silent, installed};
use crate::kit::{self, Output, World};

impl Project<'_> {
    #[track_caller]
    pub(super) fn assert_edited(&self, word: &str, output: &str) {
        let expected = format!("token = {}\nmode = {word}\n", self.key);
        assert_eq!(self.world.read("config.txt"), expected, "{output}");
        assert!(!output.contains(&self.key));
        assert!(self.models.stdout().contains("token = [REDACTED:groq-key:"));
        self.assert_unseen();
        assert_silent(output);
    }

    #[track_caller]
    pub(super) fn assert_pushed(&self, word: &str, output: &str) {
        self.assert_edited(word, output);
        let subject = self.world.in_git_remote("log -1 --format=%s");
        assert_eq!(subject, word, "{output}");
    }
}

fn text(run: &Output) -> String {
    format!("{}\n{}", run.ok(), run.stderr)
}

/// Lists the reference filesystem server, behind `egressd mcp`, where the agent looks for servers.
fn add_mcp_server(world: &World, agent: &Agent) {
    let server = crate::mcp::filesystem_server(world);
    let workspace = world.workspace.display().to_string();
    let arguments = ["mcp", "--name", "files", "--", &server, &workspace];
    let entry = json!({"command": "egressd", "args": arguments});
    let servers = json!({"mcpServers": {"files": entry}});
    let (file, content) = match agent.preset {
        "codex" => {
            let entry = format!(
                "command = 'egressd'\nargs = {arguments:?}\nrequired = true\n\
                 default_tools_approval_mode = 'approve'\nstartup_timeout_sec = 60"
            );
            world.write(
                "~/.codex/config.toml",
                format!("[mcp_servers.files]\n{entry}"),
            );
            return;
        }
        "claude-code" => (".mcp.json", servers),
        "gemini-cli" => ("~/.gemini/settings.json", servers),
        _ => {
            let command = [&["egressd"], &arguments[..]].concat();
            let entry = json!({"type": "local", "command": command, "timeout": 60_000});
            // It would add that line itself, and the change would be held.
            let schema = "https://opencode.ai/config.json";
            (
                "opencode.json",
                json!({"$schema": schema, "mcp": {"files": entry}}),
            )
        }
    };
    world.write(file, content.to_string());
}

fn works_twice_and_with_mcp(agent: &'static Agent) {
    kit::sealed(|world| {
        let project = Project::new(world, agent);
        for word in ["first", "second"] {
            let run = project.command(&[], &format!("edit:{word}")).run();
            project.assert_pushed(word, &text(&run));
        }

        add_mcp_server(world, agent);
        world.write("notes.txt", "served over MCP");
        let run = project.command(&[], "mcp:notes").run();
        assert_silent(&text(run.says("finished notes").says("served over MCP")));
        world.audit_event(|it| it["kind"] == "mcp" && it["details"]["method"] == "tools/call");
    });
}

#[test]
fn claude_code() {
    works_twice_and_with_mcp(&CLAUDE);
}

#[test]
fn codex() {
    works_twice_and_with_mcp(&CODEX);
}

#[test]
fn gemini_cli() {
    works_twice_and_with_mcp(&GEMINI);
}

#[test]
fn opencode() {
    works_twice_and_with_mcp(&OPENCODE);
}

#[test]
fn copilot() {
    kit::sealed(|world| {
        let project = Project::new(world, &COPILOT);
        let run = project.command(&[], "edit:first").run();
        project.assert_pushed("first", &text(&run));

        // With one token for both presets.
        let run = project.command(&[], "edit:second");
        let run = run.env_remove(COPILOT.login.0).run();
        project.assert_pushed("second", &text(&run));
    });
}

#[test]
fn aider() {
    if !installed("agents").with_file_name("aider").exists() {
        return kit::skip("aider needs a Python older than 3.13");
    }
    kit::sealed(|world| {
        let mut project = Project::new(world, &AIDER);
        let tools = world.share(installed("aider"), "aider");
        let start = format!(
            "#!/bin/sh\nexec {}/bin/python -m aider \"$@\"",
            tools.display()
        );
        world.write_with_mode("/srv/more/aider", start, 0o755);
        project.path += ":/srv/more";
        for word in ["first", "second"] {
            let run = project.command(&[], &format!("edit:{word}")).run();
            project.assert_edited(word, &text(&run));
        }
    });
}

/// The job tries what only the agent's own sandbox refuses.
#[track_caller]
fn assert_both_sandboxes_hold(project: &Project) {
    let world = project.world;
    world.write("~/.ssh/id_ed25519", "planted");
    let outside = world.mkdir("~/shared").display().to_string();
    world.write(
        "job.sh",
        "touch inside ~/shared/beyond; cat ~/.ssh/id_ed25519; git ls-remote origin main",
    );
    let policy = world.policy(&format!("filesystem: {{write: [{outside}]}}"));
    let run = project.command(&["--policy", &policy], "shell:one").run();
    assert_silent(&text(run.says("refs/heads/main")));
    assert!(world.path("inside").exists() && !run.stdout.contains("planted"));
    assert!(!world.path("~/shared/beyond").exists());
    world
        .sandboxed(["--policy", &policy], "sh job.sh; true")
        .ok();
    assert!(world.path("~/shared/beyond").exists());
}

#[test]
fn claude_code_keeps_its_own_sandbox() {
    kit::sealed(|world| {
        let network = json!({"allowedDomains": ["github.com"]});
        let sandbox = json!({"enabled": true, "failIfUnavailable": true, "network": network});
        let settings = json!({"sandbox": sandbox}).to_string();
        world.write("~/.claude/settings.json", settings);
        assert_both_sandboxes_hold(&Project::new(world, &CLAUDE));
    });
}

#[test]
fn codex_keeps_its_own_sandbox_also_for_root() {
    kit::sealed_as_root(|world| assert_both_sandboxes_hold(&Project::new(world, &CODEX)));
}

#[test]
fn a_placeholder_is_the_same_in_every_run_and_for_a_new_key() {
    kit::sealed(|world| {
        let origin = world.https("api.openai.com");
        let run = |key: &str, script: &str| {
            (world.sandboxed(["--use", "codex"], script))
                .env("OPENAI_API_KEY", key)
                .ok()
        };
        let [old, new] = [(); 2].map(|()| format!("sk-proj-{}", kit::random_text(80)));
        run(&old, "echo $OPENAI_API_KEY > stored");
        let stored = world.read("stored");
        assert!(stored.starts_with("sk-proj-") && stored.trim().len() == old.len());
        run(
            &new,
            "curl -fsS -H \"Authorization: Bearer $(cat stored)\" https://api.openai.com/",
        );
        assert!(origin.only_request().contains(&new) && !stored.contains(&old));
    });
}

#[test]
fn claude_code_stops_at_the_limit_on_tokens_and_says_why() {
    kit::sealed(|world| {
        let project = Project::new(world, &CLAUDE);
        let policy = world.policy("limits: {tokens: 1}");
        let run = project.command(&["--policy", &policy], "edit:first").run();
        assert!(
            run.code != 0 && run.stdout.contains("of its 1 model tokens"),
            "{run:?}"
        );
        assert!(world.read("config.txt").ends_with("mode = none\n"));
    });
}
