//! The official SDKs stream from mocks of their APIs, which say the prompt back in small pieces.

use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::inspection::secret;
use crate::kit::{self, Reply, World};

/// Makes the events of a reply with a text, and a tool call with these arguments.
type Api = fn(&str, &str) -> Vec<Value>;

pub(super) fn pieces(text: &str, event: impl Fn(&str) -> Value) -> Vec<Value> {
    text.as_bytes()
        .chunks(7)
        .map(|piece| event(str::from_utf8(piece).unwrap()))
        .collect()
}

pub(super) fn messages(text: &str, arguments: &str) -> Vec<Value> {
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

/// A prompt with a token and a private key, which ends as a placeholder might begin.
pub(super) struct Prompt {
    token: String,
    key: String,
}

impl Prompt {
    pub(super) fn new() -> Self {
        Self {
            token: secret("github-pat-classic"),
            key: secret("gcp-service-account-json").replace("\\n", "\n"),
        }
    }

    /// Sends it with a client of ask_model.py, and requires it back. Returns the API key.
    pub(super) fn ask(&self, world: &World, python: &str, preset: &str, client: &str) -> String {
        let prompt = format!("edit \"this\" [file]:\n{}\n{} [", self.key, self.token);
        world.write("prompt", &prompt);
        world.write("ask.py", include_str!("clients/ask_model.py"));
        let variable = format!("{}_API_KEY", preset.to_uppercase().replace('-', "_"));
        let credential = format!("sk-{}", kit::random_text(40));
        let script = format!("echo \"${variable}\" > held; {python} ask.py {client} < prompt");
        world
            .sandboxed(["--use", preset], &script)
            .env(&variable, &credential)
            .ok();
        let reply: Value = serde_json::from_str(&world.read("reply.json")).unwrap();
        assert_eq!(reply, json!([prompt, prompt]));
        credential
    }

    pub(super) fn assert_tokenized(&self, sent: &str) {
        assert!(
            !sent.contains(&self.token[4..]) && !sent.contains(self.key.lines().nth(1).unwrap())
        );
        assert_eq!(sent.matches("[REDACTED:").count(), 2);
    }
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
        let prompt = Prompt::new();
        let credential = prompt.ask(world, &world.python(), preset, client);
        let request = origin.only_request();
        assert!(request.contains(&credential) && !world.read("held").contains(&credential));
        prompt.assert_tokenized(&request.text());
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

#[test]
fn a_placeholder_from_an_earlier_run_never_reaches_a_tool() {
    kit::sealed(|world| {
        // The provider keeps the first prompt, and repeats it under the key that the path names.
        let kept = OnceLock::new();
        world.origin("api.openai.com").tls().answer(move |request| {
            let (key, text) = match &request.target[1..] {
                "example" => ("input", "[REDACTED:rule-id:0123456789abcdef]".to_owned()),
                key => (key, kept.get_or_init(|| request.text()).clone()),
            };
            Reply::ok(json!({"output": [{key: text}]}).to_string())
                .header("content-type", "application/json")
        });
        let ask = |key: &str, prompt: &str| {
            world.write("prompt", prompt);
            world.write("reply", "");
            let script = format!("curl -sS -d @prompt https://api.openai.com/{key} > reply");
            world.sandboxed(["--use", "openai"], &script).run();
            world.read("reply")
        };
        let token = secret("github-pat-classic");
        assert!(ask("input", &token).contains(&token));

        assert_eq!(ask("input", "write it"), "");
        world.audit_event(|event| event["rule"] == "dlp:lost-placeholder");
        assert!(ask("text", "say it").contains("[REDACTED:github-pat-classic:"));
        assert!(ask("example", "edit the manual").contains("[REDACTED:rule-id:"));
        assert!(ask("input", &token).contains(&token));
    });
}
