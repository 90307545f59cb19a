//! One canonical form for every spelling of a host.
//!
//! The rules are those of the WHATWG URL standard, narrowed to what DNS can carry.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
/// Bounds the work of IDNA. Room for the longest name with every byte percent-encoded.
const MAX_SPELLING_BYTES: usize = 3 * 1024;

/// A host as policy, dialler and audit log all see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    /// A name to be resolved.
    Name(DnsName),
    /// An address. IPv4 mapped into IPv6 is unwrapped.
    Ip(IpAddr),
}

/// A name in lower-case ASCII, without a trailing dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DnsName(Box<str>);

/// Why some text is no host.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    #[error("the host is empty")]
    Empty,
    #[error("a host name cannot contain {0:?}")]
    Character(char),
    #[error("the name has an empty label")]
    EmptyLabel,
    #[error("a name has at most 253 characters, and 63 between dots")]
    TooLong,
    #[error("this is not a valid international name")]
    International,
    #[error("this ends in a number, but is not an IPv4 address")]
    Ipv4,
    #[error("this is not an IPv6 address")]
    Ipv6,
}

impl Host {
    /// Reads any spelling of a host. IPv6 may come with or without brackets.
    pub fn parse(text: &str) -> Result<Self, HostError> {
        if text.len() > MAX_SPELLING_BYTES {
            return Err(HostError::TooLong);
        }
        if let Some(inner) = text.strip_prefix('[') {
            return parse_ipv6(inner.strip_suffix(']').ok_or(HostError::Ipv6)?);
        }
        if text.bytes().filter(|&byte| byte == b':').count() > 1 {
            return parse_ipv6(text);
        }
        let mut name = to_ascii(text)?;
        if name.ends_with('.') {
            name.pop();
        }
        if name.is_empty() {
            return Err(HostError::Empty);
        }
        let is_name_character = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        if let Some(stray) = name.chars().find(|&c| !is_name_character(c)) {
            return Err(HostError::Character(stray));
        }
        if ends_in_number(&name) {
            return Ok(Self::Ip(parse_ipv4(&name).ok_or(HostError::Ipv4)?.into()));
        }
        for label in name.as_bytes().split(|&byte| byte == b'.') {
            if label.is_empty() {
                return Err(HostError::EmptyLabel);
            }
            if label.len() > MAX_LABEL_BYTES || name.len() > MAX_NAME_BYTES {
                return Err(HostError::TooLong);
            }
        }
        Ok(Self::Name(DnsName(name.into())))
    }

    /// Whether this is a loopback address, or a name under `localhost`.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name.as_str().rsplit('.').next() == Some("localhost"),
            Self::Ip(address) => address.is_loopback(),
        }
    }

    /// Whether both name one host. `localhost` is one with a loopback address.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_localhost =
            |host: &Self| matches!(host, Self::Name(name) if name.as_str() == "localhost");
        let is_its_address =
            |host: &Self| matches!(host, Self::Ip(address) if address.is_loopback());
        self == other
            || is_localhost(self) && is_its_address(other)
            || is_localhost(other) && is_its_address(self)
    }

    /// The host as text; IPv6 has no brackets.
    pub fn as_text(&self) -> Cow<'_, str> {
        match self {
            Self::Name(name) => Cow::Borrowed(name.as_str()),
            Self::Ip(address) => Cow::Owned(address.to_string()),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Ip(address.to_canonical())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.as_text())
    }
}

impl DnsName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The names above this one, nearest first.
    pub(crate) fn parents(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('.').map(|(dot, _)| &self.0[dot + 1..])
    }
}

impl std::borrow::Borrow<str> for DnsName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for DnsName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn to_ascii(text: &str) -> Result<String, HostError> {
    let decoded = match text.contains('%') {
        true => percent_encoding::percent_decode_str(text)
            .decode_utf8()
            .map_err(|_| HostError::International)?,
        false => text.into(),
    };
    if decoded.is_ascii() {
        return Ok(decoded.to_ascii_lowercase());
    }
    idna::domain_to_ascii_cow(decoded.as_bytes(), idna::AsciiDenyList::URL)
        .map(Cow::into_owned)
        .map_err(|_| HostError::International)
}

fn parse_ipv6(text: &str) -> Result<Host, HostError> {
    let address: Ipv6Addr = text.parse().map_err(|_| HostError::Ipv6)?;
    Ok(IpAddr::V6(address).into())
}

fn ends_in_number(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

/// One to four numbers in decimal, octal or hex; the last fills the bytes that remain.
fn parse_ipv4(name: &str) -> Option<Ipv4Addr> {
    let mut address = 0u64;
    let mut bits_left = 32u32;
    let mut parts = name.split('.').peekable();
    while let Some(part) = parts.next() {
        let number = match part.strip_prefix("0x") {
            Some("") => 0,
            Some(digits) => u64::from_str_radix(digits, 16).ok()?,
            None if part.starts_with('0') => u64::from_str_radix(part, 8).ok()?,
            None => part.parse().ok()?,
        };
        let width = if parts.peek().is_some() { 8 } else { bits_left };
        if bits_left == 0 || number >> width != 0 {
            return None;
        }
        bits_left -= width;
        address |= number << bits_left;
    }
    u32::try_from(address).ok().map(Ipv4Addr::from)
}
