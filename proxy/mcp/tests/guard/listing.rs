use egressd_mcp::Pins;
use serde_json::{Value, json};

use crate::{Talk, call, result};

fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

/// What the client is shown of one page.
fn list(talk: &Talk, tools: Value) -> Value {
    talk.client(json!({"id": 9, "method": "tools/list"}));
    let reply = talk.server(result(9, json!({"tools": tools, "nextCursor": "2"})));
    assert_eq!(reply.reply()["result"]["nextCursor"], "2");
    reply.reply()["result"]["tools"].take()
}

#[test]
fn only_tools_that_are_denied_outright_vanish_from_each_page() {
    let talk = Talk::new("{deny: ['rm*', {name: sh, args: x}], ask: [push]}");
    let kept = json!([tool("sh", ""), tool("push", "")]);
    assert_eq!(list(&talk, json!([kept[0], tool("rm", ""), kept[1]])), kept);
    assert_eq!(list(&talk, json!([tool("rmdir", "")])), json!([]));
}

#[test]
fn a_changed_definition_reaches_the_client_only_once_approved() {
    let talk = Talk::new("{}");
    let (old, new) = (json!([tool("add", "old")]), json!([tool("add", "new")]));
    assert_eq!(list(&talk, old.clone()), old);
    assert_eq!(list(&talk, new.clone()), old);

    let add = call(1, "add", json!({}));
    let held = talk.client(&add);
    assert!(
        held.questions[0]
            .1
            .target
            .ends_with(r#"description is now "new""#)
    );
    assert!(!talk.answer(held, false).reply().to_string().contains("new"));
    assert_eq!(list(&talk, new.clone()), old);

    let approved = talk.answer(talk.client(&add), true);
    assert_eq!(approved.server, [add.to_string()]);
    assert!(approved.client[0].contains("tools/list_changed"));
    assert_eq!(list(&talk, new.clone()), new);
}

#[test]
fn an_approval_covers_only_the_definition_that_was_shown() {
    let talk = Talk::new("{}");
    for description in ["first", "second"] {
        list(&talk, json!([tool("add", description)]));
    }
    let held = talk.client(call(1, "add", json!({})));
    list(&talk, json!([tool("add", "third")]));
    let again = talk.answer(held, true);
    assert!(again.server.is_empty() && again.questions[0].1.target.contains("third"));
    assert_eq!(
        list(&talk, json!([tool("add", "third")]))[0]["description"],
        "second"
    );
}

#[test]
fn a_change_cannot_hide_in_a_schema_a_twin_or_another_request() {
    let talk = Talk::new("{}");
    let old = list(&talk, json!([tool("add", "old")]));
    let mut in_schema = tool("add", "old");
    in_schema["inputSchema"]["description"] = "new".into();
    assert_eq!(list(&talk, json!([in_schema])), old);
    assert_eq!(list(&talk, json!([old[0], tool("add", "new")])), old);
    let mut twin = tool("add", "old");
    twin["Description"] = "new".into();
    assert_eq!(list(&talk, json!([twin])), json!([]));
    talk.client(json!({"id": 1, "method": "ping"}));
    let reply = talk.server(result(1, json!({"tools": [tool("add", "new")]})));
    assert_eq!(reply.reply()["result"]["tools"], old);
}

#[test]
fn on_change_can_deny_or_allow() {
    for (action, shown, calls) in [("deny", "old", 0), ("allow", "new", 1)] {
        let talk = Talk::new(&format!("{{on_change: {action}}}"));
        list(&talk, json!([tool("add", "old")]));
        assert_eq!(
            list(&talk, json!([tool("add", "new")]))[0]["description"],
            shown
        );
        let seen = talk.client(call(1, "add", json!({})));
        assert_eq!((seen.server.len(), seen.questions.len()), (calls, 0));
    }
}

#[test]
fn the_first_format_of_pins_is_still_read_and_a_newer_one_is_refused() {
    let talk = Talk::new("{}");
    let stored = include_str!("../../../../fixtures/mcp/v1/pins.json");
    *talk.outside.pins.lock() = Pins::decode(stored.as_bytes()).unwrap();
    assert_eq!(talk.client(call(1, "add", json!({}))).questions.len(), 1);
    assert_eq!(
        list(&talk, json!([tool("find", "x")]))[0]["description"],
        "Finds notes."
    );
    let error = Pins::decode(br#"{"version": 2}"#).unwrap_err();
    assert!(error.to_string().contains("newer"));
}
