//! What ten times the connections, rules, body and log cost, each beside the usual amount.

use anyhow::Result;

use super::{audit, inspect};
use crate::client;
use crate::harness::{Bench, Workload};
use crate::load::{CONNECTIONS, Connections, FlatOut};
use crate::nginx::{self, HOST};
use crate::pki::Pki;
use crate::proxies::{self, Job, Proxy, Running};

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "ten-connections",
        run: connections,
    },
    Workload {
        name: "ten-rules",
        run: rules,
    },
    Workload {
        name: "ten-bodies",
        run: bodies,
    },
    Workload {
        name: "ten-logs",
        run: logs,
    },
];

const RULES: usize = 10_000;
const BODY_BYTES: usize = 4096;
const LOGGED_EVENTS: u64 = 300_000;

/// `cost` is given 10, and then 1.
fn beside_a_tenth(
    bench: &Bench,
    work: &str,
    tenth: &str,
    mut cost: impl FnMut(usize) -> Result<f64>,
) -> Result<()> {
    bench.compare(work, "CPU µs", &["egressd", tenth], |&contender| {
        cost(if contender == tenth { 1 } else { 10 })
    })
}

fn plain_cost(proxy: &Running, connections: usize) -> Result<f64> {
    let request = client::get(&format!("http://{HOST}/small"));
    proxy.cost_of_a_request(
        FlatOut::new(&proxy.route, &request, Connections::KeptAlive)?.clients(connections),
    )
}

fn connections(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    beside_a_tenth(bench, "Plain request on 640 connections", "64", |times| {
        plain_cost(
            &Proxy::Egressd.start(bench, Job::Forward)?,
            CONNECTIONS * times,
        )
    })
}

/// Half are names and half wildcards, half allow and half deny.
fn rules(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    beside_a_tenth(
        bench,
        "Plain request under 100,000 rules",
        "10,000",
        |times| {
            let list = |name: &str| -> String {
                (0..RULES * times / 4).map(|number| format!("    - {name}{number}.example.com\n    - '*.{name}{number}.example.com'\n")).collect()
            };
            let policy = format!(
                "network:\n  allow:\n    - {HOST}\n{}  deny:\n{}",
                list("good"),
                list("bad")
            );
            plain_cost(&proxies::start_egressd(bench, &policy, "")?, CONNECTIONS)
        },
    )
}

fn bodies(bench: &Bench) -> Result<()> {
    let pki = &Pki::new(bench)?;
    let _origin = inspect::small_answers(pki)?;
    beside_a_tenth(bench, "Inspected POST of 40 KiB", "4 KiB", |times| {
        let proxy = Proxy::Egressd.start(
            bench,
            Job::Inspect {
                pki,
                dlp: inspect::SCAN_REQUESTS,
            },
        )?;
        let post = inspect::post_of_source(BODY_BYTES * times)?;
        proxy.cost_of_a_request(FlatOut::new(&proxy.route, &post, Connections::KeptAlive)?)
    })
}

/// Each round adds to the same two logs.
fn logs(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let (small, large) = (bench.folder("small-log")?, bench.folder("large-log")?);
    audit::record(&small, LOGGED_EVENTS)?;
    audit::record(&large, LOGGED_EVENTS * 10)?;
    let policy = format!("network: {{allow: [{HOST}]}}");
    beside_a_tenth(
        bench,
        "Plain request with 3,000,000 events in the log",
        "300,000",
        |times| {
            let state = if times == 1 { &small } else { &large };
            plain_cost(
                &proxies::start_egressd_on(bench, &policy, "", Some(state))?,
                CONNECTIONS,
            )
        },
    )
}
