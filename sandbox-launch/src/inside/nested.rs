//! Lets the command build sandboxes of its own, as bubblewrap does.
//!
//! It has no capability here, so it can mount only in a user namespace of its own. The kernel locks
//! every mount that it copies there: a mask cannot be taken off or looked under, and a read-only
//! mount stays so. Landlock's rules for files must go, since they forbid all mounting, and the
//! supervisor guards the host's sockets in their place.

use std::os::unix::ffi::OsStrExt;

use libc::{CLONE_NEWCGROUP, EPERM, c_long};
use rustix::thread::CapabilitySet;

use super::filter::{Action, Rule, Test};
use super::seccomp::SYS_OPEN_TREE_ATTR;
use super::tree::{Place, READ_ONLY};
use crate::error::During;
use crate::{Error, Gap, Layer, Plan, cgroup, sys};

const MOUNTING: [c_long; 11] = [
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_move_mount,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_mount_setattr,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
];

pub(super) struct Nesting {
    /// A cgroup namespace of its own would let the command mount its cgroup, writable.
    refuses_cgroup_namespaces: bool,
}

impl Nesting {
    /// None if the plan does not ask for it, or if it would open a boundary, which `gaps` then says.
    pub(super) fn plan(
        plan: &Plan,
        can_guard_sockets: impl FnOnce() -> bool,
        gaps: &mut Vec<Gap>,
    ) -> Option<Self> {
        let obstacle = if !plan.nested {
            return None;
        } else if plan.mounts.readable().is_some() {
            "`filesystem.read` needs Landlock, which forbids mounting"
        } else if !can_guard_sockets() {
            "the host's sockets would be open; guarding them needs a seccomp listener and \
             pidfd_getfd, which another sandbox or a container's profile may withhold"
        } else {
            return Some(Self {
                refuses_cgroup_namespaces: cgroup::could_be_changed_from_within(),
            });
        };
        gaps.push(Gap::no_nesting(obstacle));
        None
    }

    /// They come before the refusals of every sandbox.
    pub(super) fn calls(&self) -> Vec<Rule> {
        let mut rules = Vec::from(MOUNTING.map(|call| Rule::new(call, [], Action::Allow)));
        if self.refuses_cgroup_namespaces {
            rules.extend([libc::SYS_unshare, libc::SYS_clone].map(|call| {
                let asks = Test::masked(0, CLONE_NEWCGROUP, CLONE_NEWCGROUP);
                Rule::new(call, [asks], Action::Fail(EPERM))
            }));
        }
        rules
    }
}

/// A user namespace is set up through /proc/self, and root's /proc is read-only, since root could
/// change the host's kernel through it. So the processes' own folders alone become writable.
pub(super) fn open_process_folders() -> Result<(), Error> {
    let open = || {
        sys::make_writable(Place::open("/proc".as_ref())?)?;
        for entry in std::fs::read_dir("/proc")? {
            let entry = entry?;
            let is_process = entry.file_name().as_bytes().iter().all(u8::is_ascii_digit);
            if !is_process && !entry.file_type()?.is_symlink() {
                let place = Place::open(&entry.path())?;
                place.copy(READ_ONLY)?.attach(&place)?;
            }
        }
        std::io::Result::Ok(())
    };
    open().during(Layer::Mounts, "opening /proc to nested sandboxes")
}

/// The kernel maps root into a user namespace only for a holder of CAP_SETFCAP. It lets root mark
/// its own files with capabilities, which is no more than the setuid bit that it can set anyway.
pub(super) fn kept_capabilities() -> CapabilitySet {
    match rustix::process::geteuid().is_root() {
        true => CapabilitySet::SETFCAP,
        false => CapabilitySet::empty(),
    }
}

/// For the backends that never nest.
pub(super) fn needs_namespaces(plan: &Plan) -> Option<Gap> {
    (plan.nested).then(|| Gap::no_nesting("it needs the namespaces backend"))
}

/// The device number of each file system that this process can see.
pub(super) fn mounted_devices() -> Result<Vec<u64>, Error> {
    let table = std::fs::read("/proc/self/mountinfo").during(Layer::Mounts, "mountinfo")?;
    let device = |line: &str| {
        let (major, minor) = line.split(' ').nth(2)?.split_once(':')?;
        Some(rustix::fs::makedev(
            major.parse().ok()?,
            minor.parse().ok()?,
        ))
    };
    let table = String::from_utf8_lossy(&table);
    Ok(table.lines().filter_map(device).collect())
}
