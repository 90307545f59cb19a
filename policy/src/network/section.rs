//! Reading the `network` section.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::index::{HostIndex, HostSet};
use super::list_file;
use super::parent::UpstreamProxy;
use super::pattern::{HostPattern, Pattern};
use super::rule::{List, Rule};
use crate::host::{DnsName, Host};
use crate::reading::{Keys, Node, Objection, Place, Reader, Value};

/// The compiled network rules.
#[derive(Debug, Default, Serialize)]
pub struct Network {
    pub(super) mode: Mode,
    pub(super) default: Unlisted,
    pub(super) allow: HostIndex<Rule>,
    pub(super) ask: HostIndex<Rule>,
    pub(super) deny: HostIndex<Rule>,
    pub(super) allow_private: HostSet,
    #[serde(serialize_with = "by_name")]
    pub(super) hosts: BTreeMap<DnsName, Vec<IpAddr>>,
    pub(super) inspect: Inspect,
    pub(super) passthrough: HostSet,
    #[serde(skip_serializing_if = "is_default")]
    web_fetch: WebFetch,
    #[serde(skip_serializing_if = "is_default")]
    web_search: WebSearch,
    extra_ca: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream_proxy: Option<UpstreamProxy>,
    /// For a client, the global rules, which all clients share.
    #[serde(skip)]
    global: Option<Arc<Self>>,
    #[serde(skip)]
    keys_given: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    #[default]
    Enforce,
    Report,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Unlisted {
    #[default]
    Deny,
    Ask,
    Allow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Inspect {
    #[default]
    Auto,
    All,
    Needed,
    None,
}

/// What a model provider's own tools may fetch for the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WebFetch {
    /// Only the hosts that the policy allows. A tool that cannot be held to them is refused.
    #[default]
    Listed,
    Allow,
    Deny,
}

/// Whether a model provider may search the web for the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WebSearch {
    #[default]
    Allow,
    Deny,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

const KEYS: Keys = Keys::of(&[
    "mode",
    "default",
    "allow",
    "ask",
    "deny",
    "allow_private",
    "hosts",
    "inspect",
    "passthrough",
    "web_fetch",
    "web_search",
    "extra_ca",
    "upstream_proxy",
]);
const MODES: &[(&str, Mode)] = &[("enforce", Mode::Enforce), ("report", Mode::Report)];
const DEFAULTS: &[(&str, Unlisted)] = &[
    ("deny", Unlisted::Deny),
    ("ask", Unlisted::Ask),
    ("allow", Unlisted::Allow),
];
const INSPECT: &[(&str, Inspect)] = &[
    ("auto", Inspect::Auto),
    ("all", Inspect::All),
    ("needed", Inspect::Needed),
    ("none", Inspect::None),
];

const WEB_FETCH: &[(&str, WebFetch)] = &[
    ("listed", WebFetch::Listed),
    ("allow", WebFetch::Allow),
    ("deny", WebFetch::Deny),
];
const WEB_SEARCH: &[(&str, WebSearch)] = &[("allow", WebSearch::Allow), ("deny", WebSearch::Deny)];

impl Network {
    pub fn web_fetch(&self) -> WebFetch {
        self.web_fetch
    }

    pub fn web_search(&self) -> WebSearch {
        self.web_search
    }

    /// Files of certificates that are trusted upstream, beside the system's roots.
    pub fn extra_ca(&self) -> &[PathBuf] {
        &self.extra_ca
    }

    pub fn upstream_proxy(&self) -> Option<&UpstreamProxy> {
        self.layers()
            .find_map(|layer| layer.upstream_proxy.as_ref())
    }

