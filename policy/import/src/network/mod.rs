//! From network rules where the first match wins, to lists where deny beats ask and ask beats allow.
//!
//! The sets that the rules name cut all hosts into a tree of pieces, and the ports into spans.
//! Each piece and span is decided as the original would. An entry is written wherever the decision
//! changes on the way down the tree, with `except` for what is more open inside it.

mod hosts;
mod rule;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

pub(crate) use hosts::Hosts;
pub(crate) use rule::{Glob, Rule};

use crate::draft::{Draft, quoted};
use crate::notes::{Kind, Notes};
use crate::{Action, Fit};

/// The most pieces times spans times rules that are worked out.
const MAX_STEPS: usize = 5_000_000;

type Ports = RangeInclusive<u16>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Decision {
    /// The position of the rule; none if no rule fits.
    rule: Option<usize>,
    action: Action,
}

struct Piece {
    hosts: Hosts,
    parent: usize,
    children: Vec<usize>,
    /// One for each span of ports.
    decisions: Vec<Decision>,
}

struct Tree {
    /// The first holds all hosts.
    pieces: Vec<Piece>,
    spans: Vec<Ports>,
    default: Action,
}

/// The `network` section for `rules`. What none of them covers is denied.
pub(crate) fn convert(rules: &[Rule], notes: &mut Notes) -> Draft {
    let sets: BTreeSet<_> = rules
        .iter()
        .flat_map(Rule::borders)
        .chain([Hosts::Any])
        .collect();
    let spans = spans(rules);
    let weight: usize = rules
        .iter()
        .map(|rule| 1 + rule.globs.len() + rule.condition.map_or(0, |condition| condition.cost()))
        .sum();
    if let Some(first) = rules
        .first()
        .filter(|_| sets.len() * spans.len() * weight > MAX_STEPS)
    {
        notes.add(
            Kind::Mistake,
            first.node,
            "these network rules name too many hosts and ports to work out; split the file",
        );
        return Draft::default();
    }
    let mut reached = vec![false; rules.len()];
    let positions: BTreeMap<_, _> = sets.iter().zip(0..).collect();
    let mut pieces: Vec<_> = sets
        .iter()
        .map(|hosts| {
            let outward: Vec<_> = hosts.outward().collect();
            Piece {
                hosts: hosts.clone(),
                parent: outward[1..]
                    .iter()
                    .find_map(|around| positions.get(around).copied())
                    .unwrap_or(0),
                children: Vec::new(),
                decisions: spans
                    .iter()
                    .map(|ports| decide(rules, &outward, ports, &mut reached))
                    .collect(),
            }
        })
        .collect();
    for at in 1..pieces.len() {
        let parent = pieces[at].parent;
        pieces[parent].children.push(at);
    }
    for (rule, _) in rules
        .iter()
        .zip(reached)
        .filter(|(rule, reached)| !reached && !rule.borders().is_empty())
    {
        // A last rule for everything is the original's default, which it need not reach.
        if rule.hosts != BTreeSet::from([Hosts::Any])
            || !std::ptr::eq(rule, &rules[rules.len() - 1])
        {
            notes.add(
                Kind::Unreachable,
                rule.node,
                "earlier rules decide every connection that this one covers",
            );
        }
    }
    let strictest = pieces[0]
        .decisions
        .iter()
        .map(|decision| decision.action)
        .max();
    Tree {
        pieces,
        spans,
        default: strictest.unwrap_or(Action::Deny),
    }
    .write(rules)
}

fn spans(rules: &[Rule]) -> Vec<Ports> {
    let named = rules
        .iter()
        .flat_map(Rule::named_ports)
        .filter(|&port| port > 0);
    let starts: BTreeSet<_> = named
        .flat_map(|port| [port, port.saturating_add(1)])
        .chain([1])
        .collect();
    let ends = starts.iter().skip(1).map(|next| next - 1).chain([u16::MAX]);
    starts
        .iter()
        .zip(ends)
        .map(|(&start, end)| start..=end)
        .collect()
}

