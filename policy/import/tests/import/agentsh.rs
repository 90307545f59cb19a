use std::net::IpAddr;

use egressd_import::Kind;
use ipnet::IpNet;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::{PORTS, can_connect, connects, import, load, patterns, public_address, targets};

#[derive(Clone, Debug)]
struct Rule {
    domains: Vec<String>,
    cidrs: Vec<&'static str>,
    ports: Vec<u16>,
    decision: &'static str,
}

const ADDRESSES: &[&str] = &[
    "93.184.216.34",
    "93.184.1.1",
    "10.1.2.3",
    "10.9.9.9",
    "8.8.8.8",
];

fn rules(
    prefixes: &'static [&'static str],
    odd: &'static [&'static str],
    cidrs: &'static [&'static str],
) -> impl Strategy<Value = Vec<Rule>> {
    let parts = (
        (patterns(prefixes), subsequence(odd, 0..=1)),
        subsequence(cidrs, 0..=cidrs.len().min(1)),
        subsequence(&PORTS[..4], 0..3),
        select(&["allow", "audit", "deny", "approve"][..]),
    );
    let rule = parts.prop_map(|((mut domains, odd), cidrs, ports, decision)| {
        domains.extend(odd.into_iter().map(String::from));
        domains.truncate(if cidrs.is_empty() || ports.len() == 1 {
            4
        } else {
            0
        });
        Rule {
            domains,
            cidrs,
            ports,
            decision,
        }
    });
    prop::collection::vec(rule, 1..6)
}

fn spell(rules: &[Rule]) -> String {
    let spell = |Rule {
                     domains,
                     cidrs,
                     ports,
                     decision,
                 }: &Rule| {
        format!(
            "- {{domains: {domains:?}, cidrs: {cidrs:?}, ports: {ports:?}, decision: {decision}}}\n"
        )
    };
    format!(
        "version: 1\nname: test\nnetwork_rules:\n{}",
        rules.iter().map(spell).collect::<String>()
    )
}

/// `*` stops at a dot, and `**` does not.
fn glob_fits(glob: &str, text: &str) -> bool {
    match (glob.strip_prefix("**"), glob.strip_prefix('*')) {
        (Some(rest), _) => (0..=text.len()).any(|taken| glob_fits(rest, &text[taken..])),
        (_, Some(rest)) => {
            (0..=text.find('.').unwrap_or(text.len())).any(|taken| glob_fits(rest, &text[taken..]))
        }
        _ if glob.is_empty() || text.is_empty() => glob == text,
        _ => glob[..1] == text[..1] && glob_fits(&glob[1..], &text[1..]),
    }
}

/// Whether it connects at once, and whether it does once a person has said yes.
fn original_allows(rules: &[Rule], host: &str, port: u16, address: IpAddr) -> [bool; 2] {
    let address = host.parse().unwrap_or(address);
    let fits = |rule: &&Rule| {
        (rule.domains.is_empty() || rule.domains.iter().any(|glob| glob_fits(glob, host)))
            && (rule.cidrs.is_empty()
                || rule
                    .cidrs
                    .iter()
                    .any(|range| range.parse::<IpNet>().unwrap().contains(&address)))
            && (rule.ports.is_empty() || rule.ports.contains(&port))
    };
    let decision = rules.iter().find(fits).map_or("deny", |rule| rule.decision);
    [matches!(decision, "allow" | "audit"), decision != "deny"]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn rules_on_names_and_ports_convert_exactly(rules in rules(&["", "*.", "**."], &["**"], &[])) {
        let policy = load(&spell(&rules));
        for (host, port) in targets() {
            let expected = original_allows(&rules, host, port, public_address());
            let result = [connects, can_connect].map(|way| way(policy.network(), host, port, public_address()));
            prop_assert_eq!(result, expected, "{}:{}", host, port);
        }
    }

    #[test]
    fn no_rules_are_widened(
        rules in rules(
            &["", "*.", "**.", "*.*.", "q*.", "*"],
            &["*", "**", "**a**", "*.a.*", "10.1.2.3", "93.184.216.34", "*.1.2.3"],
            &["93.184.216.0/24", "93.184.0.0/16", "10.0.0.0/8", "10.1.2.3/32", "0.0.0.0/0"],
        ),
    ) {
        let policy = load(&spell(&rules));
        for (name, port) in targets() {
            for text in ADDRESSES {
                let address = text.parse().unwrap();
                for host in [name, text] {
                    for (way, is_allowed) in [connects, can_connect].iter().zip(original_allows(&rules, host, port, address)) {
                        prop_assert!(is_allowed || !way(policy.network(), host, port, address), "{}:{} at {}\n{}", host, port, text, import(&spell(&rules)).policy);
                    }
                }
            }
        }
    }
}

