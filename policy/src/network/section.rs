//! Reading the `network` section.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::index::{HostIndex, HostSet};
use super::localhost::HostPorts;
use super::pattern::{HostPattern, Pattern};
use super::rule::{List, Rule, list_schema};
use super::upstream_proxy::{UpstreamProxy, read_upstream_proxy};
use crate::host::{DnsName, Host};
use crate::parse::{FromYaml, Invalid, Node, RawDiagnostic, Reader, Span, units};

/// The compiled network rules.
#[derive(Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
pub struct Network {
    /// `report` lets unlisted names pass, and records them.
    pub(super) mode: Mode,
    /// What happens to a host that no rule covers.
    pub(super) default: Unlisted,
    /// Hosts that may be reached. An entry without a port means ports 80 and 443.
    #[yaml(merge = List::Allow.add_rules)]
    #[schemars(schema_with = "list_schema")]
    pub(super) allow: HostIndex<Rule>,
    /// Hosts that need approval.
    #[yaml(merge = List::Ask.add_rules)]
    #[schemars(schema_with = "list_schema")]
    pub(super) ask: HostIndex<Rule>,
    /// Hosts that are refused, whatever allows them. An entry without a port means every port.
    #[yaml(merge = List::Deny.add_rules)]
    #[schemars(schema_with = "list_schema")]
    pub(super) deny: HostIndex<Rule>,
    /// Background traffic. Unless a rule allows it, it is refused with no question and no line in
    /// the summary.
    #[yaml(merge = List::Quiet.add_rules)]
    #[schemars(schema_with = "list_schema")]
    #[serde(skip_serializing_if = "HostIndex::is_empty")]
    pub(super) quiet: HostIndex<Rule>,
    /// Ranges for which the address guard is lifted. The name must still be allowed.
    #[yaml(parse = private_range)]
    pub(super) allow_private: HostSet,
    /// Names with fixed addresses.
    #[yaml(merge = add_static_names)]
    #[serde(serialize_with = "by_name")]
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    pub(super) hosts: BTreeMap<DnsName, Vec<IpAddr>>,
    /// Which HTTPS is decrypted and scanned. `auto` is every host; `needed` only those whose rules
    /// or credentials need it.
    pub(super) inspect: Inspect,
    /// Hosts that are never inspected.
    pub(super) passthrough: HostSet,
    /// What a model provider's own tools may fetch. `listed` holds them to the allowed hosts.
    #[serde(skip_serializing_if = "is_default")]
    web_fetch: WebFetch,
    /// Whether a model provider may search the web.
    #[serde(skip_serializing_if = "is_default")]
    web_search: WebSearch,
    /// Files of certificates that are trusted upstream, beside the system's roots.
    extra_ca: Vec<PathBuf>,
    /// The proxy through which egressd itself goes out.
    #[yaml(read = read_upstream_proxy)]
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream_proxy: Option<UpstreamProxy>,
    /// How long a request may go without a byte moving. 15m by default.
    #[yaml(parse = idle_timeout)]
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "crate::limits::as_duration"
    )]
    #[schemars(with = "String")]
    idle_timeout: Option<Duration>,
    #[serde(skip)]
    pub(super) host_ports: HostPorts,
    /// Whether a rule of this layer has refs, so that other policies pay nothing for them.
    #[serde(skip)]
    pub(super) has_ref_rules: OnceLock<bool>,
    /// For a client, the global rules, which all clients share.
    #[serde(skip)]
    global: Option<Arc<Self>>,
    #[yaml(keys_given)]
    #[serde(skip)]
    keys_given: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    #[default]
    Enforce,
    Report,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Unlisted {
    #[default]
    Deny,
    Ask,
    Allow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Inspect {
    #[default]
    Auto,
    All,
    Needed,
    None,
}

/// What a model provider's own tools may fetch for the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WebFetch {
    /// Only the hosts that the policy allows. A tool that cannot be held to them is refused.
    #[default]
    Listed,
    Allow,
    Deny,
}

