//! Rules that are valid but unlikely to do what was meant: they never apply, or are very wide.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::index::HostIndex;
use super::pattern::{HostPattern, Pattern};
use super::ranges;
use super::rule::{List, Rule};
use super::section::Network;
use crate::host::Host;
use crate::parse::RawDiagnostic;

/// Names that are not public suffixes themselves, but have some below them.
const ABOVE_SHARED_HOSTING: &[&str] = &[
    "amazonaws.com",
    "azure.com",
    "windows.net",
    "core.windows.net",
    "cloudflarestorage.com",
    "r2.cloudflarestorage.com",
    "digitaloceanspaces.com",
    "googleusercontent.com",
    "aliyuncs.com",
];

/// A range of public addresses with at most these bits fixed counts as very wide.
const WIDE_PREFIX: (u8, u8) = (8, 16);

/// What is odd, and the likely fix.
type Finding = (String, &'static str);

impl Network {
    pub(crate) fn review(&self) -> Vec<RawDiagnostic> {
        let allowing = self.allow.entries().iter().map(|rule| {
            let finding = self.overridden(rule).or_else(|| self.guarded(rule));
            (
                rule,
                finding
                    .or_else(|| odd_exception(rule))
                    .or_else(|| too_wide(&rule.pattern.host)),
            )
        });
        let denying = self
            .deny
            .entries()
            .iter()
            .map(|rule| (rule, odd_exception(rule)));
        let warning = |(rule, finding): (&Rule, Option<Finding>)| {
            let (message, fix) = finding?;
            Some(rule.span.diagnostic(message, fix))
        };
        let asking = self.ask.entries().iter().map(|rule| {
            let finding = self.cancelled(rule);
            (rule, finding.or_else(|| odd_exception(rule)))
        });
        allowing
            .chain(asking)
            .chain(denying)
            .filter_map(warning)
            .chain(self.review_ref_rules())
            .collect()
    }

    fn cancelled(&self, rule: &Rule) -> Option<Finding> {
        let denier = self
            .layers()
            .find_map(|layer| enclosing(&layer.deny, rule))?;
        let message = format!(
            "this rule can never apply: the deny rule for {} covers all of it",
            denier.pattern
        );
        Some((
            message,
            "deny always wins; give the deny rule an `except`, or remove one of the two",
        ))
    }

    fn overridden(&self, rule: &Rule) -> Option<Finding> {
        if let Some(finding) = self.cancelled(rule) {
            return Some(finding);
        }
        let asker = self.layers().find_map(|layer| enclosing(&layer.ask, rule));
        // An allow rule for one address still opens the address guard.
        if let Some(asker) = asker.filter(|_| !rule.pattern.is_one_address()) {
            let message = format!(
                "this rule can never apply: the ask rule for {} covers all of it",
                asker.pattern
            );
            return Some((message, "ask beats allow; give the ask rule an `except`"));
        }
        if let Some(message) = self.closed_by_ref_rule(rule) {
            return Some((message, "remove it, and use the repository's https:// URL"));
        }
        // With refs, they still say where those may be pushed.
        rule.request_conditions()
            .filter(|_| rule.refs().is_none())?;
        let wider = self
            .layers()
            .find_map(|layer| enclosing(&layer.allow, rule))?;
        let message = format!(
            "these methods and paths restrict nothing: {} allows every request",
            wider.id
        );
        Some((
            message,
            "allow rules add up; remove the wider one, or deny what must not pass",
        ))
    }

    fn guarded(&self, rule: &Rule) -> Option<Finding> {
        let HostPattern::Range(range) = &rule.pattern.host else {
            return None;
        };
        let is_opened = |opened: &Pattern| opened.host.overlaps(&rule.pattern.host);
        let mut opened = self
            .layers()
            .flat_map(|layer| layer.allow_private.patterns())
            .filter(|opened| is_opened(opened));
        let what = if rule.pattern.is_one_address() {
            ranges::metadata_service(range.addr())
                .filter(|_| !opened.any(Pattern::is_one_address))?
        } else {
            let first = ranges::special_purpose(range.network())?;
            let is_one_kind = ranges::special_purpose(range.broadcast()) == Some(first);
            (is_one_kind && range.prefix_len() > 0 && opened.next().is_none()).then_some(first)?
        };
        let message = format!("this rule can never apply: the address guard holds back {what}");
        Some((message, "list it under `allow_private` too"))
    }
}

fn ports_of(rule: &Rule) -> Vec<RangeInclusive<u16>> {
    match (&rule.pattern.ports, rule.list) {
        (None, List::Allow) => vec![80..=80, 443..=443],
        _ => vec![all_unless_named(&rule.pattern)],
    }
}

fn all_unless_named(pattern: &Pattern) -> RangeInclusive<u16> {
    pattern.ports.clone().unwrap_or(1..=u16::MAX)
}

fn encloses_ports(outer: &RangeInclusive<u16>, inner: &RangeInclusive<u16>) -> bool {
    outer.contains(inner.start()) && outer.contains(inner.end())
}

/// A rule without conditions that covers everything that `rule` does.
fn enclosing<'r>(rules: &'r HostIndex<Rule>, rule: &Rule) -> Option<&'r Rule> {
    let (host, ports) = (&rule.pattern.host, ports_of(rule));
    let sample = match host {
        HostPattern::Exact(name) => Host::Name(name.clone()),
        HostPattern::Below(name) => Host::parse(&format!("x.{name}")).ok()?,
        HostPattern::FarBelow(name) => Host::parse(&format!("x.x.{name}")).ok()?,
        HostPattern::Range(range) => range.addr().into(),
        HostPattern::Any => Host::parse("x").ok()?,
    };
    rules
        .matches(&sample)
        .map(|(_, other)| other)
        .find(|other| {
            let covered = ports_of(other);
            other.request_conditions().is_none()
                && other.pattern.host.encloses(host)
                && !other
                    .exceptions()
                    .iter()
                    .any(|exception| exception.host.overlaps(host))
                && ports
                    .iter()
                    .all(|inner| covered.iter().any(|outer| encloses_ports(outer, inner)))
        })
}

