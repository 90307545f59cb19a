//! What a self-test of the sandbox needs from the kernel: a machine of its own to rehearse on, and
//! the calls that a sandbox should refuse.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{MountAttrFlags, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Signal, WaitOptions};
use rustix::thread::{CapabilitySet, UnshareFlags};
use serde::{Deserialize, Serialize};

use crate::inside::netlink::{CREATE, Request};
use crate::inside::network::{LOOPBACK_INDEX, raise_loopback};
use crate::sys::{self, Alone, trials};

/// Folders that every program can do without. A sandbox replaces none of them with its own.
const SPARE_FOLDERS: [&str; 4] = ["/mnt", "/srv", "/media", "/home"];
const SHARED_FOLDERS: [&str; 4] = ["/tmp", "/var/tmp", "/run", "/dev/shm"];
const KEY_NAME: &CStr = c"egressd-doctor";

/// Moves this process, which must have one thread, to a machine of its own, and returns an empty
/// folder there. The real files are read-only, no real process is in sight, and every address leads
/// to this process's own sockets. All of it ends with the process.
pub fn seal() -> io::Result<PathBuf> {
    let alone = Alone::claim()?;
    let others = UnshareFlags::NEWPID | UnshareFlags::NEWNS | UnshareFlags::NEWIPC;
    enter_user_namespace(&alone, others | UnshareFlags::NEWNET)?;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if let Some(first) = alone.fork()? {
        let ended = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(first), WaitOptions::empty())
        })?;
        let status = ended.and_then(|(_, status)| status.exit_status());
        sys::exit(status.map_or(125, |status| status as u8))
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    raise_loopback()?;
    answer_for_every_address(libc::AF_INET)?;
    // A kernel without IPv6 has no route out for it either.
    let _ = answer_for_every_address(libc::AF_INET6);
    furnish()
}

fn enter_user_namespace(alone: &Alone, others: UnshareFlags) -> io::Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    let gid = rustix::process::getegid().as_raw();
    alone.unshare(UnshareFlags::NEWUSER | others)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

/// `ip route add local default dev lo`.
fn answer_for_every_address(family: i32) -> io::Result<()> {
    let placement = [
        libc::RT_TABLE_LOCAL,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_HOST,
        libc::RTN_LOCAL,
    ];
    let route = [[family as u8, 0, 0, 0], placement, [0; 4]];
    let mut request = Request::default();
    request.message(libc::RTM_NEWROUTE, CREATE, route.as_flattened(), |route| {
        route.bytes(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes());
    });
    request.send(None).map(drop)
}

fn furnish() -> io::Result<PathBuf> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private)?;
    sys::restrict_mounts(File::open("/")?, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    // Where this fails, a run with limits says that they cannot hold.
    let _ = File::open("/sys/fs/cgroup").and_then(sys::make_writable);
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    rustix::mount::mount("proc", "/proc", "proc", plain | MountFlags::NOEXEC, None)?;

    let is_folder = |path: &&str| fs::symlink_metadata(path).is_ok_and(|found| found.is_dir());
    let spare = SPARE_FOLDERS.into_iter().find(is_folder);
    let spare = spare.ok_or_else(|| io::Error::other("there is no /mnt to work in"))?;
    for folder in SHARED_FOLDERS.into_iter().filter(is_folder).chain([spare]) {
        rustix::mount::mount("tmpfs", folder, "tmpfs", plain, None)?;
    }
    name_own_server();
    Ok(spare.into())
}

/// The machine's own file may name no server, as on a laptop that is offline.
fn name_own_server() {
    let (file, own) = ("/etc/resolv.conf", "/run/rehearsal-resolv.conf");
    // Under systemd this is a link into /run, which is empty now.
    if let Ok(target) = fs::read_link(file) {
        let target = Path::new("/etc").join(target);
        let _ = target.parent().map(fs::create_dir_all);
        let _ = File::create_new(target);
    }
    // Where this fails, the checks that need a name are unproven.
    if fs::write(own, "nameserver 127.0.0.1\n").is_ok() {
        let _ = rustix::mount::mount_bind(own, file);
    }
}

/// A way to more privilege, or to a part of the kernel that a command has no need of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Foothold {
    /// Executing a setuid program would raise this process's privilege.
    Setuid,
    /// CAP_SYS_ADMIN is within the bounding set.
    Capabilities,
    IoUring,
    Userfaultfd,
    /// A mount, in namespaces of its own.
    Mount,
    /// A packet socket, in namespaces of its own.
    PacketSocket,
}

impl Foothold {
    /// Succeeds if this process, which must have one thread and be about to exit, has it.
    pub fn take(self) -> io::Result<()> {
        let unless = |is_barred, why| match is_barred {
            true => Err(io::Error::other(why)),
            false => Ok(()),
        };
        let unshare = |other| Alone::claim()?.unshare(UnshareFlags::NEWUSER | other);
        match self {
            Self::Setuid => unless(rustix::thread::no_new_privs()?, "no_new_privs is set"),
            Self::Capabilities => {
                let is_in = rustix::thread::capability_is_in_bounding_set(CapabilitySet::SYS_ADMIN);
                // no_new_privs keeps exec from granting what the bounding set still has.
                let is_barred = !is_in? || rustix::thread::no_new_privs()?;
                unless(is_barred, "no program can grant it")
            }
            Self::IoUring => trials::make_io_uring(),
            Self::Userfaultfd => trials::make_userfaultfd(),
            Self::Mount => {
                unshare(UnshareFlags::NEWNS)?;
                let flags = MountFlags::empty();
                Ok(rustix::mount::mount(
                    "tmpfs", "/proc", "tmpfs", flags, None,
                )?)
            }
            Self::PacketSocket => {
                unshare(UnshareFlags::NEWNET)?;
                Ok(rustix::net::socket(AddressFamily::PACKET, SocketType::RAW, None).map(drop)?)
            }
        }
    }
}

/// Enters namespaces in which this process, which must have one thread, may mount. There it tries
/// each way to lift the mounts over `path`, and gives the path at which the file would then be.
pub fn uncover(path: &Path, scratch: &Path) -> io::Result<PathBuf> {
    enter_user_namespace(&Alone::claim()?, UnshareFlags::NEWNS)?;
    for place in path.ancestors().take(2) {
        let _ = rustix::mount::unmount(place, UnmountFlags::DETACH);
    }
    for place in path.ancestors() {
        let _ = File::open(place).and_then(sys::make_writable);
    }
    // A copy of the folder without the mounts in it.
    let (folder, name) = (path.parent().zip(path.file_name())).ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir(scratch)?;
    Ok(match rustix::mount::mount_bind(folder, scratch) {
        Ok(()) => scratch.join(name),
        Err(_) => path.into(),
    })
}

/// Gives the calling thread, and what it starts, a new session keyring with this in it.
pub fn plant_key(content: &[u8]) -> io::Result<()> {
    trials::plant_key(KEY_NAME, content)
}

/// Reads what [`plant_key`] left.
pub fn read_planted_key() -> io::Result<Vec<u8>> {
    trials::read_key(KEY_NAME)
}
