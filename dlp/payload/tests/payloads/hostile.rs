//! Bombs, and damaged input of every format.

use egressd_payload::{Cause, Head, Length, ResponsePlan, Sender, Stop, limits};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::kit::*;

#[test]
fn a_bomb_is_refused() {
    let bomb = Folder::new(false).sh(&format!(
        "yes '                               ' | head -c {} | zstd -1 | gzip",
        limits::EXPANSION_FLOOR * 5 / 4
    ));
    let end = whole(&Head::default(), &Always::pass(), &bomb);
    assert!(matches!(end, Err(Stop::Unreadable(why)) if why.cause() == Cause::Limit("expansion")));
}

#[test]
fn nesting_is_read_up_to_its_limit_and_refused_past_it() {
    let layers = |count: u8| through(&vec!["gzip"; count.into()].join(" | "), prose(9) + &token());
    assert_eq!(
        whole(&Head::default(), &Always::block(), &layers(limits::DEPTH)),
        Err(Stop::Blocked)
    );
    assert_eq!(
        refusal(&Head::default(), &layers(limits::DEPTH + 1)),
        Cause::Limit("nesting")
    );
    assert_eq!(
        refusal(
            &Head::default().content_encoding("gzip,".repeat(999).as_bytes()),
            b"x"
        ),
        Cause::Limit("nesting")
    );
}

#[test]
fn nothing_is_held_without_end() {
    let headers = format!("--b\r\nContent-Type: {}", "a ".repeat(limits::HEADER));
    assert_eq!(
        refusal(&Head::default(), headers.as_bytes()),
        Cause::Limit("headers")
    );
    let plan = ResponsePlan::new(Length::Free).scan(Always::pass().boxed());
    let filter = inspector()
        .response(&Head::default().content_type(b"text/event-stream"), plan)
        .filter;
    let (out, end) = run(filter, &vec![b'a'; limits::EVENT + 1], usize::MAX);
    assert!(out.is_empty() && end.is_err());
}

#[test]
fn damaged_input_is_passed_unchanged_or_refused_but_never_panics() {
    let folder = Folder::new(true);
    folder.sh("git init -qb main; git add app; git commit -qm a; echo more >> app/.env; git commit -qam b");
    let scripts = [
        "tar c -b1 --format=pax app/.env",
        "zip -q - app/.env app/empty | cat",
        "zstd -c app/.env",
        "git bundle create -q - main",
    ];
    let mut bodies: Vec<_> = scripts.map(|script| folder.sh(script)).into();
    let token = token();
    bodies.push(format!("--b\r\nContent-Type: a\r\n\r\n{{\"a\":[\"H4sIAAAA\",\"{token}\"]}}\r\n--b\r\n\r\n{token}\r\n--b--").into());
    bodies.push(format!("\0\0\0\0\x2c\x0a\x2a\x0a\x28{token}\0\0\0\0\x01a").into());
    bodies.push(
        format!("data: {{\"index\":0,\"delta\":{{\"text\":\"{token}\"}}}}\n\n")
            .repeat(3)
            .into(),
    );
    bodies.push([b"\x01\x28", token.as_bytes(), b"\x89\x01a\x80\x01b"].concat());

    for tool in ["xz -0", "bzip2 -1", "lz4 -BD", "gzip | base64", "zip -q"] {
        bodies.push(folder.sh(&format!("printf '\\202\\241a'; cat app/.env | {tool}")));
    }

    let config = Config {
        cases: 1000,
        failure_persistence: None,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let damage = prop::collection::vec((any::<Index>(), any::<u8>()), 1..4);
    let outcome = runner.run(
        &(0..bodies.len(), damage, any::<Index>(), 20..400usize),
        |(which, damage, cut, largest)| {
            let mut body = bodies[which].clone();
            for (at, byte) in damage {
                // Headers matter most, and they come first.
                let reach = if byte % 2 == 0 {
                    body.len()
                } else {
                    body.len().min(40)
                };
                body[at.index(reach)] = byte;
            }
            body.truncate(cut.index(3 * body.len()));
            let head =
                Head::default().content_type(if which == 5 { b"application/grpc" } else { b"" });
            prop_assert_eq!(
                request(&head, &Always::pass().tolerant(), &body, largest),
                (body.clone(), Ok(()))
            );
            let (out, end) = run(
                inspector().request(&head, Length::Fixed, Always::replace().tolerant().boxed()),
                &body,
                largest,
            );
            prop_assert!(end.is_err() || out.len() == body.len());
            let _ = whole(&head, &Always::replace().tolerant(), &body);

            let plan = ResponsePlan::new(Length::Fixed).scan(Always::replace().boxed());
            let (out, end) = run(
                inspector()
                    .response(&Head::default().content_type(b"text/event-stream"), plan)
                    .filter,
                &body,
                largest,
            );
            prop_assert!(end.is_err() || out.len() == body.len());
            let _ = run(
                inspector().websocket(Sender::Server, Always::replace().boxed()),
                &body,
                largest,
            );
            Ok(())
        },
    );
    outcome.unwrap();
}

#[test]
fn stacked_codings_cannot_work_for_long_on_what_decodes_to_nothing() {
    let decode = |empty_blocks: usize| {
        let deflate = [b"\0\0\0\xff\xff".repeat(empty_blocks), b"\x03\0".into()].concat();
        let filter = egressd_payload::decoder(b"deflate, gzip").unwrap().unwrap();
        run(filter, &through("gzip", deflate), usize::MAX)
    };
    assert_eq!(decode(1000), (vec![], Ok(())));
    assert_eq!(
        decode(1 << 20),
        (vec![], Err(Cause::Limit("expansion").into()))
    );
}

#[test]
fn a_long_name_is_not_scanned_again_for_each_secret() {
    let (name, token) = ("n".repeat(60_000), token());
    let body =
        format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n{token}\r\n--b--");
    let judge = Always::pass();
    assert_eq!(whole(&Head::default(), &judge, body.as_bytes()), Ok(None));
    assert_eq!(judge.placements()[0].location(), "(a long name)");
}
