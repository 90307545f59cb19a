//! Replicas with a real PostgreSQL, Redis, HAProxy and Prometheus.

mod archive;
mod churn;
mod hosts;
mod kubernetes;
mod machines;
mod monitoring;
mod otlp;
mod page;
mod quotas;
mod reading;
mod servers;
mod sharing;
mod tampering;
mod upgrading;
mod upheaval;
mod vms;

use serde_json::Value;

use crate::kit::{self, Cmd, Gateway, World};

const ALLOWED: &str = "allowed.example";

/// A file of deploy/.
fn deployed(name: &str) -> String {
    std::fs::read_to_string(format!("{}/deploy/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// `egressd serve` with a state folder of its own.
fn replica(world: &World, name: &str) -> Cmd {
    world.egressd(["serve", "--threads", "1", "--drain", "1", "--state", name])
}

/// Fetches `/PREFIX1` to `/PREFIXcount`, and gives their statuses.
fn fetch(gateway: &Gateway, prefix: &str, count: usize) -> Vec<String> {
    let url = format!("http://{ALLOWED}/{prefix}[1-{count}]");
    let statuses = gateway
        .curl(["-o", "/dev/null", "-w", "%{http_code}\n", &url])
        .ok();
    statuses.lines().map(str::to_owned).collect()
}

fn local_log(world: &World, name: &str) -> Vec<Value> {
    (world.egressd(["audit", "log", "--json", "--state", name]))
        .run()
        .json_lines()
}

/// The events as text, in an order that does not depend on where they came from.
fn sorted(events: impl IntoIterator<Item = Value>) -> Vec<String> {
    let mut lines: Vec<_> = events.into_iter().map(|event| event.to_string()).collect();
    lines.sort();
    lines
}

#[track_caller]
fn wait_for_metric(gateway: &Gateway, series: &str, wanted: impl Fn(f64) -> bool) {
    kit::wait_until(&format!("{series} changes"), || {
        gateway.metric(series).is_some_and(&wanted)
    });
}
