//! The official SDKs stream from mocks of their APIs, which say the prompt back in small pieces.

use serde_json::{Value, json};

use crate::inspection::secret;
use crate::kit::{self, Reply};

/// Makes the events of a reply with a text, and a tool call with these arguments.
type Api = fn(&str, &str) -> Vec<Value>;

fn pieces(text: &str, event: impl Fn(&str) -> Value) -> Vec<Value> {
    text.as_bytes()
        .chunks(7)
        .map(|piece| event(str::from_utf8(piece).unwrap()))
        .collect()
}

fn messages(text: &str, arguments: &str) -> Vec<Value> {
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message =
        json!({"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage});
    let block = |index: u8, start: Value, kind: &str, key: &str, content: &str| {
        let delta = |piece: &str| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}});
        let start = json!({"type": "content_block_start", "index": index, "content_block": start});
        [
            vec![start],
            pieces(content, delta),
            vec![json!({"type": "content_block_stop", "index": index})],
        ]
        .concat()
    };
    let call = json!({"type": "tool_use", "id": "c", "name": "write", "input": {}});
    [
        vec![json!({"type": "message_start", "message": message})],
        block(
            0,
            json!({"type": "text", "text": ""}),
            "text_delta",
            "text",
            text,
        ),
        block(1, call, "input_json_delta", "partial_json", arguments),
        vec![json!({"type": "message_stop"})],
    ]
    .concat()
}

fn chat(text: &str, arguments: &str) -> Vec<Value> {
    let chunk = |delta: Value, finish: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
        json!({"id": "m", "object": "chat.completion.chunk", "created": 1, "model": "mock", "choices": [choice]})
    };
    let call = |call: Value| chunk(json!({"tool_calls": [call]}), None);
    [
        vec![chunk(json!({"role": "assistant"}), None)],
        pieces(text, |piece| chunk(json!({"content": piece}), None)),
        vec![call(json!({"index": 0, "id": "c", "type": "function", "function": {"name": "write", "arguments": ""}}))],
        pieces(arguments, |piece| call(json!({"index": 0, "function": {"arguments": piece}}))),
        vec![chunk(json!({}), Some("tool_calls"))],
    ]
    .concat()
}

fn responses(text: &str, arguments: &str) -> Vec<Value> {
    let output = json!([
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]},
        {"type": "function_call", "call_id": "c", "name": "write", "arguments": arguments},
    ]);
    let item = |index: usize, kind: &str, content: &str| {
        let delta = |piece: &str| json!({"type": format!("response.{kind}.delta"), "output_index": index, "delta": piece});
        let done = json!({"type": "response.output_item.done", "output_index": index, "item": output[index]});
        [pieces(content, delta), vec![done]].concat()
    };
    let completed = json!({"type": "response.completed", "response": {"output": output}});
    let mut events = [
        item(0, "output_text", text),
        item(1, "function_call_arguments", arguments),
        vec![completed],
    ]
    .concat();
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

fn assert_round_trip(preset: &str, client: &str, api: Api) {
    kit::sealed(|world| {
        let origin = world
            .origin(&format!("api.{preset}.com"))
            .tls()
            .answer(move |request| {
                let body: Value = serde_json::from_slice(&request.body).unwrap();
                let prompt = body["input"]
                    .as_str()
                    .or(body["messages"][0]["content"].as_str())
                    .unwrap();
                let events = api(prompt, &json!({"file": prompt}).to_string());
                let reply = Reply::stream(move |sink| {
                    for event in events {
                        let name = event["type"]
                            .as_str()
                            .map(|name| format!("event: {name}\n"));
                        sink.send(format!("{}data: {event}\n\n", name.unwrap_or_default()));
                    }
                });
                reply.header("content-type", "text/event-stream")
            });
        let (token, key) = (
            secret("github-pat-classic"),
            secret("gcp-service-account-json").replace("\\n", "\n"),
        );
        let prompt = format!("edit \"this\" [file]:\n{key}\n{token}");
        world.write("prompt", &prompt);
        world.write("ask.py", include_str!("clients/ask_model.py"));
        let (variable, credential) = (
            format!("{}_API_KEY", preset.to_uppercase()),
            format!("sk-{}", kit::random_text(40)),
        );
        let script = format!(
            "echo \"${variable}\" > held; {} ask.py {client} < prompt",
            world.python()
        );
        world
            .sandboxed(["--use", preset], &script)
            .env(&variable, &credential)
            .ok();

        let request = origin.only_request();
        assert!(request.contains(&credential) && !world.read("held").contains(&credential));
        assert!(!request.contains(&token[4..]) && !request.contains(key.lines().nth(1).unwrap()));
        assert_eq!(request.text().matches("[REDACTED:").count(), 2);
        let reply: Value = serde_json::from_str(&world.read("reply.json")).unwrap();
        assert_eq!(reply, json!([prompt, prompt]));
    });
}

#[test]
fn anthropic_messages_get_their_secrets_back() {
    assert_round_trip("anthropic", "messages", messages);
}

#[test]
fn openai_chat_completions_get_their_secrets_back() {
    assert_round_trip("openai", "chat", chat);
}

#[test]
fn openai_responses_get_their_secrets_back() {
    assert_round_trip("openai", "responses", responses);
}
