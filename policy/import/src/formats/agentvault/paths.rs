//! AgentVault's rules for files, and the paths that its kernel sandbox closes and opens.

use egressd_policy::syntax::Node;

use super::Original;
use crate::notes::Kind::{Narrowed, NotEnforced};
use crate::notes::{Notes, field, is_on, is_set};
use crate::{Action, Fit, Places, files};

impl<'n> Original<'n> {
    pub(super) fn file_rules(&self, places: &Places, notes: &mut Notes) -> Vec<files::Rule<'n>> {
        let sandbox = field(self.document, "sandbox");
        let (mut sealed, mut rules) = (Vec::new(), Vec::new());
        for rule in &self.rules {
            let [read, write, delete] =
                ["fs.read", "fs.write", "fs.delete"].map(|event| rule.fit(event));
            if read.max(write).max(delete) == Fit::No {
                continue;
            }
            let permits = for_files(rule.action, rule.node, notes);
            if [read, write].contains(&Fit::Maybe) {
                let effect = if permits {
                    "opens nothing"
                } else {
                    "always holds"
                };
                notes.add(
                    Narrowed,
                    rule.node,
                    format_args!("for files, a rule with a condition or a tool {effect}"),
                );
            }
            // AgentVault's kernel sandbox closes a denied path altogether, whatever the order.
            let seals = rule.action == Action::Deny
                && is_on(field(sandbox, "enabled"))
                && is_set(field(rule.selectors, "path"));
            let refuses_deleting = if permits {
                write == Fit::Yes && delete != Fit::Yes && self.default > Action::Allow
            } else {
                delete > write && !seals
            };
            if refuses_deleting {
                notes.add(
                    NotEnforced,
                    rule.node,
                    "what can be written can also be deleted",
                );
            }
            let says = |fit| {
                (seals || fit == Fit::Yes || fit == Fit::Maybe && !permits).then_some(permits)
            };
            let mut paths: Vec<_> = notes
                .words(rule.selectors, "path")
                .iter()
                .map(|word| (word.node, word.text))
                .collect();
            paths.extend(paths.is_empty().then_some((rule.node, "**")));
            let listed = paths.clone();
            paths.retain(|&path| !permits || !files::is_folder_alone(path, &listed, places, notes));
            let list = if seals { &mut sealed } else { &mut rules };
            list.extend(paths.into_iter().map(|(node, path)| files::Rule {
                node,
                label: rule.label.clone(),
                path: files::tidy(path).into(),
                read: says(read),
                write: says(write),
            }));
        }
        let whole = |node, label: &str, path: &str, permits| files::Rule {
            node,
            label: label.into(),
            path: files::tidy(path).into(),
            read: Some(permits),
            write: Some(permits),
        };
        rules.extend(
            notes
                .words(sandbox, "extra_write_paths")
                .iter()
                .filter(|word| !word.text.is_empty())
                .map(|word| whole(word.node, "extra_write_paths", word.text, true)),
        );
        rules.push(whole(
            self.defaults,
            "the default",
            "**",
            for_files(self.default, self.defaults, notes),
        ));
        sealed.extend(rules);
        sealed
    }
}

/// Whether a file rule with this action permits.
fn for_files(action: Action, rule: &Node, notes: &mut Notes) -> bool {
    if action == Action::Ask {
        notes.add(Narrowed, rule, "file access that needed approval is denied");
    }
    action == Action::Allow
}
