//! Text, JSON, forms and multipart.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use egressd_dlp::{Engine, Pii};
use egressd_payload::{BodyScanner, DiskBudget, Head, Length, Setting, Step};
use serde_json::json;

use crate::kit::*;

#[test]
fn text_is_rewritten_alike_however_it_is_cut() {
    let body = format!("{0} first\n{1}last {0}", token(), prose(30));
    let fixed = body.replace(&token(), &"*".repeat(token().len()));
    for (length, expected) in [
        (Length::Free, body.replace(&token(), "[gone]")),
        (Length::Fixed, fixed),
    ] {
        for largest in CUTS {
            let filter = inspector().request(&Head::default(), length, Always::replace().boxed());
            assert_eq!(
                run(filter, body.as_bytes(), largest),
                (expected.clone().into_bytes(), Ok(()))
            );
        }
    }
}

#[test]
fn a_block_lets_out_no_byte_of_the_secret() {
    let body = format!("before {} after", token());
    for largest in CUTS {
        let (out, end) = request(&Head::default(), &Always::block(), body.as_bytes(), largest);
        assert!(end.is_err() && b"before ".starts_with(&out));
    }
}

#[test]
fn clean_text_is_neither_copied_nor_delayed_nor_heavy() {
    let mut filter = inspector().request(&Head::default(), Length::Fixed, Always::block().boxed());
    let line = Bytes::from_static(b"{\"say\": \"hello\"}\n");
    filter.push(line.clone());
    let Ok(Step::Data(out)) = filter.pull() else {
        panic!("no data")
    };
    assert_eq!(out.as_ptr_range(), line.as_ptr_range());
    assert!(!inspector().is_heavy(&Head::default(), &line));
}

#[test]
fn what_is_not_text_is_never_rewritten() {
    let placement = assert_caught(&Head::default(), format!("\0\x01 {} ", token()).as_bytes());
    assert_eq!(placement.setting(), Setting::Binary);
    let placement = assert_caught(
        &Head::default(),
        format!("%PDF-1.7 ({})", token()).as_bytes(),
    );
    assert_eq!(placement.setting(), Setting::Binary);
}

#[test]
fn signed_thinking_and_images_are_never_rewritten() {
    let message = |block| json!({"messages": [{"content": [block]}]}).to_string();
    let setting = |block| assert_caught(&Head::default(), message(block).as_bytes()).setting();
    assert_eq!(
        setting(json!({"thinking": format!("say \"\\\" {}", token())})),
        Setting::Signed
    );
    let image = format!(
        "{}/{}/AAAA",
        BASE64_STANDARD.encode(b"\x89PNG\r\n\x1a\n\0"),
        sample("aws-access-key-id")
    );
    assert_eq!(
        setting(json!({"image_url": {"url": format!("data:image/png;base64,{image}")}})),
        Setting::Media
    );

    let tools_own = message(json!({"input": {"content": {"thinking": token()}}}));
    let rewritten = whole(&Head::default(), &Always::replace(), tools_own.as_bytes());
    assert_eq!(
        rewritten,
        Ok(Some(tools_own.replace(&token(), "[gone]").into_bytes()))
    );
}

#[test]
fn a_secret_that_was_a_json_number_becomes_a_string() {
    let inspector = BodyScanner::new(
        Engine::builder().pii(Pii::Card).build(),
        DiskBudget::new(".".into(), 0),
    );
    let is_found = |body: &String| {
        inspector
            .whole_request(&Head::default(), body.as_bytes(), &mut Always::block())
            .is_err()
    };
    let body = (0..10)
        .map(|last| format!("{{\"card\": 453201738264917{last}}}"))
        .find(is_found)
        .unwrap();
    for (length, value) in [(Length::Free, "[gone]"), (Length::Fixed, "**************")] {
        let (out, _) = run(
            inspector.request(&Head::default(), length, Always::replace().boxed()),
            body.as_bytes(),
            7,
        );
        assert_eq!(
            String::from_utf8(out).unwrap(),
            format!("{{\"card\": \"{value}\"}}")
        );
    }
}

#[test]
fn a_form_is_read_through_its_escapes() {
    let head = Head::default().content_type(b"application/x-www-form-urlencoded");
    let encode = "python3 -c 'import sys, urllib.parse as p; print(end=p.urlencode(dict(a=1, b=sys.stdin.read(), c=2)))'";
    for secret in [token(), crate::responses::private_key()] {
        let body = through(encode, format!("my key: {secret}"));
        let out = whole(&head, &Always::replace(), &body).unwrap().unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "a=1&b=my+key%3A+[gone]&c=2"
        );
    }
}

fn form(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let part = |(name, content): &(&str, &[u8])| {
        let headers = format!(
            "--XyZ\r\nContent-Disposition: form-data; name=\"f\"; filename=\"{name}\"\r\n\r\n"
        );
        [headers.as_bytes(), content, b"\r\n"].concat()
    };
    parts.iter().flat_map(part).chain(*b"--XyZ--\r\n").collect()
}

#[test]
fn multipart_is_read_part_by_part_whatever_its_type_claims() {
    let archive = |has_secret| Folder::new(has_secret).sh("tar cz app");
    let (clean, text) = (archive(false), format!("--Xy\r\n{}", token()));
    for content_type in ["multipart/form-data; boundary=\"XyZ\"", "text/plain"] {
        let head = Head::default().content_type(content_type.as_bytes());
        assert_clean(&head, &form(&[("empty", b""), ("a.tgz", &clean)]));
        let placement = assert_caught(&head, &form(&[("note", b"hi"), ("a.tgz", &archive(true))]));
        assert_eq!(placement.location(), "a.tgz > app/.env");
        let body = |text: &[u8]| form(&[("a.tgz", &clean), ("note", text), ("again", text)]);
        for largest in CUTS {
            assert_eq!(
                request(&head, &Always::replace(), &body(text.as_bytes()), largest),
                (body(b"--Xy\r\n[gone]"), Ok(()))
            );
        }
    }
}

#[test]
fn nothing_hides_around_the_parts_or_in_their_headers() {
    let head = Head::default().content_type(b"multipart/mixed; boundary=XyZ");
    let (parts, secret) = (
        form(&[("a", b"b")]),
        format!("{}\r\n", token()).into_bytes(),
    );
    let unfinished = format!("--XyZ\r\nContent-Type: {}", token()).into_bytes();
    for body in [
        [&secret[..], &parts].concat(),
        [&parts[..], &secret].concat(),
        form(&[(&token(), b"b")]),
        unfinished,
    ] {
        for largest in CUTS {
            assert_eq!(
                request(&head, &Always::pass(), &body, largest),
                (body.clone(), Ok(()))
            );
            assert!(!contains(
                &request(&head, &Always::replace(), &body, largest).0,
                b"ghp_"
            ));
        }
    }
}