fn odd_exception(rule: &Rule) -> Option<Finding> {
    rule.exceptions().iter().find_map(|exception| {
        let covers_ports = encloses_ports(
            &all_unless_named(exception),
            &all_unless_named(&rule.pattern),
        );
        // A name is also taken out of a denied range that it resolves into.
        let may_resolve_into = matches!(rule.pattern.host, HostPattern::Range(_))
            && !matches!(exception.host, HostPattern::Range(_));
        if covers_ports && exception.host.encloses(&rule.pattern.host) {
            Some((
                format!("this rule can never apply: the exception {exception} covers all of it"),
                "remove the rule, or narrow the exception",
            ))
        } else if !exception.host.overlaps(&rule.pattern.host) && !may_resolve_into {
            Some((
                format!("the exception {exception} lies outside {}", rule.pattern),
                "an exception takes hosts out of its own rule only",
            ))
        } else {
            None
        }
    })
}

fn too_wide(host: &HostPattern) -> Option<Finding> {
    let message = match host {
        HostPattern::Any => "this allows every host".to_owned(),
        HostPattern::Below(name) | HostPattern::FarBelow(name)
            if is_open_to_anyone(name.as_str()) =>
        {
            format!("this is very wide: anyone can get a name under {name}")
        }
        HostPattern::Range(range)
            if ranges::special_purpose(range.broadcast()).is_none() || range.prefix_len() == 0 =>
        {
            let widest = if matches!(range.addr(), IpAddr::V4(_)) {
                WIDE_PREFIX.0
            } else {
                WIDE_PREFIX.1
            };
            (range.prefix_len() <= widest)
                .then(|| "this is a very wide range of addresses".to_owned())?
        }
        _ => return None,
    };
    Some((message, "name the hosts that are needed"))
}

/// Whether `name` is on the Public Suffix List, or all the names directly below it are.
pub(super) fn is_open_to_anyone(name: &str) -> bool {
    let below = format!("x.{name}");
    let is_suffix = psl::suffix(below.as_bytes())
        .is_some_and(|suffix| suffix.is_known() && suffix.as_bytes().len() >= name.len());
    is_suffix || ABOVE_SHARED_HOSTING.contains(&name)
}
