//! One entry of a host list: a name, wildcard, address or range, and perhaps ports.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};

use crate::host::{DnsName, Host, HostError};
use crate::parse::Invalid;
use crate::target::{parse_port, split_port};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum HostPattern {
    Any,
    Exact(DnsName),
    /// Any depth below the name, not the name itself.
    Below(DnsName),
    /// Two or more labels below the name.
    FarBelow(DnsName),
    /// A single address is a range of one.
    Range(IpNet),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub(crate) host: HostPattern,
    /// None where the entry names no port: each list has its own meaning for that.
    pub(crate) ports: Option<RangeInclusive<u16>>,
}

const EVERY_PORT: RangeInclusive<u16> = 1..=u16::MAX;

impl Pattern {
    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        if text.contains(':')
            && let Some((_, rest)) = text.split_once("://")
        {
            return Err(Invalid::new("this is a URL, not a host", host_only(rest)));
        }
        let (host, ports) = split_port(text);
        let ports = ports.map(|ports| parse_ports(ports, text)).transpose()?;
        Ok(Self {
            host: HostPattern::parse(host)?,
            ports,
        })
    }

    /// Whether the entry covers `port`, where an entry without ports covers every one.
    pub(crate) fn covers(&self, port: u16) -> bool {
        self.ports
            .as_ref()
            .is_none_or(|ports| ports.contains(&port))
    }

    pub(crate) fn is_one_address(&self) -> bool {
        matches!(&self.host, HostPattern::Range(range) if is_one_address(range))
    }
}

impl HostPattern {
    fn parse(text: &str) -> Result<Self, Invalid> {
        if text == "*" {
            return Ok(Self::Any);
        }
        if let Some(parent) = text.strip_prefix("*.") {
            let far_parent = parent.strip_prefix("*.");
            return match parse_host(far_parent.unwrap_or(parent))? {
                Host::Name(name) if far_parent.is_some() => Ok(Self::FarBelow(name)),
                Host::Name(name) => Ok(Self::Below(name)),
                Host::Ip(_) => Err(Invalid::new("a wildcard cannot cover addresses", RANGE_FIX)),
            };
        }
        if let Some((address, length)) = text.split_once('/') {
            return parse_range(address, length).map(Self::Range);
        }
        Ok(Self::exactly(&parse_host(text)?))
    }

    pub(super) fn exactly(host: &Host) -> Self {
        match host {
            Host::Name(name) => Self::Exact(name.clone()),
            Host::Ip(address) => Self::Range((*address).into()),
        }
    }

    /// The host that fits, if only one does.
    pub(super) fn only_host(&self) -> Option<Host> {
        match self {
            Self::Exact(name) => Some(Host::Name(name.clone())),
            Self::Range(range) if is_one_address(range) => Some(range.addr().into()),
            _ => None,
        }
    }

    /// Whether some host fits both patterns. Two patterns are nested or apart.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.encloses(other) || other.encloses(self)
    }

    /// Whether every host that fits `inner` fits this too.
    pub(crate) fn encloses(&self, inner: &Self) -> bool {
        match (self, inner, self.depth(), inner.depth()) {
            (Self::Any, ..) => true,
            (Self::Range(outer), Self::Range(inner), ..) => outer.contains(inner),
            (.., Some((top, needed @ 1..)), Some((name, given))) => {
                let mut names = [name.as_str()].into_iter().chain(name.parents());
                names
                    .position(|name| name == top.as_str())
                    .is_some_and(|steps| steps + given >= needed)
            }
            _ => self == inner,
        }
    }

    /// The name, and the fewest labels that a fitting host has before it.
    fn depth(&self) -> Option<(&DnsName, usize)> {
        match self {
            Self::Exact(name) => Some((name, 0)),
            Self::Below(name) => Some((name, 1)),
            Self::FarBelow(name) => Some((name, 2)),
            Self::Any | Self::Range(_) => None,
        }
    }
}

const RANGE_FIX: &str = "write a range like 10.1.2.0/24 or [2001:db8::/32]";

pub(crate) fn is_one_address(range: &IpNet) -> bool {
    range.prefix_len() == range.max_prefix_len()
}