/// The strictest of the first rule that surely fits, and the earlier ones that may.
fn decide(rules: &[Rule], outward: &[Hosts], ports: &Ports, reached: &mut [bool]) -> Decision {
    let mut doubt: Option<Decision> = None;
    let stricter = |doubt: Option<Decision>, next: Decision| {
        doubt
            .filter(|doubt| doubt.action > next.action)
            .unwrap_or(next)
    };
    for (at, rule) in rules.iter().enumerate() {
        let fit = rule.fit(outward, ports);
        if fit > Fit::No {
            reached[at] = true;
            let decision = stricter(
                doubt,
                Decision {
                    rule: Some(at),
                    action: rule.action,
                },
            );
            if fit == Fit::Yes {
                return decision;
            }
            doubt = Some(decision);
        }
    }
    Decision {
        rule: None,
        action: Action::Deny,
    }
}

impl Tree {
    /// Whether the piece needs an entry of its own.
    fn is_written(&self, at: usize, span: usize) -> bool {
        let decision = self.pieces[at].decisions[span];
        let follows_default = decision.action == self.default
            && (decision.rule.is_none() || decision == self.pieces[0].decisions[span]);
        !follows_default
            && (at == 0 || decision != self.pieces[self.pieces[at].parent].decisions[span])
    }

    /// The largest pieces inside `at` that an entry with `action` must not cover.
    fn exceptions(&self, at: usize, span: usize, action: Action, found: &mut Vec<String>) {
        for &child in &self.pieces[at].children {
            let inner = self.pieces[child].decisions[span];
            let inherits = inner == self.pieces[at].decisions[span];
            if inner.action < action
                || inner.action > action && !inherits && !self.is_written(child, span)
            {
                found.push(quoted(&self.pieces[child].hosts.entry(None)));
            } else {
                self.exceptions(child, span, action, found);
            }
        }
    }

    fn write(&self, rules: &[Rule]) -> Draft {
        let mut entries = BTreeMap::<_, Vec<Ports>>::new();
        for (at, piece) in self.pieces.iter().enumerate() {
            for (span, ports) in self
                .spans
                .iter()
                .enumerate()
                .filter(|&(span, _)| self.is_written(at, span))
            {
                let (decision, mut except) = (piece.decisions[span], Vec::new());
                self.exceptions(at, span, decision.action, &mut except);
                let by_name = piece
                    .hosts
                    .to_string()
                    .trim_start_matches(['*', '.'])
                    .to_owned();
                let spans = entries
                    .entry((
                        decision.action,
                        decision.rule,
                        by_name,
                        &piece.hosts,
                        except,
                    ))
                    .or_default();
                match spans.last_mut() {
                    Some(last) if last.end() + 1 == *ports.start() => {
                        *last = *last.start()..=*ports.end()
                    }
                    _ => spans.push(ports.clone()),
                }
            }
        }
        let mut network = Draft::default();
        if self.default != Action::Deny {
            network.set(&["default"], self.default.as_str());
        }
        for ((action, rule, _, hosts, except), spans) in entries {
            let origin = rule.map_or("", |rule| &rules[rule].label);
            for host in spellings(hosts, action, &spans) {
                let yaml = match except.is_empty() {
                    true => quoted(&host),
                    false => format!(
                        "{{host: {}, except: [{}]}}",
                        quoted(&host),
                        except.join(", ")
                    ),
                };
                network.push_yaml(&[action.as_str()], origin, yaml);
            }
        }
        network
    }
}

/// The shortest entries for `hosts` on these ports.
fn spellings(hosts: &Hosts, action: Action, spans: &[Ports]) -> Vec<String> {
    let implied: &[Ports] = if action > Action::Allow {
        &[1..=u16::MAX]
    } else {
        &[80..=80, 443..=443]
    };
    let has_implied = implied.iter().all(|ports| spans.contains(ports));
    let named = spans
        .iter()
        .filter(|ports| !(has_implied && implied.contains(ports)));
    has_implied
        .then(|| hosts.entry(None))
        .into_iter()
        .chain(named.map(|ports| hosts.entry(Some(ports))))
        .collect()
}
