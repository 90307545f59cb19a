//! The decision on a name, made before any DNS query. Deny beats allow, whatever their order.

use std::cell::LazyCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::path::Readings;
use super::rule::{List, Rule};
use super::section::{Inspect, Mode, Network, Unlisted};
use super::verdict::{Denial, Grounds, Inspection, Permit, Refusal, Verdict};
use crate::host::Host;
use crate::target::Target;

const LOOPBACK: &[IpAddr] = &[
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

impl Network {
    /// Decides on a connection. Where rules have methods or paths, the permit asks for
    /// inspection, and each request must then pass [`decide_request`](Self::decide_request).
    pub fn decide(&self, target: &Target) -> Verdict {
        let denied = Covering::find(self.matching(List::Deny, &target.host), target, |rule| {
            rule.request_conditions().is_none()
        });
        if let Some(rule) = denied.best {
            return Verdict::Deny(deny_rule(rule));
        }
        let allowed = Covering::find(self.matching(List::Allow, &target.host), target, |_| true);
        let judges_requests = denied.some_conditional || allowed.all_conditional();
        self.conclude(target, allowed.best, judges_requests)
            .unwrap_or_else(|| unlisted(target))
    }

    /// Decides on one HTTP request. `path` is as the client sent it.
    pub fn decide_request(&self, target: &Target, method: &str, path: &str) -> Verdict {
        let readings = LazyCell::new(|| Readings::of(path));
        let applies = |rule: &Rule| {
            rule.request_conditions().is_none() || rule.covers_request(method, &readings)
        };
        let denied = Covering::find(self.matching(List::Deny, &target.host), target, applies);
        if let Some(rule) = denied.best {
            return Verdict::Deny(deny_rule(rule));
        }
        let allowed = Covering::find(self.matching(List::Allow, &target.host), target, applies);
        let judges_requests = denied.some_conditional || allowed.all_conditional();
        self.conclude(target, allowed.best, judges_requests)
            .unwrap_or_else(|| {
                if allowed.some_conditional {
                    unlisted_request(target)
                } else {
                    unlisted(target)
                }
            })
    }

    /// The addresses of a host that needs no DNS: an address, a name under `hosts`, or localhost.
    pub fn static_addresses<'n>(&'n self, host: &'n Host) -> Option<&'n [IpAddr]> {
        match host {
            Host::Ip(address) => Some(std::slice::from_ref(address)),
            Host::Name(name) => self
                .layers()
                .find_map(|layer| layer.hosts.get(name))
                .map(Vec::as_slice)
                .or_else(|| host.is_loopback().then_some(LOOPBACK)),
        }
    }

    /// Lets unlisted hosts pass, as `mode: report` does.
    pub(crate) fn report_only(&mut self) {
        self.mode = Mode::Report;
    }

    /// Whether the policy says `inspect: none`.
    pub fn inspects_nothing(&self) -> bool {
        self.inspect == Inspect::None
    }

    /// Whether the policy says `inspect: all`.
    pub fn inspects_everything(&self) -> bool {
        self.inspect == Inspect::All
    }

    /// The rules of `list` that fit `host`, each with its rank. A client's own come first.
    pub(super) fn matching<'n>(
        &'n self,
        list: List,
        host: &Host,
    ) -> impl Iterator<Item = (usize, &'n Rule)> {
        self.layers().enumerate().flat_map(move |(depth, layer)| {
            let rules = if list == List::Allow {
                &layer.allow
            } else {
                &layer.deny
            };
            rules
                .matches(host)
                .map(move |(rank, rule)| (depth << 16 | rank, rule))
        })
    }

    fn conclude(
        &self,
        target: &Target,
        rule: Option<&Rule>,
        judges_requests: bool,
    ) -> Option<Verdict> {
        let (rule, grounds) = match (rule, self.default, self.mode) {
            (Some(rule), ..) => (rule.id.clone(), Grounds::Listed),
            (None, Unlisted::Allow, _) => ("default".into(), Grounds::DefaultAllow),
            (None, _, Mode::Report) => ("report".into(), Grounds::ReportMode),
            (None, ..) => return None,
        };
        let inspection = match self.inspect {
            _ if judges_requests => Inspection::Required,
            _ if self
                .layers()
                .any(|layer| layer.passthrough.contains(target)) =>
            {
                Inspection::Never
            }
            Inspect::None => Inspection::Never,
            Inspect::All => Inspection::Wanted,
            Inspect::Auto => Inspection::Optional,
        };
        Some(Verdict::Allow(Permit {
            target: target.clone(),
            rule,
            grounds,
            inspection,
        }))
    }
}

/// The rules of one list that cover a target.
struct Covering<'n> {
    /// The most specific that applies. Ties go to the lowest id, so order never matters.
    best: Option<&'n Rule>,
    some_conditional: bool,
    some_unconditional: bool,
}

impl<'n> Covering<'n> {
    fn find(
        rules: impl Iterator<Item = (usize, &'n Rule)>,
        target: &Target,
        applies: impl Fn(&Rule) -> bool,
    ) -> Self {
        let mut found = Self {
            best: None,
            some_conditional: false,
            some_unconditional: false,
        };
        let mut best_rank = usize::MAX;
        for (rank, rule) in rules.filter(|(_, rule)| rule.covers(target)) {
            match rule.request_conditions() {
                Some(_) => found.some_conditional = true,
                None => found.some_unconditional = true,
            }
            if found
                .best
                .is_none_or(|best| (rank, &rule.id) < (best_rank, &best.id))
                && applies(rule)
            {
                (found.best, best_rank) = (Some(rule), rank);
            }
        }
        found
    }

    fn all_conditional(&self) -> bool {
        self.some_conditional && !self.some_unconditional
    }
}

pub(super) fn deny_rule(rule: &Rule) -> Denial {
    Denial {
        refusal: Refusal::DenyRule,
        rule: rule.id.clone(),
        reason: "a deny rule covers it".into(),
        remedy: format!("remove or narrow the deny rule for {}", rule.pattern),
        allow_entry: None,
    }
}

fn unlisted(target: &Target) -> Verdict {
    let entry = target.allow_entry();
    Verdict::Deny(Denial {
        refusal: Refusal::Unlisted,
        rule: "default".into(),
        reason: "no allow rule covers it".into(),
        remedy: format!("add {entry} to network.allow, or pass --allow {entry}"),
        allow_entry: Some(entry),
    })
}

fn unlisted_request(target: &Target) -> Verdict {
    let entry = target.allow_entry();
    Verdict::Deny(Denial {
        refusal: Refusal::Unlisted,
        rule: "default".into(),
        reason: "no allow rule covers this method and path".into(),
        remedy: format!("add the method and path to the allow rule for {entry}"),
        allow_entry: Some(entry),
    })
}
