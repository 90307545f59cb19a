//! `filesystem.watch`: the workspace through FUSE.

mod asking;
mod programs;
mod recording;
mod rules;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{CWD, FileType, Mode};

use crate::kit::{self, Cmd, World};

const DENIED: &str = "Permission denied";
const READ_ONLY: &str = "Read-only file system";

/// Gives this test's namespace a /dev/fuse of its own. That takes real root.
fn give_device(world: &World, mode: u32) -> bool {
    let (node, number) = ("/srv/fuse", rustix::fs::makedev(10, 229));
    world.has_real_root()
        && rustix::fs::mknodat(CWD, node, FileType::CharacterDevice, Mode::empty(), number).is_ok()
        && fs::set_permissions(node, fs::Permissions::from_mode(mode)).is_ok()
        && rustix::mount::mount_bind(node, "/dev/fuse").is_ok()
}

/// Makes `body` a test's, for a world in which FUSE can be used.
pub(crate) fn with_fuse(body: impl FnOnce(&World)) -> impl FnOnce(&World) {
    |world| match give_device(world, 0o666) || world.sh(": <> /dev/fuse").run().code == 0 {
        true => body(world),
        false => kit::skip("/dev/fuse cannot be opened, and only root can make another"),
    }
}

/// Runs `script` in a sandbox whose `filesystem` section has these keys.
fn under(world: &World, keys: &str, script: &str) -> Cmd {
    let policy = world.policy(&format!("filesystem: {{{keys}}}"));
    world.sandboxed(["--policy", &policy], script)
}

fn watched(world: &World, script: &str) -> Cmd {
    under(world, "watch: true", script)
}

#[test]
fn without_the_device_nothing_starts() {
    kit::sealed(|world| {
        let is_closed = give_device(world, 0o600) || world.sh(": <> /dev/fuse").run().code != 0;
        if !is_closed {
            world.write("/srv/plain", "");
            rustix::mount::mount_bind("/srv/plain", "/dev/fuse").unwrap();
            fs::set_permissions("/srv/plain", fs::Permissions::from_mode(0o000)).unwrap();
        }
        let run = watched(world, "touch ran").run();
        run.exits(125)
            .says("/dev/fuse")
            .says("or turn filesystem.watch off");
        assert!(!world.path("ran").exists());
        let policy = world.policy("filesystem: {watch: true}");
        let unmounted =
            world.sandboxed(["--policy", &policy, "--backend", "landlock"], "touch ran");
        unmounted
            .run()
            .exits(125)
            .says("needs the namespaces backend");
        let refused = world.on(
            kit::Host::NoUserNamespaces,
            ["run", "--policy", &policy, "--", "touch", "ran"],
        );
        refused.run().exits(125).says("user namespace");
        assert!(!world.path("ran").exists());
        under(world, "watch: false", "touch ran").ok();
    });
}
