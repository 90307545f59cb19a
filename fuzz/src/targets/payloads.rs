//! Bodies with their archives and framings, event streams and WebSocket frames.
//! An input's first byte chooses the headers.

use std::process::Command;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use egressd_dlp::{Engine, Finding};
use egressd_payload::{
    BodyScanner, DiskBudget, Filter, Head, Judge, Length, Originals, Placement, ResponsePlan,
    Ruling, Sender, Step, TAG_LENGTH, placeholder,
};
use serde_json::{Value, json};

use super::piece_size;
use super::secrets::TOKEN;
use crate::Target;

pub(super) const BODIES: Target = Target {
    name: "bodies",
    check: check_body,
    seeds: bodies,
};
pub(super) const STREAMS: Target = Target {
    name: "streams",
    check: check_stream,
    seeds: streams,
};

const HEADS: [(&str, &str); 10] = [
    ("", ""),
    ("application/json", ""),
    ("multipart/form-data; boundary=b", ""),
    ("application/grpc", ""),
    ("application/x-git-receive-pack-request", ""),
    ("text/plain", "gzip"),
    ("", "aws-chunked"),
    ("application/x-www-form-urlencoded", ""),
    ("text/event-stream", ""),
    ("application/x-protobuf", "snappy"),
];

static BODY_SCANNER: LazyLock<BodyScanner> = LazyLock::new(|| {
    BodyScanner::new(
        Engine::default(),
        DiskBudget::new(std::env::temp_dir(), 1 << 28),
    )
});

struct Always(Ruling);

impl Judge for Always {
    fn judge(&mut self, _: &Finding, _: &[u8], _: &Placement) -> Ruling {
        self.0.clone()
    }
}

fn replacing() -> Box<Always> {
    Box::new(Always(Ruling::Replace(b"[gone]".into())))
}

struct Vault;

impl Originals for Vault {
    fn original(&self, _: &[u8; TAG_LENGTH]) -> Option<Vec<u8>> {
        Some(b"a \"quoted\"\nsecret".into())
    }
}

fn head(choice: u8) -> Head<'static> {
    let (kind, coding) = HEADS[usize::from(choice) % HEADS.len()];
    Head::default()
        .content_type(kind.as_bytes())
        .content_encoding(coding.as_bytes())
        .grpc_encoding(b"gzip")
}

/// The output, unless the filter stopped.
fn run(mut filter: Box<dyn Filter>, input: &[u8]) -> Option<Vec<u8>> {
    let (mut pieces, mut out) = (input.chunks(piece_size(input) * 4), Vec::new());
    loop {
        match filter.pull().ok()? {
            Step::Data(bytes) => out.extend_from_slice(&bytes),
            Step::Heavy => {}
            Step::Done => return Some(out),
            Step::NeedInput => match pieces.next() {
                Some(piece) => filter.push(Bytes::copy_from_slice(piece)),
                None => filter.finish(),
            },
        }
    }
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<Value>(bytes).is_ok()
}

fn check_body(input: &[u8]) {
    let Some((&choice, body)) = input.split_first() else {
        return;
    };
    let (head, is_said_to_be_json) = (head(choice), usize::from(choice) % HEADS.len() == 1);
    let passed = run(
        BODY_SCANNER.request(&head, Length::Free, Box::new(Always(Ruling::Pass))),
        body,
    );
    assert!(
        passed.is_none_or(|sent| sent == body),
        "what passes is unchanged"
    );
    let masked = run(
        BODY_SCANNER.request(&head, Length::Fixed, replacing()),
        body,
    );
    assert!(
        masked.as_ref().is_none_or(|sent| sent.len() == body.len()),
        "a length that was sent holds"
    );
    let rewritten = BODY_SCANNER
        .whole_request(&head, body, &mut *replacing())
        .ok()
        .flatten();
    if is_said_to_be_json && is_json(body) {
        assert!(
            masked.iter().chain(&rewritten).all(|sent| is_json(sent)),
            "JSON stays JSON"
        );
    }
}

fn check_stream(input: &[u8]) {
    let Some((&choice, body)) = input.split_first() else {
        return;
    };
    let plan = || {
        ResponsePlan::new(Length::Free)
            .scan(replacing())
            .restore(Arc::new(Vault))
    };
    match choice % 4 {
        0 => _ = run(BODY_SCANNER.websocket(Sender::Client, replacing()), body),
        1 => _ = run(BODY_SCANNER.websocket(Sender::Server, replacing()), body),
        2 => _ = run(BODY_SCANNER.response(&head(8), plan()).filter, body),
        _ => {
            let restored = run(BODY_SCANNER.response(&head(1), plan()).filter, body);
            assert!(
                !is_json(body) || restored.is_none_or(|sent| is_json(&sent)),
                "JSON stays JSON"
            );
        }
    }
}

