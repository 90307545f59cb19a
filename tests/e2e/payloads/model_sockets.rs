//! Codex and the SDKs talk to mocks of their models over WebSockets.

use super::models::Prompt;
use crate::inspection::secret;
use crate::kit::{self, Process, World};

/// It listens on port 443, which takes root.
pub(super) fn start_model(world: &World, python: &str, host: &str) -> Process {
    let (certificate, key) = world.ca.issue_pem(host);
    let files = [
        world.write("~/model.py", include_str!("clients/model_socket.py")),
        world.write("~/model.crt", certificate),
        world.write("~/model.key", key),
    ];
    let [program, certificate, key] = files.map(|file| file.display().to_string());
    let address = world.host(host).to_string();
    let server = world
        .cmd(python)
        .args(["-u", &program, &address, &certificate, &key])
        .spawn();
    server.wait_for_stdout("ready");
    server
}

#[test]
fn a_key_survives_when_codex_rewrites_its_file() {
    kit::sealed_as_root(|world| {
        let model = start_model(world, &world.python(), "api.openai.com");
        let tools = crate::agents::installed("agents");
        let codex = format!(
            "CODEX_API_KEY=$OPENAI_API_KEY {}/node_modules/.bin/codex exec --skip-git-repo-check \
             --sandbox danger-full-access 'turn debugging on' < /dev/null",
            world.share(tools, "node").display()
        );
        let (token, login) = (secret("github-pat-classic"), kit::random_text(40));
        let (before, after) = (
            format!("token = {token}\n"),
            format!("token = {token}\ndebug = true\n"),
        );
        world.mkdir("~/.codex");

        world.write("config.txt", &before);
        world
            .sandboxed(["--use", "codex"], &codex)
            .env("OPENAI_API_KEY", &login)
            .ok();
        assert_eq!(world.read("config.txt"), after);
        model.wait_for_stdout("token = [REDACTED:github-pat-classic:");
        assert!(!model.stdout().contains(&token[4..]));

        world.write("config.txt", &before);
        world
            .cmd("sh")
            .args(["-c", &codex])
            .env("OPENAI_API_KEY", &login)
            .ok();
        assert_eq!(world.read("config.txt"), after);
        model.wait_for_stdout(&token);
    });
}

fn assert_round_trip(preset: &str, host: &str, client: &str) {
    kit::sealed_as_root(|world| {
        let python = world.python();
        let (model, prompt) = (start_model(world, &python, host), Prompt::new());
        prompt.ask(world, &python, preset, client);
        model.wait_for_stdout("[REDACTED:");
        prompt.assert_tokenized(&model.stdout());
    });
}

#[test]
fn openai_realtime_gets_its_secrets_back() {
    assert_round_trip("openai", "api.openai.com", "realtime");
}

#[test]
fn gemini_live_gets_its_secrets_back() {
    assert_round_trip("gemini", "generativelanguage.googleapis.com", "live");
}
