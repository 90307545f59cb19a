use proptest::prelude::*;
use proptest::sample::select;

use crate::{can_connect, connects, is_listed, load, patterns, public_address, targets};

type Meaning = fn(&str, u16) -> bool;

/// Conditions that host entries can express come first.
const EXACT_CONDITIONS: usize = 7;
const CONDITIONS: &[(&str, Meaning)] = &[
    ("", |_, _| true),
    ("", |_, _| true),
    ("event.port == 22", |_, port| port == 22),
    ("event.port > 80 && event.port != 443", |_, port| {
        port > 80 && port != 443
    }),
    ("!(event.port in [80, 443])", |_, port| {
        port != 80 && port != 443
    }),
    (
        "event.host == 'x.a.test' || event.port < 23",
        |host, port| host == "x.a.test" || port < 23,
    ),
    ("event.host.endsWith('.a.test')", |host, _| {
        host.ends_with(".a.test")
    }),
    ("event.host.startsWith('q')", |host, _| {
        host.starts_with('q')
    }),
    ("event.host.endsWith('a.test')", |host, _| {
        host.ends_with("a.test")
    }),
    ("event.port % 2 == 1", |_, port| port % 2 == 1),
    ("has(event.pid) && event.pid > 0", |_, _| true),
    ("size(event) < 5", |_, _| false),
];

#[derive(Clone, Debug)]
struct Rule {
    hosts: Vec<String>,
    not_hosts: Vec<String>,
    condition: usize,
    effect: &'static str,
}

fn effect() -> impl Strategy<Value = &'static str> {
    select(&["allow", "deny", "require_approval"][..])
}

fn rule() -> impl Strategy<Value = Rule> {
    (
        patterns(&["", "*."]),
        patterns(&["", "*."]),
        0..CONDITIONS.len(),
        effect(),
    )
        .prop_map(|(hosts, not_hosts, condition, effect)| Rule {
            hosts,
            not_hosts,
            condition,
            effect,
        })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn connections_are_never_widened_and_plain_conditions_convert_exactly(
        rules in prop::collection::vec(rule(), 0..4),
        allowed in patterns(&["", "*."]),
        default in effect(),
    ) {
        let spell = |Rule { hosts, not_hosts, condition, effect }: &Rule| {
            format!("- {{effect: {effect}, match: {{action: net.egress, host: {hosts:?}, not_host: {not_hosts:?}, cel: {:?}}}}}\n", CONDITIONS[*condition].0)
        };
        let policy = load(&format!(
            "defaults: {{action: allow}}\negress: {{listen: '127.0.0.1:0', default: {default}, allow_hosts: {allowed:?}}}\nrules:\n{}",
            rules.iter().map(spell).collect::<String>(),
        ));
        let is_exact = rules.iter().all(|rule| rule.condition < EXACT_CONDITIONS);
        for (host, port) in targets() {
            let fits = |rule: &&Rule| (rule.hosts.is_empty() || is_listed(&rule.hosts, host)) && !is_listed(&rule.not_hosts, host) && CONDITIONS[rule.condition].1(host, port);
            let last_resort = if is_listed(&allowed, host) { "allow" } else { default };
            let original = rules.iter().find(fits).map_or(last_resort, |rule| rule.effect);
            for (way, original) in [connects, can_connect].iter().zip([original == "allow", original != "deny"]) {
                let result = way(policy.network(), host, port, public_address());
                prop_assert!(if is_exact { result == original } else { !result || original }, "{}:{}", host, port);
            }
        }
    }
}
