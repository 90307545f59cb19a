//! The decision on a name, made before any DNS query. Deny beats ask, and ask beats allow,
//! whatever their order.

use std::cell::LazyCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use super::path::Interpretations;
use super::refs::unreadable_route;
use super::rule::{List, QUIET_PREFIX, Rule};
use super::section::{Inspect, Mode, Network, Unlisted};
use super::verdict::{AllowReason, ApprovalScope, Inspection, PendingPermit, Permit, Verdict};
use crate::decision::{Denial, Remedy};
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
        self.evaluate(target, None, false)
    }

    /// Decides on one HTTP request. `path` is as the client sent it.
    pub fn decide_request(&self, target: &Target, method: &str, path: &str) -> Verdict {
        self.evaluate(target, Some((method, path)), false)
    }

    /// Decides on a connection or a request to a host that a person has approved. Deny rules
    /// still hold, and so do ask rules with methods or paths.
    pub fn decide_approved(&self, target: &Target, request: Option<(&str, &str)>) -> Verdict {
        self.evaluate(target, request, true)
    }

    fn evaluate(
        &self,
        target: &Target,
        request: Option<(&str, &str)>,
        is_approved: bool,
    ) -> Verdict {
        let interpretations =
            LazyCell::new(|| Interpretations::of(request.map_or("", |(_, path)| path)));
        let is_whole = |rule: &Rule| rule.request_conditions().is_none();
        let fits_request = |rule: &Rule| {
            !is_whole(rule)
                && request.is_some_and(|(method, _)| rule.covers_request(method, &interpretations))
        };
        let find = |list, applies: &dyn Fn(&Rule) -> bool| {
            Covering::find(self.matching(list, &target.host), target, applies)
        };
        let denied = find(List::Deny, &|rule| is_whole(rule) || fits_request(rule));
        if let Some(rule) = denied.best {
            return Verdict::Deny(deny_rule(rule));
        }
        let ref_rule = self.ref_rules(target).first().copied();
        if let Some(denial) = ref_rule.and_then(|rule| unreadable_route(target, rule)) {
            return Verdict::Deny(denial);
        }
        let asked = find(List::Ask, &fits_request);
        let is_per_request = denied.some_conditional || asked.some_conditional;
        let permit = |rule: &Arc<str>, reason, is_per_request| Permit {
            has_ref_rules: ref_rule.is_some(),
            ..self.permit(target, rule.clone(), reason, is_per_request)
        };
        let hold = |rule: &Arc<str>, scope| {
            let is_per_request = is_per_request || scope == ApprovalScope::Request;
            Verdict::Ask(PendingPermit {
                permit: permit(rule, AllowReason::Approved, is_per_request),
                scope,
            })
        };
        if let Some(rule) = asked.best {
            return hold(&rule.id, ApprovalScope::Request);
        }
        if asked.some_unconditional
            && let Some(rule) = find(List::Ask, &is_whole).best
        {
            return match is_approved {
                true => Verdict::Allow(permit(&rule.id, AllowReason::Approved, is_per_request)),
                false => hold(&rule.id, ApprovalScope::Host),
            };
        }
        let allowed = find(List::Allow, &|rule| {
            request.is_none() || is_whole(rule) || fits_request(rule)
        });
        let is_narrow = is_per_request || allowed.all_conditional();
        if allowed.best.is_none()
            && self.default != Unlisted::Allow
            && !is_approved
            && !(request.is_none() && asked.some_conditional)
            && let Some(rule) = find(List::Quiet, &|rule| is_whole(rule) || fits_request(rule)).best
        {
            let denial = Denial::deny(rule.id.to_string(), "it is background traffic");
            return Verdict::Deny(denial.lifted_by(|| Remedy::AllowHost(target.allow_entry())));
        }
        let (rule, reason) = match (allowed.best, self.default, self.mode) {
            (Some(rule), ..) => {
                return Verdict::Allow(permit(&rule.id, AllowReason::Listed, is_narrow));
            }
            (None, Unlisted::Allow, _) => ("default", AllowReason::DefaultAllow),
            (None, _, Mode::Report) => ("report", AllowReason::ReportMode),
            _ if is_approved => ("approval", AllowReason::Approved),
            _ if request.is_none() && asked.some_conditional => ("ask", AllowReason::ByRequest),
            (None, Unlisted::Ask, _) if allowed.some_conditional || asked.some_conditional => {
                return hold(&"default".into(), ApprovalScope::Request);
            }
            (None, Unlisted::Ask, _) => {
                return hold(&"default".into(), ApprovalScope::UnlistedHost);
            }
            _ if allowed.some_conditional => return unlisted_request(target),
            _ => return unlisted(target),
        };
        Verdict::Allow(permit(&rule.into(), reason, is_narrow))
    }

    /// Whether only its requests can tell if a tunnel to `target` is background traffic: no rule
    /// covers the host but one under `quiet` with methods or paths.
    pub fn is_quiet_by_request(&self, target: &Target) -> bool {
        let covering = |list| {
            self.matching(list, &target.host)
                .map(|(_, rule)| rule)
                .filter(|rule| rule.covers(target))
        };
        covering(List::Quiet).any(|rule| rule.request_conditions().is_some())
            && (self.default != Unlisted::Allow && self.inspects_everything())
            && [List::Allow, List::Ask, List::Deny].map(|list| covering(list).count()) == [0; 3]
            && !(self.layers()).any(|layer| layer.passthrough.contains(target))
    }

    /// The first port of each allow rule for `host` that names any.
    pub fn listed_ports(&self, host: &Host) -> Vec<u16> {
        let rules = self.matching(List::Allow, host);
        let ports = rules.filter_map(|(_, rule)| rule.pattern.ports.as_ref());
        ports.map(|ports| *ports.start()).collect()
    }

    /// Whether the rule with this id is one under `quiet`.
    pub fn is_quiet_rule(id: &str) -> bool {
        id.starts_with(QUIET_PREFIX)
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

    /// Whether every host is inspected, but for those under `passthrough`.
    pub fn inspects_everything(&self) -> bool {
        matches!(self.inspect, Inspect::Auto | Inspect::All)
    }

    /// As [`listed`](Self::listed), less the rules that decide only the refs of a push.
    pub(super) fn matching<'n>(
        &'n self,
        list: List,
        host: &Host,
    ) -> impl Iterator<Item = (usize, &'n Rule)> {
        (self.listed(list, host)).filter(|(_, rule)| !rule.is_only_about_pushes())
    }

    /// The rules of `list` that fit `host`, each with its rank. A client's own come first.
    pub(super) fn listed<'n>(
        &'n self,
        list: List,
        host: &Host,
    ) -> impl Iterator<Item = (usize, &'n Rule)> {
        self.layers().enumerate().flat_map(move |(depth, layer)| {
            let rules = match list {
                List::Allow => &layer.allow,
                List::Ask => &layer.ask,
                List::Deny => &layer.deny,
                List::Quiet => &layer.quiet,
            };
            let found = (!rules.entries().is_empty()).then(|| rules.matches(host));
            found
                .into_iter()
                .flatten()
                .map(move |(rank, rule)| (depth << 16 | rank, rule))
        })
    }

    fn permit(
        &self,
        target: &Target,
        rule: Arc<str>,
        reason: AllowReason,
        is_per_request: bool,
    ) -> Permit {
        let inspection = match self.inspect {
            _ if is_per_request => Inspection::Required,
            _ if self
                .layers()
                .any(|layer| layer.passthrough.contains(target)) =>
            {
                Inspection::Never
            }
            Inspect::None => Inspection::Never,
            Inspect::All => Inspection::Wanted,
            Inspect::Auto => Inspection::Default,
            Inspect::Needed => Inspection::IfNeeded,
        };
        Permit {
            target: target.clone(),
            rule,
            reason,
            inspection,
            has_ref_rules: false,
        }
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
    Denial::deny(rule.id.to_string(), "a deny rule covers it")
        .lifted_by(|| Remedy::NarrowDenyRule(rule.pattern.to_string()))
}

fn unlisted(target: &Target) -> Verdict {
    let denial = Denial::deny("default", "no allow rule covers it");
    Verdict::Deny(denial.lifted_by(|| Remedy::AllowHost(target.allow_entry())))
}

fn unlisted_request(target: &Target) -> Verdict {
    let denial = Denial::deny("default", "no allow rule covers this method and path");
    Verdict::Deny(denial.lifted_by(|| Remedy::AllowRequest(target.allow_entry())))
}
