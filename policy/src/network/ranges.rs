//! The addresses that are not the public internet, after IANA's special-purpose registries.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

type Table = LazyLock<Vec<(IpNet, &'static str)>>;

fn range(text: &str) -> IpNet {
    text.parse().expect("the ranges in this file are valid")
}

fn parsed(rows: &[(&str, &'static str)]) -> Vec<(IpNet, &'static str)> {
    rows.iter()
        .map(|&(text, what)| (range(text), what))
        .collect()
}

/// Services that hand out a machine's credentials or configuration.
static METADATA: Table = LazyLock::new(|| {
    parsed(&[
        ("169.254.169.254/32", "the cloud metadata service"),
        ("169.254.170.2/32", "the AWS ECS credentials service"),
        ("169.254.170.23/32", "the AWS EKS pod identity service"),
        ("169.254.169.252/32", "the GKE metadata server"),
        ("169.254.0.23/32", "the Tencent Cloud metadata service"),
        ("169.254.42.42/32", "the Scaleway metadata service"),
        ("168.63.129.16/32", "the Azure WireServer"),
        ("100.100.100.200/32", "the Alibaba Cloud metadata service"),
        ("192.0.0.192/32", "the Oracle Cloud metadata service"),
        ("fd00:ec2::254/128", "the AWS metadata service"),
        ("fd00:ec2::23/128", "the AWS EKS pod identity service"),
        ("fd20:ce::254/128", "the Google Cloud metadata service"),
        (
            "fd00:c1::a9fe:a9fe/128",
            "the Oracle Cloud metadata service",
        ),
        ("fd00:42::42/128", "the Scaleway metadata service"),
        ("fd00:a9fe:a9fe::1/128", "the Linode metadata service"),
        ("fe80::a9fe:a9fe/128", "the OpenStack metadata service"),
    ])
});

static SPECIAL: Table = LazyLock::new(|| {
    parsed(&[
        ("0.0.0.0/8", "an unspecified address"),
        ("10.0.0.0/8", "a private address"),
        ("100.64.0.0/10", "a carrier-grade NAT address"),
        ("127.0.0.0/8", "a loopback address"),
        ("169.254.0.0/16", "a link-local address"),
        ("172.16.0.0/12", "a private address"),
        ("192.0.0.0/24", "an IETF protocol address"),
        ("192.0.2.0/24", "a documentation address"),
        ("192.31.196.0/24", "an AS112 address"),
        ("192.52.193.0/24", "a multicast relay address"),
        ("192.88.99.0/24", "a 6to4 relay address"),
        ("192.168.0.0/16", "a private address"),
        ("192.175.48.0/24", "an AS112 address"),
        ("198.18.0.0/15", "a benchmarking address"),
        ("198.51.100.0/24", "a documentation address"),
        ("203.0.113.0/24", "a documentation address"),
        ("224.0.0.0/4", "a multicast address"),
        ("240.0.0.0/4", "a reserved address"),
        ("::/128", "an unspecified address"),
        ("::1/128", "a loopback address"),
        ("64:ff9b:1::/48", "a local NAT64 address"),
        ("2001::/32", "a Teredo address"),
        ("2001::/23", "an IETF protocol address"),
        ("2001:db8::/32", "a documentation address"),
        ("2002::/16", "a 6to4 address"),
        ("2620:4f:8000::/48", "an AS112 address"),
        ("3fff::/20", "a documentation address"),
        ("fc00::/7", "a private address"),
        ("fe80::/10", "a link-local address"),
        ("ff00::/8", "a multicast address"),
    ])
});

static GLOBAL_UNICAST: LazyLock<IpNet> = LazyLock::new(|| range("2000::/3"));
/// On an IPv6-only network every IPv4 host is reached here, so the address inside decides.
static NAT64: LazyLock<IpNet> = LazyLock::new(|| range("64:ff9b::/96"));

fn find(table: &[(IpNet, &'static str)], address: IpAddr) -> Option<&'static str> {
    table
        .iter()
        .find(|(range, _)| range.contains(&address))
        .map(|&(_, what)| what)
}

pub(super) fn metadata_service(address: IpAddr) -> Option<&'static str> {
    find(&METADATA, address).or_else(|| find(&METADATA, embedded_ipv4(address)?))
}

pub(super) fn special_purpose(address: IpAddr) -> Option<&'static str> {
    let unassigned =
        address.is_ipv6() && !GLOBAL_UNICAST.contains(&address) && !NAT64.contains(&address);
    find(&SPECIAL, address)
        .or_else(|| find(&SPECIAL, embedded_ipv4(address)?))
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
