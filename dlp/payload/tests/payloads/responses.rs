//! Scanning replies, and restoring placeholders in them.

use std::sync::{Arc, Mutex};

use egressd_dlp::Finding;
use egressd_payload::{
    Filter, Head, Judge, Length, Originals, Placement, ResponsePlan, Ruling, Stop, TAG_LENGTH,
    limits, placeholder,
};
use serde_json::{Value, json};

use crate::kit::*;

const EVENTS: &[u8] = b"text/event-stream; charset=utf-8";

pub(crate) fn private_key() -> String {
    sample("gcp-service-account-json").replace("\\n", "\n")
}

/// Numbers the secrets that it is shown, and gives them back.
#[derive(Clone, Default)]
pub(crate) struct Vault(Arc<Mutex<Vec<Vec<u8>>>>);

impl Vault {
    pub(crate) fn keep(&self, secret: &[u8]) -> String {
        let mut secrets = self.0.lock().unwrap();
        let index = secrets
            .iter()
            .position(|known| known == secret)
            .unwrap_or(secrets.len());
        secrets.push(secret.to_vec());
        String::from_utf8(placeholder("test-key", &(index as u64).to_be_bytes())).unwrap()
    }

    pub(crate) fn filter(&self, content_type: &[u8]) -> Box<dyn Filter> {
        let plan = ResponsePlan::new(Length::Fixed).restore(Arc::new(self.clone()));
        inspector()
            .response(&Head::default().content_type(content_type), plan)
            .filter
    }
}

impl Judge for Vault {
    fn judge(&mut self, _: &Finding, source: &[u8], placement: &Placement) -> Ruling {
        Ruling::Replace(self.keep(&placement.original(source)).into())
    }
}

impl Originals for Vault {
    fn original(&self, tag: &[u8; TAG_LENGTH]) -> Option<Vec<u8>> {
        self.0
            .lock()
            .unwrap()
            .get(u64::from_be_bytes(*tag) as usize)
            .cloned()
    }
}

/// One kind of streamed text: an event with a delta, where that stands, and the event that ends it.
struct Dialect {
    event: Value,
    pointer: &'static str,
    last: Value,
    is_arguments: bool,
}

fn dialects() -> Vec<Dialect> {
    let stop = json!({"type": "content_block_stop", "index": 1});
    let finish = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]});
    let done = json!({"type": "response.output_item.done", "output_index": 1});
    let block = |delta| json!({"type": "content_block_delta", "index": 1, "delta": delta});
    let choice = |delta| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]});
    let item = |kind| json!({"type": kind, "output_index": 1, "content_index": 0, "delta": ""});
    let call = json!({"tool_calls": [{"index": 2, "function": {"arguments": ""}}]});
    let cohere =
        |message| json!({"type": "content-delta", "index": 1, "delta": {"message": message}});
    let end = json!({"type": "content-end", "index": 1});
    let mistral = |kind, key: &str| json!({"type": kind, "output_index": 1, "id": "m", key: ""});
    let response_done = json!({"type": "conversation.response.done"});
    let step_stop = json!({"event_type": "step.stop", "index": 1});
    let part = |part| json!({"candidates": [{"content": {"parts": [part]}}]});
    let candidate_finish = json!({"candidates": [{"finishReason": "STOP"}]});
    let assisted_finish = json!({"response": candidate_finish});
    let stream_end = json!({"event_type": "stream-end"});
    [
        (cohere(json!({"content": {"text": ""}})), "/delta/message/content/text", &end, false),
        (cohere(json!({"tool_calls": {"function": {"arguments": ""}}})), "/delta/message/tool_calls/function/arguments", &end, true),
        (json!({"event_type": "text-generation", "text": ""}), "/text", &stream_end, false),
        (json!({"event_type": "tool-calls-chunk", "tool_call_delta": {"index": 0, "parameters": ""}}), "/tool_call_delta/parameters", &stream_end, true),
        (mistral("message.output.delta", "content"), "/content", &response_done, false),
        (mistral("function.call.delta", "arguments"), "/arguments", &response_done, true),
        (choice(json!({"content": [{"type": "text", "text": ""}]})), "/choices/0/delta/content/0/text", &finish, false),
        (choice(json!({"tool_calls": [{"index": 0, "custom": {"input": ""}}]})), "/choices/0/delta/tool_calls/0/custom/input", &finish, false),
        (json!({"choices": [{"index": 0, "text": ""}]}), "/choices/0/text", &finish, false),
        (item("response.custom_tool_call_input.delta"), "/delta", &done, false),
        (json!({"type": "response.shell_call_command.delta", "output_index": 1, "command_index": 0, "delta": ""}), "/delta", &done, false),
        (json!({"event_type": "step.delta", "index": 1, "delta": {"type": "arguments_delta", "arguments": ""}}), "/delta/arguments", &step_stop, true),
        (part(json!({"functionCall": {"partialArgs": [{"stringValue": "", "jsonPath": "$.a"}]}})), "/candidates/0/content/parts/0/functionCall/partialArgs/0/stringValue", &candidate_finish, false),
        (json!({"response": part(json!({"text": ""}))}), "/response/candidates/0/content/parts/0/text", &assisted_finish, false),
        (block(json!({"text": ""})), "/delta/text", &stop, false),
        (
            block(json!({"partial_json": ""})),
            "/delta/partial_json",
            &stop,
            true,
        ),
        (
            choice(json!({"content": ""})),
            "/choices/0/delta/content",
            &finish,
            false,
        ),
        (
            choice(call),
            "/choices/0/delta/tool_calls/0/function/arguments",
            &finish,
            true,
        ),
        (item("response.output_text.delta"), "/delta", &done, false),
        (
            item("response.function_call_arguments.delta"),
            "/delta",
            &done,
            true,
        ),
    ]
    .map(|(event, pointer, last, is_arguments)| Dialect {
        event,
        pointer,
        last: last.clone(),
        is_arguments,
    })
    .into()
}

