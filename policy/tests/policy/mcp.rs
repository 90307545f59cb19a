use egressd_policy::{Action, Loader, Policy, ToolArgument, fold_name};

use crate::load;

fn decide(policy: &Policy, server: &str, tool: &str, arguments: &[(&str, &str)]) -> Action {
    let arguments = arguments.iter().map(|&(name, text)| ToolArgument {
        name,
        folded_name: fold_name(name).into(),
        text: text.into(),
        is_inferred: false,
    });
    (policy
        .mcp()
        .decide(server, tool, &arguments.collect::<Vec<_>>()))
    .action
}

#[test]
fn deny_beats_ask_beats_allow_and_an_allow_list_closes_the_rest() {
    let policy = load("mcp: {allow: ['git_*'], ask: ['*_push', deploy], deny: git_force_push}");
    for (tool, action) in [
        ("git_log", Action::Allow),
        ("git_push", Action::Ask),
        ("deploy", Action::Ask),
        ("git_force_push", Action::Deny),
        ("other", Action::Deny),
    ] {
        assert_eq!(decide(&policy, "s", tool, &[]), action, "{tool}");
        let is_denied = action == Action::Deny;
        assert_eq!(policy.mcp().denies_outright("s", tool), is_denied);
    }
    for (yaml, action) in [
        ("mcp:", Action::Allow),
        ("mcp: {allow: []}", Action::Deny),
        ("mcp: {allow: [a], default: ask}", Action::Ask),
    ] {
        assert_eq!(decide(&load(yaml), "s", "other", &[]), action, "{yaml}");
    }
}

#[test]
fn a_restriction_covers_every_spelling_and_a_permission_only_its_own() {
    let policy = load("mcp: {allow: [read, 'x*'], deny: [xkiss, 'XRM_*']}");
    for tool in [
        "READ",
        "xKISS",
        "x\u{212A}\u{131}s\u{17F}",
        "xkiss ",
        "xrm_all",
    ] {
        assert_eq!(decide(&policy, "s", tool, &[]), Action::Deny, "{tool}");
    }
    assert_eq!(decide(&policy, "s", "read", &[]), Action::Allow);
    for (default, action) in [("allow", Action::Ask), ("deny", Action::Deny)] {
        let policy = load(&format!("mcp: {{ask: [push], default: {default}}}"));
        assert_eq!(decide(&policy, "s", "PUSH", &[]), action);
    }
}

#[test]
fn a_restriction_needs_one_value_to_match_and_a_permission_all() {
    let policy = load(
        "mcp:
           allow: [{name: query, args: {sql: '^SELECT'}}, run]
           deny: [{name: run, server: '*.example.com', args: 'rm -rf'}]",
    );
    for (server, tool, arguments, is_allowed) in [
        ("s", "query", &[("sql", "SELECT 1"), ("db", "x")][..], true),
        ("s", "query", &[("sql", "SELECT 1"), ("sql", "DROP")], false),
        ("s", "query", &[("sql", "SELECT 1"), ("SQL", "DROP")], false),
        ("s", "query", &[("SQL", "SELECT 1")], false),
        ("s", "query", &[], false),
        (
            "a.example.com",
            "run",
            &[("a", "ls"), ("b", "rm -rf")],
            false,
        ),
        ("a.example.com", "run", &[("a", "ls")], true),
        ("s", "run", &[("a", "rm -rf")], true),
    ] {
        let action = decide(&policy, server, tool, arguments);
        assert_eq!(action == Action::Allow, is_allowed, "{arguments:?}");
        assert!(!policy.mcp().denies_outright(server, tool));
    }
}

#[test]
fn a_clients_rules_add_to_the_global_ones() {
    let policy = load("mcp: {deny: [a]}\nclients: {default: {mcp: {allow: [a, b]}}}");
    let own = policy.clients().named("default").unwrap().policy();
    let actions = ["a", "b", "c"].map(|tool| decide(own, "s", tool, &[]).as_str());
    assert_eq!(actions, ["deny", "allow", "deny"]);
    assert_eq!(decide(&policy, "s", "c", &[]), Action::Allow);
}

#[test]
fn the_printed_section_means_the_same() {
    let yaml =
        "mcp: {allow: [], on_change: deny, ask: [{id: q, name: 'a*', server: s, args: {x: y}}]}";
    let printed = load(yaml).to_yaml().unwrap();
    let again = load(&printed);
    assert_eq!(again.to_yaml().unwrap(), printed);
    assert_eq!(decide(&again, "s", "ab", &[("x", "y")]), Action::Ask);
    assert_eq!(decide(&again, "s", "ab", &[]), Action::Deny);
    assert!(load(&load("").to_yaml().unwrap()).mcp().is_absent());
}

#[test]
fn a_rule_that_could_never_apply_is_a_mistake() {
    for (entry, hint) in [
        ("'a, b'", "several names"),
        ("'a['", "not a valid glob"),
        ("{name: a, args: '*.env'}", "not a glob"),
        ("{name: a, args: {}}", "names no argument"),
        (
            "{name: a, server: 'https://a.example/mcp'}",
            "without scheme",
        ),
        ("{server: a}", "no `name`"),
    ] {
        let loader = Loader::new().file("policy.yaml", format!("mcp: {{deny: [{entry}]}}"));
        let shown = loader.load().unwrap_err().to_string();
        assert!(shown.contains(hint), "{entry}\n{shown}");
    }
}
