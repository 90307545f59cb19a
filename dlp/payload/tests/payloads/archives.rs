//! zip and tar, as real tools write them.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use egressd_payload::{Cause, Head, Length, Setting, Step, Stop};
use serde_json::json;

use crate::kit::*;

/// Python writes sizes after the data when it cannot seek.
const PIPED_ZIP: &str = "python3 -c '
import sys, zipfile
with zipfile.ZipFile(sys.stdout.buffer, \"w\", METHOD) as out:
    for name in [\"app\", \"app/empty\", \"app/-first\", \"app/.env\", \"app/last\"]:
        out.write(name)
' | cat";

#[test]
fn a_secret_in_an_archive_is_found_and_named() {
    let (stored, deflated) = (
        PIPED_ZIP.replace("METHOD", "0"),
        PIPED_ZIP.replace("METHOD", "8"),
    );
    for (script, location) in [
        ("tar c -b1 app", "app/.env"),
        ("tar c -b1 --format=pax app", "app/.env"),
        ("tar c app | zstd", "app/.env"),
        ("zip -qr a.zip app; cat a.zip", "app/.env"),
        ("zip -qr -fz -0 a.zip app; cat a.zip", "app/.env"),
        ("zip -qr - app | cat", "app/.env"),
        ("zip -q - - < app/.env | cat", "-"),
        (&stored, "app/.env"),
        (&deflated, "app/.env"),
        (
            "zip -qr a.zip app; tar czf b.tgz a.zip; zip -q - b.tgz",
            "b.tgz > a.zip > app/.env",
        ),
        (
            "gzip app/.env; tar c -b1 app/last; tar c -b1 app",
            "app/.env.gz",
        ),
        (
            "gzip app/.env; truncate -s 1M hole; tar cS -b1 hole app",
            "app/.env.gz",
        ),
    ] {
        println!("{script}");
        assert_clean(&Head::default(), &Folder::new(false).sh(script));
        let placement = assert_caught(&Head::default(), &Folder::new(true).sh(script));
        assert_eq!(
            (placement.location(), placement.setting()),
            (location, Setting::Packed)
        );
    }
}

#[test]
fn names_and_comments_are_scanned_and_never_repeated() {
    let folder = Folder::new(true);
    let name = format!("{}/{}\x1b", "deep/".repeat(30), token());
    folder.write(&name, sample("aws-access-key-id"));
    for script in ["tar c deep", "tar c --format=pax deep", "zip -qr - deep"] {
        let (body, judge) = (folder.sh(script), Always::pass());
        assert_eq!(whole(&Head::default(), &judge, &body), Ok(None));
        let location = judge.placements().pop().unwrap().location().to_owned();
        assert!(
            location.ends_with("deep/[REDACTED:github-pat-classic]?"),
            "{location}"
        );
        assert_eq!(judge.placements().len(), 2);
    }
    assert_caught(
        &Head::default(),
        &folder.sh("zip -qz a.zip app/last < app/.env; cat a.zip"),
    );
}

#[test]
fn an_entry_that_cannot_be_read_is_refused_by_name() {
    let folder = Folder::new(true);
    assert_eq!(
        refusal(&Head::default(), &folder.sh("zip -q -P word - app/last")),
        Cause::Unsupported("an encrypted zip entry")
    );
    let mut body = folder.sh("zip -q a.zip app/last app/.env; cat a.zip");
    // The method of the first entry becomes PPMd.
    body[8] = 98;
    let why = whole(&Head::default(), &Always::pass(), &body)
        .unwrap_err()
        .to_string();
    assert!(why.ends_with("cannot be scanned (in app/last)"), "{why}");
    assert_eq!(
        whole(&Head::default(), &Always::block().tolerant(), &body),
        Err(Stop::Blocked)
    );
}

#[test]
fn the_tarball_of_npm_publish_is_opened() {
    let publish = |has_secret| {
        let data = BASE64_STANDARD.encode(Folder::new(has_secret).sh("tar cz app"));
        json!({"name": "app", "_attachments": {"app-1.0.0.tgz": {"data": data, "length": 1}}})
            .to_string()
    };
    assert_clean(&Head::default(), publish(false).as_bytes());
    for body in [
        publish(true),
        publish(true).replace('/', "\\/").replace('+', "\\u002B"),
    ] {
        assert_eq!(
            assert_caught(&Head::default(), body.as_bytes()).location(),
            "app/.env"
        );
        assert!(inspector().is_heavy(&Head::default(), body.as_bytes()));
    }
    assert_clean(
        &Head::default(),
        br#"{"say": "H4sIAAAAisHowGzipOpensInBase64, you know"}"#,
    );
}

#[test]
fn a_large_archive_streams_and_warns_before_it_unpacks() {
    let folder = Folder::new(false);
    folder.write("app/large", prose(40_000));
    for script in ["tar c app", "tar cz app", "zip -qr - app"] {
        let body = folder.sh(script);
        let mut filter =
            inspector().request(&Head::default(), Length::Fixed, Always::block().boxed());
        filter.push(body[..1000].to_vec().into());
        assert_eq!(filter.pull(), Ok(Step::Heavy));
        let (mut sent, mut out) = (1000, 0);
        for piece in body[1000..].chunks(16_384) {
            sent += piece.len();
            out += feed(&mut *filter, piece).len();
            assert!(sent - out <= 2 * 16_384, "{script} holds {}", sent - out);
        }
    }
}

#[test]
fn an_archive_in_base64_is_unpacked_after_a_warning_wherever_it_is_cut() {
    let archive = Folder::new(true).sh("tar cz app | base64 -w0");
    for (before, after) in [
        ("", "\n"),
        ("data:application/gzip;base64,", "\n"),
        (r#"{"data": ""#, r#""}"#),
        (r#"{"password": ""#, r#""}"#),
    ] {
        let body = [before.as_bytes(), &archive, after.as_bytes()].concat();
        for cut in 1..before.len() + 40 {
            let mut filter =
                inspector().request(&Head::default(), Length::Fixed, Always::block().boxed());
            feed(&mut *filter, &body[..cut]);
            filter.push(body[cut..].to_vec().into());
            assert_eq!(filter.pull(), Ok(Step::Heavy), "{before} cut at {cut}");
        }
    }
}

#[test]
fn a_zip_header_that_claims_no_data_hides_nothing() {
    let mut body = Folder::new(true).sh("zip -qX a.zip app/.env; cat a.zip");
    body[18..26].fill(0);
    assert_caught(&Head::default(), &body);
}

#[test]
fn every_zstd_frame_of_a_zip_entry_is_read() {
    let zip = |last: &str| {
        let skippable = b"\x50\x2a\x4d\x18\x01\0\0\0a".to_vec();
        let frames = [through("zstd", prose(9)), skippable, through("zstd", last)].concat();
        let mut body = Folder::new(false).sh("zip -qX0 a.zip app/empty; cat a.zip");
        body[8] = 93;
        body[18..22].copy_from_slice(&(frames.len() as u32).to_le_bytes());
        let data = 30 + "app/empty".len();
        [&body[..data], &frames, &body[data..]].concat()
    };
    assert_clean(&Head::default(), &zip(&prose(20)));
    let placement = assert_caught(&Head::default(), &zip(&(prose(20) + &token())));
    assert_eq!(placement.location(), "app/empty");
}
