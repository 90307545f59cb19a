//! Bodies that start as an earlier one did.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use egressd_dlp::samples::Generator;
use egressd_payload::{FlatBody, Head};
use serde_json::json;

use crate::kit::*;

fn scan(body: &str, earlier: Option<&FlatBody>) -> Option<FlatBody> {
    let body = Bytes::copy_from_slice(body.as_bytes());
    (inspector().scan_flat(&Head::default(), &body, earlier)).unwrap()
}

fn escaped(text: &str) -> String {
    json!(text).to_string().trim_matches('"').to_owned()
}

#[test]
fn a_scan_that_goes_on_from_an_earlier_one_rewrites_what_a_stream_would() {
    let samples = Generator::new(3).all();
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..12 {
        let (mut text, mut earlier) = (escaped(&prose(700)), None);
        for _ in 0..25 {
            let sample = &samples[random.usize(..samples.len())].text;
            let sample = match random.u8(..4) {
                0 => BASE64_STANDARD.encode(sample),
                _ => sample.clone(),
            };
            let more = escaped(&format!("{}\n{sample}\n", prose(random.usize(..40))));
            // Two bodies often part inside a secret, and now and then long before their ends.
            let dropped = match random.u8(..8) {
                0 => random.usize(..text.len() / 3),
                _ => random.usize(..60),
            };
            text.truncate(text.len() - dropped);
            text += &more;
            let body = format!(r#"{{"text": "{text}"}}"#);
            let (expected, end) = request(
                &Head::default(),
                &Always::replace(),
                body.as_bytes(),
                20_000,
            );
            earlier = scan(&body, earlier.as_ref());
            let Some(scanned) = &earlier else { continue };
            let sent = scanned.judged(&inspector(), &mut Always::replace());
            let sent = sent.map(|sent| sent.unwrap_or(body.into_bytes()));
            assert!(sent == end.map(|()| expected));
        }
        assert!(earlier.is_some());
    }
}

#[test]
fn a_secret_or_an_archive_that_an_earlier_body_began_is_found() {
    let opening = format!(r#"{{"text": "{}", "more": ""#, escaped(&prose(1000)));
    let archive = BASE64_STANDARD.encode(through("gzip", token()));
    for cut in 0..4 {
        let after_two_turns = |rest: &str| {
            let turn = |end| format!("{opening}{}{end}", &rest[..cut]);
            let second = scan(&turn("\"}"), scan(&turn(" \"}"), None).as_ref());
            scan(&format!("{opening}{rest}\"}}"), Some(&second.unwrap()))
        };
        let judged = after_two_turns(&token()).unwrap();
        assert!(judged.judged(&inspector(), &mut Always::block()).is_err());
        assert!(after_two_turns(&archive).is_none());
    }
}

#[test]
fn only_a_small_gzipped_body_is_light() {
    let head = Head::default().content_encoding(b"gzip");
    let is_heavy = |text: &[u8]| inspector().is_heavy(&head, &through("gzip", text));
    assert!(!is_heavy(prose(100).as_bytes()));
    assert!(is_heavy(&[0; 100_000]));
    assert!(is_heavy(&through("gzip", [0; 100_000])));
}
