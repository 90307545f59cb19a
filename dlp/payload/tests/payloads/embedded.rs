//! Packed data inside other formats and inside text, and strings beside their lengths.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use egressd_payload::{Cause, Head, Length, Setting, Step};
use serde_json::json;

use crate::kit::*;

/// What `make` builds from a text passes, unless the text has the token. Gives the token's location.
#[track_caller]
fn found_in(make: impl Fn(&str) -> Vec<u8>) -> String {
    let text = |value: &str| format!("{}GH={value}\n{}", prose(20), prose(21));
    assert_clean(&Head::default(), &make(&text("none")));
    let body = make(&text(&token()));
    assert!(inspector().is_heavy(&Head::default(), &body));
    assert_caught(&Head::default(), &body).location().to_owned()
}

/// The same for a script that packs `app/.env`.
#[track_caller]
fn found_by(script: &str) -> String {
    println!("{script}");
    found_in(|text| {
        let folder = Folder::new(false);
        folder.write("app/.env", text);
        folder.sh(script)
    })
}

fn zlib(data: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
    encoder.write_all(data.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn xz_bzip2_lz4_and_snappy_are_read() {
    for tool in [
        "xz -9",
        "xz --x86 --lzma2",
        "bzip2",
        "lz4",
        "lz4 -BD -BX -B4",
    ] {
        assert_eq!(found_by(&format!("tar c -b1 app | {tool}")), "app/.env");
        found_by(&format!("{tool} < app/last; {tool} < app/.env"));
    }
    assert_eq!(found_by("zip -qr -Z bzip2 - app"), "app/.env");
    found_by("(seq 30000; cat app/.env) | lz4 -BD -B4");
    found_in(|text| {
        // The token's prefix is copied from the line before.
        let mut encoder = snap::write::FrameEncoder::new(Vec::new());
        write!(encoder, "{}\nGH=ghp_\n{text}", "a ".repeat(40_000)).unwrap();
        encoder.into_inner().unwrap()
    });
    let huge = through("xz --lzma2=dict=128MiB,mf=hc3", "hello");
    let cause = refusal(&Head::default(), &huge);
    assert_eq!(cause, Cause::Limit("the xz dictionary"));
}

const DEB: &str = "mkdir -m755 root root/DEBIAN; cp -r app root
    printf 'Package: a\\nVersion: 1\\nArchitecture: all\\nMaintainer: a\\nDescription: a\\n' \
    > root/DEBIAN/control; dpkg-deb -ZKIND -b root a.deb > /dev/null";

#[test]
fn packages_and_an_archive_behind_a_program_are_opened() {
    for kind in ["xz", "gzip", "zstd"] {
        let script = DEB.replace("KIND", kind) + "; cat a.deb";
        assert_eq!(found_by(&script), "./app/.env");
    }
    // An RPM package is a lead and headers, and then one compressed stream.
    for tool in ["gzip", "xz", "zstd", "bzip2"] {
        found_by(&format!(
            "printf '\\355\\253\\356\\333'; head -c 333 /dev/zero; {tool} < app/.env"
        ));
    }
    assert_eq!(found_by("cat /bin/true; zip -qr - app"), "app/.env");
    assert_eq!(found_by("echo '#!/bin/sh'; tar cz app"), "app/.env");
}

#[test]
fn a_mark_by_chance_refuses_nothing_and_hides_nothing() {
    let folder = Folder::new(false);
    let mut damaged = folder.sh(&(DEB.replace("KIND", "xz") + "; cat a.deb"));
    let late = damaged.len() - 300;
    damaged[late..late + 20].fill(7);
    assert_clean(&Head::default(), &damaged);
    let unreadable = folder.sh("echo '#!/bin/sh'; zip -q -P word - app/last | gzip");
    for before in [
        &unreadable[..],
        b"a \x1f\x8b\x08\x00 is how gzip opens, and \x28\xb5\x2f\xfd\xff\xff zstd\n",
        b"a PK\x03\x04 opens a zip, H4sI is gzip, and zTXt is in PNG\n",
        b"a %PDF- has a stream\nx\x9c\xff, and PAR1 has pages: \x15\x00\x15\xff",
    ] {
        assert_clean(&Head::default(), before);
        found_in(|text| [before, &through("gzip", text)].concat());
    }
}

fn pdf(stream: &[u8]) -> Vec<u8> {
    let object = b"%PDF-1.4\n4 0 obj\n<< /Filter /FlateDecode >>\nstream\r\n";
    [object, stream, b"\nendstream\nendobj\n%%EOF\n"].concat()
}

fn png(chunk: &[u8], text: &str) -> Vec<u8> {
    let (data, end) = (zlib(text), b"crc!\0\0\0\0IEND");
    let length = ((chunk.len() - 4 + data.len()) as u32).to_be_bytes();
    [b"\x89PNG\r\n\x1a\n", &length[..], chunk, &data, end].concat()
}

#[test]
fn pdf_streams_and_png_text_are_opened() {
    let shown = |text: &str| zlib(format!("BT ({text}) Tj ET"));
    assert_eq!(found_in(|text| pdf(&shown(text))), "a PDF stream");
    let ascii85 = "python3 -c 'import base64, sys
print(base64.a85encode(sys.stdin.buffer.read(), wrapcol=72).decode() + \"~>\")'";
    found_in(|text| pdf(&through(ascii85, shown(text))));
    found_in(|text| {
        let kerned = text.replace("GH=ghp_", "key)-333(g)-27.75<68>5(p\\137");
        pdf(&zlib(format!("BT [({kerned})] TJ ET")))
    });
    for chunk in [&b"zTXtComment\0\0"[..], b"iTXtComment\0\x01\0en\0Note\0"] {
        assert_eq!(found_in(|text| png(chunk, text)), "a PNG text chunk");
    }
    let attached = |file| {
        json!({"data": BASE64_STANDARD.encode(file)})
            .to_string()
            .into()
    };
    found_in(|text| attached(pdf(&shown(text))));
    found_in(|text| attached(png(b"zTXtComment\0\0", text)));
}

#[test]
fn parquet_pages_are_opened() {
    type Compress = fn(&[u8]) -> Vec<u8>;
    let number = |value: usize| [0x15, (value << 1) as u8 | 0x80, (value >> 6) as u8];
    let codecs: [Compress; 5] = [
        |data| snap::raw::Encoder::new().compress_vec(data).unwrap(),
        lz4_flex::block::compress,
        |data| through("zstd", data),
        |data| through("gzip", data),
        |data| through("brotli", data),
    ];
    for compress in codecs {
        let location = found_in(|text| {
            let string =
                |line: &str| [&(line.len() as u32).to_le_bytes(), line.as_bytes()].concat();
            let lines = ["GH=ghp_"].into_iter().chain(text.lines());
            let values: Vec<u8> = lines.flat_map(string).collect();
            let page = compress(&values);
            let (sizes, dictionary) = ([values.len(), page.len()], b"\x4c\x15\x02\x15\0\0\0");
            let sizes = sizes.map(number).concat();
            [b"PAR1\x15\x04", &sizes[..], dictionary, &page, b"PAR1"].concat()
        });
        assert_eq!(location, "a Parquet page");
    }
}

#[test]
fn an_archive_in_base64_is_opened_wherever_it_stands() {
    let wrappings: [fn(&str) -> String; 7] = [
        |lines| lines.into(),
        |lines| format!("<file>{}</file>", lines.replace('\n', "&#13;&#xA;")),
        |lines| format!("data: |\n  {}\nnext: 1", lines.replace('\n', "\n  ")),
        |lines| format!("run: echo {} | base64 -d", lines.replace('\n', "")),
        |lines| json!({"text": format!("Here it is:\n{lines}")}).to_string(),
        |lines| json!([json!([lines]).to_string()]).to_string(),
        |lines| {
            let escaped = lines.replace('+', "%2B").replace('/', "%2f");
            format!("a=1&file={}&b=2", escaped.replace('\n', "%0D%0A"))
        },
    ];
    for script in ["tar cz app", "zip -qr - app", "tar cJ app", "tar cj app"] {
        let packed = |has_secret| Folder::new(has_secret).sh(&format!("{script} | base64"));
        let [clean, secret] = [false, true].map(|it| String::from_utf8(packed(it)).unwrap());
        for wrap in wrappings {
            assert_clean(&Head::default(), wrap(&clean).as_bytes());
            let placement = assert_caught(&Head::default(), wrap(&secret).as_bytes());
            assert_eq!(placement.location(), "app/.env");
        }
    }
    found_by("echo 'release: '; gzip < app/.env | base64 -w0 | base64 -w0");
}

#[test]
fn what_fills_a_json_string_is_held_to_the_rules_for_a_file() {
    let archive = Folder::new(false).sh("zip -q -P word - app/last");
    let body = json!({"data": BASE64_STANDARD.encode(archive)}).to_string();
    let cause = refusal(&Head::default(), body.as_bytes());
    assert_eq!(cause, Cause::Unsupported("an encrypted zip entry"));
}

#[test]
fn quoted_printable_is_read_across_its_line_breaks() {
    let encode =
        "python3 -c 'import quopri, sys; quopri.encode(sys.stdin.buffer, sys.stdout.buffer, 0)'";
    for before in ["Subject: hello\r\n", "--b\r\nContent-Type: text/plain\r\n"] {
        found_in(|text| {
            let text = text.replace("GH=", &format!("{}GH=", "word ".repeat(12)));
            let header = b"Content-Transfer-Encoding: quoted-printable\r\n\r\n";
            let encoded = through(encode, text);
            assert!(!contains(&encoded, token().as_bytes()));
            [before.as_bytes(), header, &encoded].concat()
        });
    }
}

#[test]
fn an_attachment_after_many_quoted_printable_parts_is_opened() {
    let part = |coding| format!("Content-Transfer-Encoding: {coding}\n\n");
    let before = (part("quoted-printable") + "hello\n").repeat(12) + &part("base64");
    found_in(|text| [before.as_bytes(), &through("gzip | base64", text)].concat());
}

#[test]
fn a_length_that_reads_as_a_letter_hides_no_secret() {
    let (key, id) = (sample("anthropic-api-key"), sample("aws-access-key-id"));
    assert_eq!((key.len(), id.len()), (b'l'.into(), 20));
    let large = [&b"\x1a\x80\x80\x08"[..], &[b'.'; 1 << 17]].concat();
    let in_a_large_message = [b"\x0a\xf2\x80\x08", &large[..], b"\x12l"].concat();
    let framings: [(&[u8], &str, &[u8]); 7] = [
        (b"\x82\xa1a\xd9l", &key, b"\xa1b\x01"),
        (b"\xa2aaxl", &key, b"ab\x01"),
        (b"\xa2aat", &id, b"ab\x01"),
        (b"\x08\x01\x12l", &key, b"J\x01a"),
        (b"\x0a\x70\x08\x01\x12l", &key, b""),
        (&in_a_large_message, &key, b""),
        (
            b"\x80\x01\0\x01\0\0\0\x03put\0\0\0\0\x0b\0\x01\0\0\0l",
            &key,
            b"\0",
        ),
    ];
    for (before, secret, after) in framings {
        let body = |value: &str| [before, value.as_bytes(), after].concat();
        assert_clean(&Head::default(), &body(&"-".repeat(secret.len())));
        let placement = assert_caught(&Head::default(), &body(secret));
        assert_eq!(placement.setting(), Setting::Binary);
    }
}

#[test]
fn text_that_opens_like_a_mark_or_a_framing_flows_and_is_rewritten() {
    let mut filter = inspector().request(&Head::default(), Length::Free, Always::block().boxed());
    for line in ["\nhello, this is a line\n", "and a stream\n"] {
        filter.push(line.into());
        assert_eq!(filter.pull(), Ok(Step::Data(line.into())));
    }
    let text = format!("\nGH={}\n{}", token(), prose(9));
    let rewritten = whole(&Head::default(), &Always::replace(), text.as_bytes());
    assert_eq!(rewritten, Ok(Some(text.replace(&token(), "[gone]").into())));
}
