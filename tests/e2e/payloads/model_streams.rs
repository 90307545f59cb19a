//! Bedrock's and Google's streams, from mocks that say the prompt back in small pieces.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::models::{Prompt, messages, pieces};
use crate::kit::{self, Reply};

const BEDROCK: (&str, &str) = ("bedrock", "bedrock-runtime.us-east-1.amazonaws.com");
const GEMINI: (&str, &str) = ("gemini", "generativelanguage.googleapis.com");

/// `pointer` is where the request has its prompt.
fn assert_round_trip(
    (preset, host): (&str, &str),
    client: &str,
    pointer: &'static str,
    reply: fn(&str) -> Reply,
) {
    kit::sealed(|world| {
        let origin = world.origin(host).tls().answer(move |request| {
            let body: Value = serde_json::from_slice(&request.body).unwrap();
            reply(body.pointer(pointer).unwrap().as_str().unwrap())
        });
        let prompt = Prompt::new();
        prompt.ask(world, &world.python(), preset, client);
        prompt.assert_tokenized(&origin.only_request().text());
    });
}

fn arguments(prompt: &str) -> String {
    json!({"file": prompt}).to_string()
}

pub(super) fn server_sent(events: Vec<Value>) -> Reply {
    let lines: Vec<_> = events
        .iter()
        .map(|event| format!("data: {event}\r\n\r\n"))
        .collect();
    Reply::ok(lines.concat()).header("content-type", "text/event-stream")
}

pub(super) fn aws_events(events: impl IntoIterator<Item = (&'static str, Value)>) -> Reply {
    let seal = |bytes: &mut Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(bytes);
        bytes.extend(crc.sum().to_be_bytes());
    };
    let header = |(name, value): (&str, &str)| {
        [
            &[name.len() as u8],
            name.as_bytes(),
            &[7, 0, value.len() as u8],
            value.as_bytes(),
        ]
        .concat()
    };
    let message = |(name, mut payload): (&str, Value)| {
        payload["p"] = "abcdefgh".into();
        let headers = [(":event-type", name), (":message-type", "event")]
            .map(header)
            .concat();
        let payload = payload.to_string();
        let lengths = [headers.len() + payload.len() + 16, headers.len()];
        let mut message = lengths.map(|length| (length as u32).to_be_bytes()).concat();
        seal(&mut message);
        message.extend(headers.into_iter().chain(payload.bytes()));
        seal(&mut message);
        message
    };
    Reply::ok(events.into_iter().flat_map(message).collect::<Vec<_>>())
        .header("content-type", "application/vnd.amazon.eventstream")
}

#[test]
fn bedrock_converse_gets_its_secrets_back() {
    assert_round_trip(
        BEDROCK,
        "converse",
        "/messages/0/content/0/text",
        |prompt| {
            let text = pieces(
                prompt,
                |piece| json!({"contentBlockIndex": 0, "delta": {"text": piece}}),
            );
            let call = pieces(
                &arguments(prompt),
                |piece| json!({"contentBlockIndex": 1, "delta": {"toolUse": {"input": piece}}}),
            );
            aws_events(
                [text, call]
                    .into_iter()
                    .enumerate()
                    .flat_map(|(index, deltas)| {
                        let stop = ("contentBlockStop", json!({"contentBlockIndex": index}));
                        deltas
                            .into_iter()
                            .map(|delta| ("contentBlockDelta", delta))
                            .chain([stop])
                    }),
            )
        },
    );
}

#[test]
fn bedrock_invoke_gets_its_secrets_back() {
    assert_round_trip(BEDROCK, "invoke", "/messages/0/content", |prompt| {
        let chunk = |event: Value| {
            (
                "chunk",
                json!({"bytes": BASE64_STANDARD.encode(event.to_string())}),
            )
        };
        aws_events(messages(prompt, &arguments(prompt)).into_iter().map(chunk))
    });
}

#[test]
fn gemini_interactions_get_their_secrets_back() {
    assert_round_trip(GEMINI, "interactions", "/input", |prompt| {
        let step = |index: u8, kind: &str, key: &str, text: &str| {
            let mut events = pieces(
                text,
                |piece| json!({"event_type": "step.delta", "index": index, "delta": {"type": kind, key: piece}}),
            );
            events.push(json!({"event_type": "step.stop", "index": index}));
            events
        };
        server_sent(
            [
                step(0, "text", "text", prompt),
                step(1, "arguments_delta", "arguments", &arguments(prompt)),
            ]
            .concat(),
        )
    });
}

const CONTENTS: &str = "/contents/0/parts/0/text";

fn candidates(prompt: &str) -> Vec<Value> {
    let part =
        |part: Value| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
    let argument = |piece: &str| {
        let partial = json!({"jsonPath": "$.file", "stringValue": piece, "willContinue": true});
        part(json!({"functionCall": {"partialArgs": [partial], "willContinue": true}}))
    };
    [
        pieces(prompt, |piece| part(json!({"text": piece}))),
        pieces(prompt, argument),
        vec![json!({"candidates": [{"finishReason": "STOP"}]})],
    ]
    .concat()
}

#[test]
fn vertex_partial_arguments_get_their_secrets_back() {
    assert_round_trip(
        ("vertex", "aiplatform.googleapis.com"),
        "vertex",
        CONTENTS,
        |prompt| server_sent(candidates(prompt)),
    );
}

#[test]
fn code_assist_gets_its_secrets_back() {
    let api = ("gemini-cli", "cloudcode-pa.googleapis.com");
    assert_round_trip(
        api,
        "code_assist",
        "/request/contents/0/parts/0/text",
        |prompt| {
            server_sent(
                candidates(prompt)
                    .into_iter()
                    .map(|event| json!({"response": event}))
                    .collect(),
            )
        },
    );
}

#[test]
fn geminis_json_array_gets_its_secrets_back() {
    assert_round_trip(GEMINI, "array", CONTENTS, |prompt| {
        Reply::ok(format!("{:#}", Value::from(candidates(prompt))))
            .header("content-type", "application/json")
    });
}
