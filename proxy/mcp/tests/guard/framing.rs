use egressd_mcp::{Events, Frame, Lines, Skimmer, limits};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::{Talk, call};

const PIECES: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\"",
    "\\",
    " ",
    "\r",
    "\n",
    "\0",
    "é",
    "1",
    "null",
    "\"id\"",
    "\"method\"",
    "\"tools/call\"",
    "\"result\"",
    "\"\\ud800\"",
    "data:",
    "event:",
];

fn noise() -> impl Strategy<Value = String> {
    prop::collection::vec(select(PIECES), 0..24).prop_map(|pieces| pieces.concat())
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        noise().prop_map(Value::from),
        any::<i32>().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 16, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((noise(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_call_is_recognised_however_it_is_cut_and_whatever_surrounds_it(
        other in value(), size in 1..9_usize, is_batch: bool, is_call: bool,
    ) {
        let method = if is_call { "tools/call" } else { "eth_call" };
        let message = json!({"a": other, "b": {"method": "tools/call"}, "method": method, "z": other});
        let text = if is_batch { json!([other, message]) } else { message }.to_string();
        let mut skimmer = Skimmer::default();
        text.as_bytes().chunks(size).for_each(|piece| skimmer.push(piece));
        prop_assert_eq!(skimmer.is_mcp(), is_call);
    }

    #[test]
    fn a_damaged_call_is_sent_on_only_as_another_parser_would_allow_it(
        arguments in value(), damage in noise(), at: prop::sample::Index,
    ) {
        let mut line = call(1, "rm", json!({"a": arguments})).to_string();
        line.insert_str(line.floor_char_boundary(at.index(line.len())), &damage);
        let talk = Talk::new("{deny: [rm]}");
        for sent in talk.client(&line).server {
            prop_assert!(!sent.contains(['\r', '\n']));
            let sent: Value = serde_json::from_str(&sent).unwrap_or_default();
            prop_assert!(sent["method"] != "tools/call" || sent["params"]["name"] != "rm");
        }
        prop_assert!(talk.server(&line).client.iter().all(|sent| !sent.contains('\n')));
    }

    #[test]
    fn events_keep_every_byte_and_do_not_depend_on_the_cuts(text in noise(), size in 1..5_usize) {
        let read = |size| {
            let mut events = Events::default();
            let mut all: Vec<_> = text.as_bytes().chunks(size).flat_map(|piece| events.push(piece).unwrap()).collect();
            all.extend(events.finish());
            all.into_iter().map(|event| event.0).collect::<Vec<_>>()
        };
        prop_assert_eq!(read(size).concat(), text.as_bytes());
        prop_assert_eq!(read(size), read(usize::MAX));
    }
}

#[test]
fn an_event_is_read_with_any_line_end_and_written_in_one_form() {
    for end in ["\n", "\r", "\r\n"] {
        let text = "\u{FEFF}id: 4|data: {|junk|data:}||".replace('|', end);
        let events = Events::default().push(text.as_bytes()).unwrap();
        assert_eq!(events[0].data().unwrap(), b"{\n}");
        let mut out = Vec::new();
        events[0].write_with(Some("{}"), &mut out);
        assert_eq!(out, b"id: 4\ndata: {}\n\n");
    }
}

#[test]
fn a_stray_quote_between_two_messages_does_not_hide_the_second() {
    let mut skimmer = Skimmer::default();
    skimmer.push(br#"{} " {"method":"tools/call"}"#);
    assert!(skimmer.is_mcp());
}

#[test]
fn a_line_past_the_limit_is_dropped_but_its_id_is_found() {
    let (mut lines, filler) = (Lines::default(), vec![b'x'; limits::MESSAGE_BYTES]);
    assert!(lines.push(br#"{"result":{"id":1,"text":""#).is_empty());
    assert!(lines.push(&filler).is_empty());
    let read = lines.push(b"\"},\"id\":\"a\"}\r\n\r\n{}\n");
    let unreadable = read[0].as_ref().unwrap_err();
    assert_eq!(unreadable.id.as_ref().unwrap().as_str(), "\"a\"");
    assert!(unreadable.is_response);
    assert_eq!((read.len(), read[1].as_deref().ok()), (2, Some(&b"{}"[..])));
}

#[test]
fn deep_nesting_is_refused_without_using_the_stack() {
    let nested = |depth| {
        format!(
            r#"{{"method":"x","params":{}{}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };
    assert!(Frame::parse(nested(limits::DEPTH).as_bytes()).is_ok());
    assert!(Frame::parse(nested(100_000).as_bytes()).is_err());
}
