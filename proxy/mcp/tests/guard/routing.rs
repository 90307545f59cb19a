use egressd_mcp::limits;
use serde_json::{Value, json};

use crate::{Seen, Talk, call, result};

fn cancel(id: u8) -> Value {
    json!({"method": "notifications/cancelled", "params": {"requestId": id}})
}

#[test]
fn a_held_call_blocks_no_other_and_goes_on_once_approved() {
    let talk = Talk::new("{ask: [push]}");
    let push = call(1, "push", json!({"to": "main"}));
    let held = talk.client(&push);
    let question = &held.questions[0].1;
    assert_eq!(question.target, r#"notes/push {"to":"main"}"#);
    assert_eq!(question.covers.as_deref(), Some("notes/push"));
    assert_eq!(talk.client(call(2, "log", json!({}))).server.len(), 1);
    // The server has not been asked yet.
    assert!(talk.server(result(1, json!({}))).client.is_empty());
    assert_eq!(talk.answer(held, true).server, [push.to_string()]);
    assert_eq!(talk.server(result(1, json!({}))).reply()["id"], 1);

    let refused = talk.answer(talk.client(&push), false).reply();
    assert!(refused.to_string().contains("a person refused"));
}

#[test]
fn a_cancelled_call_is_not_made_even_if_it_is_approved() {
    let talk = Talk::new("{ask: [push]}");
    let held = talk.client(call(1, "push", json!({})));
    talk.client(cancel(1));
    let later = talk.answer(held, true);
    assert!(later.server.is_empty() && later.client.is_empty());
    assert_eq!(talk.conversation.unanswered(), 0);
}

#[test]
fn a_batch_goes_on_in_pieces_and_is_answered_as_one() {
    let talk = Talk::new("{deny: [rm], ask: [push]}");
    let calls = ["rm", "push", "log", "slow"].iter().zip(1..);
    let mut batch: Vec<_> = calls.map(|(tool, id)| call(id, tool, json!({}))).collect();
    batch.push(json!({"method": "notifications/initialized"}));
    let seen = talk.client(json!(batch));
    assert_eq!((seen.server.len(), seen.client.len()), (3, 0));
    assert!(talk.server(result(3, json!({}))).client.is_empty());
    assert!(talk.client(cancel(4)).client.is_empty());
    talk.answer(seen, true);
    let reply = talk.server(result(2, json!({}))).reply();
    let ids: Vec<_> = reply
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["id"])
        .collect();
    assert_eq!(ids, [1, 3, 2]);
    assert_eq!(talk.client("[]").reply()["error"]["code"], -32600);
}

#[test]
fn an_id_of_any_type_is_answered_once_and_no_other_id_at_all() {
    let talk = Talk::new("{}");
    for (asked, answered) in [
        ("0", "0"),
        ("1.0", "1"),
        ("7", "\"7\""),
        ("\"\\u00e9\"", "\"é\""),
        ("null", "null"),
        (r#"{"a":1,"b":[]}"#, r#"{"b":[], "a":1}"#),
    ] {
        let answer = format!(r#"{{"id":{answered},"result":{{}}}}"#);
        assert!(talk.server(&answer).client.is_empty(), "{asked}");
        talk.client(format!(r#"{{"id":{asked},"method":"ping"}}"#));
        assert_eq!(talk.server(&answer).client, [&*answer]);
        assert!(talk.server(&answer).client.is_empty(), "{asked}");
    }
}

#[test]
fn the_server_may_ask_the_client_under_ids_of_its_own() {
    let talk = Talk::new("{}");
    talk.client(call(1, "log", json!({})));
    assert!(talk.client(result(1, json!({}))).server.is_empty());
    talk.server(json!({"id": 1, "method": "roots/list"}))
        .reply();
    assert_eq!(talk.client(result(1, json!({"roots": []}))).server.len(), 1);
    talk.server(result(1, json!({}))).reply();
}

#[test]
fn no_request_is_left_without_an_answer() {
    let talk = Talk::new("{ask: [push]}");
    for (id, tool) in [(1, "log"), (2, "log"), (3, "push")] {
        talk.client(call(id, tool, json!({})));
    }
    let garbled = talk.server(r#"{"result":{"a":1,"a":2},"id":1}"#).reply();
    assert_eq!(garbled["result"]["isError"], true);
    assert_eq!(Seen::of(talk.conversation.client_left()).reply()["id"], 3);
    assert_eq!(Seen::of(talk.conversation.server_ended()).reply()["id"], 2);
    assert_eq!(talk.client("{").reply()["error"]["code"], -32700);
}

#[test]
fn what_waits_is_bounded() {
    let talk = Talk::new("{ask: [push]}");
    for id in 0..limits::HELD {
        assert_eq!(talk.client(call(id, "push", json!({}))).questions.len(), 1);
    }
    assert!(
        talk.client(call(0, "push", json!({})))
            .reply()
            .to_string()
            .contains("too many")
    );
    for id in limits::HELD..limits::PENDING {
        assert_eq!(talk.client(call(id, "log", json!({}))).server.len(), 1);
    }
    assert!(
        talk.client(call(0, "log", json!({})))
            .reply()
            .to_string()
            .contains("too many")
    );
}