/// Whether a model provider may search the web for the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WebSearch {
    #[default]
    Allow,
    Deny,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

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

    /// `None` for the proxy's default.
    pub fn idle_timeout(&self) -> Option<Duration> {
        self.layers().find_map(|layer| layer.idle_timeout)
    }

    /// Whether both give the same fixed addresses under `hosts`.
    pub fn has_same_static_names(&self, other: &Self) -> bool {
        (self.layers().map(|layer| &layer.hosts)).eq(other.layers().map(|layer| &layer.hosts))
    }

    /// These rules, and then the global ones if these are a client's.
    pub(super) fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.global.as_deref())
    }

    /// Lists add up, without being copied; single values given here override.
    pub(crate) fn build_on(&mut self, global: &Arc<Self>) {
        let lacks = |key| !self.keys_given.contains(&key);
        if lacks("mode") {
            self.mode = global.mode;
        }
        if lacks("default") {
            self.default = global.default;
        }
        if lacks("inspect") {
            self.inspect = global.inspect;
        }
        if lacks("web_fetch") {
            self.web_fetch = global.web_fetch;
        }
        if lacks("web_search") {
            self.web_search = global.web_search;
        }
        self.extra_ca.splice(..0, global.extra_ca.iter().cloned());
        self.global = Some(global.clone());
    }

    pub(crate) fn restrict_by(&mut self, own: Self) {
        let (given, settings) = (&own.keys_given, &own);
        macro_rules! keep_stricter {
            ($key:ident, $from_loosest:expr) => {
                if given.contains(&stringify!($key)) {
                    self.$key = crate::stricter(&$from_loosest, self.$key, settings.$key);
                }
            };
        }
        keep_stricter!(mode, [Mode::Report, Mode::Enforce]);
        keep_stricter!(default, [Unlisted::Allow, Unlisted::Ask, Unlisted::Deny]);
        keep_stricter!(
            inspect,
            [Inspect::None, Inspect::Needed, Inspect::Auto, Inspect::All]
        );
        keep_stricter!(
            web_fetch,
            [WebFetch::Allow, WebFetch::Listed, WebFetch::Deny]
        );
        keep_stricter!(web_search, [WebSearch::Allow, WebSearch::Deny]);
        self.has_ref_rules.take();
        for (rules, more) in [(&mut self.deny, own.deny), (&mut self.ask, own.ask)] {
            for rule in more.into_entries() {
                rules.insert(rule.pattern.host.clone(), rule);
            }
        }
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

    /// The checks that need the whole policy.
    pub(crate) fn finish(&self, errors: &mut Vec<RawDiagnostic>) {
        for rule in [&self.allow, &self.ask, &self.deny]
            .into_iter()
            .flat_map(HostIndex::entries)
        {
            if rule.refs().is_some() {
                // They hold on every port of the host, but for its exceptions.
                let mut hosts = rule.pattern.clone();
                hosts.ports.take_if(|_| rule.exceptions().is_empty());
                errors.extend(self.must_inspect(&hosts, "rules on refs", &rule.span));
            } else if let Some(span) = rule.request_conditions() {
                errors.extend(self.must_inspect(&rule.pattern, "methods and paths", span));
            }
        }
    }

    /// An error if some of `hosts` are never inspected, though `what` needs that.
    pub(crate) fn must_inspect(
        &self,
        hosts: &Pattern,
        what: &str,
        span: &Span,
    ) -> Option<RawDiagnostic> {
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
        Some(span.diagnostic(message, fix))
    }
}

fn idle_timeout(text: &str) -> Result<Duration, Invalid> {
    let time = Some(units::duration(text)?).filter(|time| time.as_secs() > 0);
    time.ok_or_else(|| Invalid::not(text, "a time of a second or more", "1h"))
}

fn private_range(text: &str) -> Result<Pattern, Invalid> {
    let range = Pattern::parse(text)?;
    if matches!(range.host, HostPattern::Range(_)) {
        return Ok(range);
    }
    Err(Invalid::new(
        "`allow_private` takes addresses and ranges, not names",
        "list the name under `allow`, and here the range it resolves to, like 10.1.2.0/24",
    ))
}

fn add_static_names(hosts: &mut BTreeMap<DnsName, Vec<IpAddr>>, reader: &mut Reader, node: &Node) {
    let name = |text: &str| match Host::parse(text) {
        Ok(Host::Name(name)) => Ok(name),
        _ => Err(Invalid::not(text, "a host name", "db.internal")),
    };
    let address = |text: &str| match Host::parse(text) {
        Ok(Host::Ip(address)) => Ok(address),
        _ => Err(Invalid::not(text, "an address", "10.1.2.3")),
    };
    for (key, value) in reader.entries(node) {
        let name = reader.scalar(key, name);
        let addresses = reader.each(value, |reader, item| reader.scalar(item, address));
        if value.items().next().is_none() {
            let fix = "write it like db.internal: 10.1.2.3";
            reader.error(key, "this name has no address", fix);
        }
        if let Some(name) = name {
            hosts.entry(name).or_default().extend(addresses);
        }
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
