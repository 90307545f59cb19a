//! Decides whether a sandbox lets its command build sandboxes of its own.

use std::cell::LazyCell;
use std::path::Path;

use egressd_policy::{AgentSandbox, Policy};
use egressd_sandbox_launch::files::{Layout, read_small_file, real_path};
use egressd_supervisor::Exec;
use egressd_workspace::{HeldFile, HeldStore};
use serde_json::Value;

/// Programs that mount, each with arguments that say it will. Agents also run them to see their version.
const BUILDERS: [(&str, &[&str]); 2] = [
    ("bwrap", &["--bind", "--ro-bind", "--dev-bind"]),
    ("podman", &["run", "build"]),
];

/// Where the policy does not say, nesting is for an agent that needs it, and for no other, since it
/// takes the place of Landlock's rules for files.
pub fn is_wanted(policy: &Policy, layout: &Layout, state: &Path) -> bool {
    let settings = policy.sandbox();
    settings.nested.unwrap_or_else(|| {
        !settings.require.contains("landlock")
            && settings
                .agents
                .iter()
                .any(|agent| is_on(agent, layout, state))
    })
}

fn is_on(agent: &AgentSandbox, layout: &Layout, state: &Path) -> bool {
    let held = LazyCell::new(|| HeldStore::new(state, layout.workspace()).list());
    let says = |file: &String| {
        // The agent sees what it has saved in an earlier run, accepted or not.
        let path = real_path(&layout.expand(file)?);
        let saved = held.iter().find(|it| it.path == path && !it.is_outdated());
        let content = read_small_file(&saved.map_or(path, HeldFile::content_path))?;
        let settings: Value = serde_json::from_slice(&content).ok()?;
        settings.pointer(&agent.key)?.as_bool()
    };
    agent.settings.is_empty() || agent.settings.iter().find_map(says) == Some(true)
}

/// The name of the program, if this exec is about to build a sandbox.
pub(super) fn needed_by(exec: &Exec) -> Option<&'static str> {
    let (program, words) = (BUILDERS.iter()).find(|(program, _)| exec.file.ends_with(program))?;
    (exec.argv.iter())
        .any(|argument| words.iter().any(|word| argument == word))
        .then_some(program)
}
