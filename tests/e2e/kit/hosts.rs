//! Starts egressd as on a host that lacks something. The kernel really refuses it; egressd is not
//! told.

use std::fs::File;
use std::path::Path;

use libc::{CLONE_NEWNS, ENOSYS, EPERM, c_long};

use super::{Cmd, World, machine};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    /// The sysctl user.max_user_namespaces is 0. egressd is uid 0, with no capabilities.
    NoUserNamespaces,
    /// As under Docker's default profile: no unshare, mount or pidfd_getfd.
    Docker,
    /// As on 24.04: a user namespace can be entered, and then nothing can be done in it.
    Ubuntu,
    /// Part of /proc is covered, so no fresh one can be mounted. This lasts for the whole world.
    MaskedProc,
    NoNftables,
    /// The same, and no pidfd_getfd.
    NoNftablesInContainer,
    NoLandlock,
    /// Neither namespaces nor Landlock.
    Bare,
    /// Neither namespaces nor a seccomp listener.
    NoListener,
    /// Namespaces, but no seccomp listener, as under another supervisor.
    Supervised,
}

impl World {
    /// `egressd ARGUMENTS`, on such a host.
    pub(crate) fn on<'a>(&self, host: Host, arguments: impl IntoIterator<Item = &'a str>) -> Cmd {
        let refuse = |call: c_long, errno| format!("{call}:{errno}");
        let refuse_if = |call: c_long, errno, argument, mask: i32, value: i32| {
            format!("{call}:{errno}:{argument}:{}:{value}", mask as u32)
        };
        let docker = [libc::SYS_unshare, libc::SYS_mount, libc::SYS_pidfd_getfd];
        let docker = docker.map(|call| refuse(call, EPERM)).join(",");
        let no_landlock = refuse(libc::SYS_landlock_create_ruleset, ENOSYS);
        let netfilter = libc::NETLINK_NETFILTER;
        let no_nftables = refuse_if(libc::SYS_socket, libc::EPROTONOSUPPORT, 2, !0, netfilter);
        let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32;
        let no_listener = refuse_if(libc::SYS_seccomp, libc::EBUSY, 1, listener, listener);
        let rules = match host {
            Host::NoUserNamespaces => {
                let script = "echo 0 > /proc/sys/user/max_user_namespaces && \
                    exec setpriv --bounding-set=-all --inh-caps=-all egressd \"$@\"";
                let wrapper = self.cmd("unshare").args(["-Ur", "sh", "-c", script, "sh"]);
                return wrapper.args(arguments);
            }
            Host::MaskedProc => {
                machine::bind(&File::open("/dev/null").unwrap(), Path::new("/proc/uptime"));
                return self.egressd(arguments);
            }
            Host::Docker => docker,
            Host::Ubuntu => refuse_if(libc::SYS_unshare, EPERM, 0, CLONE_NEWNS, CLONE_NEWNS),
            Host::NoNftables => no_nftables,
            Host::NoNftablesInContainer => {
                format!("{no_nftables},{}", refuse(libc::SYS_pidfd_getfd, EPERM))
            }
            Host::Supervised => no_listener,
            Host::NoLandlock => no_landlock,
            Host::Bare => format!("{docker},{no_landlock}"),
            Host::NoListener => format!("{docker},{no_listener}"),
        };
        let script = Path::new(machine::BIN).join("refuse_calls.py");
        if !script.exists() {
            std::fs::write(&script, include_str!("refuse_calls.py")).unwrap();
        }
        let wrapper = self.cmd("python3").arg("-IS").arg(script).arg(rules);
        wrapper.arg("egressd").args(arguments)
    }

    /// `egressd run FLAGS -- sh -c SCRIPT`, on such a host.
    pub(crate) fn sandboxed_on<'a>(
        &self,
        host: Host,
        flags: impl IntoIterator<Item = &'a str>,
        script: &str,
    ) -> Cmd {
        self.on(host, ["run"])
            .args(flags)
            .args(["--", "sh", "-c", script])
    }
}
