//! The switch: clients and hosts that an operator has stopped, whatever the policy or an approval says.

use std::collections::HashSet;

use egressd_policy::{Denial, Loader, Policy, Remedy, Target, Verdict};

#[derive(Default)]
pub struct Stops {
    pub everything: bool,
    pub clients: HashSet<String>,
    hosts: Vec<Policy>,
}

impl Stops {
    /// `entry` is as `--deny` takes it.
    pub fn add_host(&mut self, entry: &str) -> Result<(), egressd_policy::Diagnostics> {
        self.hosts.push(Loader::new().deny(entry).load()?);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.everything && self.clients.is_empty() && self.hosts.is_empty()
    }

    pub(crate) fn denial(&self, client: &str, target: &Target) -> Option<Denial> {
        let reason = if self.everything {
            "an operator has stopped all traffic"
        } else if self.clients.contains(client) {
            "an operator has stopped this client"
        } else if self
            .hosts
            .iter()
            .any(|hosts| is_denied_by_rule(hosts, target))
        {
            "an operator has stopped traffic to this host"
        } else {
            return None;
        };
        let remedy = || Remedy::other("lift the stop with `egressd client resume`");
        Some(Denial::deny("proxy:stopped", reason).lifted_by(remedy))
    }
}

pub(crate) fn is_denied_by_rule(hosts: &Policy, target: &Target) -> bool {
    let verdict = hosts.network().decide(target);
    matches!(verdict, Verdict::Deny(it) if matches!(it.remedy, Some(Remedy::NarrowDenyRule(_))))
}
