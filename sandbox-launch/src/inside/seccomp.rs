//! The system calls that are refused, each with its reason, and the filter made from them.
//!
//! The filter is assembled here because seccompiler gives one action to a whole filter and lets x32
//! numbers pass. Refusals are errors, not kills, so that programs can fall back.

use std::os::fd::OwnedFd;

use libc::{
    BPF_JEQ, BPF_JGE, BPF_JSET, EAFNOSUPPORT, EBUSY, ENOSYS, EPERM,
    SECCOMP_FILTER_FLAG_NEW_LISTENER, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS,
    SECCOMP_RET_USER_NOTIF, c_long, sock_filter,
};

use rustix::process::WaitOptions;

use super::filter::{
    ARCH, Action, NUMBER, Rule, Test, fail, give, if_one_of, jump, load, load_argument,
};
use crate::error::During;
use crate::sys::Alone;
use crate::{Calls, Error, Layer, sys};

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xC000_00B7;
/// The first number that Linux 7.2 does not have. A newer call may do what a guarded one does, as
/// fchmodat2 and setxattrat did, so it fails until it has been thought through. x32's lie higher.
const FIRST_UNKNOWN: u32 = 472;
/// Linux 6.15; the same number everywhere.
pub(super) const SYS_OPEN_TREE_ATTR: c_long = 467;

const REFUSED: &[(&[c_long], i32)] = &[
    // Ring operations are not seen by seccomp.
    (
        &[
            libc::SYS_io_uring_setup,
            libc::SYS_io_uring_enter,
            libc::SYS_io_uring_register,
        ],
        ENOSYS,
    ),
    // It can start a child in another cgroup, past the limits, and neither a read-only mount nor
    // Landlock has a say. Its flags are in memory. On this error, C libraries use clone.
    (&[libc::SYS_clone3], ENOSYS),
    // Keyrings have no namespace, and hold the user's tickets and keys.
    (
        &[libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key],
        ENOSYS,
    ),
    // A nested user namespace has capabilities again, and must not rearrange the mounts.
    (
        &[
            libc::SYS_mount,
            libc::SYS_umount2,
            libc::SYS_pivot_root,
            libc::SYS_move_mount,
        ],
        EPERM,
    ),
    (
        &[
            libc::SYS_open_tree,
            SYS_OPEN_TREE_ATTR,
            libc::SYS_mount_setattr,
        ],
        EPERM,
    ),
    (
        &[
            libc::SYS_fsopen,
            libc::SYS_fsconfig,
            libc::SYS_fsmount,
            libc::SYS_fspick,
        ],
        EPERM,
    ),
    // A file handle opens a file without its path.
    (&[libc::SYS_open_by_handle_at], EPERM),
    // The kernel's log and these interfaces show the host, or are common ways into the kernel.
    (
        &[
            libc::SYS_syslog,
            libc::SYS_bpf,
            libc::SYS_perf_event_open,
            libc::SYS_userfaultfd,
        ],
        EPERM,
    ),
    // Administration of the machine. No capability allows it; this is the second wall.
    (
        &[
            libc::SYS_init_module,
            libc::SYS_finit_module,
            libc::SYS_delete_module,
        ],
        EPERM,
    ),
    (
        &[
            libc::SYS_kexec_load,
            libc::SYS_reboot,
            libc::SYS_swapon,
            libc::SYS_swapoff,
        ],
        EPERM,
    ),
    (
        &[
            libc::SYS_acct,
            libc::SYS_quotactl,
            libc::SYS_settimeofday,
            libc::SYS_clock_settime,
        ],
        EPERM,
    ),
];

/// Other families, vsock above all, are not confined by a network namespace.
const SOCKET_FAMILIES: [i32; 4] = [
    libc::AF_UNIX,
    libc::AF_INET,
    libc::AF_INET6,
    libc::AF_NETLINK,
];
/// These type into a terminal.
const REFUSED_IOCTLS: [u32; 2] = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];

