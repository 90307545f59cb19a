//! gRPC's framing, and protobuf inside it.

use egressd_payload::{Cause, Head, Length};

use crate::kit::*;

fn head() -> Head<'static> {
    Head::default().content_type(b"application/grpc+proto")
}

fn string(number: u8, value: &[u8]) -> Vec<u8> {
    let length = if value.len() < 128 {
        vec![value.len() as u8]
    } else {
        vec![value.len() as u8 | 0x80, (value.len() >> 7) as u8]
    };
    [&[number << 3 | 2], &length[..], value].concat()
}

fn framed(flags: u8, message: &[u8]) -> Vec<u8> {
    [&[flags], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

#[test]
fn each_message_passes_as_soon_as_it_is_complete() {
    let message = string(1, b"ends like a token: ghp_");
    let mut filter = inspector().request(
        &head().grpc_encoding(b"gzip"),
        Length::Free,
        Always::block().boxed(),
    );
    for frame in [
        framed(0, &message),
        framed(0, b""),
        framed(1, &through("gzip", &message)),
        framed(0, &message),
    ] {
        assert_eq!(feed(&mut *filter, &frame), frame);
    }
}

#[test]
fn a_secret_is_masked_without_the_tags_and_lengths_that_look_like_part_of_it() {
    // This key's length reads as `l`, and the tag of field 9 as `J`.
    let key = sample("anthropic-api-key");
    let body = |key: &str| {
        let message = [
            string(1, &string(2, key.as_bytes())),
            string(9, b"next"),
            vec![0x50, 0x41],
        ]
        .concat();
        [framed(0, &message), framed(0, &message)].concat()
    };
    for largest in CUTS {
        assert_eq!(
            request(&head(), &Always::replace(), &body(&key), largest),
            (body(&"*".repeat(key.len())), Ok(()))
        );
    }
}

#[test]
fn compressed_messages_and_archives_in_fields_are_read() {
    let message = string(1, format!("{}{}", prose(9), token()).as_bytes());
    assert_caught(
        &head().grpc_encoding(b"zstd"),
        &framed(1, &through("zstd", &message)),
    );
    assert_caught(&Head::default(), &framed(1, &through("gzip", &message)));
    assert_caught(
        &head(),
        &framed(0, &string(3, &Folder::new(true).sh("tar cz app"))),
    );
    assert_eq!(
        refusal(&head().grpc_encoding(b"lzma"), &framed(1, b"x")),
        Cause::UnknownEncoding
    );
}

#[test]
fn a_body_of_one_protobuf_message_is_read_by_its_fields() {
    // As above, the key stands between what reads as `l` and as `J`.
    let key = [
        string(2, sample("anthropic-api-key").as_bytes()),
        string(9, b"next"),
    ]
    .concat();
    let archive = string(3, &Folder::new(true).sh("tar cz app"));
    for kind in ["application/x-protobuf", "application/proto"] {
        let head = Head::default().content_type(kind.as_bytes());
        assert_clean(&head, &string(1, prose(9).as_bytes()));
        assert_clean(&head, b"no message");
        assert_caught(&head, &key);
        assert_caught(&head, &archive);
    }
}
