//! The system calls that can wait for the supervisor, in groups.

use std::sync::LazyLock;

use libc::c_long;
use serde::{Deserialize, Serialize};

/// A group of system calls that a [`Plan`](crate::Plan) can hand to the supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Calls {
    Exec,
    /// Whatever can change a file by its path, or change its mode; see
    /// [`Mediation`](crate::Mediation).
    Files,
    /// Setting a signal's handler, and starting to trace a process.
    Signals,
    /// Those of [`Brokering`](crate::Brokering) and [`SocketRules`](crate::SocketRules). The
    /// launcher hands them over by itself, where it must, so this is not for a plan.
    Brokered,
}

impl Calls {
    pub fn numbers(self) -> &'static [c_long] {
        match self {
            Self::Brokered => {
                static ALL: LazyLock<Vec<c_long>> =
                    LazyLock::new(|| [SOCKET_CALLS, PROCESS_CALLS, METADATA_CALLS].concat());
                &ALL
            }
            Self::Signals => &[libc::SYS_rt_sigaction, libc::SYS_ptrace],
            Self::Exec => &[libc::SYS_execve, libc::SYS_execveat],
            Self::Files => {
                static ALL: LazyLock<Vec<c_long>> = LazyLock::new(|| {
                    let with_flags = OPEN_CALLS.iter().chain(STAT_CALLS).map(|&(call, _)| call);
                    let others = [CHANGE_CALLS, LOOKUP_CALLS, METADATA_CALLS].concat();
                    with_flags.chain(others).collect()
                });
                &ALL
            }
        }
    }
}

/// Each with the position of its flags.
pub(crate) const OPEN_CALLS: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];
pub(crate) const STAT_CALLS: &[(c_long, u32)] = &[(libc::SYS_newfstatat, 3), (libc::SYS_statx, 2)];
pub(crate) const LOOKUP_CALLS: &[c_long] = &[
    libc::SYS_faccessat,
    libc::SYS_faccessat2,
    libc::SYS_readlinkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_stat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lstat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_access,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_readlink,
];
pub(crate) const CHANGE_CALLS: &[c_long] = &[
    // Its flags are in memory, where a filter cannot see them.
    libc::SYS_openat2,
    // The supervisor must honour a program's own rules in what it does for it.
    libc::SYS_landlock_restrict_self,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_symlinkat,
    libc::SYS_linkat,
    libc::SYS_unlinkat,
    SYS_RENAMEAT,
    libc::SYS_renameat2,
    libc::SYS_truncate,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_creat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mknod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_symlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

const SOCKET_CALLS: &[c_long] = &[
    libc::SYS_socket,
    libc::SYS_socketpair,
    libc::SYS_connect,
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_getsockname,
    libc::SYS_sendto,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
];
const PROCESS_CALLS: &[c_long] = &[
    libc::SYS_clone,
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_fcntl,
    libc::SYS_ioctl,
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
    libc::SYS_setpriority,
    libc::SYS_ioprio_set,
];
/// These change a file without opening it for writing.
pub const METADATA_CALLS: &[c_long] = &[
    SYS_FCHMODAT2,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_truncate,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];
/// Linux 6.6; the same number everywhere.
pub const SYS_FCHMODAT2: c_long = 452;

/// The libc crate does not name it on every architecture that has it.
pub const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};
