//! The address guard: only it can make a `ClearedAddr`, and the proxy dials nothing else.

use std::net::{IpAddr, SocketAddr};

use super::decide::deny_rule;
use super::pattern::{HostPattern, Pattern};
use super::ranges;
use super::rule::{List, Rule};
use super::section::Network;
use super::verdict::Permit;
use crate::decision::{Denial, Remedy};
use crate::target::Target;

/// An address that has passed the guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClearedAddr(SocketAddr);

impl ClearedAddr {
    pub fn get(self) -> SocketAddr {
        self.0
    }
}

/// The addresses that lead back to this machine.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OwnAddresses {
    pub interfaces: Vec<IpAddr>,
    /// Where egressd itself listens.
    pub listeners: Vec<SocketAddr>,
    /// Where its admin side listens. No rule opens that.
    pub admin: Option<SocketAddr>,
}

impl OwnAddresses {
    fn is_among(&self, listeners: &[SocketAddr], address: SocketAddr) -> bool {
        let ip = address.ip();
        let is_local = ip.is_loopback() || self.interfaces.contains(&ip);
        listeners
            .iter()
            .filter(|listener| listener.port() == address.port())
            .any(|listener| {
                let bound = listener.ip().to_canonical();
                // Dialling the unspecified address reaches loopback.
                bound == ip || ip.is_unspecified() || bound.is_unspecified() && is_local
            })
    }
}

impl super::ProxyUrl {
    /// The operator named this proxy, so its own addresses need not pass the guard.
    pub fn dial_at(&self, addresses: &[IpAddr]) -> Vec<ClearedAddr> {
        let port = self.target().port;
        addresses
            .iter()
            .map(|&address| ClearedAddr(SocketAddr::new(address, port)))
            .collect()
    }
}

impl Network {
    /// Keeps the addresses of a permitted target that may be dialled. If some were given and
    /// none is left, says why the first was held back.
    pub fn clear_all(
        &self,
        permit: &Permit,
        addresses: &[IpAddr],
        own: &OwnAddresses,
    ) -> Result<Vec<ClearedAddr>, Denial> {
        let (mut cleared, mut first_denial) = (Vec::new(), None);
        for &address in addresses {
            match self.clear(permit, address, own) {
                Ok(address) => cleared.push(address),
                Err(denial) => _ = first_denial.get_or_insert(denial),
            }
        }
        first_denial
            .filter(|_| cleared.is_empty())
            .map_or(Ok(cleared), Err)
    }

    /// Checks one address of a permitted target.
    pub fn clear(
        &self,
        permit: &Permit,
        address: IpAddr,
        own: &OwnAddresses,
    ) -> Result<ClearedAddr, Denial> {
        let ip = address.to_canonical();
        let address = SocketAddr::new(ip, permit.target.port);
        let target = Target::from(address);
        if let Some(rule) = self.denied_range(permit, address) {
            return Err(Denial {
                reason: format!("a deny rule covers its address {ip}").into(),
                ..deny_rule(rule)
            });
        }
        if let Some(service) = ranges::metadata_service(ip) {
            if !self.private_ranges(&target).any(Pattern::is_one_address) {
                let remedy = format!("add exactly {ip} to network.allow_private");
                return Err(guarded(
                    "guard:metadata",
                    format!("{ip} is {service}"),
                    remedy,
                    None,
                ));
            }
            return Ok(ClearedAddr(address));
        }
        let mut exact_rules = self
            .matching(List::Allow, &target.host)
            .map(|(_, rule)| rule)
            .filter(|rule| {
                // Reached by a name, the address would escape its own rule's methods, paths and refs.
                let conditions_hold = rule.request_conditions().is_none() && rule.refs().is_none()
                    || permit.target == target;
                rule.pattern.is_one_address() && rule.covers(&target) && conditions_hold
            });
        let entry = || Some(target.to_string());
        if own.is_among(own.admin.as_slice(), address) {
            return Err(guarded(
                "guard:self",
                format!("{target} is egressd's admin side"),
                "no policy opens it; use it from outside".into(),
                None,
            ));
        }
        if own.is_among(&own.listeners, address) {
            let only_this_port = Some(address.port()..=address.port());
            if !exact_rules.any(|rule| rule.pattern.ports == only_this_port) {
                let remedy = format!("add exactly {target} to network.allow");
                return Err(guarded(
                    "guard:self",
                    format!("{target} is egressd itself"),
                    remedy,
                    entry(),
                ));
            }
            return Ok(ClearedAddr(address));
        }
        let is_own = [Some(ip), ranges::embedded_ipv4(ip)]
            .iter()
            .flatten()
            .any(|ip| own.interfaces.contains(ip));
        match ranges::special_purpose(ip).or(is_own.then_some("an address of this machine")) {
            Some(what)
                if exact_rules.next().is_none()
                    && !(permit.target.host.is_loopback() && self.is_host_port(address))
                    && self.private_ranges(&target).next().is_none() =>
            {
                let remedy = format!("add {ip} to network.allow_private, or pass --allow {target}");
                Err(guarded(
                    "guard:private",
                    format!("{ip} is {what}"),
                    remedy,
                    entry(),
                ))
            }
            _ => Ok(ClearedAddr(address)),
        }
    }

    fn private_ranges<'n>(&'n self, address: &'n Target) -> impl Iterator<Item = &'n Pattern> {
        self.layers()
            .flat_map(|layer| layer.allow_private.matches(address))
    }

    /// A denied address stays denied under any name, and inside any IPv6 address. A rule with
    /// methods or paths cannot be decided here, so it holds only for its own spelling.
    fn denied_range(&self, permit: &Permit, address: SocketAddr) -> Option<&Rule> {
        let spellings = [Some(address.ip()), ranges::embedded_ipv4(address.ip())];
        spellings.into_iter().flatten().find_map(|ip| {
            let target = Target {
                host: ip.into(),
                port: address.port(),
            };
            let rules = self.matching(List::Deny, &target.host).filter(|(_, rule)| {
                matches!(rule.pattern.host, HostPattern::Range(_))
                    && rule.request_conditions().is_none()
                    && rule.covers(&target)
                    && rule.covers(&permit.target)
            });
            rules
                .min_by_key(|&(rank, rule)| (rank, &rule.id))
                .map(|(_, rule)| rule)
        })
    }
}

fn guarded(rule: &'static str, reason: String, how: String, entry: Option<String>) -> Denial {
    Denial::deny(rule, reason).lifted_by(|| Remedy::LiftGuard { how, entry })
}
