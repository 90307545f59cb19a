//! The importer, through its public interface.
#![cfg(test)]

mod agentsh;
mod agentvault;
mod commands;
mod files;
mod smokescreen;
mod srt;
mod tools;
mod wording;

use std::net::IpAddr;

use egressd_import::{Import, Places};
use egressd_policy::{Loader, Network, OwnAddresses, Policy, Target, Verdict};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

const HOME: &str = "/nowhere/home";
const WORKSPACE: &str = "/nowhere/home/project";

/// Rules name the first five; the rest lie just beside and below them.
const NAMES: &[&str] = &[
    "a.test",
    "x.a.test",
    "y.x.a.test",
    "b.test",
    "x.b.test",
    "q.a.test",
    "q.x.a.test",
    "q.q.a.test",
    "q.y.x.a.test",
    "xa.test",
    "other.test",
    "dotless",
];
const PORTS: &[u16] = &[22, 23, 80, 443, 8080];

fn import(text: &str) -> Import {
    egressd_import::import(text, None, &Places::new(HOME, WORKSPACE))
        .expect("the format should be recognised")
}

fn load(text: &str) -> Policy {
    let import = import(text);
    assert!(
        !import.policy.is_empty(),
        "{text}\n{:#?}",
        import.differences
    );
    let loaded = Loader::new()
        .file("policy.yaml", import.policy.as_str())
        .load();
    loaded.unwrap_or_else(|mistakes| panic!("{text}\n{}\n{mistakes}", import.policy))
}

/// Whether a connection is made without asking anyone, where `host` resolves to `address`.
fn connects(network: &Network, host: &str, port: u16, address: IpAddr) -> bool {
    let permit = network
        .decide(&Target::parse(host, Some(port)).unwrap())
        .permit();
    let address = host.parse().unwrap_or(address);
    permit.is_ok_and(|permit| {
        network
            .clear(&permit, address, &OwnAddresses::default())
            .is_ok()
    })
}

/// Whether it is made once a person has said yes, if one is asked.
fn can_connect(network: &Network, host: &str, port: u16, address: IpAddr) -> bool {
    match network.decide(&Target::parse(host, Some(port)).unwrap()) {
        Verdict::Ask(held) => {
            let address = host.parse().unwrap_or(address);
            (network.clear(&held.approved(), address, &OwnAddresses::default())).is_ok()
        }
        _ => connects(network, host, port, address),
    }
}

fn public_address() -> IpAddr {
    [93, 184, 216, 34].into()
}

fn targets() -> impl Iterator<Item = (&'static str, u16)> {
    NAMES
        .iter()
        .flat_map(|&host| PORTS.iter().map(move |&port| (host, port)))
}

/// A list of names, each behind one of `prefixes`.
fn patterns(prefixes: &'static [&'static str]) -> impl Strategy<Value = Vec<String>> {
    let pattern = (select(prefixes), select(&NAMES[..5]))
        .prop_map(|(prefix, name)| format!("{prefix}{name}"));
    prop::collection::vec(pattern, 0..4)
}

/// An exact name, or `*.` for any depth below one.
fn is_listed(patterns: &[String], host: &str) -> bool {
    patterns.iter().any(|pattern| {
        pattern
            .strip_prefix('*')
            .map_or(pattern == host, |end| host.ends_with(end))
    })
}

fn seeded() -> Config {
    Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
