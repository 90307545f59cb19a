//! agentvault.yaml. One list of rules judges every kind of event, and the first match wins.

mod commands;
mod paths;
mod tools;

use std::collections::BTreeSet;

use egressd_policy::syntax::Node;

use crate::condition::Condition;
use crate::draft::Draft;
use crate::network::{self, Hosts};
use crate::notes::Kind::{Mistake, Narrowed, NoEquivalent, NotEnforced};
use crate::notes::{Notes, field, is_set, items};
use crate::{Action, Fit, Places, files};

const EFFECTS: &[(&str, Action)] = &[
    ("allow", Action::Allow),
    ("require_approval", Action::Ask),
    ("deny", Action::Deny),
];
/// Each kind of event, and the selectors that it has something for.
const EVENTS: &[(&str, &[&str])] = &[
    ("fs.read", &["path", "tool"]),
    ("fs.write", &["path", "tool"]),
    ("fs.delete", &["path", "tool"]),
    ("shell.exec", &[]),
    ("net.egress", &["host", "not_host"]),
    ("mcp.tool", &["path", "tool"]),
];

struct Rule<'n> {
    node: &'n Node<'n>,
    label: String,
    action: Action,
    selectors: &'n Node<'n>,
    events: Vec<&'static str>,
    condition: Option<Condition>,
}

struct Original<'n> {
    document: &'n Node<'n>,
    rules: Vec<Rule<'n>>,
    default: Action,
    defaults: &'n Node<'n>,
}

pub(super) fn convert<'n>(document: &'n Node<'n>, places: &Places, notes: &mut Notes) -> Draft {
    let converted = [
        "version",
        "defaults",
        "rules",
        "shims",
        "sandbox",
        "egress",
        "audit",
        "mcp_servers",
    ];
    notes.keys(
        document,
        &converted,
        &[
            (NoEquivalent, &["agent", "approvals"]),
            (NotEnforced, &["budgets"]),
        ],
    );
    for (section, converted, others) in [
        ("defaults", &["action"][..], &["approval_timeout"][..]),
        ("shims", &["binaries"], &[]),
        (
            "sandbox",
            &["enabled", "extra_write_paths", "restrict_network"],
            &[],
        ),
        ("egress", &["default", "allow_hosts", "listen"], &[]),
        ("audit", &["retention_days", "sign_on_close"], &["path"]),
    ] {
        notes.keys(
            field(document, section),
            converted,
            &[(NoEquivalent, others)],
        );
    }
    let defaults = field(document, "defaults");
    let original = Original {
        document,
        rules: items(field(document, "rules"))
            .into_iter()
            .map(|node| Rule::read(node, notes))
            .collect(),
        default: notes
            .choice(defaults, "action", EFFECTS)
            .unwrap_or(Action::Deny),
        defaults,
    };
    let mut draft = Draft::default();
    draft.insert(&["network"], original.network(notes));
    files::convert(
        &original.file_rules(places, notes),
        places,
        &mut draft,
        notes,
    );
    draft.insert(&["commands"], original.commands(notes));
    original.convert_tools(&mut draft, notes);
    super::keep_log_for(field(document, "audit"), &mut draft, notes);
    draft
}

impl<'n> Rule<'n> {
    fn read(node: &'n Node<'n>, notes: &mut Notes) -> Self {
        let selectors = field(node, "match");
        notes.keys(
            node,
            &["name", "effect", "match"],
            &[(NoEquivalent, &["message"])],
        );
        notes.keys(
            selectors,
            &["action", "path", "host", "not_host", "tool", "cel"],
            &[],
        );
        if !is_set(selectors) {
            notes.add(Mistake, node, "this rule has no `match`");
        }
        let listed = notes.words(selectors, "action");
        for word in listed.iter().filter(|word| {
            !EVENTS
                .iter()
                .any(|(event, _)| event.eq_ignore_ascii_case(word.text))
        }) {
            notes.add(
                Mistake,
                word.node,
                format_args!("unknown action {:?}", word.text),
            );
        }
        let applies = |(event, has): &&(&str, &[&str])| {
            (listed.is_empty()
                || listed
                    .iter()
                    .any(|word| event.eq_ignore_ascii_case(word.text)))
                && ["path", "host", "not_host", "tool"]
                    .iter()
                    .all(|key| has.contains(key) || !is_set(field(selectors, key)))
        };
        let source = notes
            .word(field(selectors, "cel"))
            .filter(|source| !source.text.is_empty());
        Self {
            node,
            label: notes.label(node, "a rule"),
            action: notes
                .choice(node, "effect", EFFECTS)
                .unwrap_or(Action::Deny),
            selectors,
            events: EVENTS
                .iter()
                .filter(applies)
                .map(|&(event, _)| event)
                .collect(),
            condition: source.and_then(|source| {
                Condition::parse(source.text)
                    .map_err(|why| notes.add(Mistake, source.node, why))
                    .ok()
            }),
        }
    }

    /// How far it covers the events of one kind that its lists select.
    fn fit(&self, event: &str) -> Fit {
        let by_condition = self.condition.as_ref().map_or(Fit::Yes, |condition| {
            condition.for_event(event, "tool", None)
        });
        let by_tool = if is_set(field(self.selectors, "tool")) {
            Fit::Maybe
        } else {
            Fit::Yes
        };
        Fit::from(self.events.contains(&event))
            .min(by_condition)
            .min(by_tool)
    }
}

impl<'n> Original<'n> {
    fn network(&self, notes: &mut Notes) -> Draft {
        let mut rules = Vec::new();
        for rule in self
            .rules
            .iter()
            .filter(|rule| rule.fit("net.egress") > Fit::No)
        {
            let hosts = if is_set(field(rule.selectors, "host")) {
                read_hosts(rule.selectors, "host", notes)
            } else {
                [Hosts::Any].into()
            };
            if rule
                .condition
                .as_ref()
                .is_some_and(|condition| !condition.is_exact_for_connections())
            {
                notes.add(Narrowed, rule.node, "where this condition cannot be told from the host and port, the stricter outcome holds");
            }
            rules.push(network::Rule {
                not_hosts: read_hosts(rule.selectors, "not_host", notes),
                condition: rule.condition.as_ref(),
                ..network::Rule::new(rule.node, rule.label.clone(), rule.action, hosts)
            });
        }
        let egress = field(self.document, "egress");
        let allowed = read_hosts(egress, "allow_hosts", notes);
        rules.push(network::Rule::new(
            field(egress, "allow_hosts"),
            "egress.allow_hosts".into(),
            Action::Allow,
            allowed,
        ));
        let (node, default) = match egress.get("default") {
            Some(node) => (
                node,
                notes
                    .choice(egress, "default", EFFECTS)
                    .unwrap_or(Action::Deny),
            ),
            None => (self.defaults, self.default),
        };
        if !is_set(field(egress, "listen")) && default > Action::Allow {
            notes.add(Narrowed, node, "with no egress.listen AgentVault judges no connection; here the rules and this default hold");
        }
        rules.push(network::Rule::new(
            node,
            "the default".into(),
            default,
            [Hosts::Any],
        ));
        network::convert(&rules, notes)
    }
}

fn read_hosts<'n>(owner: &'n Node<'n>, key: &str, notes: &mut Notes) -> BTreeSet<Hosts> {
    let mut sets = BTreeSet::new();
    for word in notes.words(owner, key) {
        if word.text == "*" {
            notes.add(
                crate::Kind::Unreachable,
                word.node,
                "a lone * matches no host in AgentVault",
            );
        } else {
            sets.extend(Hosts::read(word, notes));
        }
    }
    sets
}
