//! Content codings, declared and sniffed.

use egressd_payload::{Cause, Head, Stop};

use crate::kit::*;

const ZLIB: &str = "python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read()))'";
const RAW: &str = "gzip | tail -c +11 | head -c -8";
const INFLATE: &str = "python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.decompressobj(BITS).decompress(sys.stdin.buffer.read()))'";

/// Each coding's name, with commands to encode it and to decode as much as there is.
fn codings() -> [(&'static str, &'static str, String); 5] {
    [
        ("gzip", "gzip", INFLATE.replace("BITS", "31")),
        ("Deflate", ZLIB, INFLATE.replace("BITS", "15")),
        ("deflate", RAW, INFLATE.replace("BITS", "-15")),
        ("br", "brotli -q 5", "brotli -d".into()),
        ("zstd", "zstd", "zstd -d".into()),
    ]
}

fn encoded(name: &str) -> Head<'_> {
    Head::default().content_encoding(name.as_bytes())
}

fn text() -> String {
    format!("{}key {}\n{}", prose(60), token(), prose(61))
}

#[test]
fn every_coding_is_read_and_a_whole_body_is_rewritten_in_it() {
    for (name, encode, decode) in codings() {
        assert_clean(&encoded(name), &through(encode, prose(50)));
        assert_clean(&encoded(name), b"");
        assert_caught(&encoded(name), &through(encode, text()));
        let long = prose(3000) + &text();
        let out = whole(&encoded(name), &Always::replace(), &through(encode, &long))
            .unwrap()
            .unwrap();
        assert!(
            through(&decode, out) == long.replace(&token(), "[gone]").as_bytes(),
            "{name}"
        );
    }
}

#[test]
fn what_is_let_out_before_a_block_holds_nothing_of_the_secret() {
    for (name, encode, decode) in codings() {
        // Long enough for several zstd blocks.
        let before = prose(if name == "zstd" { 10_000 } else { 100 }) + "key ";
        let body = through(encode, format!("{before}{}\n{}", token(), prose(50)));
        let (out, end) = request(
            &encoded(name),
            &Always::block(),
            &body,
            if name == "zstd" { 300 } else { 1 },
        );
        assert_eq!(end, Err(Stop::Blocked));
        assert!(out.len() > body.len() / 4, "{name} streams");
        assert!(
            before.as_bytes().starts_with(&through(&decode, &out)),
            "{name}"
        );
    }
}

#[test]
fn an_unfinished_zstd_block_is_held_back() {
    let body = through("zstd --no-compress-literals", text());
    let (out, end) = request(&encoded("zstd"), &Always::block(), &body, 1);
    assert!(end.is_err() && !contains(&out, b"line"));
}

#[test]
fn stacked_and_undeclared_codings_are_read() {
    assert_caught(
        &encoded("gzip, identity ,br"),
        &through("gzip | brotli", text()),
    );
    for encode in ["gzip", "zstd", ZLIB, "gzip | zstd | gzip", "gzip | base64"] {
        assert_caught(
            &Head::default().content_type(b"text/plain"),
            &through(encode, text()),
        );
    }
    assert_clean(&Head::default(), b"x^2 only opens as zlib does");
}

#[test]
fn all_members_their_names_and_what_trails_them_are_read() {
    let (token, gzip) = (token(), |text: &str| through("gzip", text));
    for encode in ["gzip", "zstd"] {
        let halves = [
            through(encode, &token[..9]),
            through(encode, ""),
            through(encode, &token[9..]),
        ];
        assert_caught(&encoded(encode), &halves.concat());
    }
    assert_caught(
        &encoded("gzip"),
        &[gzip("a"), format!(" {token}").into()].concat(),
    );
    assert_caught(
        &encoded("gzip"),
        &[gzip("a"), through("zstd", text())].concat(),
    );
    assert_clean(&encoded("gzip"), &[gzip("a"), vec![0; 100]].concat());

    let folder = Folder::new(false);
    folder.write(&token, "harmless");
    let named = folder.sh("gzip -c ghp_*");
    assert_caught(&Head::default(), &named);
    let out = whole(&encoded("gzip"), &Always::replace(), &named)
        .unwrap()
        .unwrap();
    assert!(!contains(&out, b"ghp_") && through("gzip -d", out) == b"harmless");
}

#[test]
fn aws_chunks_are_joined() {
    let chunked = |data: &[u8]| {
        let chunk = |part: &[u8]| {
            [
                format!("{:x};chunk-signature=00\r\n", part.len()).as_bytes(),
                part,
                b"\r\n",
            ]
            .concat()
        };
        data.chunks(29)
            .flat_map(chunk)
            .chain(*b"0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n")
            .collect::<Vec<u8>>()
    };
    assert_clean(&encoded("aws-chunked"), &chunked(prose(20).as_bytes()));
    assert_caught(&encoded("aws-chunked"), &chunked(text().as_bytes()));
    assert_clean(&Head::default(), &chunked(prose(20).as_bytes()));
    assert_caught(&Head::default(), &chunked(&through("gzip", text())));
    assert_caught(
        &encoded("aws-chunked,gzip"),
        &chunked(&through("gzip", text())),
    );
}

