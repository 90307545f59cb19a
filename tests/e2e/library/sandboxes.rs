//! Sandboxes that take many commands. Most of the assertions are in `host.rs`.

use egressd_runtime::Runtime;

use super::example;
use crate::kit::{self, World};

/// In the format of a GitHub token.
fn secret() -> String {
    let random: String = (0..36).map(|_| fastrand::alphanumeric()).collect();
    format!("ghp_{random}")
}

/// Returns the value of the credential that the sandbox was given.
fn check(world: &World, name: &str, backend: &str, policy: &str) -> String {
    let (given, policy) = (secret(), world.policy(policy));
    world.write("leak", secret() + "\n");
    // As a shell starts a background job. Its commands must still heed the signal.
    let host = world.cmd("env").arg("--ignore-signal=INT");
    let host = host.arg(example(world, "library-host"));
    let host = host.env("GIVEN", &given).env("NOT_GIVEN", "visible");
    host.args([name, backend])
        .arg(&world.state)
        .arg(policy)
        .ok();
    world.egressd(["audit", "verify"]).ok();
    given
}

fn check_on_both_backends(name: &'static str, policy: &'static str) {
    kit::sealed_as_both(move |world| {
        for backend in ["namespaces", "landlock"] {
            check(world, name, backend, policy);
        }
    });
}

#[test]
fn the_sandbox_example_runs_its_commands_in_one_sandbox() {
    kit::sealed(|world| {
        world.http("example.com");
        let policy = world.policy("network: {allow: example.com}");
        let scripts = [
            "curl -sS -o /tmp/page http://example.com/",
            "cat /tmp/page; exit 3",
        ];
        let example = world.cmd(example(world, "sandbox"));
        let printed = example.arg(&world.state).arg(policy).args(scripts).ok();
        assert_eq!(printed, "0: \n3: hello from example.com");
        world.egressd(["audit", "verify"]).ok();
    });
}

#[test]
fn a_server_that_one_command_starts_answers_the_next() {
    check_on_both_backends("lasts", "version: 1");
}

#[test]
fn commands_side_by_side_have_their_own_streams_signals_and_timeouts() {
    check_on_both_backends("side-by-side", "version: 1");
}

#[test]
fn each_command_can_have_a_terminal_of_its_own() {
    check_on_both_backends("terminal", "version: 1");
}

#[test]
fn blocked_output_ends_its_command_and_not_the_sandbox() {
    check_on_both_backends("block", "dlp: {output: block}");
}

#[test]
fn the_policys_timeout_ends_the_whole_sandbox() {
    check_on_both_backends("time-limit", "limits: {timeout: 3s}");
}

#[test]
fn the_policy_holds_for_every_command_of_a_sandbox() {
    const POLICY: &str = "network: {allow: example.com}\ncommands: {deny: [touch]}\n\
        credentials: [{env: API_TOKEN, hosts: example.com}]";
    kit::sealed_as_both(|world| {
        let (allowed, other) = (world.https("example.com"), world.http("other.example"));
        world.write(world.home.join(".ssh/id_ed25519"), "planted");
        let unconfined = "cat ~/.ssh/id_ed25519 && echo > ~/outside && touch file && \
            curl -sS http://other.example/";
        world.sh(unconfined).ok();
        for backend in ["namespaces", "landlock"] {
            let bearer = format!("Bearer {}", check(world, "policy", backend, POLICY));
            let request = allowed.requests().pop().unwrap();
            assert_eq!(request.header("authorization"), Some(&*bearer));
            assert!(!world.path(".envrc").exists(), "it was not held");
        }
        assert_eq!(other.requests().len(), 1);
    });
}

#[test]
fn a_runtime_does_not_start_without_the_launchers_hook() {
    kit::sealed(|world| {
        let tokio = tokio::runtime::Runtime::new().unwrap();
        let started = tokio.block_on(Runtime::builder(&world.state).start());
        let error = started.err().unwrap().to_string();
        assert!(error.contains("become_launcher_if_asked"), "{error}");
    });
}

#[test]
fn file_rules_are_filled_in_from_the_runtimes_environment() {
    kit::sealed(|world| {
        world.write("shown", "12345");
        let policy = "filesystem: {hide: '${PRIVATE:-shown}'}";
        check(world, "environment", "namespaces", policy);
    });
}
