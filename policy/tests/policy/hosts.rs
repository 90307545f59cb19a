use std::net::Ipv4Addr;

use egressd_policy::{Host, Target};
use proptest::prelude::*;

fn canonical(text: &str) -> Option<String> {
    Host::parse(text).ok().map(|host| host.to_string())
}

#[test]
fn every_spelling_of_a_name_is_one_name() {
    for spelling in [
        "EXAMPLE.com",
        "example.com.",
        "ex%61mple.com",
        "ｅxample。com",
        "exam\u{AD}ple.com",
    ] {
        assert_eq!(
            canonical(spelling).as_deref(),
            Some("example.com"),
            "{spelling}"
        );
    }
    assert_eq!(
        canonical("MÜNCHEN.example").as_deref(),
        Some("xn--mnchen-3ya.example")
    );
    assert_eq!(
        canonical("straße.example").as_deref(),
        Some("xn--strae-oqa.example")
    );
    assert_eq!(
        canonical("_srv.-a--b.example").as_deref(),
        Some("_srv.-a--b.example")
    );
}

#[test]
fn every_spelling_of_an_address_is_one_address() {
    let spellings = [
        "127.0.0.1.",
        "127.1",
        "127.0.1",
        "2130706433",
        "0x7f000001",
        "0X7F.1",
        "0177.0.0.01",
        "０x7f.0.0.１",
        "%31%32%37.0.0.1",
        "127.0x.0.1",
        "[::ffff:127.0.0.1]",
        "::ffff:7f00:1",
    ];
    for spelling in spellings {
        assert_eq!(
            Host::parse(spelling),
            Ok(Host::Ip(Ipv4Addr::LOCALHOST.into())),
            "{spelling}"
        );
    }
    assert_eq!(canonical("[2001:DB8:0::1]").as_deref(), Some("2001:db8::1"));
}

#[test]
fn what_is_no_host_is_refused() {
    let long_label = "a".repeat(64);
    let long_name = "a.".repeat(127) + "a";
    let refused = [
        "",
        ".",
        "a..b",
        ".a",
        "a..",
        "a\0.b",
        "a%00.b",
        "a b",
        "a/b",
        "a@b",
        "a\\b",
        "a%2fb",
        "a%25b",
        "[example.com]",
        "[1.2.3.4]",
        "[::1",
        "fe80::1%eth0",
        "1.2.3.4.5",
        "256.1.1.1",
        "1.2.3.256",
        "4294967296",
        "08.1.1.1",
        "a.1",
        "a.0x",
        "1..2",
        "a\u{200D}.b",
        &long_label,
        &long_name,
    ];
    for text in refused {
        assert_eq!(canonical(text), None, "{text:?}");
    }
}

#[test]
fn a_port_is_a_plain_number() {
    assert_eq!(
        Target::parse("[::1]:22", None).unwrap().to_string(),
        "[::1]:22"
    );
    for text in ["a:0", "a:65536", "a:+1", "a:x", "a:1:2", "a", "[::1]x:1"] {
        assert!(Target::parse(text, None).is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_canonical_host_is_its_own_canonical_form(text in "[a-cxX0-9.:%\\[\\]ß。-]{0,12}|\\PC{0,8}") {
        if let Ok(host) = Host::parse(&text) {
            prop_assert_eq!(Host::parse(&host.to_string()), Ok(host));
        }
    }
}
