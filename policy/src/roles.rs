//! The `roles` section: the rules of clients and sessions that are made while a gateway runs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::Target;
use crate::clients::POLICY_KEYS;
use crate::network::Network;
use crate::parse::{FromYaml, Mapping, Node, RawDiagnostic, Reader};
use crate::policy::Policy;
use crate::quotas::Quotas;
use crate::rule_id::identifier;

/// A role's keys, beside those of a policy.
#[derive(Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
struct RawRole {
    /// The hosts from which a client or session may be given more of its own.
    may_allow: Vec<String>,
    /// How much each client or session with this role may use the gateway.
    quotas: Quotas,
}

#[derive(Debug, Default)]
pub struct Role {
    /// Empty for the role that [`Loader::role`](crate::Loader::role) chose.
    policy: Arc<Policy>,
    may_allow: Network,
    quotas: Quotas,
}

#[derive(Debug, Default, JsonSchema)]
#[schemars(with = "HashMap<String, RawRole>")]
pub struct Roles {
    all: BTreeMap<String, Role>,
    chosen: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not one host under the role's `may_allow`")]
pub struct NotPermitted(String);

impl Role {
    /// Its `network`, `dlp`, `credentials` and `mcp`, on top of the global ones.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn quotas(&self) -> Quotas {
        self.quotas
    }

    /// What `entry` stands for, if `may_allow` covers all of it. A name with no port is both web ports.
    pub fn permit_host(&self, entry: &str) -> Result<[Target; 2], NotPermitted> {
        let at = |port| {
            let target = Target::parse(entry, Some(port)).ok();
            target.filter(|target| self.may_allow.decide(target).permit().is_ok())
        };
        let both = at(443).zip(at(80));
        both.map(Into::into)
            .ok_or_else(|| NotPermitted(entry.into()))
    }
}

impl Roles {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.keys().map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Role)> {
        self.all.iter().map(|(name, role)| (name.as_str(), role))
    }

    pub fn named(&self, name: &str) -> Option<&Role> {
        self.all.get(name)
    }

    /// The role whose rules have joined the policy's own.
    pub fn chosen(&self) -> Option<(&str, &Role)> {
        let name = self.chosen.as_deref()?;
        Some((name, self.named(name)?))
    }

    /// A policy with nothing but the roles' names and their `may_allow`.
    pub fn outline(&self) -> Value {
        let hosts = |role: &Role| json!({"may_allow": json!(role.may_allow)["allow"]});
        let roles = self.iter().map(|(name, role)| (name, hosts(role)));
        json!({"roles": BTreeMap::from_iter(roles)})
    }

    pub(crate) fn finish(&mut self, global: &Policy, errors: &mut Vec<RawDiagnostic>) {
        let policies = self.all.values_mut().map(|role| &mut role.policy);
        for policy in policies.filter_map(Arc::get_mut) {
            policy.build_on(global, errors);
        }
    }
}

/// Reads the value of a `roles` key. The rules of the chosen role join the policy's own.
pub(crate) fn add(policy: &mut Policy, reader: &mut Reader, node: &Node) {
    let keys = [RawRole::KEYS, POLICY_KEYS].concat();
    // Even with no role, so that removing the last does not open the gateway.
    policy.clients.require_identity();
    policy.roles.chosen.clone_from(&reader.context.role);
    for (key, value) in reader.entries(node) {
        let Some(name) = reader.scalar(key, identifier) else {
            continue;
        };
        let is_chosen = reader.context.role.as_ref() == Some(&name);
        let mut role = policy.roles.all.remove(&name).unwrap_or_default();
        let mut fields = reader.fields(value, &keys);
        fields.sort_by_key(|&(key, _)| key != "use");
        for (key, value) in fields {
            match (key, Arc::get_mut(&mut role.policy)) {
                ("may_allow", _) => role.may_allow.merge_key("allow", reader, value),
                ("quotas", _) => role.quotas.merge(reader, value),
                (_, Some(own)) if !is_chosen => own.merge_key(key, reader, value),
                _ => policy.merge_key(key, reader, value),
            }
        }
        policy.roles.all.insert(name, role);
    }
}