fn bodies() -> Vec<Vec<u8>> {
    let (token, folder) = (&*TOKEN, tempfile::tempdir().unwrap());
    std::fs::write(
        folder.path().join("a"),
        format!("{}key={token}\n", "a line of text\n".repeat(20)),
    )
    .unwrap();
    let made_by = |script: &str| {
        let made = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&folder)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .output()
            .unwrap();
        assert!(made.status.success(), "{script}: {made:?}");
        made.stdout
    };
    let pack = "git init -q; for n in 1 2; do echo $n >>a; git add a; git -c user.name=t -c user.email=t commit -qm $n; done; \
                printf '0009a b c0000'; echo HEAD | git pack-objects -q --revs --stdout";
    let framed = |flag: u8, message: &[u8]| {
        [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
    };
    let message = json!({"a": [{"type": "thinking", "thinking": token, "signature": "c2ln"}, format!("\"{token}\"\n"), 1.5, json!({"b": token}).to_string()]});
    [
        (0, made_by("tar -b1 -cf - a")),
        (0, made_by("tar --format=pax -czf - a")),
        (0, made_by("zip -q - a")),
        (0, made_by("zip -q0 z.zip a; cat z.zip")),
        (0, made_by("zstd -q <a")),
        (0, made_by("xz -0 <a")),
        (0, made_by("bzip2 -1 <a")),
        (0, made_by("lz4 -BD <a")),
        (0, b"\xff\x06\0\0sNaPpY\0\x07\0\0crc!\x01\0a".into()),
        (0, made_by("echo '#!/bin/sh'; zip -q - a; gzip <a | base64")),
        (0, b"%PDF-1.4\nstream\nx\x01\x01\x10\0\xef\xff[(a\\137)-9<68>] ".into()),
        (0, b"\x89PNG\r\n\x1a\n\0\0\0\x09zTXta\0\0x\x01\x01\x01\0\xfe\xffa".into()),
        (0, b"PAR1\x15\x04\x15\x0a\x15\x0e\x4c\x15\x02\0\0\x05\x10\x01\0\0\0aPAR1".into()),
        (0, format!("Content-Transfer-Encoding: quoted-printable\n\nk=3D=\n{token}").into()),
        (0, [b"\x81\xa1a\xd9\x28", token.as_bytes()].concat()),
        (0, [b"\xa1aax\x28", token.as_bytes()].concat()),
        (1, message.to_string().into()),
        (1, [b"{\"file\":\"", &made_by("gzip <a | base64 -w0")[..], b"\"}"].concat()),
        (2, format!("--b\r\nContent-Disposition: form-data; name=a; filename=a\r\n\r\n{token}\r\n--b--\r\n").into()),
        (3, framed(0, &[b"\x0a\x28", token.as_bytes()].concat())),
        (3, framed(1, &made_by("gzip <a"))),
        (4, made_by(pack)),
        (5, made_by("gzip <a")),
        (9, [b"\x32\xa4\x0a\x28", token.as_bytes(), b"\x01\x02\x0e\x01\0"].concat()),
        (6, format!("28;chunk-signature=0\r\n{token}\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n").into()),
        (7, format!("a=b+c&token={token}%0A").into()),
    ]
    .map(|(choice, body)| [vec![choice], body].concat())
    .into()
}

fn streams() -> Vec<Vec<u8>> {
    let (start, end) = TOKEN.split_at(20);
    let stand_in = String::from_utf8(placeholder("rule", &[7; TAG_LENGTH])).unwrap();
    let events = |event: fn(&str) -> Value| -> Vec<u8> {
        let texts = [start, end, &stand_in[..9], &stand_in[9..]];
        texts
            .map(|text| format!("event: delta\r\ndata: {}\n\n", event(text)))
            .concat()
            .into()
    };
    [
        (0, [b"\x01\x94\0\0\0\0", start.as_bytes(), b"\x89\x80\0\0\0\0\x80\x94\0\0\0\0", end.as_bytes()].concat()),
        (1, [b"\x82\x28", TOKEN.as_bytes(), b"\x88\x02\x03\xe8"].concat()),
        (2, events(|text| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}))),
        (2, events(|text| json!({"index": 1, "delta": {"type": "input_json_delta", "partial_json": text}}))),
        (2, events(|text| json!({"choices": [{"index": 0, "delta": {"content": text}}]}))),
        (3, json!({"text": stand_in, "arguments": json!({"key": stand_in}).to_string(), "token": *TOKEN}).to_string().into()),
    ]
    .map(|(choice, body)| [vec![choice], body].concat())
    .into()
}
