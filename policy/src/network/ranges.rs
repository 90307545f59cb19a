//! The addresses that are not the public internet, after IANA's special-purpose registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

const fn v4([a, b, c, d]: [u8; 4], length: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), length))
}

const fn v6([a, b, c, d, e, f, g, h]: [u16; 8], length: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(
        Ipv6Addr::new(a, b, c, d, e, f, g, h),
        length,
    ))
}

/// Services that hand out a machine's credentials or configuration.
const METADATA: &[(IpNet, &str)] = &[
    (v4([169, 254, 169, 254], 32), "the cloud metadata service"),
    (
        v4([169, 254, 170, 2], 32),
        "the AWS ECS credentials service",
    ),
    (
        v4([169, 254, 170, 23], 32),
        "the AWS EKS pod identity service",
    ),
    (v4([169, 254, 169, 252], 32), "the GKE metadata server"),
    (
        v4([169, 254, 0, 23], 32),
        "the Tencent Cloud metadata service",
    ),
    (v4([169, 254, 42, 42], 32), "the Scaleway metadata service"),
    (v4([168, 63, 129, 16], 32), "the Azure WireServer"),
    (
        v4([100, 100, 100, 200], 32),
        "the Alibaba Cloud metadata service",
    ),
    (
        v4([192, 0, 0, 192], 32),
        "the Oracle Cloud metadata service",
    ),
    (
        v6([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254], 128),
        "the AWS metadata service",
    ),
    (
        v6([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23], 128),
        "the AWS EKS pod identity service",
    ),
    (
        v6([0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254], 128),
        "the Google Cloud metadata service",
    ),
    (
        v6([0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe], 128),
        "the Oracle Cloud metadata service",
    ),
    (
        v6([0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42], 128),
        "the Scaleway metadata service",
    ),
    (
        v6([0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1], 128),
        "the Linode metadata service",
    ),
    (
        v6([0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe], 128),
        "the OpenStack metadata service",
    ),
];

const SPECIAL: &[(IpNet, &str)] = &[
    (v4([0, 0, 0, 0], 8), "an unspecified address"),
    (v4([10, 0, 0, 0], 8), "a private address"),
    (v4([100, 64, 0, 0], 10), "a carrier-grade NAT address"),
    (v4([127, 0, 0, 0], 8), "a loopback address"),
    (v4([169, 254, 0, 0], 16), "a link-local address"),
    (v4([172, 16, 0, 0], 12), "a private address"),
    (v4([192, 0, 0, 0], 24), "an IETF protocol address"),
    (v4([192, 0, 2, 0], 24), "a documentation address"),
    (v4([192, 31, 196, 0], 24), "an AS112 address"),
    (v4([192, 52, 193, 0], 24), "a multicast relay address"),
    (v4([192, 88, 99, 0], 24), "a 6to4 relay address"),
    (v4([192, 168, 0, 0], 16), "a private address"),
    (v4([192, 175, 48, 0], 24), "an AS112 address"),
    (v4([198, 18, 0, 0], 15), "a benchmarking address"),
    (v4([198, 51, 100, 0], 24), "a documentation address"),
    (v4([203, 0, 113, 0], 24), "a documentation address"),
    (v4([224, 0, 0, 0], 4), "a multicast address"),
    (v4([240, 0, 0, 0], 4), "a reserved address"),
    (v6([0, 0, 0, 0, 0, 0, 0, 0], 128), "an unspecified address"),
    (v6([0, 0, 0, 0, 0, 0, 0, 1], 128), "a loopback address"),
    (
        v6([0x64, 0xff9b, 1, 0, 0, 0, 0, 0], 48),
        "a local NAT64 address",
    ),
    (v6([0x2001, 0, 0, 0, 0, 0, 0, 0], 32), "a Teredo address"),
    (
        v6([0x2001, 0, 0, 0, 0, 0, 0, 0], 23),
        "an IETF protocol address",
    ),
    (
        v6([0x2001, 0xdb8, 0, 0, 0, 0, 0, 0], 32),
        "a documentation address",
    ),
    (v6([0x2002, 0, 0, 0, 0, 0, 0, 0], 16), "a 6to4 address"),
    (
        v6([0x2620, 0x4f, 0x8000, 0, 0, 0, 0, 0], 48),
        "an AS112 address",
    ),
    (
        v6([0x3fff, 0, 0, 0, 0, 0, 0, 0], 20),
        "a documentation address",
    ),
    (v6([0xfc00, 0, 0, 0, 0, 0, 0, 0], 7), "a private address"),
    (
        v6([0xfe80, 0, 0, 0, 0, 0, 0, 0], 10),
        "a link-local address",
    ),
    (v6([0xff00, 0, 0, 0, 0, 0, 0, 0], 8), "a multicast address"),
];

const GLOBAL_UNICAST: IpNet = v6([0x2000, 0, 0, 0, 0, 0, 0, 0], 3);
/// On an IPv6-only network every IPv4 host is reached here, so the address inside decides.
const NAT64: IpNet = v6([0x64, 0xff9b, 0, 0, 0, 0, 0, 0], 96);

fn find(table: &[(IpNet, &'static str)], address: IpAddr) -> Option<&'static str> {
    table
        .iter()
        .find(|(range, _)| range.contains(&address))
        .map(|&(_, what)| what)
}

pub(super) fn metadata_service(address: IpAddr) -> Option<&'static str> {
    find(METADATA, address).or_else(|| find(METADATA, embedded_ipv4(address)?))
}

pub(super) fn special_purpose(address: IpAddr) -> Option<&'static str> {
    let unassigned =
        address.is_ipv6() && !GLOBAL_UNICAST.contains(&address) && !NAT64.contains(&address);
    find(SPECIAL, address)
        .or_else(|| find(SPECIAL, embedded_ipv4(address)?))
        .or(unassigned.then_some("a reserved address"))
}

/// The IPv4 address that a translator or tunnel would send this one on to.
pub(super) fn embedded_ipv4(address: IpAddr) -> Option<IpAddr> {
    let IpAddr::V6(address) = address else {
        return None;
    };
    let (high, low) = match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, _] => return None,
        // Compatible, mapped and translated
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0, 0, 0, 0, 0xffff, 0, high, low] => (high, low),
        // NAT64
        [0x64, 0xff9b, 0 | 1, _, _, _, high, low] => (high, low),
        // 6to4
        [0x2002, high, low, ..] => (high, low),
        // Teredo
        [0x2001, 0, .., high, low] => (!high, !low),
        // ISATAP
        [.., 0 | 0x200, 0x5efe, high, low] => (high, low),
        _ => return None,
    };
    Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
}
