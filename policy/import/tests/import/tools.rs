use egressd_policy::{Action, Policy};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::{import, load};

/// Rules name the first two of each.
const SERVERS: &[&str] = &["git", "db", "other"];
const TOOLS: &[&str] = &[
    "push",
    "delete_file",
    "PUSH",
    "pull",
    "move_file",
    "read_file",
];
const EFFECTS: &[&str] = &["allow", "require_approval", "deny"];

type Meaning = fn(&str, &str) -> bool;
const CONDITIONS: &[(&str, Meaning)] = &[
    ("", |_, _| true),
    ("", |_, _| true),
    ("event.server == 'git'", |server, _| server == "git"),
    ("event.tool != 'push'", |_, tool| tool != "push"),
    ("event.tool.startsWith('pu')", |_, tool| {
        tool.starts_with("pu")
    }),
    ("event.server.size() > 3", |server, _| server.len() > 3),
];

fn calls() -> impl Iterator<Item = (&'static str, &'static str)> {
    (SERVERS.iter()).flat_map(|&server| TOOLS.iter().map(move |&tool| (server, tool)))
}

/// As a position in [`EFFECTS`].
fn verdict(policy: &Policy, server: &str, tool: &str) -> usize {
    policy.mcp().decide(server, tool, &[]).action as usize
}

fn is_narrowed(text: &str) -> bool {
    let is_it = |message: &str| message.contains("MCP") || message.contains("content_hash");
    import(text).differences.iter().any(|it| is_it(&it.message))
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn agentsh_tools_are_never_widened_and_narrowed_only_with_a_note(
        modes in [select(&["allowlist", "denylist", "none"][..]), select(&["allowlist", "denylist", "none"][..])],
        servers in subsequence(&["git", "db", "*"][..], 0..3),
        tools in prop::collection::vec((select(&["git", "db", "*"][..]), select(&["push", "pull", "*"][..]), prop::bool::weighted(0.1)), 0..4),
    ) {
        let ids: String = servers.iter().map(|id| format!("{{id: '{id}'}},")).collect();
        let hash = |has: bool| if has { "abc" } else { "" };
        let entries: String = tools.iter().map(|(server, tool, has)| format!("{{server: '{server}', tool: '{tool}', content_hash: '{}'}},", hash(*has))).collect();
        let text = format!(
            "mcp_rules: {{enforce_policy: true, server_policy: {}, tool_policy: {}, allowed_servers: [{ids}], denied_servers: [{ids}], allowed_tools: [{entries}], denied_tools: [{entries}]}}",
            modes[0], modes[1],
        );
        let (policy, is_exact) = (load(&text), !is_narrowed(&text));
        for ((server, tool), hash_fits) in calls().flat_map(|call| [(call, true), (call, false)]) {
            let fits = |listed: &str, name: &str| listed == "*" || listed.eq_ignore_ascii_case(name);
            let passes = |mode: &str, is_listed: bool| mode == "none" || (mode == "allowlist") == is_listed;
            let original = passes(modes[0], servers.iter().any(|id| fits(id, server)))
                && passes(modes[1], tools.iter().any(|it| fits(it.0, server) && fits(it.1, tool) && (hash_fits || !it.2)));
            let result = verdict(&policy, server, tool) == 0;
            prop_assert!(if is_exact && tool != "PUSH" { result == original } else { !result || original }, "{}/{}", server, tool);
        }
    }

    #[test]
    fn agentvault_tools_are_never_widened_and_narrowed_only_with_a_note(
        rules in prop::collection::vec((subsequence(&["mcp.tool", "fs.delete", "fs.read"][..], 0..3), subsequence(&TOOLS[..2], 0..2), 0..CONDITIONS.len(), 0..3_usize), 0..4),
        own in prop::collection::vec((select(&TOOLS[..2]), 0..3_usize), 0..3),
        default in 0..3_usize,
    ) {
        let spelled: String = rules.iter().map(|(actions, tools, condition, effect)| {
            format!("- {{effect: {}, match: {{action: {actions:?}, tool: {tools:?}, cel: {:?}}}}}\n", EFFECTS[*effect], CONDITIONS[*condition].0)
        }).collect();
        let policies: String = own.iter().map(|(tool, effect)| format!("{{tool: {tool}, effect: {}}},", EFFECTS[*effect])).collect();
        let text = format!("defaults: {{action: {}}}\nmcp_servers: [{{name: db, tool_policies: [{policies}]}}]\nrules:\n{spelled}", EFFECTS[default]);
        let (policy, is_exact) = (load(&text), !is_narrowed(&text));
        for (server, tool) in calls() {
            let event = match tool {
                "delete_file" | "move_file" => "fs.delete",
                "read_file" => "fs.read",
                _ => "mcp.tool",
            };
            let by_server = own.iter().find(|it| server == "db" && it.0 == tool).map(|it| it.1);
            let by_rule = rules.iter().find(|(actions, tools, condition, _)| {
                (actions.is_empty() || actions.contains(&event)) && (tools.is_empty() || tools.contains(&tool)) && CONDITIONS[*condition].1(server, tool)
            });
            let original = by_server.or(by_rule.map(|rule| rule.3)).unwrap_or(default);
            let result = verdict(&policy, server, tool);
            prop_assert!(if is_exact && tool != "PUSH" { result == original } else { result >= original }, "{}/{}", server, tool);
        }
    }
}

#[test]
fn a_rule_on_paths_is_left_to_the_file_rules_unless_only_deleting_is_refused() {
    let with = |actions: &str| {
        let rule = format!("{{effect: deny, match: {{action: {actions}, path: [~/docs/**]}}}}");
        let policy = load(&format!("defaults: {{action: allow}}\nrules: [{rule}]"));
        ["read_file", "delete_file", "push"].map(|tool| verdict(&policy, "s", tool))
    };
    assert_eq!(with("[]"), [0, 0, 0]);
    assert_eq!(with("[fs.delete]"), [0, 2, 0]);
    assert_eq!(with("[mcp.tool]"), [0, 0, 2]);
}

#[test]
fn odd_names_stay_denied_and_pinning_carries_over() {
    let policy = load(
        "mcp_rules:
           enforce_policy: true
           tool_policy: denylist
           denied_tools: [{server: '@acme/git', tool: 'a[,b'}]
           version_pinning: {enabled: true, on_change: block, auto_trust_first: true}",
    );
    assert_eq!(
        (
            verdict(&policy, "acme-git", "a[,b"),
            verdict(&policy, "db", "a[,b")
        ),
        (2, 0)
    );
    assert_eq!(policy.mcp().on_change(), Action::Deny);
}
