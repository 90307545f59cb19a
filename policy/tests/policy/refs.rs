use egressd_policy::RefChange::{self, Create, Delete, Update};
use egressd_policy::{Inspection, Loader, Policy, RefUpdate};

use crate::composing::load_files;
use crate::{allows, load, target};

const AGENT: &str = "{host: github.com, refs: ['refs/heads/agent/*']}";

fn verdict(policy: &Policy, repository: &str, change: RefChange, name: &str) -> &'static str {
    let path = format!("{repository}/git-receive-pack");
    let rules = (policy.network()).push_rules(&target("github.com"), "POST", &path);
    let update = RefUpdate::new(name.as_bytes(), change).unwrap();
    let decision = rules.unwrap().decide(&update);
    decision.map_or("no rule", |decision| decision.action.as_str())
}

#[test]
fn an_allow_rule_limits_pushes_even_beside_a_preset() {
    let policy = load(&format!("use: [github]\nnetwork: {{allow: [{AGENT}]}}"));
    for (name, expected) in [
        ("refs/heads/agent/x", "allow"),
        ("refs/heads/agent/x/y", "allow"),
        ("refs/heads/agent", "deny"),
        ("refs/heads/agents/x", "deny"),
        ("refs/heads/Agent/x", "deny"),
        ("refs/heads/main", "deny"),
        ("refs/tags/refs/heads/agent/x", "deny"),
    ] {
        assert_eq!(verdict(&policy, "/a/b", Update, name), expected, "{name}");
    }
    let policy = load("network: {allow: [{host: github.com, refs: []}]}");
    assert!(allows(&policy, "github.com"));
    assert_eq!(verdict(&policy, "/a/b", Create, "refs/heads/x"), "deny");
}

#[test]
fn deny_beats_ask_and_ask_beats_allow() {
    let policy = load(
        "network:
           allow: [github.com]
           ask: [{host: github.com, refs: [refs/heads/main, 'refs/tags/*']}]
           deny:
             - {host: github.com, refs: '*', changes: delete}
             - {host: github.com, refs: 'refs/tags/v*.*', changes: [update]}",
    );
    assert!(allows(&policy, "github.com"));
    for (change, name, expected) in [
        (Update, "refs/heads/topic", "no rule"),
        (Delete, "refs/heads/topic", "deny"),
        (Update, "refs/heads/MAIN", "ask"),
        (Delete, "refs/heads/main", "deny"),
        (Create, "refs/tags/v1.0", "ask"),
        (Update, "refs/tags/v1.0", "deny"),
        (Update, "refs/tags/v1", "ask"),
    ] {
        assert_eq!(verdict(&policy, "/a/b", change, name), expected, "{name}");
    }
}

#[test]
fn a_repository_cannot_be_respelled_to_escape_its_rule() {
    let policy = load(
        "network:
           allow: [github.com]
           deny: [{host: github.com, paths: ['/acme/app.git/**'], refs: refs/heads/main}]",
    );
    let main = |policy, repository| verdict(policy, repository, Update, "refs/heads/main");
    for repository in [
        "/acme/app.git",
        "/acme/app",
        "/ACME/app/.git",
        "/acme/%61pp",
    ] {
        assert_eq!(main(&policy, repository), "deny", "{repository}");
    }
    assert_eq!(main(&policy, "/acme/apple"), "no rule");

    let rule = "{host: github.com, paths: ['/acme/**'], refs: 'refs/heads/*'}";
    let limited = load(&format!("network: {{allow: [github.com, {rule}]}}"));
    assert_eq!(main(&limited, "/acme/app"), "allow");
    assert_eq!(main(&limited, "/other/app"), "deny");
    assert_eq!(main(&limited, "/acme/../other/app"), "deny");
}

