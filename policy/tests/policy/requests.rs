use egressd_policy::{Inspection, Policy};

use crate::{load, target};

fn passes(policy: &Policy, method: &str, path: &str) -> bool {
    policy
        .network()
        .decide_request(&target("a.example"), method, path)
        .permit()
        .is_ok()
}

#[test]
fn an_allowed_path_must_be_allowed_in_every_reading() {
    let policy = load(
        "network: {allow: {host: a.example, methods: [get], paths: [/repos/acme/**, /@scope/*]}}",
    );
    let allowed =
        "/repos/acme /repos/acme/ /repos/acme/a/b?x=/../.. /repos/%61cme/x /repos//acme/./x
        /repos/acme/a/../b /@scope%2Fpkg";
    for path in allowed.split_whitespace() {
        assert!(passes(&policy, "GET", path), "{path}");
    }
    let refused =
        "/repos/acmex /repos/ACME/x /repos/acme/../x /repos/acme/%2e%2e/x /repos/acme/..%2fx
        /repos/acme/..;/x /repos/acme/%252e%252e/x /repos/acme/..\\x /other/../repos/acme/x
        /repos/acme/a%2Fb/../../x /repos/acme//../x /@scope/a/b //repos/acme/x";
    for path in refused.split_whitespace() {
        assert!(!passes(&policy, "GET", path), "{path}");
    }
    assert!(!passes(&policy, "POST", "/repos/acme/x"));
}

#[test]
fn a_denied_path_is_denied_in_any_reading() {
    let policy = load("network: {allow: a.example, deny: {host: a.example, paths: /admin/**}}");
    assert!(passes(&policy, "GET", "/administrator"));
    for path in
        "/admin /ADMIN/x //admin //host/admin /x/../admin /%61dmin /admin;a/x /%2561dmin /admin%00"
            .split(' ')
    {
        assert!(!passes(&policy, "GET", path), "{path}");
    }
}

#[test]
fn an_encoded_slash_may_be_part_of_a_name() {
    let policy = load("network: {allow: a.example, deny: {host: a.example, paths: /p/*/hooks}}");
    assert!(passes(&policy, "GET", "/p/acme%2Fapp/issues"));
    for path in [
        "/p/acme%2Fapp/hooks",
        "/p/@a%2Fb/hooks",
        "/p/a%2Fb/hooks;x",
        "//host/p/a%2Fb/hooks",
        "/p/a%2fb%5cc/hooks",
        "/p/a\\b/hooks",
    ] {
        assert!(!passes(&policy, "GET", path), "{path}");
    }

    let policy = load(
        "network: {allow: {host: a.example, paths: [/p/*/issues/**, /p/acme%2fapp/**, /p/team%2F*/**, /@s/**]}}",
    );
    let allowed = "/p/7/issues/a%2Fb /p/acme%2Fapp /p/acme%2Fapp/hooks /p/acme/app/hooks
        /p/team%2Fweb/hooks /@s%2fapp /%40s%2Fapp/-rev/1 /@s/app/-/app.tgz";
    for path in allowed.split_whitespace() {
        assert!(passes(&policy, "GET", path), "{path}");
    }
    for path in [
        "/p/other%2Fissues/hooks",
        "/p/acme%2Fapp%2Fx/hooks",
        "/p%2F7/issues",
    ] {
        assert!(!passes(&policy, "GET", path), "{path}");
    }
}

#[test]
fn a_tunnel_needs_inspection_only_where_requests_are_judged() {
    let cases = [
        ("allow: a.example", Inspection::Default),
        ("allow: a.example, inspect: needed", Inspection::IfNeeded),
        ("allow: a.example, inspect: all", Inspection::Wanted),
        (
            "allow: a.example, inspect: all, passthrough: '*.example'",
            Inspection::Never,
        ),
        (
            "allow: {host: a.example, methods: GET}",
            Inspection::Required,
        ),
        (
            "allow: [{host: a.example, methods: GET}, '*.example']",
            Inspection::Default,
        ),
        (
            "allow: a.example, deny: {host: a.example, methods: PUT}",
            Inspection::Required,
        ),
    ];
    for (network, expected) in cases {
        let verdict = load(&format!("network: {{{network}}}"))
            .network()
            .decide(&target("a.example"));
        assert_eq!(
            verdict.permit().unwrap().inspection(),
            expected,
            "{network}"
        );
    }
}
