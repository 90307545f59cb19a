//! From command rules where the first match wins, to lists where deny beats ask.

use std::collections::HashMap;

use egressd_policy::syntax::Node;

use crate::Action;
use crate::draft::{Draft, quoted};
use crate::notes::{Kind, Notes};

/// What a rule asks of a command's arguments, which are joined by spaces.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Arguments {
    Any,
    /// At most those in which one of these regexes is found.
    Matching(Vec<String>),
    /// Something that no regex here can tell.
    Unknown,
}

/// What one rule of the original says about one command.
pub(crate) struct Rule<'n> {
    pub(crate) node: &'n Node<'n>,
    pub(crate) label: String,
    pub(crate) action: Action,
    /// `*` is every command.
    pub(crate) name: String,
    pub(crate) arguments: Arguments,
}

/// What earlier rules have said about a command.
#[derive(Clone, Copy, Default)]
struct Earlier {
    /// The action for all its arguments, once a rule has covered them all.
    settled: Option<Action>,
    /// The most open action for some of them.
    partly: Option<Action>,
}

/// Writes the `commands` section.
pub(crate) fn convert(rules: &[Rule], draft: &mut Draft, notes: &mut Notes) {
    let mut earlier = HashMap::<&str, Earlier>::new();
    for rule in rules
        .iter()
        .filter(|rule| rule.arguments != Arguments::Matching(Vec::new()))
    {
        let for_all = earlier.get("*").copied().unwrap_or_default();
        let said = earlier.entry(&rule.name).or_default();
        let subject = if rule.name == "*" {
            "every command"
        } else {
            &rule.name
        };
        if let Some(settled) = said.settled.or(for_all.settled) {
            if settled != rule.action {
                notes.add(
                    Kind::Unreachable,
                    rule.node,
                    format_args!("an earlier rule decides on {subject}"),
                );
            }
            continue;
        }
        if rule.action > Action::Allow {
            if said
                .partly
                .into_iter()
                .chain(for_all.partly)
                .any(|action| action < rule.action)
            {
                notes.add(
                    Kind::Narrowed,
                    rule.node,
                    format_args!("for {subject}, this also wins where an earlier rule did"),
                );
            }
            write(rule, subject, draft, notes);
        }
        match rule.arguments {
            Arguments::Any => said.settled = Some(rule.action),
            _ => said.partly = said.partly.into_iter().chain([rule.action]).min(),
        }
    }
}

fn write(rule: &Rule, subject: &str, draft: &mut Draft, notes: &mut Notes) {
    if !crate::is_enforced("commands: {deny: x}") {
        return notes.add(Kind::NotEnforced, rule.node, "a rule on commands");
    }
    if rule.name.contains(['*', '?', '[', '{']) {
        return notes.add(
            Kind::NotEnforced,
            rule.node,
            format_args!("a rule for {subject}; name the commands themselves"),
        );
    }
    let name = quoted(rule.name.rsplit('/').next().unwrap_or(&rule.name));
    let entry = match &rule.arguments {
        Arguments::Any => name,
        Arguments::Matching(regexes) if regexes.len() == 1 => {
            format!("{{name: {name}, args: {}}}", quoted(&regexes[0]))
        }
        Arguments::Matching(regexes) => {
            let grouped: Vec<_> = regexes.iter().map(|regex| format!("(?:{regex})")).collect();
            format!("{{name: {name}, args: {}}}", quoted(&grouped.join("|")))
        }
        Arguments::Unknown => {
            notes.add(
                Kind::Narrowed,
                rule.node,
                format_args!("this holds for {subject} with any arguments"),
            );
            name
        }
    };
    draft.push_yaml(&["commands", rule.action.key()], &rule.label, entry);
}
