//! The `commands` section: which programs may run in a sandbox.

mod builtin;
mod decide;
mod name;
mod review;
mod rule;

use schemars::JsonSchema;
use serde::Serialize;

use crate::decision::Action;
use crate::parse::{FromYaml, SpannedText};
pub use decide::{CommandRules, Program};
pub use name::is_command_name;
use rule::Rule;

/// The section as written. [`Commands::at`] makes the rules that decide.
#[derive(Clone, Debug, Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
pub struct Commands {
    /// What happens to a program that no rule covers: allow, or deny if there is an `allow` list.
    default: Option<Action>,
    /// Programs that are refused, whatever allows them: names, paths or globs.
    #[yaml(read = Action::Deny.read_command_rule)]
    deny: Vec<Rule>,
    /// Programs that need approval.
    #[yaml(read = Action::Ask.read_command_rule)]
    ask: Vec<Rule>,
    /// If given, only these run. A program where the sandbox can write needs its path.
    #[yaml(read = Action::Allow.read_command_rule)]
    allow: Option<Vec<Rule>>,
    /// Lifts a built-in denial, or a preset's, by a program's name or the rule's id.
    #[yaml(read = crate::rule_id::read_reference)]
    permit: Vec<SpannedText>,
    /// The entries of `permit` that lift nothing.
    #[serde(skip)]
    unused_permits: Vec<SpannedText>,
    /// The user's own section, if it does not allow what is unlisted. A program must pass both.
    #[serde(skip)]
    own: Option<Box<Self>>,
}

impl Commands {
    /// Takes what `permit` names out of the presets' rules.
    pub(crate) fn finish(&mut self) {
        let is_unused = |permit: &&SpannedText| {
            builtin::named(&permit.text).is_none()
                && !self.deny.iter().any(|rule| rule.is_lifted_by(&permit.text))
        };
        self.unused_permits = self.permit.iter().filter(is_unused).cloned().collect();
        for permit in &self.permit {
            self.deny.retain_mut(|rule| rule.apply_permit(&permit.text));
        }
    }

    pub(crate) fn restrict_by(&mut self, mut own: Self) {
        own.finish();
        // So that the project's `permit` does not lift them.
        own.deny.iter_mut().for_each(|rule| rule.is_preset = false);
        self.deny.extend_from_slice(&own.deny);
        self.ask.extend_from_slice(&own.ask);
        if own.unlisted() != Action::Allow {
            self.own = Some(Box::new(own));
        }
    }

    /// Whether anything is refused or held beside the built-in entries.
    pub fn has_own_rules(&self) -> bool {
        !self.deny.is_empty() || !self.ask.is_empty() || !self.allows_unlisted()
    }

    /// Whether a program that no rule names may run.
    pub fn allows_unlisted(&self) -> bool {
        self.own.is_none() && self.unlisted() == Action::Allow
    }

    /// The names that are refused unless `permit` lifts them, and that it has not.
    pub fn builtin_denials(&self) -> impl Iterator<Item = &'static str> {
        self.builtins().flat_map(|builtin| builtin.names).copied()
    }

    fn builtins(&self) -> impl Iterator<Item = &'static builtin::Builtin> {
        let is_lifted = |builtin: &builtin::Builtin| {
            (self.permit.iter()).any(|permit| builtin.is_named(&permit.text))
        };
        builtin::ALL
            .iter()
            .filter(move |builtin| !is_lifted(builtin))
    }

    /// What happens to a program that no rule covers.
    fn unlisted(&self) -> Action {
        self.default.unwrap_or(match self.allow {
            Some(_) => Action::Deny,
            None => Action::Allow,
        })
    }
}

impl Serialize for Commands {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Section<'c> {
            default: Action,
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
