//! One network rule of the original, and what it makes of a piece of the hosts and ports.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use egressd_policy::syntax::Node;
use globset::GlobMatcher;

use super::Hosts;
use crate::condition::Condition;
use crate::{Action, Fit};

pub(crate) struct Rule<'n> {
    pub(crate) node: &'n Node<'n>,
    pub(crate) label: String,
    pub(crate) action: Action,
    pub(crate) hosts: BTreeSet<Hosts>,
    /// Names whose direct children are covered, and nothing further down.
    pub(crate) children_of: BTreeSet<String>,
    /// Patterns that egressd has no form for.
    pub(crate) globs: Vec<Glob>,
    pub(crate) not_hosts: BTreeSet<Hosts>,
    /// None listed means every port.
    pub(crate) ports: Vec<u16>,
    pub(crate) condition: Option<&'n Condition>,
    /// It has a further condition that cannot be judged.
    pub(crate) is_doubtful: bool,
}

pub(crate) struct Glob {
    /// Holds all that it matches. None if it matches only names without a dot.
    pub(crate) within: Option<Hosts>,
    /// For a name with `/` in place of each dot. None if single names cannot be judged.
    pub(crate) matcher: Option<GlobMatcher>,
}

impl<'n> Rule<'n> {
    pub(crate) fn new(
        node: &'n Node<'n>,
        label: String,
        action: Action,
        hosts: impl IntoIterator<Item = Hosts>,
    ) -> Self {
        Self {
            node,
            label,
            action,
            hosts: hosts.into_iter().collect(),
            children_of: BTreeSet::new(),
            globs: Vec::new(),
            not_hosts: BTreeSet::new(),
            ports: Vec::new(),
            condition: None,
            is_doubtful: false,
        }
    }

    /// The sets at whose edges this rule may change its mind.
    pub(super) fn borders(&self) -> Vec<Hosts> {
        let children = self
            .children_of
            .iter()
            .flat_map(|name| [Hosts::Below(name.clone()), Hosts::FarBelow(name.clone())]);
        let globs = self.globs.iter().filter_map(|glob| glob.within.clone());
        let compared = self.condition.into_iter().flat_map(Condition::hosts);
        self.hosts
            .iter()
            .chain(&self.not_hosts)
            .cloned()
            .chain(children)
            .chain(globs)
            .chain(compared)
            .collect()
    }

    pub(super) fn named_ports(&self) -> impl Iterator<Item = u16> {
        self.ports
            .iter()
            .copied()
            .chain(self.condition.into_iter().flat_map(Condition::ports))
    }

    /// Judges the hosts of `outward[0]` that no smaller set among the borders holds.
    pub(super) fn fit(&self, outward: &[Hosts], ports: &RangeInclusive<u16>) -> Fit {
        let is_in = |sets: &BTreeSet<Hosts>| outward.iter().any(|around| sets.contains(around));
        if !self.ports.is_empty() && !self.ports.contains(ports.start()) || is_in(&self.not_hosts) {
            return Fit::No;
        }
        let nearest_parent = outward
            .iter()
            .find(|around| !matches!(around, Hosts::Exact(_)));
        let is_child =
            matches!(nearest_parent, Some(Hosts::Below(name)) if self.children_of.contains(name));
        let by_glob = self
            .globs
            .iter()
            .map(|glob| glob.fit(outward))
            .max()
            .unwrap_or(Fit::No);
        let mut fit = by_glob.max((is_in(&self.hosts) || is_child).into());
        if let (Some(condition), true) = (self.condition, fit > Fit::No) {
            fit = fit.min(condition.for_connection(&outward[0], ports));
        }
        if self.is_doubtful {
            fit.min(Fit::Maybe)
        } else {
            fit
        }
    }
}

impl Glob {
    fn fit(&self, outward: &[Hosts]) -> Fit {
        let may_match = self
            .within
            .as_ref()
            .map_or(outward[0] == Hosts::Any, |within| outward.contains(within));
        match (&outward[0], &self.matcher) {
            (Hosts::Exact(name), Some(matcher)) => matcher.is_match(name.replace('.', "/")).into(),
            _ if may_match => Fit::Maybe,
            _ => Fit::No,
        }
    }
}
