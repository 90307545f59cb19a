//! Sets of hosts that egressd can name. Any two are nested or apart, so they form a tree.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use egressd_policy::{Host, Loader, OwnAddresses, Target};
use ipnet::{IpNet, Ipv4Net};

use crate::notes::{Kind, Notes, Word};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Hosts {
    Any,
    Exact(String),
    /// One or more labels below the name.
    Below(String),
    /// Two or more.
    FarBelow(String),
    Range(IpNet),
}

impl Hosts {
    /// A name, an address, or `*.name` for any depth below it.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if let Some((_, rest)) = text.split_once("://") {
            let host = rest.split(['/', ':']).next().unwrap_or(rest);
            return Err(format!("this is a URL; write only the host, {host:?}"));
        }
        let parent = text.strip_prefix("*.");
        match (
            Host::parse(parent.unwrap_or(text)).map_err(|error| error.to_string())?,
            parent,
        ) {
            (Host::Name(name), None) => Ok(Self::Exact(name.to_string())),
            (Host::Name(name), Some(_)) => Ok(Self::Below(name.to_string())),
            (Host::Ip(address), None) => Ok(Self::Range(address.into())),
            (Host::Ip(_), Some(_)) => Err("a wildcard cannot cover addresses".into()),
        }
    }

    pub(crate) fn read(word: Word, notes: &mut Notes) -> Option<Self> {
        Self::parse(word.text)
            .map_err(|why| notes.add(Kind::Mistake, word.node, why))
            .ok()
    }

    pub(crate) fn range(range: IpNet) -> Self {
        let unmapped = match range.addr().to_canonical() {
            IpAddr::V4(start) if range.prefix_len() >= 96 => {
                Ipv4Net::new(start, range.prefix_len() - 96).ok()
            }
            _ => None,
        };
        Self::Range(unmapped.map_or(range, IpNet::V4).trunc())
    }

    /// The smallest set around this one.
    fn parent(&self) -> Option<Self> {
        let above = |name: &str| name.split_once('.').map(|(_, parent)| parent.to_owned());
        Some(match self {
            Self::Any => return None,
            Self::Exact(name) => above(name).map_or(Self::Any, Self::Below),
            Self::Below(name) => above(name).map_or(Self::Any, Self::FarBelow),
            Self::FarBelow(name) => Self::Below(name.clone()),
            Self::Range(range) => range.supernet().map_or(Self::Any, Self::Range),
        })
    }

    /// This set and all that hold it, from the inside out.
    pub(crate) fn outward(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// The host, if there is only one.
    pub(crate) fn single(&self) -> Option<String> {
        match self {
            Self::Exact(name) => Some(name.clone()),
            Self::Range(range) if range.prefix_len() == range.max_prefix_len() => {
                Some(range.addr().to_string())
            }
            _ => None,
        }
    }

    /// Whether these are addresses that egressd's address guard holds back.
    pub(crate) fn is_guarded(&self) -> bool {
        let Self::Range(range) = self else {
            return false;
        };
        let Ok(open) = Loader::new().allow("*").load() else {
            return false;
        };
        [range.network(), range.broadcast()]
            .into_iter()
            .all(|address| {
                let permit = open
                    .network()
                    .decide(&Target::from(SocketAddr::new(address, 443)))
                    .permit();
                permit
                    .and_then(|permit| {
                        open.network()
                            .clear(&permit, address, &OwnAddresses::default())
                    })
                    .is_err()
            })
    }

    /// An entry of a host list; without `ports` it has the list's own default.
    pub(crate) fn entry(&self, ports: Option<&RangeInclusive<u16>>) -> String {
        let host = match self {
            Self::Range(IpNet::V6(_)) if ports.is_some() => format!("[{self}]"),
            _ => self.to_string(),
        };
        match ports.map(|ports| (*ports.start(), *ports.end())) {
            None => host,
            Some((1, u16::MAX)) => format!("{host}:*"),
            Some((first, last)) if first == last => format!("{host}:{first}"),
            Some((first, last)) => format!("{host}:{first}-{last}"),
        }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Exact(name) => f.write_str(name),
            Self::Below(name) => write!(f, "*.{name}"),
            Self::FarBelow(name) => write!(f, "*.*.{name}"),
            Self::Range(range) => f.write_str(&self.single().unwrap_or_else(|| range.to_string())),
        }
    }
}
