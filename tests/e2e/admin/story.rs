//! A run or a session reads as a story, whose changed files can be taken back or accepted.

use serde_json::{Value, json};

use super::browser::Browser;
use super::{Admin, github_token, start_ui};
use crate::kit::{self, Reply};

const POLICY: &str = "
network: {allow: [api.anthropic.com]}
commands: {deny: [wget]}
";

const AGENT: &str = r#"
curl -s https://api.anthropic.com/v1/messages -H 'content-type: application/json' -d '{"model": "large", "messages": []}'
cat tokens; wget --version
sed -i s/teh/the/ README; rm old.txt .env; cp tokens copied
echo "password = $1" > settings.py
sed -i '9s/^..../AAAA/' server.key
echo 'echo first' > .git/hooks/pre-commit
"#;

#[test]
fn a_finished_run_tells_what_it_did_and_its_files_are_undone_or_accepted() {
    if Browser::is_missing() {
        return;
    }
    kit::sealed(|world| {
        let usage = json!({"input_tokens": 1200, "output_tokens": 34});
        let reply =
            json!({"type": "message", "model": "large-mock", "content": [], "usage": usage});
        let model = world.origin("api.anthropic.com").tls();
        let _model = model.answer(move |_| {
            Reply::ok(reply.to_string()).header("content-type", "application/json")
        });
        let (tokens, password) = ([github_token(), github_token()], kit::random_text(20));
        world
            .sh("git init -q && openssl genrsa -out server.key 2048")
            .ok();
        let key = world.read("server.key");
        world.write("tokens", tokens.join("\n") + "\n");
        world.write(".env", format!("DB_PASSWORD={password}\n"));
        world.write("README", "teh shop\n");
        world.write("old.txt", "<b>kept</b>\n");
        world.write("agent.sh", AGENT.replace("$1", &password));
        let policy = world.policy(POLICY);
        world
            .sandboxed(["--policy", &policy], "sh agent.sh")
            .run()
            .exits(0);
        world.sandboxed([], "exit 7").run().exits(7);

        let (_ui, link) = start_ui(world.egressd(["ui"]));
        let browser = Browser::start(world);
        browser.open(&link);
        browser.click("#tab-runs");
        browser.wait_for("#party-list li:nth-child(1)", "exit 7");
        browser.click_in(".party", "agent.sh", "a");
        browser.wait_for("#story", "exit 0");
        browser.wait_for("#hosts", "api.anthropic.com");
        browser.wait_for("#models", "large-mock");
        browser.wait_for("#models", "1,200 tokens in · 34 out");
        browser.wait_for("#commands", "wget --version");
        browser.wait_for("#denials", "change the rule deny:wget");
        browser.wait_for(
            "#files",
            "it was deleted, and its content went to the trash",
        );
        browser.wait_for("#files", "egressd undo --run");
        browser.wait_for("#secrets", "--output off");
        let prints = "new Set([...document.querySelectorAll('#secrets a[title]')].map(it => it.innerText)).size";
        assert_eq!(browser.evaluate(prints), 2);

        browser.wait_for_count(".change", 7);
        browser
            .evaluate("document.querySelectorAll('.change details').forEach(it => it.open = true)");
        browser.wait_for_count(".diff", 7);
        for line in [
            "-teh shop",
            "+the shop",
            "-<b>kept</b>",
            "+password = [REDACTED",
            "-DB_PASSWORD=[REDACTED",
        ] {
            browser.wait_for("#changes", line);
        }
        let (page, patch) = (
            browser.text("body"),
            world.egressd(["diff", "--run", &run_of(&browser)]).ok(),
        );
        for secret in [
            &tokens[0],
            &tokens[1],
            &password,
            key.lines().nth(9).unwrap(),
        ] {
            assert!(patch.contains(secret) && !page.contains(secret));
        }
        assert!(browser.fits_a_phone());

        browser.confirm_in(".change", "README", ".ask");
        browser.wait_for("#changes-outcome", "Took back 1 file");
        assert_eq!(world.read("README"), "teh shop\n");
        browser.click("#changes-outcome button");
        browser.wait_for("#changes-outcome", "Brought back 1 file");
        assert_eq!(world.read("README"), "the shop\n");
        assert!(!world.path(".git/hooks/pre-commit").exists());
        browser.confirm_in(".change", "pre-commit", ".ask");
        browser.wait_for("#changes-outcome", "Accepted 1 file");
        assert_eq!(world.read(".git/hooks/pre-commit"), "echo first\n");

        world.write("settings.py", "my own edit\n");
        browser.confirm_in("#undo-all", "Undo all", ".ask");
        browser.wait_for("#changes-outcome", "settings.py: conflict");
        assert_eq!(
            [world.read("settings.py"), world.read("server.key")],
            ["my own edit\n".into(), key]
        );
        assert!(world.path("old.txt").exists() && !world.path("copied").exists());
        assert_eq!(browser.complaints(), [Value::Null; 0]);
    });
}

fn run_of(browser: &Browser) -> String {
    let run = browser.evaluate("new URLSearchParams(location.search).get('run')");
    run.as_str().unwrap().to_owned()
}

#[test]
fn a_session_has_a_story_and_only_the_change_that_was_shown_is_accepted() {
    if Browser::is_missing() {
        return;
    }
    kit::sealed(|world| {
        world.sh("git init -q shop").ok();
        let gateway = world.serve(["--sessions", "."]);
        let admin = Admin::of_gateway(world, &gateway);
        let post = |path: &str, body: Value| {
            admin.call(&format!("/api/v1/{path}"), &["-d", &body.to_string()])
        };
        post("sessions", json!({"id": "demo", "workspace": "shop"}));
        let exec = |script| {
            post(
                "sessions/demo/exec",
                json!({"command": "sh", "args": ["-c", script]}),
            )
        };
        exec("echo harmless > .git/hooks/pre-push");

        let browser = Browser::start(world);
        browser.open(&admin.link());
        browser.click("#tab-sessions");
        browser.click_in(".party", "demo", "a");
        browser.wait_for("#story-kind", "Session");
        browser.wait_for("#changes", "+harmless");
        exec("echo hello > a");
        browser.wait_for("#commands", "echo hello > a");
        browser.wait_for("#changes", "+hello");

        let held = || admin.call("/api/v1/live/changes?run=demo", &[]).1["items"][0]["id"].clone();
        let accept = |file| {
            post(
                "live/changes?run=demo",
                json!({"action": "accept", "file": file}),
            )
            .0
        };
        let shown = held();
        exec("echo other > .git/hooks/pre-push");
        assert_eq!(accept(shown), 409);
        // While the session lasts, the host has an empty file to mount on.
        assert_eq!(world.read("shop/.git/hooks/pre-push"), "");
        browser.wait_for("#changes", "+other");
        assert_eq!(accept(held()), 200);
        assert_eq!(world.read("shop/.git/hooks/pre-push"), "other\n");
    });
}
