//! Decisions on a whole domain, for a model provider's tools: they are limited by domain, and
//! cannot be told of exceptions, methods or paths.

use super::pattern::HostPattern;
use super::review::is_open_to_anyone;
use super::rule::Rule;
use super::section::{Mode, Network, Unlisted};
use super::verdict::{Inspection, Permit};
use crate::host::Host;
use crate::target::Target;

impl Network {
    /// Why a tool may not have all of a permitted host and of the names below it, if it may not.
    pub fn domain_refusal(&self, permit: &Permit) -> Option<String> {
        if permit.inspection == Inspection::Required {
            return Some("its rules judge each request".into());
        }
        let Host::Name(name) = &permit.target().host else {
            return None;
        };
        let below = HostPattern::Below(name.clone());
        if let Some(rule) = self.restriction_within(&below) {
            return Some(format!("the rule {} covers a name below it", rule.id));
        }
        (is_open_to_anyone(name.as_str()) && !self.allows_all_of(&below))
            .then(|| "anyone can get a name below it".into())
    }

    /// The names that allow and ask rules spell out in full.
    pub fn listed_names(&self) -> impl Iterator<Item = &str> {
        let lists = self.layers().flat_map(|layer| [&layer.allow, &layer.ask]);
        let rules = lists.flat_map(|list| list.entries());
        rules.filter_map(|rule| match &rule.pattern.host {
            HostPattern::Exact(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Whether `target` is an HTTPS port whose TLS would be inspected, were it allowed.
    pub fn would_inspect_https(&self, target: &Target) -> bool {
        target.port == 443
            && self.inspects_everything()
            && !self
                .layers()
                .any(|layer| layer.passthrough.contains(target))
    }

    /// Whether no host at all would be refused or asked about.
    pub fn allows_every_host(&self) -> bool {
        let any = HostPattern::Any;
        self.allows_all_of(&any) && self.restriction_within(&any).is_none()
    }

    fn allows_all_of(&self, hosts: &HostPattern) -> bool {
        let covers_all = |rule: &Rule| {
            rule.pattern.host.encloses(hosts)
                && rule.pattern.covers(443)
                && rule.exceptions().is_empty()
                && rule.request_conditions().is_none()
        };
        self.default == Unlisted::Allow
            || self.mode == Mode::Report
            || (self.layers().flat_map(|layer| layer.allow.entries())).any(covers_all)
    }

    fn restriction_within(&self, hosts: &HostPattern) -> Option<&Rule> {
        let lists = self.layers().flat_map(|layer| [&layer.deny, &layer.ask]);
        let mut rules = lists.flat_map(|list| list.entries());
        rules.find(|rule| rule.pattern.host.overlaps(hosts) && !rule.is_only_about_pushes())
    }
}
