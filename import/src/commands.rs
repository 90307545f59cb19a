//! Command rules, where the first match wins. egressd has none, so those that restrict are listed.

use std::collections::HashMap;

use egressd_policy::syntax::Node;

use crate::notes::{Kind, Notes};
use crate::{Action, Fit};

/// What one rule of the original says about one command.
pub(crate) struct Rule<'n> {
    pub(crate) node: &'n Node<'n>,
    pub(crate) action: Action,
    /// `*` is every command.
    pub(crate) name: String,
    /// How far it covers the command's arguments.
    pub(crate) fit: Fit,
}

pub(crate) fn list(rules: &[Rule], notes: &mut Notes) {
    let mut settled = HashMap::<&str, Action>::new();
    for rule in rules.iter().filter(|rule| rule.fit > Fit::No) {
        match settled.get(&*rule.name).or(settled.get("*")) {
            Some(&action) if action == rule.action => {}
            Some(_) => {
                let subject = if rule.name == "*" {
                    "every command"
                } else {
                    &rule.name
                };
                notes.add(
                    Kind::Unreachable,
                    rule.node,
                    format_args!("an earlier rule decides on {subject}"),
                );
            }
            None => {
                if rule.action > Action::Allow {
                    notes.add(Kind::NotEnforced, rule.node, "a rule on commands");
                }
                if rule.fit == Fit::Yes {
                    settled.insert(&rule.name, rule.action);
                }
            }
        }
    }
}
