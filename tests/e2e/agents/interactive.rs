//! Full-screen agents under tmux: what the first launch asks, the second has remembered.

use std::time::Duration;

use super::{CLAUDE, CODEX, GEMINI, OPENCODE, Project, assert_silent};
use crate::approvals::question_where;
use crate::kit::{self, Window};

/// How long a screen gets to react to keys before they are sent again.
const REACTION: Duration = Duration::from_secs(3);

struct Session<'p> {
    window: Window<'p>,
}

impl<'p> Session<'p> {
    fn open(project: &'p Project) -> Self {
        let window = Window::open_with(project.world, |tmux| project.with_variables(tmux));
        Self { window }
    }

    fn launch(&self, flags: &str, command: &str) {
        let line = format!("clear; egressd run {flags} -- {command}; echo \"status $?\"");
        self.window.enter(&line);
    }

    /// A dialogue ignores keys for a moment after it appears.
    #[track_caller]
    fn press_until(&self, keys: &[&str], what: &str, is_done: impl Fn(&str) -> bool) {
        let is_done = kit::holds_within(kit::PATIENCE, || {
            keys.iter().for_each(|key| self.window.press(key));
            kit::holds_within(REACTION, || is_done(&self.window.screen()))
        });
        assert!(is_done, "no end to {what:?} in:\n{}", self.window.screen());
    }

    #[track_caller]
    fn answer(&self, question: &str, key: &str) {
        self.window.shows(question);
        self.press_until(&[key], question, |screen| !screen.contains(question));
    }

    /// Moves to the choice that `marked` shows as the current one, and takes it.
    #[track_caller]
    fn choose(&self, question: &str, key: &str, marked: &str) {
        self.window.shows(question);
        // A dialogue may be drawn afresh, with its first choice marked again.
        let is_lost = || !self.window.screen().contains(marked);
        self.press_until(&[key], question, |screen| {
            screen.contains(marked) && !kit::holds_within(REACTION / 3, is_lost)
        });
        self.answer(question, "Enter");
    }

    /// Enter comes later, or the line would be taken for a paste.
    #[track_caller]
    fn say(&self, line: &str, reply: &str) {
        self.window.tmux(&["send-keys", "-l", line]);
        self.window.shows(line);
        self.press_until(&["Enter"], line, |screen| screen.contains(reply));
    }

    /// Gives what is left on the screen.
    #[track_caller]
    fn leave(&self, command: &str) -> String {
        self.say(command, "status 0");
        self.window.tmux(&["capture-pane", "-pJ"])
    }
}

/// egressd names the settings that it holds back, and says nothing else.
#[track_caller]
fn without_held(screen: &str, file: &str) -> String {
    let (held, rest): (Vec<_>, _) = screen
        .lines()
        .partition(|it| it.starts_with("egressd: held"));
    assert!(held.len() == 1 && held[0].contains(file), "{screen}");
    rest.join("\n")
}

#[test]
fn claude_code_remembers_its_onboarding_its_key_its_model_and_a_permission() {
    kit::sealed(|world| {
        let project = Project::new(world, &CLAUDE);
        world.write("job.sh", "echo did it");
        let session = Session::open(&project);
        let flags = "--use claude-code,github";
        session.launch(flags, "claude --permission-mode default");
        session.answer("Choose the text style", "Enter");
        session.choose("use this API key?", "Up", "❯ Yes");
        session.answer("Security notes", "Enter");
        session.choose("Trust this folder?", "Down", "❯ Yes");
        session.window.shows("for shortcuts");
        session.say("/model haiku", "Haiku");
        session.say("job:shell:one", "Do you want to proceed?");
        session.answer("ask again", "2");
        session.window.shows("finished one: did it");
        assert_silent(&without_held(&session.leave("/exit"), "settings.json"));

        session.launch(flags, "claude --permission-mode default");
        session.window.shows("for shortcuts");
        session.window.shows("Haiku");
        session.say("job:shell:two", "finished two: did it");
        assert_silent(&session.leave("/exit"));
        assert!(!world.path("~/.claude/settings.json").exists());
        assert!(!world.sh("ls -A ~/.claude").ok().contains("set-aside"));
    });
}