/// Returns the listener, if any calls are supervised.
pub(super) fn install(rules: &[Rule], supervised: &[Calls]) -> Result<Option<OwnedFd>, Error> {
    let program = program(rules, supervised);
    if !needs_listener(rules, supervised) {
        let remedy = "the kernel must be built with CONFIG_SECCOMP_FILTER";
        sys::install_seccomp(&program).during(Layer::Seccomp, remedy)?;
        return Ok(None);
    }
    let step = "making a listener, of which a process can have only one";
    let listener = sys::notify::install(&program).during(Layer::Seccomp, step)?;
    Ok(Some(listener))
}

pub(super) fn is_unfiltered() -> bool {
    rustix::thread::secure_computing_mode() == Ok(rustix::thread::SecureComputingMode::Disabled)
}

/// Whether this process could have a listener, and if not, why.
pub(super) fn try_listener(alone: &Alone) -> Result<(), String> {
    let attempt = || -> std::io::Result<_> {
        let Some(child) = alone.fork()? else {
            let _ = rustix::thread::set_no_new_privs(true);
            let failure = sys::notify::install(&[give(SECCOMP_RET_ALLOW)]).err();
            sys::exit(failure.map_or(0, |error| error.raw_os_error().unwrap_or(EPERM) as u8))
        };
        let ended = rustix::process::waitpid(Some(child), WaitOptions::empty())?;
        match ended.and_then(|(_, status)| status.exit_status()) {
            Some(0) => Ok(()),
            errno => Err(std::io::Error::from_raw_os_error(errno.unwrap_or(EPERM))),
        }
    };
    attempt().map_err(|cause| {
        format!(
            "seccomp gives no listener ({cause}); a process can have only one, so run outside \
             any other sandbox that supervises system calls"
        )
    })
}

fn needs_listener(rules: &[Rule], supervised: &[Calls]) -> bool {
    !supervised.is_empty() || rules.iter().any(|rule| rule.action == Action::Broker)
}

fn program(rules: &[Rule], supervised: &[Calls]) -> Vec<sock_filter> {
    // Another architecture's calls have other numbers, so none of them can be judged.
    let mut program = vec![
        load(ARCH),
        jump(BPF_JEQ, AUDIT_ARCH, 1, 0),
        give(SECCOMP_RET_KILL_PROCESS),
    ];
    program.extend([
        load(NUMBER),
        jump(BPF_JGE, FIRST_UNKNOWN, 0, 1),
        fail(ENOSYS),
    ]);

    program.extend(rules.iter().flat_map(Rule::assemble));

    let allow = give(SECCOMP_RET_ALLOW);
    let families = SOCKET_FAMILIES.map(|family| family as u32);
    let (ioctls, sockets) = ([libc::SYS_ioctl], [libc::SYS_socket, libc::SYS_socketpair]);
    for (calls, argument, values, listed, otherwise) in [
        (&ioctls[..], 1, &REFUSED_IOCTLS[..], fail(EPERM), allow),
        (&sockets[..], 0, &families[..], allow, fail(EAFNOSUPPORT)),
    ] {
        let check = [
            vec![load_argument(argument)],
            if_one_of(values, &[listed]),
            vec![otherwise],
        ];
        program.extend(if_one_of(&numbers(calls), &check.concat()));
    }
    for (calls, errno) in REFUSED {
        program.extend(if_one_of(&numbers(calls), &[fail(*errno)]));
    }
    if supervised.contains(&Calls::Signals) {
        let attaching = [
            libc::PTRACE_TRACEME as i32,
            libc::PTRACE_ATTACH as i32,
            libc::PTRACE_SEIZE as i32,
        ];
        let attaching = attaching.map(|request| (libc::SYS_ptrace, Test::is(0, request)));
        for (call, test) in attaching
            .into_iter()
            .chain([(libc::SYS_rt_sigaction, Test::is_not(1, 0))])
        {
            program.extend(Rule::new(call, [test], Action::Broker).assemble());
        }
    }
    if supervised.contains(&Calls::Exec) {
        program.extend(if_one_of(
            &numbers(Calls::Exec.numbers()),
            &[give(SECCOMP_RET_USER_NOTIF)],
        ));
    }
    if needs_listener(rules, supervised) {
        // The kernel refuses a second listener only while the first is open, and the newer one
        // would get the calls.
        program.extend([
            jump(BPF_JEQ, libc::SYS_seccomp as u32, 0, 3),
            load_argument(1),
            jump(BPF_JSET, SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, 0, 1),
            fail(EBUSY),
        ]);
    }
    program.push(allow);
    program
}

