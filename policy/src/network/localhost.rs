//! What the rules say of loopback. A sandbox has its own, so only what they name is the host's.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{PoisonError, RwLock};

use super::pattern::HostPattern;
use super::rule::{List, Rule};
use super::section::Network;
use crate::host::Host;

/// The ways to write the one address that `localhost` stands for in each family.
pub const LOCALHOST: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

/// The ports of the host's localhost that the user has opened to a sandbox.
#[derive(Debug, Default)]
pub(super) struct HostPorts(RwLock<BTreeSet<u16>>);

impl Network {
    /// The single ports of localhost that allow and ask rules name.
    pub fn localhost_ports(&self) -> BTreeSet<u16> {
        let hosts = LOCALHOST.iter().filter_map(|host| Host::parse(host).ok());
        let single = |rule: &Rule| {
            let ports = rule.pattern.ports.as_ref()?;
            (ports.start() == ports.end()).then_some(*ports.start())
        };
        let ports = hosts.flat_map(|host| {
            self.rules_for_just(&host)
                .filter_map(single)
                .collect::<Vec<_>>()
        });
        ports.collect()
    }

    /// Whether `hosts`, or an allow or ask rule, is about this very host.
    pub fn names(&self, host: &Host) -> bool {
        let is_fixed = matches!(host, Host::Name(name) if self.hosts.contains_key(name));
        is_fixed || self.rules_for_just(host).next().is_some()
    }

    /// Whether an allow rule names a loopback address such as 127.0.0.2, or a range of them.
    pub fn names_other_loopback(&self) -> bool {
        self.allow.ranges().any(|range| {
            let is_localhost = range.addr() == Ipv4Addr::LOCALHOST && range.prefix_len() == 32;
            range.addr().is_ipv4() && range.addr().is_loopback() && !is_localhost
        })
    }

    /// Lifts the address guard for this port of localhost, in both families. Rules still decide.
    pub fn open_host_port(&self, port: u16) {
        let mut ports = self
            .host_ports
            .0
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        ports.insert(port);
    }

    pub fn is_host_port(&self, address: SocketAddr) -> bool {
        let localhost: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let ports = || {
            self.host_ports
                .0
                .read()
                .unwrap_or_else(PoisonError::into_inner)
        };
        localhost.contains(&address.ip().to_canonical()) && ports().contains(&address.port())
    }

    fn rules_for_just<'n>(&'n self, host: &Host) -> impl Iterator<Item = &'n Rule> {
        let rules = self
            .matching(List::Allow, host)
            .chain(self.matching(List::Ask, host));
        rules.map(|(_, rule)| rule).filter(|rule| {
            rule.pattern.is_one_address() || matches!(rule.pattern.host, HostPattern::Exact(_))
        })
    }
}
