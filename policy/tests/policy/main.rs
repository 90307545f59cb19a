//! The policy crate, through its public interface.
#![cfg(test)]

mod asking;
mod clients;
mod commands;
mod composing;
mod deciding;
mod diagnostics;
mod gitleaks;
mod guard;
mod hosts;
mod mcp;
mod refs;
mod requests;
mod sandbox;
mod saving;
mod schema;
mod warnings;

use egressd_policy::{Loader, Policy, Target};
use proptest::test_runner::{Config, RngSeed};

fn load(yaml: &str) -> Policy {
    Loader::new()
        .file("policy.yaml", yaml)
        .load()
        .unwrap_or_else(|mistakes| panic!("{mistakes}"))
}

fn target(text: &str) -> Target {
    Target::parse(text, Some(443)).unwrap()
}

fn allows(policy: &Policy, text: &str) -> bool {
    policy.network().decide(&target(text)).permit().is_ok()
}

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
