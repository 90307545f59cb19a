//! What a command did: in its answer, live, in the history, and waiting for a person.

use serde_json::{Value, json};

use super::{Api, answer, has, server_events, sh, text};
use crate::kit;

fn each<'v>(events: &'v Value, key: &str) -> Vec<&'v str> {
    events
        .as_array()
        .unwrap()
        .iter()
        .map(|event| text(&event[key]))
        .collect()
}

#[test]
fn a_commands_events_are_in_its_answer_the_stream_and_the_history() {
    kit::sealed(|world| {
        let _origin = world.https("example.com");
        let api = Api::start(world, ["--allow", "example.com"]);
        api.open("a");
        api.open("b");
        let listener = api.curl("/sessions/a/events", Value::Null);
        listener.wait_for_stdout("event: ready");
        let mut request = sh("curl -sS https://example.com/page; curl -sS https://example.org");
        let done = api.exec("a", request.clone());
        let (id, blocked) = (
            text(&done["command_id"]),
            &done["events"]["blocked_operations"],
        );
        assert_eq!(each(blocked, "remote"), ["example.org:443"]);
        assert!(each(&done["events"]["network_operations"], "domain").contains(&"example.com"));
        assert_eq!(
            done["guidance"]["policy_rule"],
            blocked[0]["policy"]["rule"]
        );
        has(
            &done["guidance"]["suggestions"][0]["reason"],
            "network.allow",
        );
        request["include_events"] = "none".into();
        let events = &api.exec("b", request)["events"];
        assert_eq!(
            (
                &events["blocked_operations"],
                &events["blocked_operations_count"]
            ),
            (&json!([]), &json!(1))
        );
        assert_eq!(events["truncated"], true);

        let history = |query: &str| api.get(&format!("/sessions/a/history?{query}"));
        let all = history("order=asc");
        let sorts = each(&all, "type");
        assert_eq!(
            [sorts[0], sorts[1], sorts[sorts.len() - 1]],
            ["session_created", "command_started", "command_finished"]
        );
        assert_eq!(
            history("limit=2&offset=1"),
            json!([all[sorts.len() - 2], all[sorts.len() - 3]])
        );
        assert_eq!(history("limit=1&offset=1&order=asc"), json!([all[1]]));
        assert_eq!(history("limit=1&type=session_created"), json!([all[0]]));
        assert_eq!(
            each(&history(&format!("command_id={id}")), "id").len(),
            sorts.len() - 1
        );
        assert_eq!(
            each(&history("decision=deny&since=1h"), "domain"),
            ["example.org"]
        );
        assert_eq!(
            each(&history("domain_like=%25.COM&text_like=/page"), "type"),
            ["net_http_request"]
        );
        assert_eq!(
            [history("until=1h"), history("offset=999")],
            [json!([]), json!([])]
        );
        api.expect(400, "GET /sessions/a/history?since=soon", Value::Null);

        api.expect(204, "DELETE /sessions/a", Value::Null);
        let live = server_events(&listener.wait().ok());
        let live: Vec<_> = live[1..]
            .iter()
            .map(|(_, event)| text(&event["type"]))
            .collect();
        assert_eq!(live, [&sorts[1..], &["session_destroyed"]].concat());
        assert_eq!(
            each(&api.get("/events/search?decision=deny"), "session_id"),
            ["b", "a"]
        );
        api.open("a");
        assert_eq!(each(&history(""), "type"), ["session_created"]);
        let logged =
            world.audit_event(|event| event["client"] == "a" && event["verdict"] == "deny");
        assert_eq!(logged["details"]["command_id"], id);
    });
}

#[test]
fn what_a_command_asks_names_its_session_and_command() {
    kit::sealed(|world| {
        let _origin = world.https("example.net");
        let policy =
            world.policy("version: 1\nnetwork: {ask: [example.net]}\ncommands: {ask: [mkdir]}");
        let api = Api::start(world, ["--policy", &policy]);
        api.open("a");
        api.open("b");
        let asking = |session: &str, request: Value| {
            let client = api.curl(&format!("/sessions/{session}/exec"), request);
            kit::wait_until("it asks", || api.get("/approvals") != json!([]));
            let question = api.get("/approvals")[0].take();
            assert_eq!(question["session_id"], session);
            assert_eq!(
                question["command_id"],
                api.get(&format!("/sessions/{session}"))["command_id"]
            );
            (client, question)
        };
        let reply = |question: &Value, body| {
            api.expect(
                200,
                &format!("POST /approvals/{}", text(&question["id"])),
                body,
            )
        };
        let fetch = sh("curl -sS https://example.net");
        let (client, question) = asking("a", fetch.clone());
        reply(&question, json!({"decision": "approve", "scope": "run"}));
        assert_eq!(answer(client)["result"]["stdout"], "hello from example.net");
        assert_eq!(api.ok("a", fetch.clone()), "hello from example.net");
        let asked = api.get(&format!(
            "/sessions/a/history?decision=approve&command_id={}",
            text(&question["command_id"])
        ));
        assert_eq!(each(&asked, "type"), ["approval_requested"]);

        let (client, question) = asking("b", fetch);
        reply(&question, json!({"decision": "deny"}));
        let guidance = &answer(client)["guidance"];
        assert_eq!([&guidance["blocked"], &guidance["retryable"]], [true, true]);

        let (client, question) = asking("b", json!({"command": "mkdir", "args": ["made"]}));
        api.expect(
            200,
            &format!("POST /sessions/b/kill/{}", text(&question["command_id"])),
            Value::Null,
        );
        assert_eq!(
            answer(client)["result"]["error"]["code"],
            "E_COMMAND_KILLED"
        );
        assert_eq!(api.get("/approvals"), json!([]));
        assert!(!world.path("~/work/b/made").exists());
    });
}

#[test]
fn a_watched_workspace_reports_each_commands_files() {
    kit::sealed(crate::watch::with_fuse(|world| {
        let policy = world.policy(
            "version: 1\nfilesystem: {watch: {deny: [{id: keep, paths: [kept], operations: [delete]}]}}",
        );
        let api = Api::start(world, ["--policy", &policy]);
        api.open("a");
        let made = api.exec("a", sh("echo text > kept"));
        assert!(
            each(&made["events"]["file_operations"], "path").contains(&"kept"),
            "{made:#}"
        );
        let blocked = &api.exec("a", sh("rm kept"))["events"]["blocked_operations"][0];
        assert_eq!(
            [&blocked["type"], &blocked["policy"]["rule"]],
            ["file_delete", "keep"]
        );
        for (operation, decision) in [("write", "allow"), ("delete", "deny")] {
            let question = json!({"session_id": "a", "operation": operation, "path": "kept"});
            assert_eq!(
                api.expect(200, "POST /policy/test", question)["decision"],
                decision
            );
        }
    }));
}