impl Dialect {
    fn delta(&self, text: &str) -> String {
        let mut event = self.event.clone();
        *event.pointer_mut(self.pointer).unwrap() = text.into();
        format!("event: delta\ndata: {event}\n\n")
    }

    fn wrap(&self, text: &str) -> String {
        if self.is_arguments {
            json!({"text": text}).to_string()
        } else {
            text.into()
        }
    }

    fn stream(&self, text: &str, size: usize) -> String {
        let pieces = self.wrap(text).into_bytes();
        pieces
            .chunks(size)
            .map(|piece| self.delta(str::from_utf8(piece).unwrap()))
            .collect::<String>()
            + &self.end()
    }

    fn end(&self) -> String {
        format!("data: {}\n\n", self.last)
    }

    /// The text that a client puts together, and from how many events.
    fn read(&self, stream: &[u8]) -> (String, usize) {
        let data = str::from_utf8(stream)
            .unwrap()
            .split(['\r', '\n'])
            .filter_map(|line| line.strip_prefix("data: "));
        let events: Vec<Value> = data
            .map(|data| serde_json::from_str(data).unwrap())
            .collect();
        (
            events
                .iter()
                .filter_map(|event| event.pointer(self.pointer)?.as_str())
                .collect(),
            events.len(),
        )
    }
}

fn scanning(plan: impl Fn(ResponsePlan) -> ResponsePlan, judge: &Always) -> Box<dyn Filter> {
    inspector()
        .response(
            &Head::default().content_type(EVENTS),
            plan(ResponsePlan::new(Length::Free).scan(judge.boxed())),
        )
        .filter
}

#[test]
fn a_private_key_makes_the_round_trip_through_text_and_arguments() {
    let document = |key: &str| {
        let call =
            json!({"function": {"arguments": json!({"file": format!("\"{key}\"\n")}).to_string()}});
        let blocks = json!([{"text": format!("a\n{key}\nb")}, {"input": {"arguments": key}}]);
        json!({"messages": [{"content": blocks, "tool_calls": [call]}]})
            .to_string()
            .into_bytes()
    };
    let mut vault = Vault::default();
    let sent = inspector()
        .whole_request(&Head::default(), &document(&private_key()), &mut vault)
        .unwrap()
        .unwrap();
    let placeholder = vault.keep(private_key().as_bytes());
    assert_eq!(
        String::from_utf8_lossy(&sent),
        String::from_utf8_lossy(&document(&placeholder))
    );
    for largest in CUTS {
        assert_eq!(
            run(vault.filter(b"application/json"), &sent, largest),
            (document(&private_key()), Ok(()))
        );
    }
}

#[test]
fn placeholders_are_restored_however_the_deltas_and_reads_fall() {
    let (vault, secret) = (Vault::default(), "line \"one\"\n\tline\\two");
    let unknown = String::from_utf8(placeholder("other", &[0xff; TAG_LENGTH])).unwrap();
    let text = |secret: &str| format!("[{secret}{secret}] [RED {unknown} {secret} [REDACTED:");
    for dialect in dialects() {
        for (size, largest, line_end) in [
            (1, 300, "\n"),
            (2, 7, "\r"),
            (5, 1, "\r\n"),
            (23, 7, "\r\n"),
            (999, usize::MAX, "\n"),
        ] {
            let stream = dialect
                .stream(&text(&vault.keep(secret.as_bytes())), size)
                .replace('\n', line_end);
            let (out, end) = run(vault.filter(EVENTS), stream.as_bytes(), largest);
            assert_eq!(
                (dialect.read(&out), end),
                (
                    (
                        dialect.wrap(&text(secret)),
                        dialect.read(stream.as_bytes()).1
                    ),
                    Ok(())
                )
            );
        }
    }
}

