use egressd_policy::{Inspection, Verdict};

use crate::{load, target};

/// The verdict in a word, with what a question is about.
fn word(verdict: Verdict, request: Option<(&str, &str)>) -> String {
    match verdict {
        Verdict::Allow(permit) if permit.inspection() == Inspection::Required => "inspect".into(),
        Verdict::Allow(_) => "allow".into(),
        Verdict::Ask(held) => format!("ask {}", held.subject(request)),
        Verdict::Deny(_) => "deny".into(),
    }
}

#[test]
fn deny_beats_ask_and_ask_beats_allow_also_once_the_host_is_approved() {
    let only_delete = "{host: a.example, methods: [DELETE]}";
    let (host, request) = ("ask a.example:443", "ask DELETE a.example:443/x");
    // For the connection, a GET, a DELETE, and a DELETE to an approved host.
    for (network, expected) in [
        ("ask: a.example".into(), [host, host, host, "allow"]),
        (
            "ask: '*.example', allow: a.example".into(),
            [host, host, host, "allow"],
        ),
        ("ask: a.example, deny: '*.example'".into(), ["deny"; 4]),
        ("default: ask".into(), [host, host, host, "allow"]),
        ("default: ask, mode: report".into(), ["allow"; 4]),
        (
            format!("ask: [{only_delete}]"),
            ["inspect", "deny", request, request],
        ),
        (
            format!("ask: [{only_delete}], allow: a.example"),
            ["inspect", "inspect", request, request],
        ),
        (
            format!("ask: [{only_delete}, a.example]"),
            [host, host, request, request],
        ),
        (
            format!("ask: a.example, deny: [{only_delete}]"),
            [host, host, "deny", "deny"],
        ),
        (
            "default: ask, allow: [{host: a.example, methods: GET}]".into(),
            ["inspect", "inspect", request, "inspect"],
        ),
    ] {
        let network: String = network;
        let (policy, to) = (
            load(&format!("network: {{{network}}}")),
            target("a.example"),
        );
        let (rules, delete) = (policy.network(), Some(("DELETE", "/x")));
        let found = [
            word(rules.decide(&to), None),
            word(rules.decide_request(&to, "GET", "/x"), Some(("GET", "/x"))),
            word(rules.decide_request(&to, "DELETE", "/x"), delete),
            word(rules.decide_approved(&to, delete), delete),
        ];
        assert_eq!(found, expected, "{network}");
    }
}

#[test]
fn an_approved_tunnel_is_inspected_where_a_rule_judges_its_requests() {
    let policy = load("network: {ask: a.example, deny: [{host: a.example, paths: /admin}]}");
    let Verdict::Ask(held) = policy.network().decide(&target("a.example")) else {
        panic!("not asked");
    };
    assert_eq!(held.approved().inspection(), Inspection::Required);
}
