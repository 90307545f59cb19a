//! Entering the namespaces, and saying how to get them where the host refuses.

use std::os::fd::{AsFd, OwnedFd};
use std::{fs, io};

use rustix::mount::MountPropagationFlags;
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use crate::sys::Alone;
use crate::{Error, Layer};

/// Settings that turn user namespaces off: the file, the value that does it, and the remedy.
const SWITCHES: &[(&str, &str, &str)] = &[
    (
        "/proc/sys/user/max_user_namespaces",
        "0",
        "User namespaces are turned off: run `sudo sysctl user.max_user_namespaces=15000`",
    ),
    (
        "/proc/sys/kernel/unprivileged_userns_clone",
        "0",
        "User namespaces are for root only: run `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces, as on Ubuntu 24.04: load the profile that \
         `egressd doctor --apparmor` prints, or run \
         `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
];

const OTHERWISE: &str = "The kernel must allow unprivileged user namespaces (see the sysctl \
    user.max_user_namespaces); in a container, its seccomp and AppArmor profiles must allow \
    unshare, setns and mount";

/// The user keeps their own ids inside. The next child is PID 1.
pub(super) fn enter_user_and_pid(alone: &Alone) -> Result<(), Error> {
    let (uid, gid) = (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    );
    let enter = || {
        alone.unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWPID)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
    };
    enter().map_err(refused)
}

/// Returns the new namespace.
pub(super) fn enter_network(alone: &Alone) -> Result<OwnedFd, Error> {
    let entered = alone.unshare(UnshareFlags::NEWNET);
    let namespace = entered.and_then(|()| fs::File::open("/proc/self/ns/net"));
    namespace.map(OwnedFd::from).map_err(refused)
}

pub(super) fn join_network(namespace: &OwnedFd) -> Result<(), Error> {
    rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .map_err(|cause| refused(cause.into()))
}

pub(super) fn enter_mount_and_ipc(alone: &Alone) -> Result<(), Error> {
    let enter = || {
        alone.unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC)?;
        // A drive that the host mounts later would otherwise appear inside, writable.
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        Ok(rustix::mount::mount_change("/", private)?)
    };
    enter().map_err(refused)
}

pub(super) fn refused(cause: io::Error) -> Error {
    let is_set = |file, value| fs::read_to_string(file).is_ok_and(|text| text.trim() == value);
    let switch = SWITCHES
        .iter()
        .find(|(file, value, _)| is_set(file, *value));
    let remedy = switch.map_or(OTHERWISE, |(_, _, remedy)| remedy);
    Error::layer(Layer::Namespaces, format_args!("{cause}. {remedy}"))
}