#[test]
fn every_difference_has_its_line() {
    let found = import(
        "version: 1
name: test
network_rules:
  - {domains: ['**.a.test'], decision: allow}
  - {domains: [x.a.test], decision: deny}
  - {domains: ['api-*.b.test'], decision: allow}
command_rules:
  - {commands: [npm], decision: allow}
  - {commands: [npm], args_patterns: [^install], decision: approve}
  - {commands: ['*'], decision: allow}
signal_rules: [{signals: ['@all'], decision: deny}]
audit: {include_stdout: true, include_stderr: false}
",
    );
    let listed: Vec<_> = found
        .differences
        .iter()
        .map(|difference| (difference.line, difference.kind))
        .collect();
    let expected = [
        (11, Kind::NotEnforced),
        (6, Kind::Narrowed),
        (5, Kind::Unreachable),
        (9, Kind::Unreachable),
        (12, Kind::NoEquivalent),
    ];
    assert_eq!(listed, expected, "{}", found.policy);
}

#[test]
fn limits_and_the_environment_carry_over() {
    let policy = load(
        "resource_limits: {max_memory_mb: 2048, cpu_quota_percent: 50, pids_max: 100, session_timeout: 1h30m,
  disk_read_bps_max: 4194304, disk_write_bps_max: 2097152}
env_policy: {allow: [PATH, 'LC_*'], deny: ['{AWS,GCP}_*', 'KEY_?']}
env_inject: {CI: '010', EMPTY: ''}",
    );
    let (limits, env) = (policy.limits(), policy.env());
    assert_eq!(
        (limits.memory, limits.cpu, limits.pids, limits.io),
        (Some(2 << 30), Some(50), Some(100), Some(2 << 20))
    );
    assert_eq!(limits.timeout.unwrap().as_secs(), 5400);
    assert_eq!(env.only.as_deref().unwrap(), ["PATH", "LC_*"]);
    assert_eq!(env.deny, ["AWS_*", "GCP_*", "KEY_*"]);
    assert_eq!((&*env.set["CI"], &*env.set["EMPTY"]), ("010", ""));
}

#[test]
fn a_file_rule_that_mounts_cannot_hold_is_listed_with_its_remedy() {
    for (rule, said) in [
        (
            "operations: [delete], decision: approve",
            "delete needs no approval",
        ),
        (
            "operations: [delete], decision: approve",
            "filesystem.watch.ask can do it, with operations: [delete]",
        ),
        (
            "operations: [write, list], decision: deny",
            "list is not refused",
        ),
        (
            "operations: [write], decision: approve",
            "needed approval is denied",
        ),
        ("operations: [read], decision: allow", "can also be listed"),
    ] {
        let text = format!(
            "version: 1\nname: x\nfile_rules:\n- {{name: a, paths: ['${{PROJECT_ROOT}}/a/**'], {rule}}}\n\
             - {{name: b, paths: ['${{PROJECT_ROOT}}/a/b/**'], decision: deny}}\n"
        );
        let differences = format!("{:?}", crate::import(&text).differences);
        assert!(differences.contains(said), "{rule}: {differences}");
        assert!(!crate::load(&text).filesystem().watch.is_on);
    }
}

#[test]
fn soft_delete_turns_the_trash_on() {
    let is_on = |decision| {
        let rules = format!(
            "file_rules: [{{paths: ['${{PROJECT_ROOT}}/**'], operations: [delete], decision: {decision}}}]"
        );
        load(&rules).to_yaml().unwrap().contains("  trash:\n")
    };
    assert!(is_on("soft_delete") && !is_on("allow"));
}

#[test]
fn a_path_behind_a_variable_is_not_shown_by_being_read_only() {
    let lists = |other: &str| {
        let policy = load(&format!(
            "file_rules:\n- {{paths: ['${{A}}/conf', '${{B}}'], operations: [write], decision: deny}}\n\
             - {{paths: [/srv/**], decision: {other}}}"
        ));
        policy.to_yaml().unwrap()
    };
    assert!(lists("allow").contains("${A}/conf"));
    let beside_a_hidden_folder = lists("deny");
    assert!(beside_a_hidden_folder.contains("${A}/con[f]"));
    let hidden = beside_a_hidden_folder.split_once("hide:").unwrap().1;
    assert!(
        hidden
            .split_once(':')
            .map_or(hidden, |(list, _)| list)
            .contains("${B}")
    );
}