#[test]
fn only_an_event_that_may_begin_a_placeholder_waits() {
    for dialect in dialects() {
        let mut filter = Vault::default().filter(EVENTS);
        let mut send =
            |event: &str| String::from_utf8(feed(&mut *filter, event.as_bytes())).unwrap();
        let (plain, open, ping) = (
            dialect.delta("a[0] b"),
            dialect.delta("see [RE"),
            "event: ping\ndata: {\"type\": \"ping\"}\n\n",
        );
        assert_eq!([send(&plain), send(&open), send(ping)], [&plain, "", ping]);
        assert_eq!(send(&plain), open.clone() + &plain);
        assert_eq!(
            [send(&open), send(&dialect.end())],
            [String::new(), open + &dialect.end()]
        );
    }
}

#[test]
fn choices_that_interleave_are_kept_apart() {
    let vault = Vault::default();
    let placeholder = vault.keep(b"secret");
    let event = |index, text: &str| {
        format!(
            "data: {}\n\n",
            json!({"choices": [{"delta": {"content": text}, "index": index}]})
        )
    };
    let stream = |first, second| {
        [event(0, first), event(1, "other"), event(0, second)]
            .concat()
            .into_bytes()
    };
    assert_eq!(
        run(
            vault.filter(EVENTS),
            &stream(&placeholder[..9], &placeholder[9..]),
            7
        )
        .0,
        stream("secret", "")
    );
}

#[test]
fn signed_thinking_keeps_its_placeholders() {
    let vault = Vault::default();
    let placeholder = vault.keep(b"secret");
    let reply = |text: &str| {
        json!({"content": [{"thinking": placeholder}, {"text": text}]})
            .to_string()
            .into_bytes()
    };
    assert_eq!(
        run(vault.filter(b"application/json"), &reply(&placeholder), 7).0,
        reply("secret")
    );
    let events = |text: &str| {
        format!(
            "data: {}\n\ndata: {}\n\n",
            json!({"delta": {"thinking": placeholder}}),
            json!({"delta": {"text": text}})
        )
    };
    assert_eq!(
        run(vault.filter(EVENTS), events(&placeholder).as_bytes(), 7).0,
        events("secret").as_bytes()
    );
}

#[test]
fn a_compaction_keeps_its_placeholders() {
    let vault = Vault::default();
    let placeholder = vault.keep(b"secret");
    let block = |kind: &str, text: &str| json!({"content": text, "type": kind});
    let reply = |text: &str| {
        let call = json!({"type": "tool_use", "input": block("compaction", text)});
        json!({"content": [block("compaction", &placeholder), block("mcp_tool_result", text), call]}).to_string()
    };
    assert_eq!(
        run(
            vault.filter(b"application/json"),
            reply(&placeholder).as_bytes(),
            7
        )
        .0,
        reply("secret").as_bytes()
    );
    for event in [
        json!({"content_block": block("compaction", &placeholder)}),
        json!({"delta": block("compaction_delta", &placeholder)}),
        json!({"delta": {"reasoningContent": {"text": placeholder}}}),
    ] {
        let event = format!("data: {event}\n\n").into_bytes();
        assert_eq!(run(vault.filter(EVENTS), &event, 7).0, event);
    }
}

#[test]
fn deltas_are_followed_through_json_lines_and_arrays() {
    let vault = Vault::default();
    let placeholder = vault.keep(b"secret");
    let event = |text: &str| json!({"choices": [{"delta": {"content": text}}]});
    for (open, between, close) in [("", "\n", "\n"), (" [", ",\r\n", "]")] {
        let stream = |first, second| {
            format!("{open}{}{between}{}{close}", event(first), event(second)).into_bytes()
        };
        for largest in CUTS {
            let sent = stream(&placeholder[..9], &placeholder[9..]);
            assert_eq!(
                run(vault.filter(b"application/x-ndjson"), &sent, largest),
                (stream("secret", ""), Ok(()))
            );
        }
        let first = format!("{open}{}", event("at once")).into_bytes();
        assert_eq!(feed(&mut *vault.filter(b"application/json"), &first), first);
    }
}

