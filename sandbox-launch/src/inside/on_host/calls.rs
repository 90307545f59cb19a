//! The system calls that reach the host where there are no namespaces, and what becomes of each.
//!
//! The command never holds a socket that can name a destination in a message, so sending needs no
//! check: TCP and Unix streams ignore the address, and each datagram socket is a stand-in.

use libc::{
    AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, EACCES, EAFNOSUPPORT, ENOPROTOOPT, ENOSYS, EOPNOTSUPP,
    EPERM, EPROTONOSUPPORT, MSG_FASTOPEN, O_ACCMODE, O_TRUNC, c_long,
};

use crate::inside::filter::Action::{Allow, Broker, Fail, Pretend};
use crate::inside::filter::{Rule, SOCKET_TYPE_MASK, Test};
use crate::listener::METADATA_CALLS;

const TRUNCATE_ABI: u32 = 3;
const SIGNAL_ABI: u32 = 6;
/// Linux 6.13 and 6.17; the same numbers everywhere.
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;
const F_SETOWN_EX: i32 = 15;
/// FIOSETOWN and SIOCSPGRP.
const OWNER_IOCTLS: [i32; 2] = [0x8901, 0x8902];
/// These change a file that is open only for reading, and Landlock governs only a device's ioctls.
const ATTRIBUTE_IOCTLS: [u32; 7] = [
    0x4008_6602, // FS_IOC_SETFLAGS
    0x401c_5820, // FS_IOC_FSSETXATTR
    0x4008_7602, // FS_IOC_SETVERSION
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x4004_7211, // FAT_IOCTL_SET_ATTRIBUTES
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800c_6613, // FS_IOC_SET_ENCRYPTION_POLICY
];
const IOPRIO_WHO_PROCESS: i32 = 1;

pub(super) fn rules(keeper: u32, landlock_abi: u32, has_broker: bool) -> Vec<Rule> {
    let mut rules = Vec::new();
    if has_broker {
        network(&mut rules);
    }
    files(&mut rules, landlock_abi);
    processes(&mut rules, keeper);
    if landlock_abi < SIGNAL_ABI {
        signals(&mut rules);
    }
    // The host's own programs keep data in these, under keys that can be guessed.
    rules.extend(
        [
            libc::SYS_shmget,
            libc::SYS_shmat,
            libc::SYS_shmctl,
            libc::SYS_semget,
            libc::SYS_semop,
            libc::SYS_semtimedop,
            libc::SYS_semctl,
            libc::SYS_msgget,
            libc::SYS_msgsnd,
            libc::SYS_msgrcv,
            libc::SYS_msgctl,
            libc::SYS_mq_open,
            libc::SYS_mq_unlink,
        ]
        .map(|call| Rule::new(call, [], Fail(ENOSYS))),
    );
    rules.retain(|rule| has_broker || rule.action != Broker);
    rules
}

fn network(rules: &mut Vec<Rule>) {
    let (socket, pair) = (libc::SYS_socket, libc::SYS_socketpair);
    let kind = |kind| Test::masked(1, SOCKET_TYPE_MASK, kind);
    // Other netlink protocols carry messages between the host's processes.
    let other_netlink = [
        Test::is(0, AF_NETLINK),
        Test::is_not(2, libc::NETLINK_ROUTE),
    ];
    rules.push(Rule::new(socket, other_netlink, Fail(EPROTONOSUPPORT)));
    for family in [AF_UNIX, AF_INET, AF_INET6] {
        rules.push(Rule::new(socket, [Test::is(0, family)], Broker));
    }
    rules.extend([
        Rule::new(pair, [Test::is_not(0, AF_UNIX)], Fail(EAFNOSUPPORT)),
        Rule::new(pair, [kind(libc::SOCK_STREAM)], Allow),
        Rule::new(pair, [kind(libc::SOCK_SEQPACKET)], Allow),
        Rule::new(pair, [], Broker),
    ]);
    // Fast Open connects without `connect`.
    for (call, flags) in [
        (libc::SYS_sendto, 3),
        (libc::SYS_sendmsg, 2),
        (libc::SYS_sendmmsg, 3),
    ] {
        let fast_open = Test::masked(flags, MSG_FASTOPEN, MSG_FASTOPEN);
        rules.push(Rule::new(call, [fast_open], Fail(EOPNOTSUPP)));
    }
    for (level, option, action) in [
        (libc::SOL_TCP, libc::TCP_FASTOPEN_CONNECT, Fail(ENOPROTOOPT)),
        // It can turn a socket into one of another protocol.
        (libc::SOL_TCP, libc::TCP_ULP, Fail(ENOPROTOOPT)),
        // A source route names another first hop.
        (libc::SOL_IP, libc::IP_OPTIONS, Fail(EPERM)),
        (libc::SOL_IPV6, libc::IPV6_RTHDR, Fail(EPERM)),
        (libc::SOL_IPV6, libc::IPV6_2292PKTOPTIONS, Fail(EPERM)),
        // glibc's resolver insists on these, which a stand-in does not have.
        (libc::SOL_IP, libc::IP_RECVERR, Pretend),
        (libc::SOL_IPV6, libc::IPV6_RECVERR, Pretend),
    ] {
        let tests = [Test::is(1, level), Test::is(2, option)];
        rules.push(Rule::new(libc::SYS_setsockopt, tests, action));
    }
    rules.extend([
        Rule::new(libc::SYS_connect, [], Broker),
        Rule::new(libc::SYS_bind, [], Broker),
        Rule::new(libc::SYS_listen, [], Broker),
        // These four only keep up a stand-in's appearance, in the forms that resolvers use.
        Rule::new(libc::SYS_getsockname, [], Broker),
        Rule::new(libc::SYS_sendto, [Test::is_not(5, 0)], Broker),
        Rule::new(libc::SYS_recvfrom, [Test::is_not(4, 0)], Broker),
        Rule::new(libc::SYS_recvmsg, [Test::is(2, 0)], Broker),
    ]);
    rules.push(Rule::stay_dumpable());
}

