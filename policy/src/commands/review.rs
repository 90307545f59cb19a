//! The warnings of `policy check` about the `commands` section.

use super::Commands;
use super::name::Name;
use super::rule::{Arguments, Rule, Selector};
use crate::decision::Action;
use crate::parse::{RawDiagnostic, Span};

/// A shell does these itself, and starts no program.
const SHELL_BUILTINS: &[&str] = &[
    ".", "[", "alias", "cd", "echo", "eval", "exec", "export", "history", "kill", "printf", "pwd",
    "read", "set", "source", "test", "trap", "ulimit", "umask", "unset",
];

impl Commands {
    pub(crate) fn review(&self) -> Vec<RawDiagnostic> {
        let mut warnings = Vec::new();
        let mut warn = |span: &Span, message: String, fix: &str| {
            warnings.push(span.diagnostic(message, fix));
        };
        for permit in &self.unused_permits {
            let message = format!(
                "nothing built in, and no preset in use, refuses {}",
                permit.text
            );
            let fix = "`permit` lifts only those; a rule of your own takes `except`";
            warn(&permit.span, message, fix);
        }
        for rule in self.rules() {
            for name in rule.selector.names.iter().filter_map(Name::as_plain) {
                if let Some((id, fix)) = self.overruling(rule, name) {
                    warn(
                        &rule.span,
                        format!("this never applies to {name}: {id} beats it"),
                        fix,
                    );
                } else if rule.action != Action::Allow && SHELL_BUILTINS.contains(&name) {
                    let message = format!("shells have {name} built in, and no rule sees that");
                    warn(
                        &rule.span,
                        message,
                        "this rule covers only a program of that name",
                    );
                }
            }
            for selector in rule.selectors() {
                if let Some(args) = &selector.args
                    && let Some((message, fix)) = review_arguments(selector, args)
                {
                    warn(&args.written.span, message.to_owned(), fix);
                }
            }
        }
        if let Some(rule) = self.allow.iter().flatten().next()
            && self.unlisted() == Action::Allow
        {
            let message = "with `default: allow`, the `allow` list changes nothing".to_owned();
            warn(
                &rule.span,
                message,
                "remove `default`, so that only what is listed runs",
            );
        }
        warnings
    }

    /// The rule that takes every use of `name` away from `rule`, and what to do about it.
    fn overruling(&self, rule: &Rule, name: &str) -> Option<(&str, &'static str)> {
        const PERMIT: &str = "list it under `permit` as well";
        let builtin = self
            .builtins()
            .find(|builtin| builtin.names.contains(&name));
        if let Some(builtin) = builtin.filter(|_| rule.action != Action::Deny) {
            return Some((builtin.id, PERMIT));
        }
        let is_name = |other: &Name| !other.written.contains('/') && other.matches(name);
        let harder = self.rules().find(|other| {
            other.action > rule.action
                && other.selector.args.is_none()
                && other.except.is_empty()
                && other.selector.names.iter().any(is_name)
        })?;
        let fix = "deny beats ask, and ask beats allow: give that rule an `except`";
        Some((&harder.id, if harder.is_preset { PERMIT } else { fix }))
    }
}

fn review_arguments(selector: &Selector, args: &Arguments) -> Option<(&'static str, &'static str)> {
    let anchored = args.written.text.strip_prefix('^').unwrap_or_default();
    let starts_with = |name| (anchored.split_once(' ')).is_some_and(|(first, _)| first == name);
    if args.regex().is_none() {
        let message = "this regex is too large, so it counts against every use of the program";
        Some((message, "make its repetitions shorter"))
    } else if (selector.names.iter().filter_map(Name::as_plain)).any(starts_with) {
        Some((
            "`args` does not see the program's own name",
            "begin with its first argument",
        ))
    } else {
        None
    }
}