#[test]
fn json_of_any_size_or_shape_is_restored_and_otherwise_unchanged() {
    let vault = Vault::default();
    let bodies = |text: &str| {
        let large = json!({"a": "a".repeat(limits::DOCUMENT), "b": text});
        let choices: Vec<_> = (0..999)
            .map(|index| json!({"index": index, "text": format!("{text}[")}))
            .collect();
        [
            large.to_string(),
            json!([{"a": text}, large, {"a": text}]).to_string(),
            json!({"choices": choices}).to_string(),
            json!([1, [text], text, {text: null}]).to_string(),
            json!({text: text}).to_string() + " no JSON",
            format!("{{\"cut\": \"{text}"),
        ]
    };
    for (sent, wanted) in bodies(&vault.keep(b"secret")).iter().zip(bodies("secret")) {
        for largest in [300, usize::MAX] {
            assert!(
                run(vault.filter(b"application/json"), sent.as_bytes(), largest)
                    == (wanted.clone().into(), Ok(()))
            );
        }
    }
}

#[test]
fn a_damaged_aws_event_is_refused() {
    let seal = |bytes: &[u8]| {
        let mut crc = flate2::Crc::new();
        crc.update(bytes);
        [bytes, &crc.sum().to_be_bytes()].concat()
    };
    let message = |text: &str| {
        let payload = json!({"delta": {"text": text}}).to_string();
        let prelude = seal(
            &[payload.len() as u32 + 16, 0]
                .map(u32::to_be_bytes)
                .concat(),
        );
        seal(&[&prelude, payload.as_bytes()].concat())
    };
    let vault = Vault::default();
    let restore = |bytes: &[u8]| {
        run(
            vault.filter(b"application/vnd.amazon.eventstream"),
            bytes,
            7,
        )
    };
    let sent = message(&vault.keep(b"secret"));
    assert_eq!(restore(&sent), (message("secret"), Ok(())));
    for at in 1..sent.len() {
        let mut damaged = sent.clone();
        damaged[at] ^= 1;
        assert!(restore(&damaged).1.is_err() && restore(&sent[..at]).1.is_err());
    }
}

#[test]
fn a_secret_that_is_split_over_deltas_is_replaced() {
    let text = |secret: &str| format!("use {secret} or\n{secret}");
    for dialect in dialects() {
        for (secret, size) in [(token(), 1), (token(), 11), (private_key(), 3)] {
            let stream = dialect.stream(&text(&secret), size).into_bytes();
            assert_eq!(
                run(scanning(|plan| plan, &Always::pass()), &stream, 300),
                (stream.clone(), Ok(()))
            );
            assert_eq!(
                dialect
                    .read(&run(scanning(|plan| plan, &Always::replace()), &stream, 300).0)
                    .0,
                dialect.wrap(&text("[gone]"))
            );
            let (out, end) = run(scanning(|plan| plan, &Always::block()), &stream, 300);
            assert!(
                end == Err(Stop::Blocked)
                    && dialect.wrap("use ").starts_with(&dialect.read(&out).0)
            );
        }
    }
}

#[test]
fn events_that_are_scanned_apart_never_wait() {
    let (dialect, mut filter) = (
        dialects().remove(0),
        scanning(ResponsePlan::events_apart, &Always::replace()),
    );
    assert_eq!(
        feed(&mut *filter, dialect.delta("ghp_").as_bytes()),
        dialect.delta("ghp_").as_bytes()
    );
    assert_eq!(
        feed(&mut *filter, dialect.delta(&token()).as_bytes()),
        dialect.delta("[gone]").as_bytes()
    );
    assert_eq!(
        feed(&mut *filter, format!(": {}\n\n", token()).as_bytes()),
        b": [gone]\n\n"
    );
}

#[test]
fn an_encoded_reply_is_decoded_then_scanned_then_restored() {
    let vault = Vault::default();
    let body = json!([token(), vault.keep(token().as_bytes()), prose(2000)]).to_string();
    for (name, encode) in [("gzip", "gzip"), ("br, zstd", "brotli -q 3 | zstd")] {
        let plan = ResponsePlan::new(Length::Fixed)
            .scan(Always::replace().boxed())
            .restore(Arc::new(vault.clone()));
        let response = inspector().response(
            &Head::default()
                .content_type(b"application/json")
                .content_encoding(name.as_bytes()),
            plan,
        );
        assert!(response.decodes && response.resizes);
        let (out, end) = run(response.filter, &through(encode, &body), 300);
        assert!(
            end.is_ok()
                && out
                    == json!(["[gone]", token(), prose(2000)])
                        .to_string()
                        .as_bytes()
        );
    }
}

#[test]
fn a_download_stays_byte_exact_and_is_not_opened() {
    for (encoding, body) in [
        ("", through("xz", token())),
        ("gzip", through("gzip", prose(9))),
    ] {
        let head = Head::default()
            .content_type(b"application/octet-stream")
            .content_encoding(encoding.as_bytes());
        let plan = ResponsePlan::new(Length::Free)
            .scan(Always::pass().boxed())
            .restore(Arc::new(Vault::default()));
        let response = inspector().response(&head, plan);
        assert!(!response.decodes && !response.resizes);
        assert_eq!(run(response.filter, &body, 7), (body, Ok(())));
    }
}
