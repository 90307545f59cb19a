//! The `commands` section: which programs may run in a sandbox.

mod builtin;
mod decide;
mod name;
mod review;
mod rule;

use serde::Serialize;

use crate::reading::{Keys, Located, Node, Reader};
pub use decide::{CommandRules, CommandVerdict, Program};
pub use name::is_command_name;
use rule::Rule;

/// In the order in which one beats another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CommandAction {
    Allow,
    Ask,
    Deny,
}

impl CommandAction {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

/// The section as written. [`Commands::at`] makes the rules that decide.
#[derive(Clone, Debug, Default)]
pub struct Commands {
    default: Option<CommandAction>,
    deny: Vec<Rule>,
    ask: Vec<Rule>,
    allow: Option<Vec<Rule>>,
    permit: Vec<Located>,
    /// The entries of `permit` that lift nothing.
    idle_permits: Vec<Located>,
}

const KEYS: Keys = Keys::of(&["default", "deny", "ask", "allow", "permit"]);

impl Commands {
    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        use CommandAction::{Allow, Ask, Deny};
        for (key, value) in reader.fields(node, &KEYS) {
            let (action, list) = match key {
                "deny" => (Deny, &mut self.deny),
                "ask" => (Ask, &mut self.ask),
                "allow" => (Allow, self.allow.get_or_insert_default()),
                "permit" => {
                    self.permit.extend(reader.each(value, Reader::id));
                    continue;
                }
                _ => {
                    let words = [Deny, Ask, Allow].map(|action| (action.as_str(), action));
                    self.default = reader.choice(value, &words).or(self.default);
                    continue;
                }
            };
            list.extend(reader.each(value, |reader, item| Rule::read(action, item, reader)));
        }
    }

    /// Takes what `permit` names out of the presets' rules.
    pub(crate) fn finish(&mut self) {
        let is_idle = |permit: &&Located| {
            builtin::named(&permit.text).is_none()
                && !self.deny.iter().any(|rule| rule.yields_to(&permit.text))
        };
        self.idle_permits = self.permit.iter().filter(is_idle).cloned().collect();
        for permit in &self.permit {
            self.deny.retain_mut(|rule| rule.survives(&permit.text));
        }
    }

    /// Whether anything is refused or held beside the built-in entries.
    pub fn has_own_rules(&self) -> bool {
        !self.deny.is_empty() || !self.ask.is_empty() || self.unlisted() != CommandAction::Allow
    }

    /// The names that are refused unless `permit` lifts them, and that it has not.
    pub fn builtin_denials(&self) -> impl Iterator<Item = &'static str> {
        self.builtins().flat_map(|builtin| builtin.names).copied()
    }

    fn builtins(&self) -> impl Iterator<Item = &'static builtin::Builtin> {
        let is_lifted = |builtin: &builtin::Builtin| {
            (self.permit.iter()).any(|permit| builtin.answers_to(&permit.text))
        };
        builtin::ALL
            .iter()
            .filter(move |builtin| !is_lifted(builtin))
    }

    /// What happens to a program that no rule covers.
    fn unlisted(&self) -> CommandAction {
        self.default.unwrap_or(match self.allow {
            Some(_) => CommandAction::Deny,
            None => CommandAction::Allow,
        })
    }
}

impl Serialize for Commands {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Section<'c> {
            default: CommandAction,
            deny: &'c [Rule],
            ask: &'c [Rule],
            #[serde(skip_serializing_if = "Option::is_none")]
            allow: Option<&'c [Rule]>,
            permit: Vec<&'c str>,
        }
        // What was lifted from a preset is no longer in `deny`.
        let permits = self.permit.iter().map(|permit| permit.text.as_str());
        Section {
            default: self.unlisted(),
            deny: &self.deny,
            ask: &self.ask,
            allow: self.allow.as_deref(),
            permit: permits
                .filter(|name| builtin::named(name).is_some())
                .collect(),
        }
        .serialize(out)
    }
}
