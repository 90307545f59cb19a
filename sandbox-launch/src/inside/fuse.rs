//! Makes the file system of a watched workspace. The kernel wants the device opened in the user
//! namespace that mounts it; from then on, anyone who holds the descriptor can serve it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::tree::{Tree, WRITABLE};
use crate::error::During;
use crate::wire::Channel;
use crate::{Error, Layer};

/// Whatever touches the tree waits for the supervisor, so the device goes out first. No copy of it
/// stays here: when the supervisor lets go, all that waits gets an error.
pub(super) fn create(gate: &Channel) -> Result<Tree, Error> {
    let device = rustix::fs::open("/dev/fuse", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
    let device = device.map_err(unusable)?;
    let options = [
        ("fd", &*device.as_raw_fd().to_string()),
        ("rootmode", "40000"),
        ("user_id", &rustix::process::geteuid().as_raw().to_string()),
        ("group_id", &rustix::process::getegid().as_raw().to_string()),
        ("subtype", "egressd"),
        // The server relies on the kernel asking about each folder on the way to a file.
        ("default_permissions", ""),
    ];
    let step = "mounting FUSE, which a container's AppArmor or SELinux profile may forbid";
    let tree = Tree::create("fuse", &options, WRITABLE).during(Layer::Watch, step)?;
    (gate.send(&(), &[device.as_fd()])).during(Layer::Watch, "handing over the device")?;
    Ok(tree)
}

fn unusable(cause: Errno) -> Error {
    let remedy = match cause {
        Errno::ACCESS => "Run `sudo chmod 666 /dev/fuse`, which is its usual mode",
        _ => "Run `sudo modprobe fuse`, or start the container with `--device /dev/fuse`",
    };
    let cause = io::Error::from(cause);
    let detail = format_args!("/dev/fuse: {cause}. {remedy}; or turn filesystem.watch off");
    Error::layer(Layer::Watch, detail)
}