    /// These rules, and then the global ones if these are a client's.
    pub(super) fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.global.as_deref())
    }

    /// Lists add up, without being copied; single values given here override.
    pub(crate) fn build_on(&mut self, global: &Arc<Self>) {
        let lacks = |key| !self.keys_given.contains(&key);
        self.mode = if lacks("mode") {
            global.mode
        } else {
            self.mode
        };
        self.default = if lacks("default") {
            global.default
        } else {
            self.default
        };
        self.inspect = if lacks("inspect") {
            global.inspect
        } else {
            self.inspect
        };
        if lacks("web_fetch") {
            self.web_fetch = global.web_fetch;
        }
        if lacks("web_search") {
            self.web_search = global.web_search;
        }
        self.extra_ca.splice(..0, global.extra_ca.iter().cloned());
        self.global = Some(global.clone());
    }

    pub(crate) fn chosen_inspection(&self) -> Option<Inspect> {
        self.keys_given.contains(&"inspect").then_some(self.inspect)
    }

    pub(crate) fn choose_inspection(&mut self, inspect: Inspect) {
        self.inspect = inspect;
    }

    /// The number of allow rules and of deny rules.
    pub fn rule_counts(&self) -> (usize, usize) {
        (self.allow.entries().len(), self.deny.entries().len())
    }

    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        for (key, value) in reader.fields(node, &KEYS) {
            self.keys_given.push(key);
            match key {
                "mode" => self.mode = reader.choice(value, MODES).unwrap_or(self.mode),

                "default" => self.default = reader.choice(value, DEFAULTS).unwrap_or(self.default),
                "allow" => self.read_list(List::Allow, value, reader),
                "ask" => self.read_list(List::Ask, value, reader),
                "deny" => self.read_list(List::Deny, value, reader),
                "allow_private" => self.read_private_ranges(value, reader),
                "hosts" => self.read_static_names(value, reader),
                "inspect" => self.inspect = reader.choice(value, INSPECT).unwrap_or(self.inspect),
                "web_fetch" => self.web_fetch = reader.choice(value, WEB_FETCH).unwrap_or_default(),
                "web_search" => {
                    self.web_search = reader.choice(value, WEB_SEARCH).unwrap_or_default();
                }
                "upstream_proxy" => self.upstream_proxy = UpstreamProxy::read(reader, value),
                "passthrough" => self.passthrough.read(value, reader),
                _ => self.extra_ca.extend(reader.each(value, Reader::file_path)),
            }
        }
    }

    pub(crate) fn read_list(&mut self, list: List, node: &Node, reader: &mut Reader) {
        let rules = match list {
            List::Allow => &mut self.allow,
            List::Ask => &mut self.ask,
            List::Deny => &mut self.deny,
        };
        if let Value::List(items) = &node.value {
            let is_wildcard =
                |item: &&Node| item.as_text().is_some_and(|text| text.starts_with('*'));
            rules.reserve(items.len(), items.iter().filter(is_wildcard).count());
        }
        let mut add = |item: &Node, reader: &mut Reader| {
            if let Some(rule) = Rule::read(list, item, reader) {
                rules.insert(rule.pattern.host.clone(), rule);
            }
        };
        for item in reader.list(node) {
            if reader.has_form(item, &list_file::KEYS) {
                list_file::read(item, reader, &mut add);
            } else {
                add(item, reader);
            }
        }
    }

    fn read_private_ranges(&mut self, node: &Node, reader: &mut Reader) {
        for item in reader.list(node) {
            match Pattern::read(reader, item) {
                Some(range) if matches!(range.host, HostPattern::Range(_)) => {
                    self.allow_private.insert(range);
                }
                Some(_) => reader.mistake(
                    item,
                    "`allow_private` takes addresses and ranges, not names",
                    "list the name under `allow`, and here the range it resolves to, like 10.1.2.0/24",
                ),
                None => {}
            }
        }
    }

    fn read_static_names(&mut self, node: &Node, reader: &mut Reader) {
        for (key, value) in reader.entries(node) {
            let name = reader.parsed(key, ("a host name", "db.internal"), |text| {
                if let Ok(Host::Name(name)) = Host::parse(text) {
                    Some(name)
                } else {
                    None
                }
            });
            let addresses = reader.each(value, |reader, item| {
                reader.parsed(item, ("an address", "10.1.2.3"), |text| {
                    if let Ok(Host::Ip(address)) = Host::parse(text) {
                        Some(address)
                    } else {
                        None
                    }
                })
            });
            if reader.list(value).next().is_none() {
                reader.mistake(
                    key,
                    "this name has no address",
                    "write it like db.internal: 10.1.2.3",
                );
            }
            if let Some(name) = name {
                self.hosts.entry(name).or_default().extend(addresses);
            }
        }
    }

    /// The checks that need the whole policy.
    pub(crate) fn finish(&self, objections: &mut Vec<Objection>) {
        for rule in [&self.allow, &self.ask, &self.deny]
            .into_iter()
            .flat_map(HostIndex::entries)
        {
            if let Some(place) = rule.request_conditions() {
                objections.extend(self.must_inspect(&rule.pattern, "methods and paths", place));
            }
        }
    }

    /// Objects if some of `hosts` are never inspected, though `what` needs that.
    pub(crate) fn must_inspect(
        &self,
        hosts: &Pattern,
        what: &str,
        place: &Place,
    ) -> Option<Objection> {
        let overlaps = |skipped: &&Pattern| {
            let shares_a_port = match (&skipped.ports, &hosts.ports) {
                (Some(a), Some(b)) => a.start() <= b.end() && b.start() <= a.end(),
                _ => true,
            };
            shares_a_port && skipped.host.overlaps(&hosts.host)
        };
        let fix = match self
            .layers()
            .flat_map(|layer| layer.passthrough.patterns())
            .find(overlaps)
        {
            _ if self.inspect == Inspect::None => "remove `inspect: none`".to_owned(),
            Some(skipped) => format!("remove {skipped} from `passthrough`"),
            None => return None,
        };
        let message = format!("{what} need inspection, but {hosts} is not inspected");
        Some(Objection {
            place: place.clone(),
            message,
            fix: Some(fix),
        })
    }
}

fn by_name<S: Serializer>(
    hosts: &BTreeMap<DnsName, Vec<IpAddr>>,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_map(
        hosts
            .iter()
            .map(|(name, addresses)| (name.as_str(), addresses)),
    )
}