#[test]
fn the_host_has_no_unread_way_in() {
    let network = "network: {inspect: needed, allow: ['github.com:*', www.github.com";
    let open = load(&format!("use: [github]\n{network}]}}"));
    let ruled = load(&format!("use: [github]\n{network}, {AGENT}]}}"));
    for route in ["github.com:22", "github.com:9418", "ssh.github.com:443"] {
        assert!(allows(&open, route) && !allows(&ruled, route), "{route}");
    }
    let inspection = |policy: &Policy, text| {
        let permit = policy.network().decide(&target(text)).permit().unwrap();
        permit.inspection()
    };
    for route in ["github.com:443", "github.com:2222", "www.github.com"] {
        assert_eq!(inspection(&open, route), Inspection::IfNeeded);
        assert_eq!(inspection(&ruled, route), Inspection::Required);
    }
    assert_eq!(inspection(&ruled, "api.github.com"), Inspection::IfNeeded);
}

#[test]
fn a_name_that_git_would_refuse_is_no_ref() {
    for name in [
        "HEAD",
        "main",
        "refs/heads/agent/../main",
        "refs/heads/agent//x",
        "refs/heads/agent/x\\..\\..\\main",
        "refs/heads/main ",
        "refs/heads/main\r",
        "refs/heads/main/",
        "refs/heads/main.",
        "refs/heads/./main",
        &format!("refs/heads/{}", "a/".repeat(500) + "a"),
    ] {
        assert_eq!(RefUpdate::new(name.as_bytes(), Update), None, "{name:?}");
    }
}

#[test]
fn a_rule_that_could_not_hold_is_an_error() {
    for (network, hint) in [
        ("deny: [{host: a.example, refs: main}]", "refs/heads/main"),
        (
            "deny: [{host: a.example, refs: 'refs/heads/{a,b}'}]",
            "only *",
        ),
        ("deny: [{host: a.example, refs: []}]", "never apply"),
        ("deny: [{host: a.example, changes: delete}]", "needs `refs`"),
        (
            "deny: [{host: a.example, refs: '*', methods: PUT}]",
            "a POST",
        ),
        ("quiet: [{host: a.example, refs: '*'}]", "takes no refs"),
        (
            "allow: [{host: a.example, refs: '*'}], inspect: none",
            "need inspection",
        ),
        (
            "allow: [{host: 'a.example:443', refs: '*'}], passthrough: 'a.example:8443'",
            "need inspection",
        ),
    ] {
        let text = format!("network: {{{network}}}");
        let error = Loader::new()
            .file("policy.yaml", &*text)
            .load()
            .unwrap_err();
        assert!(error.to_string().contains(hint), "{network}: {error}");
    }
}

#[test]
fn rules_on_refs_survive_being_printed() {
    let yaml = "network:
      allow: [{host: a.example, refs: []}]
      deny: [{host: a.example, refs: ['refs/tags/*'], changes: [update, delete]}]";
    let printed = load(yaml).to_yaml().unwrap();
    assert!(printed.contains("refs: []") && printed.contains("- delete"));
    assert_eq!(load(&printed).to_yaml().unwrap(), printed);
}

#[test]
fn other_ways_to_change_a_ref_are_pointed_out() {
    let warnings = |rest: &str| {
        let text = format!("network: {{allow: [{AGENT}, {rest}}}");
        let policy = load_files(&[("policy.yaml", &text)]).unwrap();
        let messages = policy.warnings().iter().map(|it| it.message.clone());
        messages.collect::<Vec<_>>().join("\n")
    };
    for (rest, hint) in [
        ("api.github.com]", "PATCH api.github.com/repos/x/x/git/refs"),
        (
            "{host: api.github.com, methods: PUT, paths: '/repos/acme/app/**'}]",
            "PUT api.github.com/repos/acme/app/contents",
        ),
        ("{host: git.example, refs: []}]", "git.example/api/v4"),
        ("'github.com:22']", "closes SSH"),
        (
            "192.0.2.0/24], allow_private: 192.0.2.0/24",
            "by its address",
        ),
    ] {
        assert!(warnings(rest).contains(hint), "{rest}: {}", warnings(rest));
    }
    for rest in [
        "{host: api.github.com, methods: GET}]",
        "{host: api.github.com, methods: POST, paths: '/repos/*/*/pulls'}]",
        "api.github.com], ask: [{host: api.github.com, methods: [POST, PUT, PATCH, DELETE], paths: '/**'}]",
    ] {
        assert_eq!(warnings(rest), "", "{rest}");
    }
}
