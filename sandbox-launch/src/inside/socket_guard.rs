//! Before Landlock ABI 9, hands the supervisor each call that can name one of the host's Unix
//! sockets. An address lies in memory, where a filter cannot see its family.

use std::os::unix::fs::MetadataExt;

use libc::{AF_UNIX, CLONE_FILES, CLONE_THREAD};

use super::filter::Action::Broker;
use super::filter::{Rule, SOCKET_TYPE_MASK, Test};
use crate::{Mount, Mounts, SocketRules};

pub(super) fn calls() -> Vec<Rule> {
    let shares_descriptors = Test::masked(0, CLONE_FILES | CLONE_THREAD, CLONE_FILES);
    let mut rules = vec![
        Rule::new(libc::SYS_connect, [], Broker),
        Rule::new(libc::SYS_sendto, [Test::is_not(5, 0)], Broker),
        Rule::new(libc::SYS_sendmsg, [], Broker),
        Rule::new(libc::SYS_sendmmsg, [], Broker),
        Rule::new(libc::SYS_clone, [shares_descriptors], Broker),
    ];
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        // The kernel makes a datagram socket of a raw one.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            let tests = [
                Test::is(0, AF_UNIX),
                Test::masked(1, SOCKET_TYPE_MASK, kind),
            ];
            rules.push(Rule::new(call, tests, Broker));
        }
    }
    rules
}

/// To be called once the mounts are in place.
pub(super) fn rules(mounts: &Mounts) -> SocketRules {
    let private = mounts.iter().filter(|(_, mount)| **mount == Mount::Private);
    let devices = private.filter_map(|(path, _)| Some(path.metadata().ok()?.dev()));
    let mut places = Mounts::default();
    if let Some(layer) = mounts.home_layer() {
        places.set(layer.home(), Mount::Write);
    }
    for (path, mount) in mounts.iter() {
        let plain = match mount {
            Mount::Socket => Mount::Socket,
            Mount::Write | Mount::Cache { .. } => Mount::Write,
            _ => Mount::ReadOnly,
        };
        places.set(path, plain);
    }
    SocketRules {
        places,
        private_devices: devices.collect(),
        initial_devices: None,
    }
}
