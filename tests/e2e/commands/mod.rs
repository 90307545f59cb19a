//! The `commands` section, with real shells, tools and loaders.

mod asking;
mod finding;
mod rules;
mod telling;

use serde_json::Value;

use crate::kit::{Cmd, World};

/// Runs `script` in a sandbox with this `commands` section.
fn under(world: &World, section: &str, script: &str) -> Cmd {
    let policy = world.policy(&format!("commands: {section}"));
    world.sandboxed(["--policy", &policy], script)
}

fn events(world: &World) -> Vec<Value> {
    let mut events = world.audit_log();
    events.retain(|event| event["kind"] == "command");
    events
}

fn script(world: &World, path: &str, text: &str) {
    world.write_with_mode(path, text, 0o755);
}