#[test]
fn a_question_under_claude_code_shows_in_the_title_and_is_answered_beside_it() {
    kit::sealed(|world| {
        let project = Project::new(world, &CLAUDE);
        let _origin = world.https("docs.test");
        world.write("job.sh", "curl -sS https://docs.test/");
        let trusted = serde_json::json!({world.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
        let state = serde_json::json!({"hasCompletedOnboarding": true, "projects": trusted});
        world.write("~/.claude.json", state.to_string());
        let flags = format!(
            "--policy {}",
            world.policy("{use: claude-code, network: {default: ask}}")
        );
        let session = Session::open(&project);
        session.launch(
            &flags,
            "claude --permission-mode default --allowedTools Bash",
        );
        session.choose("use this API key?", "Up", "❯ Yes");
        session.window.shows("for shortcuts");
        session.say("job:shell:one", "Bash(sh job.sh)");
        // It is the only one: background traffic asks nothing.
        assert_eq!(question_where(world, |_| true)["target"], "docs.test:443");
        let mut title = String::new();
        kit::wait_until("the title", || {
            title = session
                .window
                .tmux(&["display-message", "-p", "#{pane_title}"]);
            title.ends_with("? reach docs.test:443")
        });
        world.sh(title.split_once('?').unwrap().0).ok();
        session.window.shows("finished one: hello from docs.test");
        assert_silent(&session.leave("/exit"));
    });
}

#[test]
fn codex_remembers_its_key_and_the_trusted_folder() {
    kit::sealed(|world| {
        let project = Project::new(world, &CODEX);
        world.write(
            "~/.codex/config.toml",
            "[sandbox_workspace_write]\nnetwork_access = true\n",
        );
        let session = Session::open(&project);
        session
            .window
            .enter("export OPENAI_API_KEY=$CODEX_API_KEY; unset CODEX_API_KEY");
        let (flags, codex) = (
            "--use codex,github",
            "codex --sandbox workspace-write --add-dir .git",
        );
        session.launch(flags, codex);
        session.answer("Sign in with ChatGPT", "3");
        session.answer("Use Amazon Bedrock", "Enter");
        session.answer("Detected OPENAI_API_KEY", "Enter");
        session.answer("Trust this folder?", "Enter");
        session.window.shows("Ask Codex");
        session.say("job:edit:first", "finished first");
        project.assert_pushed(
            "first",
            &without_held(&session.leave("/quit"), "config.toml"),
        );

        session.launch(flags, codex);
        session.window.shows("Ask Codex");
        session.say("job:edit:second", "finished second");
        // It counts the tips that it has shown in the same file.
        project.assert_pushed(
            "second",
            &without_held(&session.leave("/quit"), "config.toml"),
        );
        assert!(!world.read("~/.codex/auth.json").contains(&project.login));
    });
}

#[test]
fn gemini_cli_remembers_its_login_and_the_trusted_folder() {
    kit::sealed(|world| {
        let project = Project::new(world, &GEMINI);
        let session = Session::open(&project);
        let flags = "--use gemini-cli,github";
        session.launch(flags, "gemini");
        session.window.shows("Do you trust the files");
        // It starts again after that, and leaves the question on the screen.
        session.press_until(&["Enter"], "the login", |it| {
            it.contains("Type your message")
        });
        assert_silent(&without_held(&session.leave("/quit"), "settings.json"));

        session.launch(flags, "gemini --yolo");
        session.window.shows("Type your message");
        session.say("job:edit:first", "finished first");
        project.assert_pushed("first", &session.leave("/quit"));
    });
}

#[test]
fn opencode_starts_in_an_empty_home() {
    kit::sealed(|world| {
        let project = Project::new(world, &OPENCODE);
        let session = Session::open(&project);
        session.launch(
            "--use opencode,github",
            "opencode -m anthropic/claude-sonnet-4-5",
        );
        session.window.shows("Ask anything");
        session.say("job:edit:first", "finished first");
        project.assert_pushed("first", &session.leave("/exit"));
    });
}