#[test]
fn what_cannot_be_decoded_is_refused() {
    let gzip = through("gzip", prose(50));
    assert_eq!(refusal(&encoded("lzma"), b"hello"), Cause::UnknownEncoding);
    assert_eq!(
        refusal(&encoded("gzip"), b"hello"),
        Cause::Malformed("gzip data")
    );
    assert_eq!(
        refusal(&encoded("gzip"), &gzip[..200]),
        Cause::Malformed("gzip data")
    );
    assert_eq!(
        refusal(&Head::default(), &through("xz --format=lzma", "hello")),
        Cause::Unsupported("lzma data")
    );
    assert_eq!(
        refusal(&Head::default(), &through("gzip", b"Rar!\x1a\x07\0")),
        Cause::Unsupported("a rar archive")
    );
    assert_eq!(
        refusal(&encoded("zstd"), &through("cat | zstd --long=28", "hello")),
        Cause::Limit("the zstd window")
    );
    // The first part of a file that is uploaded in parts.
    assert_clean(&Head::default(), &gzip[..200]);
}

#[test]
fn a_tolerant_judge_still_sees_the_raw_bytes() {
    let body = format!("plain {}", token()).into_bytes();
    for name in ["lzma", "gzip"] {
        for largest in CUTS {
            assert_eq!(
                request(&encoded(name), &Always::pass().tolerant(), &body, largest),
                (body.clone(), Ok(()))
            );
            assert_eq!(
                request(&encoded(name), &Always::block().tolerant(), &body, largest).1,
                Err(Stop::Blocked)
            );
        }
    }
}

#[test]
fn a_wrong_checksum_hides_nothing() {
    for (encode, wrap) in [(ZLIB, "cat"), ("gzip", "base64")] {
        let mut data = through(encode, prose(9) + &token());
        *data.last_mut().unwrap() ^= 1;
        assert_caught(&Head::default(), &through(wrap, data));
    }
}

#[test]
fn a_member_after_padding_is_read() {
    let padded = |text: &str| [through("gzip", "a"), vec![0; 600], through("gzip", text)].concat();
    let as_python_reads = "python3 -m gzip -d";
    assert!(contains(
        &through(as_python_reads, padded(&text())),
        token().as_bytes()
    ));
    for head in [encoded("gzip"), Head::default()] {
        assert_clean(&head, &padded(&prose(50)));
        assert_caught(&head, &padded(&text()));
    }
}

#[test]
fn snappy_is_read_with_or_without_framing_and_a_label() {
    let raw = |text: &[u8]| snap::raw::Encoder::new().compress_vec(text).unwrap();
    let framed = |text: &[u8]| {
        let mut encoder = snap::write::FrameEncoder::new(Vec::new());
        std::io::Write::write_all(&mut encoder, text).unwrap();
        encoder.into_inner().unwrap()
    };
    let protobuf = Head::default().content_type(b"application/x-protobuf");
    // A length of 895 begins as the framed format does.
    for length in [895, 100_000] {
        // The token's prefix is copied from the line before, and the padding from itself.
        let text = |value: &str| {
            let mut text = format!("GH=ghp_\n{}GH={value}\n", prose(length / 100));
            text.extend("abc ".chars().cycle().take(length - text.len()));
            text.into_bytes()
        };
        assert!(!contains(&raw(&text(&token())), token().as_bytes()));
        for (head, encode) in [
            (encoded("snappy"), &raw as &dyn Fn(&[u8]) -> Vec<u8>),
            (encoded("snappy"), &framed),
            (encoded("x-snappy-framed"), &framed),
            (protobuf, &raw),
        ] {
            assert_clean(&head, &encode(&text("none")));
            assert_caught(&head, &encode(&text(&token())));
        }
    }
    let block = raw(prose(9).as_bytes());
    for damaged in [&block[..block.len() - 1], b"\x08\0a\x01\x02", b"\x01\x04ab"] {
        let cause = refusal(&encoded("snappy"), damaged);
        assert_eq!(cause, Cause::Malformed("snappy data"));
    }
}

#[test]
fn the_compressions_of_files_are_read_as_content_codings_too() {
    for tool in ["xz", "bzip2", "lz4"] {
        assert_clean(&encoded(tool), &through(tool, prose(9)));
        assert_caught(&encoded(tool), &through(tool, text()));
    }
}
