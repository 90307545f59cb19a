//! Decides whether a sandbox lets its command build sandboxes of its own.

use egressd_policy::{AgentSandbox, Policy};
use egressd_sandbox_launch::files::{Layout, read_small_file};
use egressd_supervisor::Exec;
use serde_json::Value;

/// Programs that mount, each with arguments that say it will. Agents also run them to see their version.
const BUILDERS: [(&str, &[&str]); 2] = [
    ("bwrap", &["--bind", "--ro-bind", "--dev-bind"]),
    ("podman", &["run", "build"]),
];

/// Where the policy does not say, nesting is for an agent that needs it, and for no other, since it
/// takes the place of Landlock's rules for files.
pub fn is_wanted(policy: &Policy, layout: &Layout) -> bool {
    let settings = policy.sandbox();
    settings.nested.unwrap_or_else(|| {
        !settings.require.contains("landlock")
            && settings.agents.iter().any(|agent| is_on(agent, layout))
    })
}

fn is_on(agent: &AgentSandbox, layout: &Layout) -> bool {
    let says = |file: &String| {
        let content = read_small_file(&layout.expand(file)?)?;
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
