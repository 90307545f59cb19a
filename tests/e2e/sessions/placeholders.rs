//! Read, edit, write keeps a key, and gives the agent no way to it.

use serde_json::{Value, json};

use super::{Api, github_token, has, sh, text};
use crate::kit;

fn with_input(script: &str, input: &str) -> Value {
    json!({"command": "sh", "args": ["-c", script], "stdin": input})
}

#[test]
fn a_file_that_is_read_edited_and_written_back_keeps_its_secrets() {
    for policy in ["version: 1", "filesystem: {trash: false}"] {
        kit::sealed(move |world| {
            let start = || Api::start(world, ["--policy", &world.policy(policy)]);
            let (mut api, password) = (start(), kit::random_text(20));
            let key = world.sh("openssl genpkey -algorithm ed25519").ok();
            let mut settings = format!(
                "URL = 'postgres://app:{password}@db/x'\nKEY = '{key}'\nTOKEN = '{}'\nSTEP = 0",
                github_token()
            );
            world.write("~/work/a/settings.py", &settings);
            api.open("a");
            for (step, script) in [
                "cat > settings.py; cp settings.py copy",
                "cat > new && mv new settings.py; cp settings.py copy",
                "printf %s \"$0\" > settings.py; cp settings.py copy",
                "base64 > /tmp/b && mv settings.py backup && base64 -d /tmp/b > settings.py; cp settings.py copy",
            ]
            .into_iter()
            .enumerate()
            {
                // As a harness's viewer numbers the lines, and its model leaves the numbers out.
                let seen = api.ok("a", sh("cat -n settings.py"));
                let lines = seen.lines().map(|line| line.split_once('\t').unwrap().1);
                let seen = Vec::from_iter(lines).join("\n");
                assert_eq!(seen.matches("[REDACTED:").count(), 3, "{seen}");
                if step == 3 {
                    api.gateway.stop().exits(0);
                    api = start();
                }
                let edit = |text: &str| {
                    text.replace(&format!("STEP = {step}"), &format!("STEP = {}", step + 1))
                };
                let mut request = with_input(script, &edit(&seen));
                request["args"] = json!(["-c", script, edit(&seen)]);
                assert_eq!(api.exec("a", request)["result"]["stderr"], "", "{script}");
                settings = edit(&settings);
                // The next program of the same command finds them too.
                for name in ["settings.py", "copy"] {
                    assert_eq!(world.read(format!("~/work/a/{name}")), settings, "{script}");
                }
            }
        });
    }
}

#[test]
fn a_placeholder_gives_no_command_its_secret() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let (api, password) = (
            Api::start(world, ["--allow", "example.com"]),
            kit::random_text(20),
        );
        world.write("~/work/a/url", format!("postgres://app:{password}@db/x\n"));
        api.open("a");
        api.open("b");
        let url = api.ok("a", sh("cat url"));
        let placeholder = &url[url.find('[').unwrap()..=url.find(']').unwrap()];
        assert_eq!(
            api.ok("a", with_input("rev | rev", placeholder)),
            placeholder
        );
        api.ok("a", with_input("curl -s -d @- http://example.com", &url));
        assert_eq!(origin.only_request().body, url.as_bytes());

        let copy = api.exec("a", with_input("cat > notes; rev notes | rev", &url));
        assert_eq!(
            (
                text(&copy["result"]["stdout"]),
                world.read("~/work/a/notes")
            ),
            (&*url, url.clone())
        );
        has(
            &copy["result"]["stderr"],
            "/workspace/notes\" keeps a placeholder",
        );
        api.ok("a", sh("rm notes"));
        // By itself, the password would pass for ordinary text.
        let bare = api.exec("a", with_input("cat > url; cat url", placeholder));
        assert_eq!(text(&bare["result"]["stdout"]), placeholder);
        has(&bare["result"]["stderr"], "keeps a placeholder");
        api.ok("b", with_input("cat > url", &url));
        assert_eq!(world.read("~/work/b/url"), url);

        // A secret that no file had never gets into one.
        let given = json!({"command": "printenv", "args": ["API_TOKEN"], "env": {"API_TOKEN": github_token()}});
        let shown = api.ok("a", given);
        api.ok("a", with_input("cat > token", &shown));
        assert_eq!(world.read("~/work/a/token"), shown);
    });
}

#[test]
fn a_secret_follows_its_placeholder_through_an_upload_and_to_another_file() {
    kit::sealed(|world| {
        let (api, line) = (Api::start(world, []), format!("TOKEN={}", github_token()));
        world.write("~/work/a/settings", &line);
        api.open("a");
        let shown = api.ok("a", sh("cat settings"));
        api.file(&format!("-X PUT -d '{shown} # edited'"), "settings");
        assert_eq!(world.read("~/work/a/settings"), format!("{line} # edited"));

        api.ok(
            "a",
            with_input("mkdir d; cat > d/local; mv d config", &shown),
        );
        let moved = api.exec("a", sh("echo none > settings"));
        has(
            &moved["result"]["stderr"],
            "config/local\" now has the secret",
        );
        assert_eq!(world.read("~/work/a/config/local"), line);
    });
}
