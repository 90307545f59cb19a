//! A host and port: where a client asks to go.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use crate::host::{Host, HostError};

/// Where a connection is to go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

/// Why some text is no target.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TargetError {
    #[error(transparent)]
    Host(#[from] HostError),
    #[error("a port is a number from 1 to 65535")]
    Port,
    #[error("the port is missing")]
    NoPort,
}

impl Target {
    /// Reads `host:port` or `[v6]:port`; with a `default_port`, a bare host too.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, TargetError> {
        let (host, port) = split_port(text);
        let host = Host::parse(host)?;
        let port = match port {
            None | Some("") => default_port.ok_or(TargetError::NoPort)?,
            Some(digits) => parse_port(digits).ok_or(TargetError::Port)?,
        };
        Ok(Self { host, port })
    }

    /// The shortest allow entry that covers this target.
    pub fn allow_entry(&self) -> String {
        match (&self.host, self.port) {
            (Host::Name(name), 80 | 443) => name.to_string(),
            _ => self.to_string(),
        }
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: address.ip().into(),
            port: address.port(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Ip(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

/// Splits off what follows the last colon, unless that colon is part of an IPv6 address.
pub(crate) fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.contains(']') => (host, Some(port)),
        _ => (text, None),
    }
}

pub(crate) fn parse_port(digits: &str) -> Option<u16> {
    let is_number = digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|&port| is_number && port != 0)
}
