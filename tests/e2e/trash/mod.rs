//! The trash: what is kept, what the program sees, and getting it back.

mod caps;
mod deleting;
mod guards;
mod restoring;
mod storing;
mod tools;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::mount::{MountFlags, mount};
use serde_json::Value;

use crate::kit::{Cmd, Output, World};

/// Runs `script` in a sandbox with this `filesystem` section.
fn under(world: &World, filesystem: &str, script: &str) -> Cmd {
    let policy = world.policy(&format!("filesystem: {filesystem}"));
    world.sandboxed(["--policy", &policy], script)
}

/// `egressd trash ARGUMENTS`, split at spaces.
fn trash(world: &World, arguments: &str) -> Output {
    world.egressd(["trash"]).args(arguments.split(' ')).run()
}

fn entries(world: &World, arguments: &str) -> Vec<Value> {
    trash(world, format!("list --json {arguments}").trim()).json_lines()
}

/// The paths in the trash, sorted and joined by spaces.
fn listed(world: &World) -> String {
    let entries = entries(world, "");
    let mut paths: Vec<_> = (entries.iter())
        .map(|entry| entry["path"].as_str().unwrap())
        .collect();
    paths.sort_unstable();
    paths.join(" ")
}

/// All that a restore must bring back of `folder`: types, modes, owners, times, links and content.
fn snapshot(world: &World, folder: &str) -> String {
    let script = format!(
        "find {folder} -printf '%p %y %m %U:%G %n %T@ %l\\n' | sort; \
         find {folder} -type f -exec sha256sum {{}} + | sort"
    );
    world.sh(&script).ok()
}

/// Puts the workspace on a file system other than the state folder's.
fn mount_workspace_apart(world: &World) {
    mount_tmpfs(world, &world.workspace, c"mode=755");
}

fn mount_tmpfs(world: &World, folder: &Path, options: &std::ffi::CStr) {
    world.mkdir(folder);
    mount("tmpfs", folder, "tmpfs", MountFlags::empty(), options).unwrap();
    world.give_to_user(folder);
}

fn mode(world: &World, path: &str) -> u32 {
    world.path(path).metadata().unwrap().permissions().mode() & 0o7777
}

/// A shell command that runs a Python program, which must have no single quote in it.
fn python(program: &str) -> String {
    format!("python3 -c 'import ctypes, errno, os, threading\n{program}'")
}
