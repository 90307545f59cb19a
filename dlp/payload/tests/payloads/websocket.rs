//! WebSocket frames.

use std::sync::Arc;

use egressd_payload::{Cause, Filter, Sender, Stop, close_frame, limits, restore_websocket};
use serde_json::json;

use crate::kit::*;
use crate::responses::Vault;

const KEY: [u8; 4] = [1, 0x22, 0x83, 0xf4];

fn masked(payload: &[u8], key: &[u8]) -> Vec<u8> {
    payload
        .iter()
        .zip(key.iter().cycle())
        .map(|(byte, key)| byte ^ key)
        .collect()
}

fn frame(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let length = match payload.as_ref().len() {
        short @ ..126 => vec![0x80 | short as u8],
        medium @ ..65536 => [&[0xfe], &(medium as u16).to_be_bytes()[..]].concat(),
        long => [&[0xff], &(long as u64).to_be_bytes()[..]].concat(),
    };
    [&[first], &length[..], &KEY, &masked(payload.as_ref(), &KEY)].concat()
}

/// The opcode and payload of each complete message. The bytes must end with a whole frame.
fn messages(mut bytes: &[u8]) -> Vec<(u8, String)> {
    let (mut messages, mut open) = (Vec::new(), None);
    while let [first, second, rest @ ..] = bytes {
        let (length, rest) = match second & 0x7f {
            126 => (
                u16::from_be_bytes(rest[..2].try_into().unwrap()) as usize,
                &rest[2..],
            ),
            127 => (
                u64::from_be_bytes(rest[..8].try_into().unwrap()) as usize,
                &rest[8..],
            ),
            short => (short as usize, rest),
        };
        let mut control = None;
        let message = if first & 8 == 0 {
            &mut open
        } else {
            &mut control
        };
        assert_eq!(first & 15 == 0, message.is_some());
        message
            .get_or_insert((first & 15, Vec::new()))
            .1
            .extend(masked(&rest[4..4 + length], &rest[..4]));
        messages.extend(
            message
                .take_if(|_| first & 0x80 != 0)
                .map(|(opcode, text)| (opcode, String::from_utf8_lossy(&text).into())),
        );
        bytes = &rest[4 + length..];
    }
    messages
}

fn from_client(judge: &Always) -> Box<dyn Filter> {
    inspector().websocket(Sender::Client, judge.boxed())
}

#[test]
fn a_clean_message_passes_at_once_and_byte_for_byte() {
    let mut filter = from_client(&Always::block());
    for frame in [
        frame(0x81, "ghp_"),
        frame(0x81, ""),
        frame(0x82, prose(30)),
        frame(0x89, "ping"),
        frame(0x81, prose(3000)),
    ] {
        assert!(feed(&mut *filter, &frame) == frame);
    }
    let mut filter = inspector().websocket(Sender::Server, Always::block().boxed());
    assert_eq!(feed(&mut *filter, b"\x81\x02hi"), b"\x81\x02hi");
}

#[test]
fn a_secret_is_found_across_fragments_and_in_control_frames() {
    let token = token();
    let fragments = [
        frame(0x01, format!("a {}", &token[..2])),
        frame(0x89, &token),
        frame(0x00, &token[2..20]),
        frame(0x00, ""),
    ];
    let stream = [
        fragments.concat(),
        frame(0x80, &token[20..]),
        frame(0x81, format!("b {token} c")),
    ]
    .concat();
    for largest in CUTS {
        let expected = |ping: &str, text: &str| {
            vec![
                (9, ping.into()),
                (1, format!("a {text}")),
                (1, format!("b {text} c")),
            ]
        };
        assert_eq!(
            messages(&run(from_client(&Always::pass()), &stream, largest).0),
            expected(&token, &token)
        );
        assert_eq!(
            messages(&run(from_client(&Always::replace()), &stream, largest).0),
            expected(&"*".repeat(token.len()), "[gone]")
        );
        let (out, end) = run(from_client(&Always::block()), &stream, largest);
        assert_eq!((messages(&out), end), (vec![], Err(Stop::Blocked)));
    }
}

