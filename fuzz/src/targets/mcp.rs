//! MCP's framing: lines, event streams, and the one reading of a message.

use egressd_mcp::{Events, Frame, Lines, Skimmer};
use serde_json::Value;

use super::piece_size;
use crate::Target;

pub(super) const MCP: Target = Target {
    name: "mcp",
    check,
    seeds: || {
        let call = r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"a","arguments":{"b":["\u00e9",-1.5e3,null]}}}"#;
        super::owned(&[
            call.to_owned(),
            format!("[{call},\r{{\"id\":\"x\",\"result\":{{\"tools\":[]}}}}]\n\n{call}\n"),
            format!(": hello\r\nevent: message\rid: 1\ndata: {call}\r\n\r\ndata: [\ndata: ]\n\n"),
        ])
    },
};

fn check(input: &[u8]) {
    let cuts = [usize::MAX, piece_size(input)];
    let [whole, cut] = cuts.map(|size| {
        let mut lines = Lines::default();
        let found: Vec<_> = input
            .chunks(size)
            .flat_map(|piece| lines.push(piece))
            .collect();
        found
            .into_iter()
            .chain(lines.finish())
            .flatten()
            .collect::<Vec<_>>()
    });
    assert_eq!(whole, cut);
    whole.iter().for_each(|line| check_frame(line));

    let [whole, cut] = cuts.map(|size| {
        let mut events = Events::default();
        let found: Vec<_> = input
            .chunks(size)
            .flat_map(|piece| events.push(piece).unwrap_or_default())
            .collect();
        found
            .into_iter()
            .chain(events.finish())
            .filter_map(|event| event.data())
            .collect::<Vec<_>>()
    });
    assert_eq!(whole, cut);
    whole.iter().for_each(|data| check_frame(data));
}

/// What is passed on means to another parser what it meant to the guard.
fn check_frame(bytes: &[u8]) {
    let Ok(frame) = Frame::parse(bytes) else {
        return;
    };
    for message in &frame.messages {
        let text = message.text();
        assert!(!text.contains(['\r', '\n']), "a message stays one line");
        // That parser has no value for a huge number or half a surrogate pair.
        let Ok(value) = serde_json::from_str::<Value>(&text) else {
            continue;
        };
        if value["method"] == "tools/call" {
            assert_eq!(message.method(), Some("tools/call"));
            assert_eq!(
                message.subject().as_deref(),
                value["params"]["name"].as_str()
            );
            let mut skimmer = Skimmer::default();
            bytes
                .chunks(piece_size(bytes))
                .for_each(|piece| skimmer.push(piece));
            assert!(
                skimmer.is_mcp(),
                "a call is noticed in a body that is only skimmed"
            );
        }
    }
}
