//! agentsh's network rules. Its `*` stops at a dot, and a range also covers names that resolve into it.

use egressd_policy::syntax::Node;
use globset::GlobBuilder;
use ipnet::IpNet;

use super::{alternatives, read_decision};
use crate::Action;
use crate::draft::Draft;
use crate::network::{self, Glob, Hosts, Rule};
use crate::notes::Kind::{Mistake, Narrowed};
use crate::notes::{Notes, Word, field, items};

pub(super) fn convert<'n>(policy: &'n Node<'n>, notes: &mut Notes) -> Draft {
    let (mut rules, mut opened) = (Vec::<Rule>::new(), Vec::new());
    for node in items(field(policy, "network_rules")) {
        let mut action = read_decision(node, &["domains", "ports", "cidrs"], &[], notes);
        // Only a deny rule follows a name to its address.
        if action == Action::Ask && names_addresses(node, notes) {
            notes.add(Narrowed, node, "a rule that asks about addresses denies");
            action = Action::Deny;
        }
        let mut rule = Rule::new(node, notes.label(node, "a network rule"), action, None);
        for port in notes.words(node, "ports") {
            rule.ports.extend(
                port.text
                    .parse::<u16>()
                    .map_err(|_| notes.add(Mistake, port.node, "a port is a number up to 65535")),
            );
        }
        let mut ranges = Vec::new();
        for word in notes.words(node, "cidrs") {
            let range = word.text.parse::<IpNet>().map(Hosts::range);
            ranges.extend(
                range.map_err(|_| notes.add(Mistake, word.node, "write a range like 10.1.2.0/24")),
            );
        }
        let domains = notes.words(node, "domains");
        for &word in &domains {
            alternatives(word.text)
                .iter()
                .for_each(|pattern| add_domain(&mut rule, pattern, word, notes));
        }
        if domains.is_empty() && ranges.is_empty() {
            rule.hosts.insert(Hosts::Any);
        } else if domains.is_empty() {
            note_ranges(&rule, &rules, notes);
            opened.extend(
                ranges
                    .iter()
                    .filter(|range| {
                        action == Action::Allow && range.single().is_none() && range.is_guarded()
                    })
                    .map(|range| (range.clone(), rule.ports.clone())),
            );
            rule.hosts.extend(ranges);
        } else if !ranges.is_empty() {
            rule.is_doubtful = true;
            let effect = if action == Action::Allow {
                "allows nothing"
            } else {
                "holds for the domains at any address"
            };
            notes.add(
                Narrowed,
                node,
                format_args!("with both domains and cidrs, this {effect}"),
            );
        }
        rules.push(rule);
    }
    let mut network = network::convert(&rules, notes);
    for (range, ports) in opened {
        let spans: Vec<_> = if ports.is_empty() {
            vec![None]
        } else {
            ports.iter().map(|&port| Some(port..=port)).collect()
        };
        spans
            .iter()
            .for_each(|ports| network.push(&["allow_private"], "", &range.entry(ports.as_ref())));
    }
    network
}

fn names_addresses(rule: &Node, notes: &mut Notes) -> bool {
    let is_address = |text: String| matches!(Hosts::parse(&text), Ok(Hosts::Range(_)));
    let domains = notes.words(rule, "domains");
    !items(field(rule, "cidrs")).is_empty()
        || (domains.iter().flat_map(|word| alternatives(word.text))).any(is_address)
}

/// Only a deny rule follows a name to its address in egressd.
fn note_ranges(rule: &Rule, earlier: &[Rule], notes: &mut Notes) {
    let allows_names = |rule: &Rule| {
        rule.action < Action::Deny
            && (!rule.children_of.is_empty()
                || rule
                    .hosts
                    .iter()
                    .any(|hosts| !matches!(hosts, Hosts::Range(_))))
    };
    let message = match rule.action {
        Action::Allow => "this allows the addresses, but not unlisted names that resolve to them",
        _ if earlier.iter().any(allows_names) => {
            "this also denies names of earlier rules that resolve to these addresses"
        }
        _ => return,
    };
    notes.add(Narrowed, rule.node, message);
}

fn add_domain(rule: &mut Rule, pattern: &str, word: Word, notes: &mut Notes) {
    let is_wild = |text: &str| text.contains(['*', '?', '[', '{', '$']);
    let (stars, name) = pattern
        .split_once('.')
        .filter(|(first, _)| matches!(*first, "*" | "**"))
        .unwrap_or(("", pattern));
    if pattern == "**" {
        rule.hosts.insert(Hosts::Any);
    } else if !is_wild(name) && (stars.is_empty() || !name.ends_with(|c: char| c.is_ascii_digit()))
    {
        match (Hosts::read(Word { text: name, ..word }, notes), stars) {
            (Some(Hosts::Exact(name)), "*") => _ = rule.children_of.insert(name),
            (Some(Hosts::Exact(name)), "**") => _ = rule.hosts.insert(Hosts::Below(name)),
            // It would open the address for names too, which a later range may deny.
            (Some(Hosts::Range(_)), _) if rule.action < Action::Deny => {
                notes.add(
                    Narrowed,
                    word.node,
                    "an address among `domains` is left out; list it under `cidrs`",
                );
            }
            (hosts, _) => rule.hosts.extend(hosts),
        }
    } else {
        add_glob(rule, &pattern.to_lowercase(), word, notes);
    }
}

fn add_glob(rule: &mut Rule, pattern: &str, word: Word, notes: &mut Notes) {
    let plain_end = pattern
        .rsplit(['*', '?', ']', '}'])
        .next()
        .and_then(|end| end.split_once('.'));
    let below = plain_end.and_then(|(_, name)| Hosts::parse(&format!("*.{name}")).ok());
    let may_have_dots = pattern.contains(['.', '$', '[']) || pattern.contains("**");
    let within = below.or(may_have_dots.then_some(Hosts::Any));
    // These can stand for dots in ways that a path glob cannot, so no single name is judged.
    let is_opaque = pattern.contains(['$', '[']) || pattern.contains("**") || !pattern.is_ascii();
    let as_path = GlobBuilder::new(&pattern.trim_end_matches('.').replace('.', "/"))
        .literal_separator(true)
        .build();
    let matcher = as_path
        .ok()
        .filter(|_| !is_opaque)
        .map(|glob| glob.compile_matcher());
    match (&within, rule.action) {
        (None, Action::Deny) => {}
        (None, _) => notes.add(
            Narrowed,
            word.node,
            format_args!(
                "{pattern} fits only names without a dot, and is left out; ** is every host"
            ),
        ),
        (Some(_), Action::Allow) => notes.add(
            Narrowed,
            word.node,
            format_args!("{pattern} is left out; a wildcard stands only at the start here"),
        ),
        (Some(hosts), _) => notes.add(
            Narrowed,
            word.node,
            format_args!("{pattern} is taken to restrict all of {hosts}"),
        ),
    }
    rule.globs.push(Glob { within, matcher });
}
