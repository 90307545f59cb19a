use egressd_policy::{Loader, Verdict};
use proptest::prelude::*;

use crate::{allows, load, target};

#[test]
fn nothing_is_allowed_by_default() {
    for yaml in [
        "",
        "# only a comment",
        "version: 1",
        "network:",
        "network: {allow: []}",
    ] {
        assert!(!allows(&load(yaml), "example.com"), "{yaml}");
    }
}

#[test]
fn an_entry_covers_its_hosts_and_ports_and_no_others() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        (
            "example.com",
            &["example.com:80", "Example.COM.:443"],
            &["example.com:22", "a.example.com", "xexample.com"],
        ),
        (
            "*.example.com",
            &["a.example.com", "a.b.example.com"],
            &["example.com", "aexample.com", "a.example.com.evil"],
        ),
        ("example.com:22", &["example.com:22"], &["example.com:443"]),
        (
            "example.com:*",
            &["example.com:1", "example.com:65535"],
            &["a.example.com:1"],
        ),
        (
            "example.com:8000-8099",
            &["example.com:8000", "example.com:8099"],
            &["example.com:8100"],
        ),
        (
            "bücher.example",
            &["xn--bcher-kva.example"],
            &["bucher.example"],
        ),
        (
            "11.0.0.0/8:22",
            &["11.2.3.4:22", "[::ffff:11.0.0.1]:22"],
            &["12.0.0.0:22", "11.2.3.4:443"],
        ),
        ("::ffff:11.0.0.0/104", &["11.2.3.4"], &["12.0.0.1"]),
        (
            "[2a00::/16]:22",
            &["[2a00::1]:22"],
            &["[2a01::1]:22", "[2a00::1]:443"],
        ),
        ("2a00::1", &["[2a00:0::1]:443"], &["[2a00::2]:443"]),
        ("*", &["example.com", "11.0.0.1:80"], &["example.com:22"]),
    ];
    for (entry, covered, others) in cases {
        let policy = Loader::new().allow(entry).load().unwrap();
        for host in *covered {
            assert!(allows(&policy, host), "{entry} should allow {host}");
        }
        for host in *others {
            assert!(!allows(&policy, host), "{entry} should not allow {host}");
        }
    }
}

#[test]
fn a_deny_rule_covers_every_port_and_spares_its_exceptions() {
    let policy = load(
        "network:
           allow: ['*.example.org:*']
           deny: [{id: no-tenants, host: '*.pages.example.org', except: docs.pages.example.org}]",
    );
    let denial = policy
        .network()
        .decide(&target("a.pages.example.org:22"))
        .permit()
        .unwrap_err();
    assert_eq!(&*denial.rule, "no-tenants");
    assert!(allows(&policy, "docs.pages.example.org:22"));
}

#[test]
fn report_mode_and_default_allow_never_lift_a_deny() {
    for setting in ["mode: report", "default: allow"] {
        let policy = load(&format!("network: {{{setting}, deny: bad.example}}"));
        let permit = policy
            .network()
            .decide(&target("other.example:22"))
            .permit()
            .unwrap();
        assert!(!permit.is_listed());
        assert!(!allows(&policy, "bad.example"));
    }
}

#[test]
fn flags_add_to_the_file() {
    let file = Loader::new().file("p.yaml", "network: {allow: [a.example, b.example]}");
    let policy = file
        .allow("c.example, d.example")
        .deny("b.example")
        .load()
        .unwrap();
    let allowed = ["a", "b", "c", "d"].map(|name| allows(&policy, &format!("{name}.example")));
    assert_eq!(allowed, [true, false, true, true]);
}

#[test]
fn a_policy_reads_alike_however_it_was_saved() {
    let clean = "network:\n  allow:\n    - bücher.example\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let saved: [Vec<u8>; 6] = [
        format!("\u{FEFF}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        utf16(&format!("\u{FEFF}{clean}"), u16::to_le_bytes),
        utf16(clean, u16::to_be_bytes),
        "network:\n  allow: ' BÜCHER.example. '\n  deny:\n".into(),
        r#"{"network": {"allow": ["b\u00fccher.example"]}}"#.into(),
    ];
    for content in saved {
        let policy = Loader::new().file("p.yaml", content).load().unwrap();
        assert_eq!(policy.to_yaml().unwrap(), load(clean).to_yaml().unwrap());
    }
}

#[test]
fn an_address_that_yaml_takes_for_a_number_keeps_its_digits() {
    assert!(allows(&load("network: {allow: [11.10]}"), "11.0.0.10"));
}

#[test]
fn the_printed_policy_means_the_same() {
    let printed = load(
        "network:
           allow: ['*.a.example:22', {host: b.example, methods: get, paths: /x/**}, '[2a00::/16]:*']
           deny: [{id: mine, host: '*.a.example', except: [ok.a.example]}]
           hosts: {db.internal: 10.1.2.3}",
    )
    .to_yaml()
    .unwrap();
    assert_eq!(load(&printed).to_yaml().unwrap(), printed);
    assert!(
        allows(&load(&printed), "ok.a.example:22") && !allows(&load(&printed), "x.a.example:22")
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn order_changes_neither_verdict_nor_rule(
        mut entries in prop::collection::vec((any::<bool>(), "(\\*\\.)?([ab]\\.){0,2}c(:22|:\\*)?"), 0..8),
        host in "([ab]\\.){0,3}c:(22|443)",
    ) {
        let decide = |entries: &[(bool, String)]| {
            let loader = entries.iter().fold(Loader::new(), |loader, (allow, entry)| {
                if *allow { loader.allow(entry) } else { loader.deny(entry) }
            });
            match loader.load().unwrap().network().decide(&target(&host)) {
                Verdict::Allow(permit) => Ok(permit.rule().clone()),
                other => Err(other.permit().unwrap_err().rule),
            }
        };
        let forwards = decide(&entries);
        entries.reverse();
        prop_assert_eq!(decide(&entries), forwards);
    }
}
