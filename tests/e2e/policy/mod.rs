//! The `policy` commands, presets and imports, through the real binary.

mod ambiguity;
mod checking;
mod finding;
mod importing;
mod own;
mod presets;
mod registries;
mod slips;
mod trusting;

use crate::kit::{Cmd, World};

/// Copies `fixtures/FOLDER` into the workspace, and gives the names of the files at its top.
fn copy_fixtures(world: &World, folder: &str) -> Vec<String> {
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures")
        .join(folder);
    let shared = world.share(source, "fixtures");
    world
        .cmd("cp")
        .arg("-r")
        .arg(shared.join("."))
        .arg(".")
        .ok();
    world
        .sh("find . -maxdepth 1 -type f | sort")
        .ok()
        .lines()
        .map(str::to_owned)
        .collect()
}

/// Whether `egressd policy explain TARGET`, as `command` runs it, says allow.
#[track_caller]
fn says_allow(command: Cmd, target: &str) -> bool {
    let output = command.args(["policy", "explain", "--json", target]).run();
    assert!(!output.stdout.is_empty(), "{output:?}");
    output.stdout.contains(r#""verdict":"allow""#)
}