fn numbers(calls: &[c_long]) -> Vec<u32> {
    calls.iter().map(|&call| call as u32).collect()
}

#[cfg(test)]
mod tests {
    use libc::{BPF_JMP, BPF_K, BPF_RET};

    use super::*;

    /// Runs the filter as the kernel would.
    fn verdict(arch: u32, call: c_long, arguments: [u32; 2]) -> u32 {
        verdict_with(&[], arch, call, arguments)
    }

    fn verdict_with(supervised: &[Calls], arch: u32, call: c_long, arguments: [u32; 2]) -> u32 {
        let data = [call as u32, arch, 0, 0, arguments[0], 0, arguments[1]];
        let (program, mut at, mut word) = (program(&[], supervised), 0, 0);
        loop {
            let step = program[at];
            at += 1;
            let taken = match u32::from(step.code) {
                code if code == BPF_RET | BPF_K => return step.k,
                code if code == BPF_JMP | BPF_JEQ => word == step.k,
                code if code == BPF_JMP | BPF_JGE => word >= step.k,
                code if code == BPF_JMP | BPF_JSET => word & step.k != 0,
                _ => {
                    word = data[step.k as usize / 4];
                    continue;
                }
            };
            at += usize::from(if taken { step.jt } else { step.jf });
        }
    }

    #[test]
    fn exactly_the_listed_calls_are_refused() {
        for call in 0..FIRST_UNKNOWN.into() {
            let listed = REFUSED.iter().find(|(calls, _)| calls.contains(&call));
            let expected = listed.map_or(SECCOMP_RET_ALLOW, |(_, errno)| fail(*errno).k);
            assert_eq!(
                verdict(AUDIT_ARCH, call, [libc::AF_INET as u32, 0]),
                expected,
                "{call}"
            );
        }
    }

    #[test]
    fn exactly_the_supervised_calls_wait_and_no_second_listener_can_be_made() {
        let groups = [Calls::Exec];
        let supervised = |call, arguments| verdict_with(&groups, AUDIT_ARCH, call, arguments);
        for call in 0..600 {
            let expected = match groups.iter().any(|calls| calls.numbers().contains(&call)) {
                true => SECCOMP_RET_USER_NOTIF,
                false => verdict(AUDIT_ARCH, call, [1, 0]),
            };
            assert_eq!(supervised(call, [1, 0]), expected, "{call}");
        }
        let listening = [1, SECCOMP_FILTER_FLAG_NEW_LISTENER as u32];
        assert_eq!(supervised(libc::SYS_seccomp, listening), fail(EBUSY).k);
    }

    #[test]
    fn arguments_decide_for_sockets_and_ioctls() {
        for call in [libc::SYS_socket, libc::SYS_socketpair] {
            for family in 0..64 {
                let allowed = verdict(AUDIT_ARCH, call, [family as u32, 0]) == SECCOMP_RET_ALLOW;
                assert_eq!(allowed, SOCKET_FAMILIES.contains(&family));
            }
        }
        for request in REFUSED_IOCTLS {
            assert_eq!(
                verdict(AUDIT_ARCH, libc::SYS_ioctl, [0, request]),
                fail(EPERM).k
            );
        }
    }

    #[test]
    fn other_numberings_do_not_slip_through() {
        assert_eq!(verdict(0x4000_0003, 1, [0, 0]), SECCOMP_RET_KILL_PROCESS);
        const X32_BIT: c_long = 0x4000_0000;
        for call in (FIRST_UNKNOWN.into()..600).chain([libc::SYS_mount | X32_BIT, -1]) {
            assert_eq!(verdict(AUDIT_ARCH, call, [0, 0]), fail(ENOSYS).k, "{call}");
        }
    }
}
