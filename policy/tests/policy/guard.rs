//! These tests open no socket.

use egressd_policy::OwnAddresses;

use crate::{load, target};

/// The rule that holds back `address` when an allowed name resolves to it.
fn held_back_by(network: &str, address: &str, port: u16, own: &OwnAddresses) -> Option<String> {
    let policy = load(&format!("network: {{default: allow, {network}}}"));
    let permit = policy
        .network()
        .decide(&target(&format!("a.example:{port}")))
        .permit()
        .unwrap();
    let cleared = policy
        .network()
        .clear(&permit, address.parse().unwrap(), own);
    cleared.err().map(|denial| denial.rule.to_string())
}

fn guard(network: &str, address: &str) -> Option<String> {
    held_back_by(network, address, 443, &OwnAddresses::default())
}

#[test]
fn public_addresses_pass() {
    let public = [
        "11.0.0.1",
        "100.128.0.0",
        "172.32.0.0",
        "223.255.255.255",
        "2a00::1",
        "64:ff9b::b00:1",
    ];
    for address in public {
        assert_eq!(guard("", address), None, "{address}");
    }
}

#[test]
fn special_purpose_addresses_are_held_back() {
    let special =
        "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.255.0.1 169.254.1.1 172.31.255.255 192.0.0.1
        192.0.2.1 192.88.99.1 192.168.0.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1
        255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
        64:ff9b:1::1 100::1 2001::1 2001:2::1 2001:db8::1 2002:b00:1:: 2a00::5efe:10.0.0.1 3fff::1
        5f00::1 fc00::1 fdff::1 fe80::1 fec0::1 ff02::1";
    for address in special.split_whitespace() {
        assert_eq!(
            guard("", address).as_deref(),
            Some("guard:private"),
            "{address}"
        );
    }
}

#[test]
fn a_metadata_address_opens_only_when_allow_private_names_exactly_it() {
    let metadata = "169.254.169.254 169.254.170.2 168.63.129.16 100.100.100.200 192.0.0.192
        fd00:ec2::254 fd20:ce::254 64:ff9b::169.254.169.254 2002:a9fe:a9fe:: 2001::5601:5601";
    for address in metadata.split_whitespace() {
        let wide = format!("allow_private: [0.0.0.0/0, '::/0'], allow: ['{address}']");
        assert_eq!(
            guard(&wide, address).as_deref(),
            Some("guard:metadata"),
            "{address}"
        );
        assert_eq!(
            guard(&format!("allow_private: '{address}'"), address),
            None,
            "{address}"
        );
    }
}

#[test]
fn only_allow_private_or_an_exact_address_lifts_the_guard() {
    assert_eq!(guard("allow_private: 10.1.2.0/24", "10.1.2.3"), None);
    assert_eq!(guard("allow: '10.1.2.3:443'", "10.1.2.3"), None);
    for network in [
        "allow_private: 10.1.3.0/24",
        "allow_private: '10.1.2.0/24:22'",
        "allow: '10.1.2.3:22'",
        "allow: 10.1.2.0/24",
        "allow: a.example, hosts: {a.example: 10.1.2.3}",
        "allow: {host: 10.1.2.3, methods: GET}",
        "mode: report",
    ] {
        assert_eq!(
            guard(network, "10.1.2.3").as_deref(),
            Some("guard:private"),
            "{network}"
        );
    }
}

#[test]
fn a_denied_range_holds_under_any_name_and_inside_ipv6() {
    for address in ["11.0.0.1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1"] {
        assert_eq!(
            guard("deny: 11.0.0.0/8", address).as_deref(),
            Some("deny:11.0.0.0/8")
        );
    }
    assert_eq!(
        guard("deny: {host: 11.0.0.0/8, except: a.example}", "11.0.0.1"),
        None
    );
}

#[test]
fn this_machine_and_egressd_itself_must_be_named() {
    let mut own = OwnAddresses::default();
    own.interfaces.push("11.0.0.1".parse().unwrap());
    own.listeners.push("0.0.0.0:9128".parse().unwrap());
    assert_eq!(
        held_back_by("", "11.0.0.1", 443, &own).as_deref(),
        Some("guard:private")
    );
    let wide = "allow_private: 0.0.0.0/0, allow: '127.0.0.1:*'";
    assert_eq!(held_back_by(wide, "11.0.0.1", 443, &own), None);
    for address in ["11.0.0.1", "127.0.0.1", "127.0.0.2", "0.0.0.0"] {
        assert_eq!(
            held_back_by(wide, address, 9128, &own).as_deref(),
            Some("guard:self")
        );
    }
    assert_eq!(
        held_back_by("allow: '127.0.0.1:9128'", "127.0.0.1", 9128, &own),
        None
    );
}
