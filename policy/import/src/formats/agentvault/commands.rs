//! AgentVault's rules for commands, which judge only the programs that it shims.

use std::collections::BTreeSet;

use egressd_policy::syntax::is_command_name;

use super::Original;
use crate::commands::{self, Bounds, Rule};
use crate::draft::Draft;
use crate::notes::Kind::{Mistake, Narrowed};
use crate::notes::{Notes, field};
use crate::{Action, Fit};

/// The most parts of conditions, times commands, that are worked out.
const MAX_STEPS: usize = 100_000;

impl Original<'_> {
    pub(super) fn commands(&self, notes: &mut Notes) -> Draft {
        let is_plain = |name: &str| is_command_name(name) && !name.contains(['/', '*', '?', '{']);
        let mut shims = BTreeSet::new();
        for word in notes.words(field(self.document, "shims"), "binaries") {
            match is_plain(word.text) {
                true => _ = shims.insert(word.text),
                false => notes.add(Mistake, word.node, "a shim is the name of one program"),
            }
        }
        let mut rules = Vec::new();
        let mut steps = 0;
        for rule in (self.rules.iter()).filter(|rule| rule.fit("shell.exec") > Fit::No) {
            // Whoever forbids a command by name means it, shimmed or not.
            let named = (rule
                .condition
                .iter()
                .filter(|_| rule.action > Action::Allow))
            .flat_map(|condition| condition.names("cmd"));
            let names: BTreeSet<_> = (named.filter(|name| is_plain(name)))
                .chain(shims.iter().copied())
                .collect();
            steps += names.len()
                * rule
                    .condition
                    .as_ref()
                    .map_or(1, |condition| condition.cost());
            if steps > MAX_STEPS {
                return commands::too_many(rule.node, notes);
            }
            for name in names {
                let arguments = (rule.condition.as_ref())
                    .map_or_else(Bounds::all, |condition| condition.for_command(name));
                if !shims.contains(name) && !arguments.at_most.is_empty() {
                    let message =
                        format!("{name} has no shim, so it is not judged there; here it is");
                    notes.add(Narrowed, rule.node, message);
                }
                rules.push(Rule {
                    node: rule.node,
                    label: rule.label.clone(),
                    action: rule.action,
                    name: name.into(),
                    arguments,
                });
            }
        }
        for rule in rules.iter().filter(|rule| rule.arguments.is_all()) {
            shims.remove(&*rule.name);
        }
        rules.extend(shims.into_iter().map(|name| Rule {
            node: self.defaults,
            label: "the default, for what is shimmed".into(),
            action: self.default,
            name: name.into(),
            arguments: Bounds::all(),
        }));
        commands::convert(&rules, "args0", Action::Allow, notes)
    }
}
