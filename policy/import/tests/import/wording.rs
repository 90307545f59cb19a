//! What is said about bad input, and that text of the original stays text.

use egressd_import::{Kind, Places};
use proptest::prelude::*;

use crate::{connects, import, load, public_address};

#[test]
fn a_file_that_cannot_be_converted_names_the_cause() {
    let with_condition = |cel: &str| {
        format!("defaults: {{action: deny}}\nrules: [{{effect: deny, match: {{cel: '{cel}'}}}}]")
    };
    let huge = format!(
        "version: v1\nservices: [{}]\nglobal_deny_list: [{}]",
        "{},".repeat(500),
        "a,".repeat(500)
    );
    for (text, hint) in [
        (&*huge, "list files"),
        (
            r#"{"network": {"allowedDomains": ["https://a.test/x"]}}"#,
            "only the host, \"a.test\"",
        ),
        (r#"{"network": {"allowedDomains": ["*.com"]}}"#, "this wide"),
        (
            r#"{"network": {"allowedDomains": [], "deniedDomain": ["a.test"]}}"#,
            "deniedDomains",
        ),
        (
            r#"{"network": {"allowedDomains": [], "deniedDomains": [], "DeniedDomains": []}}"#,
            "twice",
        ),
        (
            "network_rules: [{domain: a.test, decision: allow}]",
            "unknown key",
        ),
        (
            "network_rules: [{domains: a.test, decision: permit}]",
            "one of: allow",
        ),
        ("network_rules: [a.test]", "expected keys"),
        (
            r#"{"filesystem": {"denyRead": []}, "credentials": {"files": ["~/.aws"]}}"#,
            "no `path`",
        ),
        (
            r#"{"filesystem": {"denyRead": []}, "credentials": {"envVars": [{"nam": "A"}]}}"#,
            "no `name`",
        ),
        (
            "defaults: {action: deny}\nmcp_servers: [{tool_policies: [{tool: a, effect: allow}]}]",
            "no `name`",
        ),
        (
            "defaults: {action: allow}\nmcp_servers: [{name: a, tool_policies: [{effect: deny}]}]",
            "no `tool`",
        ),
        (
            "server: {http: {addr: ':8080'}}\npolicies: {dir: /etc/agentsh}",
            "holds no rules",
        ),
        (
            "version: v1\nservices: [{name: a, action: open}, {name: a, action: open}]",
            "name of its own",
        ),
        (&with_condition("event.cmd =="), "not valid CEL"),
        (&with_condition(&"(".repeat(3000)), "at most"),
    ] {
        let found = import(text);
        let is_named = found.differences.iter().any(|difference| {
            difference.kind == Kind::Mistake && difference.message.contains(hint)
        });
        assert!(is_named && found.policy.is_empty(), "{text}\n{found:#?}");
    }
}

#[test]
fn other_files_are_left_alone() {
    for text in [
        "network: {allow: [services.test]}",
        "version: '3'\nservices: {web: {image: x}}",
        "defaults.test\n",
    ] {
        assert!(
            egressd_import::import(text, None, &Places::new("/h", "/w")).is_none(),
            "{text}"
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn text_from_the_original_adds_no_rule(text in r#"([\n\r\x1b\u{85}\u{2028}"'\\#:,\[\]{} ~]|network: \{default: allow\}|0x1F|null|1e3){0,8}"#) {
        let escaped: String = text.chars().map(|character| format!("\\u{:04X}", character as u32)).collect();
        let original = format!("env_inject: {{A: \"{escaped}\"}}\nnetwork_rules: [{{name: \"{escaped}\", domains: a.test, decision: allow}}]");
        let policy = load(&original);
        prop_assert_eq!(&policy.env().set["A"], &text);
        prop_assert!(!connects(policy.network(), "b.test", 443, public_address()));
        prop_assert!(!import(&original).policy.contains('\x1b'));
    }
}
