//! agentsh's command rules: names or paths, and regexes for the arguments joined by spaces.

use egressd_policy::syntax::{Node, is_command_name, translate_go_regex};

use super::{alternatives, read_decision};
use crate::Action;
use crate::commands::{self, Bounds, Regexes, Rule, every};
use crate::draft::Draft;
use crate::notes::Kind::{Mistake, Narrowed};
use crate::notes::{Notes, Word, field, is_set, items};

pub(super) fn convert(policy: &Node, notes: &mut Notes) -> Draft {
    let mut rules = Vec::new();
    for node in items(field(policy, "command_rules")) {
        let lost = [
            "env_allow",
            "env_deny",
            "env_max_bytes",
            "env_max_keys",
            "env_block_iteration",
        ];
        let action = read_decision(
            node,
            &["commands", "args_patterns", "context"],
            &lost,
            notes,
        );
        let (regexes, label) = (
            regexes(node, action, notes),
            notes.label(node, "a command rule"),
        );
        let listed = notes.words(node, "commands");
        let mut names: Vec<_> = listed.iter().flat_map(|&word| names(word)).collect();
        names.extend(listed.is_empty().then(|| ("*".to_owned(), true)));
        let is_at_any_depth = is_at_any_depth(field(node, "context"));
        rules.extend(names.into_iter().map(|(name, is_exact)| Rule {
            node,
            label: label.clone(),
            action,
            name,
            arguments: match is_exact && is_at_any_depth {
                true => Bounds::exactly(regexes.clone()),
                false => Bounds::within(regexes.clone()),
            },
        }));
        if rules.len() > commands::MAX_RULES {
            break;
        }
    }
    let last = rules
        .iter()
        .find(|rule| rule.name == "*" && rule.arguments.is_all());
    if last.is_none_or(|rule| rule.action != Action::Allow) {
        let message = "every program must be allowed, also those that others start; one in a \
                       writable folder by its path";
        notes.add(
            Narrowed,
            policy.get("command_rules").unwrap_or(policy),
            message,
        );
    }
    commands::convert(&rules, "args", Action::Deny, notes)
}

/// Each name as egressd spells it, and whether it covers no more than the original does.
fn names(word: Word) -> Vec<(String, bool)> {
    let mut names = Vec::new();
    for name in alternatives(word.text) {
        let is_path = name.contains('/');
        // There, `**` crosses folders wherever it stands, and a relative path is compared as typed.
        let means_the_same = !is_path
            || (name.starts_with('/') || name.starts_with("**/"))
                && !name
                    .split('/')
                    .any(|part| part != "**" && part.contains("**"));
        let last = name.rsplit('/').next().unwrap_or(&name);
        if name == "**" {
            names.push(("*".to_owned(), true));
        } else if means_the_same && is_command_name(&name) {
            // A literal ignores case. So does a rule of egressd's, unless it allows.
            let is_literal = !name.contains(['*', '?', '[', '{']);
            let lower = name.to_lowercase();
            let lower = (is_literal && lower != name).then_some(lower);
            names.extend([name].into_iter().chain(lower).map(|name| (name, true)));
        } else {
            let widest = last
                .rsplit_once("**")
                .map_or(last.to_owned(), |(_, end)| format!("*{end}"));
            let widest = widest.replace([' ', '$', '!', '~'], "?");
            names.push((
                if is_command_name(&widest) {
                    widest
                } else {
                    "*".into()
                },
                false,
            ));
        }
    }
    names
}

fn regexes(rule: &Node, action: Action, notes: &mut Notes) -> Regexes {
    let patterns = items(field(rule, "args_patterns"));
    if patterns.is_empty() {
        return every();
    }
    let mut regexes = Vec::new();
    for node in patterns {
        // With its spaces, which count.
        let text = notes.word(node).and(node.as_text()).unwrap_or_default();
        match translate_go_regex(text) {
            // Go's dot stops at a line break. A denial is only the safer for crossing it.
            Ok(regex)
                if action != Action::Deny
                    && regex.replace(r"\\", "").replace(r"\.", "").contains('.') =>
            {
                regexes.push(format!("(?-s){regex}"));
            }
            Ok(regex) => regexes.push(regex),
            Err(why) => notes.add(
                Mistake,
                node,
                format_args!("this is not a valid regex: {why}"),
            ),
        }
    }
    regexes
}

fn is_at_any_depth(context: &Node) -> bool {
    let has = |word: &str| {
        items(context)
            .iter()
            .any(|item| item.as_text().map(str::trim) == Some(word))
    };
    let limit = |key| field(context, key).as_text().map(str::trim);
    !is_set(context)
        || has("direct") && has("nested")
        || matches!(
            (limit("min_depth"), limit("max_depth")),
            (None | Some("0"), Some("-1"))
        )
}