fn host_only(url_rest: &str) -> String {
    let authority = url_rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!("write only the host: {host:?}")
}

fn parse_host(text: &str) -> Result<Host, Invalid> {
    Host::parse(text).map_err(|error| {
        let fix = match (&error, text.strip_prefix('.')) {
            (HostError::EmptyLabel, Some(name)) => {
                format!(
                    "for the name and all below it, list {name:?} and {:?}",
                    format!("*.{name}")
                )
            }
            (HostError::Character('*'), _) if text.starts_with(|c: char| c.is_ascii_digit()) => {
                RANGE_FIX.into()
            }
            (HostError::Character('*'), _) => {
                "a wildcard stands only at the start, as in \"*.example.com\"".into()
            }
            (HostError::Character(' ' | ',' | ';'), _) => "give each host its own entry".into(),
            (HostError::Character('@'), _) => host_only(text),
            (HostError::Ipv6, _) => "with a port, write it like [2001:db8::1]:443".into(),
            _ => String::new(),
        };
        Invalid::new(error.to_string(), fix)
    })
}

/// Takes `[a/n]` and `[a]/n` as well as `a/n`.
fn parse_range(address: &str, length: &str) -> Result<IpNet, Invalid> {
    let bare = address.trim_start_matches('[').trim_end_matches(']');
    let Ok(start) = bare.parse::<IpAddr>() else {
        return Err(match Host::parse(address) {
            Ok(Host::Name(_)) => Invalid::new("a host has no path", host_only(address)),
            _ => Invalid::new("this range does not start with a full address", RANGE_FIX),
        });
    };
    let length = length.trim_end_matches(']').parse().ok();
    let range = length
        .and_then(|length| IpNet::new(start, length).ok())
        .ok_or_else(|| Invalid::new("this range has no valid length", RANGE_FIX))?;
    if range != range.trunc() {
        let fix = format!(
            "write {} for the range, or {start} for the one address",
            range.trunc()
        );
        return Err(Invalid::new(
            "this address is not the start of its range",
            fix,
        ));
    }
    Ok(unmapped(range).map_or(range, IpNet::V4))
}

/// Requests have mapped IPv4 unwrapped, so rules must too.
fn unmapped(range: IpNet) -> Option<Ipv4Net> {
    let IpNet::V6(range) = range else { return None };
    Ipv4Net::new(
        range.addr().to_ipv4_mapped()?,
        range.prefix_len().checked_sub(96)?,
    )
    .ok()
}

fn parse_ports(ports: &str, entry: &str) -> Result<RangeInclusive<u16>, Invalid> {
    if ports == "*" {
        return Ok(EVERY_PORT);
    }
    let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
    match (parse_port(first), parse_port(last)) {
        (Some(first), Some(last)) if first <= last => Ok(first..=last),
        _ if ports.contains('/') => Err(Invalid::new("a host has no path", host_only(entry))),
        _ => Err(Invalid::new(
            "this entry has no valid port",
            "after the colon write a number from 1 to 65535, a span like 8000-8099, or *",
        )),
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            HostPattern::Any => f.write_str("*")?,
            HostPattern::Exact(name) => f.write_str(name.as_str())?,
            HostPattern::FarBelow(name) => write!(f, "*.*.{name}")?,
            HostPattern::Below(name) => write!(f, "*.{name}")?,
            HostPattern::Range(range) => {
                let bracketed = matches!(range, IpNet::V6(_)) && self.ports.is_some();
                let (open, close) = if bracketed { ("[", "]") } else { ("", "") };
                if is_one_address(range) {
                    write!(f, "{open}{}{close}", range.addr())?;
                } else {
                    write!(f, "{open}{range}{close}")?;
                }
            }
        }
        match &self.ports {
            None => Ok(()),
            Some(ports) if *ports == EVERY_PORT => f.write_str(":*"),
            Some(ports) if ports.start() == ports.end() => write!(f, ":{}", ports.start()),
            Some(ports) => write!(f, ":{}-{}", ports.start(), ports.end()),
        }
    }
}

impl serde::Serialize for Pattern {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
