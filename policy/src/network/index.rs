//! Finds the entries that fit a host in time that depends on the host, not on the list.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use indexmap::IndexMap;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use smallvec::SmallVec;

use super::pattern::{HostPattern, Pattern};
use crate::host::{DnsName, Host};
use crate::parse::{FromYaml, Node, Reader, Slot};
use crate::target::Target;

type Positions = SmallVec<[u32; 2]>;
/// Its table holds only numbers, so filling it with a million names touches far fewer pages.
/// Only the policy adds names, so the hash need not resist chosen ones.
type ByName = IndexMap<DnsName, Positions, foldhash::fast::RandomState>;

#[derive(Clone, Debug)]
pub(crate) struct HostIndex<T> {
    entries: Vec<T>,
    exact: ByName,
    below: ByName,
    far_below: ByName,
    ranges: HashMap<IpNet, Positions>,
    range_lengths: BTreeSet<u8>,
    any: Positions,
}

impl<T> Default for HostIndex<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            exact: ByName::default(),
            below: ByName::default(),
            far_below: ByName::default(),
            ranges: HashMap::new(),
            range_lengths: BTreeSet::new(),
            any: Positions::new(),
        }
    }
}

impl<T> HostIndex<T> {
    pub(crate) fn insert(&mut self, pattern: HostPattern, entry: T) {
        let positions = match pattern {
            HostPattern::Any => &mut self.any,
            HostPattern::Exact(name) => self.exact.entry(name).or_default(),
            HostPattern::Below(name) => self.below.entry(name).or_default(),
            HostPattern::FarBelow(name) => self.far_below.entry(name).or_default(),
            HostPattern::Range(range) => {
                self.range_lengths.insert(range.prefix_len());
                self.ranges.entry(range).or_default()
            }
        };
        // The limit on a file's size keeps the count far below u32::MAX.
        positions.push(self.entries.len() as u32);
        self.entries.push(entry);
    }

    /// Makes room at once. Growing step by step would hash every name of a long list again and again.
    pub(crate) fn reserve(&mut self, entries: usize, wildcards: usize) {
        self.entries.reserve(entries);
        self.exact.reserve(entries - wildcards);
        self.below.reserve(wildcards);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn entries(&self) -> &[T] {
        &self.entries
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = &IpNet> {
        self.ranges.keys()
    }

    pub(crate) fn into_entries(self) -> Vec<T> {
        self.entries
    }

    /// The entries that fit `host`, each with its rank: the lower, the more specific.
    pub(crate) fn matches<'i>(&'i self, host: &Host) -> impl Iterator<Item = (usize, &'i T)> {
        let (name, address) = match host {
            Host::Name(name) => (Some(name), None),
            Host::Ip(address) => (None, Some(*address)),
        };
        let by_name = name.into_iter().flat_map(|name| {
            let wildcards = name.parents().enumerate().flat_map(|(step, parent)| {
                let far = self.far_below.get(parent).filter(|_| step > 0);
                far.into_iter().chain(self.below.get(parent))
            });
            self.exact.get(name).into_iter().chain(wildcards)
        });
        let by_address = address
            .into_iter()
            .flat_map(|address| self.ranges_around(address));
        by_name
            .chain(by_address)
            .chain([&self.any])
            .enumerate()
            .flat_map(|(rank, positions)| positions.iter().map(move |&position| (rank, position)))
            .map(|(rank, position)| (rank, &self.entries[position as usize]))
    }

    fn ranges_around(&self, address: IpAddr) -> impl Iterator<Item = &Positions> {
        let lengths = self.range_lengths.iter().rev();
        lengths
            .filter_map(move |&length| self.ranges.get(&IpNet::new(address, length).ok()?.trunc()))
    }
}

impl<T: Serialize> Serialize for HostIndex<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.entries.serialize(out)
    }
}

/// A list of hosts, in which an entry without a port covers every port.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(with = "Vec<String>")]
#[serde(transparent)]
pub struct HostSet(HostIndex<Pattern>);

impl HostSet {
    /// These hosts, on every port.
    pub(crate) fn of<'h>(hosts: impl IntoIterator<Item = &'h Host>) -> Self {
        let mut set = Self::default();
        for host in hosts.into_iter().map(HostPattern::exactly) {
            set.0.insert(host.clone(), Pattern { host, ports: None });
        }
        set
    }

    pub fn contains(&self, target: &Target) -> bool {
        self.matches(target).next().is_some()
    }

    pub(crate) fn matches(&self, target: &Target) -> impl Iterator<Item = &Pattern> {
        let entries = self.0.matches(&target.host).map(|(_, pattern)| pattern);
        entries.filter(|pattern| pattern.covers(target.port))
    }

    pub(crate) fn patterns(&self) -> &[Pattern] {
        self.0.entries()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.patterns().is_empty()
    }
}

impl Slot<Pattern> for HostSet {
    fn fill(
        &mut self,
        reader: &mut Reader,
        node: &Node,
        read: fn(&mut Reader, &Node) -> Option<Pattern>,
    ) {
        for pattern in reader.each(node, read) {
            self.0.insert(pattern.host.clone(), pattern);
        }
    }
}

impl FromYaml for HostSet {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let mut hosts = Self::default();
        hosts.merge(reader, node);
        Some(hosts)
    }

    fn merge(&mut self, reader: &mut Reader, node: &Node) {
        self.fill(reader, node, |reader, item| {
            reader.scalar(item, Pattern::parse)
        });
    }
}