/// What Landlock does not govern.
fn files(rules: &mut Vec<Rule>, landlock_abi: u32) {
    let ioctl = |request: i32, action| Rule::new(libc::SYS_ioctl, [Test::is(1, request)], action);
    let is_governed = |call| call == libc::SYS_truncate && landlock_abi >= TRUNCATE_ABI;
    let ungoverned = METADATA_CALLS.iter().filter(|&&call| !is_governed(call));
    rules.extend(ungoverned.map(|&call| Rule::new(call, [], Broker)));
    // As on a kernel before these, programs use the older calls.
    let newer = [SYS_SETXATTRAT, SYS_REMOVEXATTRAT, SYS_FILE_SETATTR];
    rules.extend(newer.map(|call| Rule::new(call, [], Fail(ENOSYS))));
    rules.extend(ATTRIBUTE_IOCTLS.map(|request| ioctl(request as i32, Fail(EPERM))));
    // Btrfs makes, copies and removes whole subvolumes. Its numbers for cloning serve everyone.
    let subvolumes = [
        Test::masked(1, 0xff00, 0x9400),
        Test::is_not(1, libc::FICLONE as i32),
        Test::is_not(1, libc::FICLONERANGE as i32),
    ];
    rules.push(Rule::new(libc::SYS_ioctl, subvolumes, Fail(EPERM)));
    // A new terminal's other end lies among the host's, which are closed.
    rules.push(ioctl(libc::TIOCGPTPEER as i32, Broker));
    if landlock_abi >= TRUNCATE_ABI {
        return;
    }
    // O_TRUNC empties a file even when it is not opened for writing.
    for (call, flags) in [
        (libc::SYS_openat, 2),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, 1),
    ] {
        for mode in [libc::O_RDONLY, O_ACCMODE] {
            let test = Test::masked(flags, O_ACCMODE | O_TRUNC, mode | O_TRUNC);
            rules.push(Rule::new(call, [test], Fail(EACCES)));
        }
    }
    rules.push(Rule::new(libc::SYS_openat2, [], Fail(ENOSYS)));
}

/// Limits and priorities can be set for any process of the same user.
fn processes(rules: &mut Vec<Rule>, keeper: u32) {
    rules.extend(
        [
            libc::SYS_prlimit64,
            libc::SYS_sched_setaffinity,
            libc::SYS_sched_setscheduler,
            libc::SYS_sched_setparam,
            libc::SYS_sched_setattr,
        ]
        .map(|call| Rule::new(call, [Test::is_not(0, 0)], Broker)),
    );
    for (call, one_process) in [
        (libc::SYS_setpriority, libc::PRIO_PROCESS as i32),
        (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS),
    ] {
        rules.push(Rule::new(call, [Test::is_not(0, one_process)], Fail(EPERM)));
        rules.push(Rule::new(call, [Test::is_not(1, 0)], Broker));
    }
    // So every process group that the command is in holds the sandbox's processes alone.
    let keepers_group = [Test::is(1, keeper as i32)];
    rules.push(Rule::new(libc::SYS_setpgid, keepers_group, Fail(EPERM)));
}

fn signals(rules: &mut Vec<Rule>) {
    rules.extend(
        [
            libc::SYS_kill,
            libc::SYS_tkill,
            libc::SYS_tgkill,
            libc::SYS_rt_sigqueueinfo,
            libc::SYS_rt_tgsigqueueinfo,
        ]
        .map(|call| Rule::new(call, [Test::is_not(0, 0)], Broker)),
    );
    // A descriptor's owner gets SIGIO. But for the first, the target could change after a check.
    rules.extend([
        Rule::new(libc::SYS_fcntl, [Test::is(1, libc::F_SETOWN)], Broker),
        Rule::new(libc::SYS_fcntl, [Test::is(1, F_SETOWN_EX)], Fail(EPERM)),
        Rule::new(libc::SYS_pidfd_send_signal, [], Fail(ENOSYS)),
    ]);
    rules.extend(
        OWNER_IOCTLS.map(|request| Rule::new(libc::SYS_ioctl, [Test::is(1, request)], Fail(EPERM))),
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Calls;

    #[test]
    fn every_call_that_goes_to_the_broker_is_dispatched_to_it() {
        let brokered = rules(100, 1, true).into_iter();
        for rule in brokered.filter(|rule| rule.action == Broker) {
            let numbers = Calls::Brokered.numbers();
            assert!(numbers.contains(&rule.call), "{}", rule.call);
        }
        assert!(
            rules(100, 1, false)
                .iter()
                .all(|rule| rule.action != Broker)
        );
    }
}
