//! Socket addresses, as they lie in a caller's memory.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::io::{Errno, Result};

use crate::Call;

/// The size of struct sockaddr_storage.
const MAX_BYTES: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Ip(SocketAddr),
    Path(PathBuf),
    /// Without the NUL before it.
    Abstract(Vec<u8>),
}

impl Address {
    pub(crate) fn read(call: &Call, pointer: u64, length: u64) -> Result<Self> {
        Self::parse(&read_raw(call, pointer, length)?)
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
        let port = || field(rest, 0).map(u16::from_be_bytes);
        match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_INET, _) => Ok(Self::Ip((Ipv4Addr::from(field(rest, 2)?), port()?).into())),
            (libc::AF_INET6, _) => {
                let address = Ipv6Addr::from(field::<16>(rest, 6)?);
                Ok(Self::Ip((address, port()?).into()))
            }
            (libc::AF_UNIX, []) => Err(Errno::INVAL),
            (libc::AF_UNIX, [0, name @ ..]) => Ok(Self::Abstract(name.into())),
            (libc::AF_UNIX, _) => {
                let path = rest.split(|&byte| byte == 0).next().unwrap_or_default();
                Ok(Self::Path(OsStr::from_bytes(path).into()))
            }
            _ => Err(Errno::AFNOSUPPORT),
        }
    }
}

pub(crate) fn read_raw(call: &Call, pointer: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = [0; MAX_BYTES];
    let bytes = bytes
        .get_mut(..length as u32 as usize)
        .ok_or(Errno::INVAL)?;
    call.read(pointer, bytes)?;
    Ok(bytes.into())
}

pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N]> {
    let found = bytes.get(at..).and_then(<[u8]>::first_chunk);
    found.copied().ok_or(Errno::INVAL)
}

pub(crate) fn encode(address: SocketAddr) -> Vec<u8> {
    let family = |family: i32| (family as u16).to_ne_bytes();
    let port = address.port().to_be_bytes();
    match address {
        SocketAddr::V4(v4) => [
            &family(libc::AF_INET),
            &port,
            &v4.ip().octets()[..],
            &[0; 8],
        ]
        .concat(),
        SocketAddr::V6(v6) => {
            let octets = v6.ip().octets();
            [
                &family(libc::AF_INET6),
                &port,
                &[0; 4][..],
                &octets,
                &[0; 4],
            ]
            .concat()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_survive_the_round_trip_and_no_part_of_one_panics() {
        for text in ["192.0.2.1:443", "[2001:db8::1]:53", "[::ffff:127.0.0.1]:1"] {
            let address = text.parse().unwrap();
            let bytes = encode(address);
            assert_eq!(Address::parse(&bytes), Ok(Address::Ip(address)));
            for length in 0..8 {
                assert_eq!(Address::parse(&bytes[..length]), Err(Errno::INVAL));
            }
        }
    }

    #[test]
    fn a_path_ends_at_its_nul_and_an_abstract_name_does_not() {
        let unix =
            |name: &[u8]| Address::parse(&[&(libc::AF_UNIX as u16).to_ne_bytes(), name].concat());
        assert_eq!(unix(b"/a\0b"), Ok(Address::Path("/a".into())));
        assert_eq!(unix(b"\0a\0b"), Ok(Address::Abstract(b"a\0b".into())));
        assert_eq!(unix(b""), Err(Errno::INVAL));
    }
}
