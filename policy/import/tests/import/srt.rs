use proptest::prelude::*;

use crate::{connects, is_listed, load, patterns, public_address, targets};

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_result_allows_exactly_what_srt_does(
        allowed in patterns(&["", "*."]),
        denied in patterns(&["", "*."]),
        allowed_on_22 in patterns(&["", "*."]),
        denied_on_443 in patterns(&["", "*."]),
    ) {
        let with_port = |all: &[String], some: &[String], port| [all.to_vec(), some.iter().map(|host| format!("{host}:{port}")).collect()].concat();
        let policy = load(&format!(
            r#"{{"network": {{"allowedDomains": {:?}, "deniedDomains": {:?}}}}}"#,
            with_port(&allowed, &allowed_on_22, 22),
            with_port(&denied, &denied_on_443, 443),
        ));
        for (host, port) in targets() {
            let is_denied = is_listed(&denied, host) || port == 443 && is_listed(&denied_on_443, host);
            let is_allowed = is_listed(&allowed, host) || port == 22 && is_listed(&allowed_on_22, host);
            prop_assert_eq!(connects(policy.network(), host, port, public_address()), is_allowed && !is_denied, "{}:{}", host, port);
        }
    }
}

#[test]
fn a_denied_address_stays_denied_under_an_allowed_name() {
    let policy = load(
        r#"{"network": {"allowedDomains": ["a.test"], "deniedResolvedAddresses": ["93.184.216.0/24"]}}"#,
    );
    assert!(connects(
        policy.network(),
        "a.test",
        443,
        [8, 8, 8, 8].into()
    ));
    assert!(!connects(policy.network(), "a.test", 443, public_address()));
}

#[test]
fn the_workspace_is_writable_only_where_the_original_made_it_so() {
    let is_read_only = |writable| {
        let policy = load(&format!(
            r#"{{"filesystem": {{"allowWrite": ["{writable}"]}}}}"#
        ));
        policy.filesystem().read_only.contains(&".".into())
    };
    assert!(is_read_only("~/.codex"));
    assert!(!is_read_only("."));
    assert!(
        !is_read_only("$HOME/.codex"),
        "GritGuard adds the workspace"
    );
}

#[test]
fn a_parent_proxy_carries_over_without_its_password() {
    let settings = r#"{"network": {"allowedDomains": [], "parentProxy": {"https": "http://me:hunter2@proxy.test:3128"}}}"#;
    assert!(load(settings).network().upstream_proxy().is_some());
    assert!(!crate::import(settings).policy.contains("hunter2"));
}
