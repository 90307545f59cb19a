//! agentsh policies. In each list the first match wins, and what matches nothing is denied.

mod commands;
mod files;
mod network;
mod tools;

use egressd_policy::syntax::Node;

use crate::draft::Draft;
use crate::notes::Kind::{Narrowed, NoEquivalent, NotEnforced};
use crate::notes::{Notes, field, items};
use crate::{Action, Places};

const DECISIONS: &[(&str, Action)] = &[
    ("allow", Action::Allow),
    ("audit", Action::Allow),
    ("soft_delete", Action::Allow),
    ("approve", Action::Ask),
    // Where it led is listed as `redirect_to`.
    ("redirect", Action::Deny),
    ("deny", Action::Deny),
];

/// The most texts that the braces of one pattern may stand for.
const MAX_ALTERNATIVES: usize = 256;

pub(super) fn convert(policy: &Node, places: &Places, notes: &mut Notes) -> Draft {
    let converted = [
        "version",
        "name",
        "description",
        "file_rules",
        "network_rules",
        "command_rules",
        "mcp_rules",
        "env_policy",
        "env_inject",
        "resource_limits",
        "audit",
    ];
    let restricting = [
        "signal_rules",
        "package_rules",
        "dns_redirects",
        "connect_redirects",
        "http_services",
        "process_contexts",
        "db_services",
        "database_rules",
        "database_connection_rules",
        "policies",
    ];
    let others = [
        "providers",
        "transparent_commands",
        "process_identities",
        "registry_rules",
        "metadata",
    ];
    notes.keys(
        policy,
        &[&converted[..], &["unix_socket_rules"]].concat(),
        &[(NotEnforced, &restricting), (NoEquivalent, &others)],
    );
    let mut draft = Draft::default();
    draft.insert(&["network"], network::convert(policy, notes));
    files::convert(policy, places, &mut draft, notes);
    if let Some(first) = items(field(policy, "unix_socket_rules")).first() {
        notes.add(Narrowed, first, "unix_socket_rules: no socket of the host is reachable; list those needed under filesystem.sockets");
    }
    draft.insert(&["commands"], commands::convert(policy, notes));
    tools::convert(field(policy, "mcp_rules"), &mut draft, notes);
    convert_environment(policy, &mut draft, notes);
    convert_limits(field(policy, "resource_limits"), &mut draft, notes);
    let logging = [
        "log_allowed",
        "log_denied",
        "log_approved",
        "include_stdout",
        "include_stderr",
        "include_file_content",
    ];
    notes.keys(
        field(policy, "audit"),
        &["retention_days"],
        &[(NoEquivalent, &logging)],
    );
    super::keep_log_for(field(policy, "audit"), &mut draft, notes);
    draft
}

/// Checks the keys of a rule that has these `selectors`, and gives its decision.
fn read_decision(rule: &Node, selectors: &[&str], lost: &[&str], notes: &mut Notes) -> Action {
    let converted = [selectors, &["name", "description", "decision"]].concat();
    let others = ["message", "timeout", "redirect_to", "preserve_tree"];
    notes.keys(
        rule,
        &converted,
        &[(NoEquivalent, &others), (NotEnforced, lost)],
    );
    notes
        .choice(rule, "decision", DECISIONS)
        .unwrap_or(Action::Deny)
}

/// The texts that `{a,b}` stands for. Nested braces, and those of a variable, are left as they are.
fn alternatives(pattern: &str) -> Vec<String> {
    let (mut texts, mut rest) = (vec![String::new()], pattern);
    while let Some((before, (inside, after))) = rest
        .split_once('{')
        .and_then(|(before, open)| Some((before, open.split_once('}')?)))
    {
        if before.ends_with('$')
            || inside.contains('{')
            || texts.len() * inside.split(',').count() > MAX_ALTERNATIVES
        {
            break;
        }
        texts = texts
            .iter()
            .flat_map(|start| {
                inside
                    .split(',')
                    .map(move |choice| format!("{start}{before}{choice}"))
            })
            .collect();
        rest = after;
    }
    texts.into_iter().map(|start| start + rest).collect()
}

fn convert_environment(policy: &Node, draft: &mut Draft, notes: &mut Notes) {
    let section = field(policy, "env_policy");
    notes.keys(
        section,
        &["allow", "deny"],
        &[(NotEnforced, &["max_bytes", "max_keys", "block_iteration"])],
    );
    for word in notes.words(section, "allow") {
        for pattern in alternatives(word.text) {
            if pattern.contains(['?', '[', '{']) {
                notes.add(
                    Narrowed,
                    word.node,
                    format_args!("{pattern} is left out; only * is a wildcard here"),
                );
                draft.list(&["env", "only"]);
            } else {
                draft.push(&["env", "only"], "", &pattern);
            }
        }
    }
    for word in notes.words(section, "deny") {
        for pattern in alternatives(word.text) {
            let wider = pattern
                .find(['?', '[', '{'])
                .map(|at| format!("{}*", &pattern[..at]));
            if let Some(wider) = &wider {
                notes.add(
                    Narrowed,
                    word.node,
                    format_args!("{pattern} becomes {wider}; only * is a wildcard here"),
                );
            }
            draft.push(&["env", "deny"], "", &wider.unwrap_or(pattern));
        }
    }
    for (name, value) in notes.entries(field(policy, "env_inject")) {
        draft.set(
            &["env", "set", name.text],
            value.as_text().unwrap_or_default(),
        );
    }
}

fn convert_limits(section: &Node, draft: &mut Draft, notes: &mut Notes) {
    let converted = [
        "max_memory_mb",
        "cpu_quota_percent",
        "pids_max",
        "disk_read_bps_max",
        "disk_write_bps_max",
        "session_timeout",
    ];
    let lost = ["net_bandwidth_mbps", "command_timeout", "idle_timeout"];
    notes.keys(
        section,
        &converted,
        &[(NotEnforced, &lost), (Narrowed, &["memory_swap_max_mb"])],
    );
    for (theirs, ours, unit) in [
        ("max_memory_mb", "memory", "MiB"),
        ("cpu_quota_percent", "cpu", "%"),
        ("pids_max", "pids", ""),
    ] {
        if let Some(number) = notes.number(section, theirs) {
            draft.set(&["limits", ours], &format!("{number}{unit}"));
        }
    }
    let rates = ["disk_read_bps_max", "disk_write_bps_max"].map(|key| notes.number(section, key));
    if let Some(lowest) = rates.into_iter().flatten().min() {
        let rate = if lowest % (1 << 20) == 0 {
            format!("{}MiB/s", lowest >> 20)
        } else {
            format!("{lowest}/s")
        };
        draft.set(&["limits", "io"], &rate);
        if rates[0] != rates[1] {
            let place = section
                .get("disk_read_bps_max")
                .or(section.get("disk_write_bps_max"));
            notes.add(
                Narrowed,
                place.unwrap_or(section),
                "the lower disk rate holds for both reading and writing",
            );
        }
    }
    if let Some(time) = notes
        .word(field(section, "session_timeout"))
        .filter(|time| !matches!(time.text, "0" | "0s"))
    {
        draft.set(&["limits", "timeout"], time.text);
    }
}
