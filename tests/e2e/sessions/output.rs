//! Masked, capped, paged and streamed output.

use serde_json::{Value, json};

use super::{Api, github_token, server_events, sh, text};
use crate::kit;

/// A placeholder, without the 16 digits that differ from session to session.
fn untagged(placeholder: &str) -> String {
    let (label, tag) = placeholder.trim().rsplit_once(':').unwrap();
    assert_eq!(tag.len(), 17, "{placeholder}");
    format!("{label}]")
}

fn joined(events: &[(String, Value)], stream: &str) -> String {
    let pieces = events.iter().filter(|(name, _)| name == stream);
    pieces.map(|(_, data)| text(&data["data"])).collect()
}

#[test]
fn a_secret_is_masked_wherever_the_output_is_cut() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        api.open("a");
        let secret = github_token();
        world.write("~/work/a/secret", &secret);
        // Across a pause, and across the end of the first page.
        let script = sh("head -c 24 secret >&2; sleep 0.2; tail -c 16 secret >&2; \
                         head -c 1048560 /dev/zero | tr '\\0' ' '; cat secret");
        let done = api.exec("a", script.clone());
        let rest = api.get(&format!(
            "/sessions/a/output/{}?offset=1048576",
            text(&done["command_id"])
        ));
        let whole = [text(&done["result"]["stdout"]), text(&rest["data"])].concat();
        let events = server_events(&api.curl("/sessions/a/exec/stream", script).wait().ok());
        for seen in [
            whole,
            text(&done["result"]["stderr"]).into(),
            joined(&events, "stdout"),
            joined(&events, "stderr"),
        ] {
            assert_eq!(untagged(&seen), "[REDACTED:github-pat-classic]");
        }
        api.ok(
            "a",
            json!({"command": "export", "args": [format!("GIVEN={secret}")]}),
        );
        api.ok("a", json!({"command": "echo", "args": [secret]}));
        assert!(
            !api.get("/sessions/a/history")
                .to_string()
                .contains(&secret[4..])
        );
    });
}

#[test]
fn blocked_output_ends_the_command_and_is_a_denial() {
    kit::sealed(|world| {
        let policy = world.policy("version: 1\ndlp: {output: block}");
        let api = Api::start(world, ["--policy", &policy]);
        api.open("a");
        world.write("~/work/a/secret", github_token() + "\nafter\n");
        let denied = api.expect(
            403,
            "POST /sessions/a/exec",
            sh("echo before; cat secret; sleep 1000"),
        );
        assert_eq!(denied["result"]["stdout"], "before\n");
        assert_eq!(
            denied["result"]["error"]["policy_rule"],
            "github-pat-classic"
        );
    });
}

#[test]
fn long_output_is_capped_and_paged() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        api.open("a");
        let flood = sh("yes €€€ | head -c 9000000; echo end >&2");
        let done = api.exec("a", flood.clone());
        let result = &done["result"];
        assert_eq!(
            [&result["stdout_truncated"], &result["stderr_truncated"]],
            [true, false]
        );
        assert_eq!(
            (&result["stdout_total_bytes"], &result["stderr"]),
            (&json!(9_000_000), &json!("end\n"))
        );
        let next = text(&result["pagination"]["next_command"])
            .strip_prefix("GET /api/v1")
            .unwrap();
        assert_eq!(api.get(next)["offset"], 1 << 20);

        let path = format!("/sessions/a/output/{}", text(&done["command_id"]));
        let mut whole = text(&result["stdout"]).to_owned();
        for number in 1..8 {
            let page = api.get(&format!("{path}?offset={}&limit=99999999", number << 20));
            assert_eq!([&page["has_more"], &page["truncated"]], [number < 7, true]);
            whole += text(&page["data"]);
        }
        assert!(whole.trim_end_matches('\u{FFFD}') == &"€€€\n".repeat(900_000)[..(8 << 20) - 2]);
        assert_eq!(api.get(&format!("{path}?stream=stderr"))["data"], "end\n");

        api.open("b");
        api.expect(
            404,
            &format!("GET {}", path.replace("/a/", "/b/")),
            Value::Null,
        );
        api.exec("a", flood);
        api.expect(404, &format!("GET {path}"), Value::Null);
    });
}

#[test]
fn a_stream_shows_output_while_the_command_runs() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        api.open("a");
        let script = r"printf 'Name? '; printf '\342\202' >&2; touch started; until [ -e go ]; do sleep 0.02; done; printf '\254\n\n' >&2; exit 4";
        let (client, id) = api.begin("a", "exec/stream", script);
        client.wait_for_stdout("Name? ");
        assert_eq!(
            api.get(&format!("/sessions/a/output/{id}"))["data"],
            "Name? "
        );
        world.write("~/work/a/go", "");
        let events = server_events(&client.wait().ok());
        assert_eq!(
            [joined(&events, "stdout"), joined(&events, "stderr")],
            ["Name? ", "€\n\n"]
        );
        assert!(events.iter().all(|(_, data)| data["command_id"] == id));
        let (last, done) = events.last().unwrap();
        assert_eq!(
            (&*events[0].0, &**last, &done["exit_code"]),
            ("start", "done", &json!(4))
        );
    });
}

#[test]
fn an_answer_does_not_repeat_the_secrets_of_its_request() {
    kit::sealed(|world| {
        let (api, secret) = (Api::start(world, []), github_token());
        api.open("a");
        let request = json!({"command": "sh", "args": ["-c", "[ $0 = $K ] && [ $0 = $(cat) ]", secret], "env": {"K": secret}, "stdin": secret});
        let answer = api.exec("a", request);
        assert_eq!(answer["result"]["exit_code"], 0);
        assert!(!answer.to_string().contains(&secret), "{answer:#}");
    });
}

#[test]
fn a_mask_in_a_sessions_binary_output_keeps_the_length_and_gives_123() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        api.open("a");
        world.write("~/work/a/data", format!("\0{}\0", github_token()));
        let result = &api.exec("a", sh("cat data"))["result"];
        assert_eq!(result["stdout"], format!("\0{}\0", "*".repeat(40)));
        assert_eq!(result["exit_code"], 123);
        super::has(&result["stderr"], "binary output");
    });
}

#[test]
fn a_secret_that_a_request_passes_is_masked_but_may_be_sent() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let api = Api::start(world, ["--allow", "example.com"]);
        api.open("a");
        let secret = kit::random_text(12) + "7q";
        let mut request = sh("curl -so /dev/null -d $DB_PASSWORD example.com; echo $DB_PASSWORD");
        request["env"] = json!({"DB_PASSWORD": secret});
        assert_eq!(untagged(&api.ok("a", request)), "[REDACTED:known-value]");
        assert!(origin.only_request().contains(&secret));
        world.audit_event(|event| event["kind"] == "end");
        assert!(
            !world
                .egressd(["audit", "log", "--json"])
                .ok()
                .contains(&secret)
        );
    });
}
