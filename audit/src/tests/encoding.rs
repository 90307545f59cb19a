//! An event's bytes say exactly one thing.

use std::net::{IpAddr, SocketAddr};

use proptest::prelude::*;

use super::*;
use crate::encoding::{Decoder, encode};
use crate::event::MAX_DETAILS;

fn bytes(event: &Event<'_>, time: i64) -> Vec<u8> {
    let mut body = Vec::new();
    encode(event, time, &mut body);
    body
}

proptest! {
    #![proptest_config(seeded(256))]

    /// Two events with one encoding could not both come back from it.
    #[test]
    fn every_field_comes_back(
        texts in prop::array::uniform7("(?s).{0,40}"),
        kind in prop::sample::select(Kind::ALL),
        verdict in prop::sample::select(Verdict::ALL),
        (time, up, down, count, port, flag, ip) in any::<(i64, u64, u64, u32, u16, bool, IpAddr)>(),
    ) {
        let [client, host, target, rule, reason, name, text] = texts.each_ref().map(String::as_str);
        let address = SocketAddr::new(ip, port);
        let details = [(name, text.into()), ("n", up.into()), ("f", flag.into()), ("a", address.into())];
        let event = Event::new(kind, verdict).client(client).host(host, port).target(target);
        let event = event.rule(rule).reason(reason).bytes(up, down).count(count).details(&details);
        let body = bytes(&event, time);
        let (read_time, read, rest) = Decoder::event(&body).unwrap();
        let read_details = rest.details().unwrap();
        prop_assert_eq!((read_time, read.details(&read_details)), (time, event));
    }
}

#[test]
fn a_body_that_is_cut_short_is_refused() {
    let body = bytes(&allowed(), 1);
    assert!(Decoder::event(&body).is_some());
    assert!((0..body.len()).all(|length| Decoder::event(&body[..length]).is_none()));
}

#[test]
fn long_text_is_cut_between_characters_and_marked() {
    let long = "é".repeat(MAX_TEXT);
    let body = bytes(&allowed().target(&long).host(&long, 1), 1);
    let (_, event, _) = Decoder::event(&body).unwrap();
    assert_eq!(event.target, "é".repeat((MAX_TEXT - 3) / 2) + "…");
    assert_eq!(event.host, "é".repeat((MAX_NAME - 3) / 2) + "…");
}

#[test]
fn absent_details_take_no_room_and_the_rest_are_capped() {
    let mut details = vec![("gone", None::<u16>.into()); MAX_DETAILS];
    details.extend([("kept", Value::Flag(true)); MAX_DETAILS + 1]);
    let body = bytes(&allowed().details(&details), 1);
    let (_, _, rest) = Decoder::event(&body).unwrap();
    assert_eq!(
        rest.details().unwrap(),
        [("kept", Value::Flag(true)); MAX_DETAILS]
    );
}