#[test]
fn a_binary_message_is_opened_and_never_rewritten() {
    for payload in [token().into_bytes(), through("gzip", prose(9) + &token())] {
        let stream = frame(0x82, payload);
        assert_eq!(
            run(from_client(&Always::pass()), &stream, 7),
            (stream.clone(), Ok(()))
        );
        assert_eq!(
            run(from_client(&Always::replace()), &stream, 7),
            (vec![], Err(Stop::Blocked))
        );
    }
}

#[test]
fn a_huge_frame_streams() {
    let text = " ".repeat(limits::MESSAGE) + &token();
    let (stream, mut filter) = (frame(0x81, &text), from_client(&Always::replace()));
    let mut out = feed(&mut *filter, &stream[..100_000]);
    assert!(out.len() > 90_000);
    out.extend(feed(&mut *filter, &stream[100_000..]));
    assert!(messages(&out) == [(1, text.replace(&token(), "[gone]"))]);
}

#[test]
fn a_breach_of_the_protocol_is_refused() {
    let interleaved = [frame(0x01, "a"), frame(0x81, "b")].concat();
    let unmasked = b"\x81\x02hi".to_vec();
    for stream in [
        frame(0xc1, "a"),
        frame(0x83, "a"),
        frame(0x80, "a"),
        frame(0x09, "a"),
        frame(0x89, [0; 126]),
        interleaved,
        unmasked,
    ] {
        let (_, end) = run(from_client(&Always::pass()), &stream, 7);
        assert!(
            matches!(end, Err(Stop::Unreadable(why)) if matches!(why.cause(), Cause::WebSocket(_)))
        );
    }
}

#[test]
fn a_close_frame_cuts_its_reason_between_characters() {
    assert_eq!(
        close_frame(Sender::Server, 1008, "no"),
        &b"\x88\x04\x03\xf0no"[..]
    );
    let (opcode, text) = messages(&close_frame(Sender::Client, 0x2020, &"é".repeat(100))).remove(0);
    assert_eq!((opcode, text.trim()), (8, &*"é".repeat(61)));
}

/// The frame as a server would send it.
fn from_server(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let mut frame = frame(first, &payload);
    frame[1] &= 0x7f;
    frame.truncate(frame.len() - payload.as_ref().len() - KEY.len());
    [&frame, payload.as_ref()].concat()
}

#[test]
fn a_placeholder_is_restored_across_fragments_messages_and_streams() {
    let vault = Vault::default();
    let placeholder = vault.keep(b"secret");
    let delta = |stream: &str, text: &str| json!({"stream_id": stream, "delta": text}).to_string();
    let (first, other) = (
        delta("a", &placeholder[..9]),
        from_server(0x81, delta("b", "x")),
    );
    let (ping, close) = (from_server(0x89, "ping"), from_server(0x88, ""));
    let sent = [
        from_server(0x01, &first[..15]),
        ping.clone(),
        from_server(0x80, &first[15..]),
        other.clone(),
        from_server(0x82, delta("a", &format!("{}[", &placeholder[9..]))),
        close.clone(),
    ];
    let wanted = [
        ping,
        from_server(0x81, delta("a", "secret")),
        other,
        from_server(0x82, delta("a", "[")),
        close,
    ];
    for largest in CUTS {
        let mut filter = restore_websocket(Arc::new(vault.clone()));
        let out = sent
            .concat()
            .chunks(largest)
            .flat_map(|piece| feed(&mut *filter, piece))
            .collect::<Vec<_>>();
        assert_eq!(out, wanted.concat());
    }
}

#[test]
fn a_message_that_is_no_json_passes_at_any_size() {
    let mut filter = restore_websocket(Arc::new(Vault::default()));
    let short = from_server(0x81, "see [");
    assert_eq!(feed(&mut *filter, &short), short);
    let out = feed(
        &mut *filter,
        &from_server(0x82, vec![b'a'; limits::EVENT + 1]),
    );
    assert_eq!(out[0], 0x02);
    assert_eq!(
        out.iter().filter(|&&byte| byte == b'a').count(),
        limits::EVENT + 1
    );
    assert_eq!(feed(&mut *filter, &short), short);
}
