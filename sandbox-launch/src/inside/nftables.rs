//! The rules that capture TCP and make every other protocol fail at once. In nft's words:
//!
//! ```text
//! table ip egressd {
//!     chain output {
//!         type nat hook output priority -100; policy drop;
//!         ip daddr 127.0.0.0/8 accept
//!         ip daddr OWN accept
//!         ip protocol tcp redirect to :PORT
//!     }
//! }
//! ```
//!
//! They are a convenience, not the boundary: the namespace has no interface that leads anywhere.
//! Attribute numbers are those of linux/netfilter/nf_tables.h.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use super::netlink::{CREATE, Request};

const TABLE: &str = "egressd";
const CHAIN: &str = "output";
const PROTOCOL_OFFSET: i32 = 9;
const DESTINATION_OFFSET: i32 = 16;

/// Installs the rules. Closing the returned socket soon after makes the kernel wait for an RCU
/// grace period, so the caller keeps it.
pub(super) fn capture(own: Ipv4Addr, port: u16) -> io::Result<OwnedFd> {
    let mut batch = Request::default();
    let subsystem = [0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8];
    batch.message(libc::NFNL_MSG_BATCH_BEGIN as u16, 0, &subsystem, |_| {});
    create(&mut batch, libc::NFT_MSG_NEWTABLE, |_| {});
    create(&mut batch, libc::NFT_MSG_NEWCHAIN, |chain| {
        const NAME: u16 = 3;
        const HOOK: u16 = 4;
        const POLICY: u16 = 5;
        const TYPE: u16 = 7;
        chain.text(NAME, CHAIN);
        chain.nested(HOOK, |hook| numbers(hook, &[libc::NF_INET_LOCAL_OUT, -100]));
        chain.big_endian(POLICY, libc::NF_DROP);
        chain.text(TYPE, "nat");
    });
    rule(&mut batch, DESTINATION_OFFSET, &[127], accept);
    rule(&mut batch, DESTINATION_OFFSET, &own.octets(), accept);
    rule(
        &mut batch,
        PROTOCOL_OFFSET,
        &[libc::IPPROTO_TCP as u8],
        |list| redirect(list, port),
    );
    batch.message(libc::NFNL_MSG_BATCH_END as u16, 0, &subsystem, |_| {});
    batch.send(Some(rustix::net::netlink::NETFILTER))
}

/// Tables, chains and rules all name their table in their first attribute.
fn create(batch: &mut Request, what: i32, fill: impl FnOnce(&mut Request)) {
    let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | what) as u16;
    batch.message(
        kind,
        CREATE,
        &[libc::NFPROTO_IPV4 as u8, 0, 0, 0],
        |object| {
            object.text(1, TABLE);
            fill(object);
        },
    );
}

/// A rule that does `action` when the IP header has `value` at `offset`.
fn rule(batch: &mut Request, offset: i32, value: &[u8], action: impl FnOnce(&mut Request)) {
    const RULE_CHAIN: u16 = 2;
    const EXPRESSIONS: u16 = 4;
    create(batch, libc::NFT_MSG_NEWRULE, |rule| {
        rule.text(RULE_CHAIN, CHAIN);
        rule.nested(EXPRESSIONS, |list| {
            let (header, length) = (libc::NFT_PAYLOAD_NETWORK_HEADER, value.len() as i32);
            expression(
                list,
                "payload",
                &[libc::NFT_REG_1, header, offset, length],
                |_| {},
            );
            expression(list, "cmp", &[libc::NFT_REG_1, libc::NFT_CMP_EQ], |data| {
                data.nested(3, |operand| operand.bytes(1, value));
            });
            action(list);
        });
    });
}

fn accept(list: &mut Request) {
    expression(list, "immediate", &[libc::NFT_REG_VERDICT], |data| {
        data.nested(2, |value| {
            value.nested(2, |verdict| numbers(verdict, &[libc::NF_ACCEPT]))
        });
    });
}

fn redirect(list: &mut Request, port: u16) {
    expression(list, "immediate", &[libc::NFT_REG_1], |data| {
        data.nested(2, |value| value.bytes(1, &port.to_be_bytes()));
    });
    expression(list, "redir", &[libc::NFT_REG_1], |_| {});
}

/// An expression whose first attributes are `leading`, and whose others come from `rest`.
fn expression(list: &mut Request, name: &str, leading: &[i32], rest: impl FnOnce(&mut Request)) {
    list.nested(1, |element| {
        element.text(1, name);
        element.nested(2, |data| {
            numbers(data, leading);
            rest(data);
        });
    });
}

/// Attributes 1, 2, and so on.
fn numbers(request: &mut Request, values: &[i32]) {
    for (kind, &value) in (1..).zip(values) {
        request.big_endian(kind, value);
    }
}
