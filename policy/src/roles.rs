//! The `roles` section: sets of rules from which a harness chooses for each session.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;

use crate::Target;
use crate::clients::POLICY_KEYS;
use crate::network::Network;
use crate::parse::{FromYaml, Mapping, Node, RawDiagnostic, Reader};
use crate::policy::Policy;
use crate::rule_id::identifier;

/// A role's keys, beside those of a policy.
#[derive(Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
struct RawRole {
    /// The hosts from which a session may choose more for itself.
    may_allow: Vec<String>,
}

#[derive(Debug, Default)]
struct Role {
    /// Only for finding mistakes. A role's rules apply by [`Loader::role`](crate::Loader::role).
    rules: Policy,
    may_allow: Network,
}

#[derive(Debug, Default, JsonSchema)]
#[schemars(with = "HashMap<String, RawRole>")]
pub struct Roles(BTreeMap<String, Role>);

impl Roles {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether a session with this role may be given `target`.
    pub fn may_allow(&self, role: &str, target: &Target) -> bool {
        (self.0.get(role)).is_some_and(|role| role.may_allow.decide(target).permit().is_ok())
    }

    pub(crate) fn finish(&mut self, global: &Policy, errors: &mut Vec<RawDiagnostic>) {
        for role in self.0.values_mut() {
            role.rules.build_on(global, errors);
        }
    }
}

/// Reads the value of a `roles` key. The rules of the chosen role join the policy's own.
pub(crate) fn add(policy: &mut Policy, reader: &mut Reader, node: &Node) {
    let keys = [RawRole::KEYS, POLICY_KEYS].concat();
    for (key, value) in reader.entries(node) {
        let Some(name) = reader.scalar(key, identifier) else {
            continue;
        };
        let is_chosen = reader.context.role.as_ref() == Some(&name);
        let mut role = policy.roles.0.remove(&name).unwrap_or_default();
        let mut fields = reader.fields(value, &keys);
        fields.sort_by_key(|&(key, _)| key != "use");
        for (key, value) in fields {
            match key {
                "may_allow" => role.may_allow.merge_key("allow", reader, value),
                _ if is_chosen => policy.merge_key(key, reader, value),
                _ => role.rules.merge_key(key, reader, value),
            }
        }
        policy.roles.0.insert(name, role);
    }
}
