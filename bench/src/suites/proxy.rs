//! The proxy without inspection, beside Traffic Server, Squid and HAProxy.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::client::{self, Connection, Route, block_on};
use crate::harness::{Bench, Workload};
use crate::load::{self, Connections, FlatOut, SAMPLE, WARM_UP};
use crate::nginx::{self, HOST, LARGE_BYTES, SMALL_BYTES};
use crate::process;
use crate::proxies::{self, FORWARDING, Job, PROXIES, Proxy};
use crate::table::quantile;

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "plain",
        run: plain,
    },
    Workload {
        name: "tunnels",
        run: tunnels,
    },
    Workload {
        name: "bulk",
        run: |bench| bulk(bench, "Download through a tunnel", 0),
    },
    Workload {
        name: "stalled",
        run: |bench| bulk(bench, "Download beside 1,000 stalled tunnels", 1000),
    },
    Workload {
        name: "idle",
        run: idle,
    },
    Workload {
        name: "latency",
        run: latency,
    },
    Workload {
        name: "big-policy",
        run: big_policy,
    },
];

const BULK_BYTES: u64 = 1 << 30;
const IDLE_TUNNELS: usize = 5000;
/// Time for a proxy to do what it does about a tunnel that stays open, such as logging it.
const SETTLE: Duration = Duration::from_secs(1);
const POLICY_ENTRIES: usize = 1_000_000;

fn plain_request() -> Vec<u8> {
    client::get(&format!("http://{HOST}/small"))
}

fn plain(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let work = "Plain request, 1 KiB, 64 kept-alive connections";
    requests(
        bench,
        work,
        Job::Forward,
        &plain_request(),
        Connections::KeptAlive,
    )
}

fn tunnels(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let work = "New tunnel with one request";
    requests(
        bench,
        work,
        Job::Tunnel,
        &client::get("/small"),
        Connections::NewEachTime,
    )
}

/// Compares the proxies' CPU time per request.
pub(super) fn requests(
    bench: &Bench,
    work: &str,
    job: Job<'_>,
    request: &[u8],
    connections: Connections,
) -> Result<()> {
    let contenders = match job {
        Job::Forward | Job::Tunnel => FORWARDING,
        Job::Inspect { .. } => PROXIES,
    };
    bench.compare(work, "CPU µs", contenders, |proxy| {
        let proxy = proxy.start(bench, job)?;
        proxy.cost_of_a_request(FlatOut::new(&proxy.route, request, connections)?)
    })
}

fn bulk(bench: &Bench, work: &str, stalled_tunnels: usize) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let request = client::get("/large");
    bench.compare(work, "CPU s/GB", PROXIES, |proxy| {
        let proxy = proxy.start(bench, Job::Tunnel)?;
        let shortages = tcp_memory_shortages()?;
        // Each has begun a download that it never reads.
        let _stalled = block_on(async {
            let mut tunnels = Vec::new();
            for _ in 0..stalled_tunnels {
                let mut tunnel = proxy.route.open_narrow().await?;
                tunnel.ask(&client::get("/medium")).await?;
                tunnels.push(tunnel);
            }
            Ok(tunnels)
        })?;
        let seconds = proxy.cpu_per_unit(|| {
            block_on(async {
                let mut tunnel = proxy.route.open().await?;
                for _ in 0..BULK_BYTES / LARGE_BYTES {
                    tunnel.fetch(&request, LARGE_BYTES).await?;
                }
                Ok(BULK_BYTES as f64 / 1e9)
            })
        })?;
        ensure!(
            tcp_memory_shortages()? == shortages,
            "the kernel ran short of TCP memory, which throttles every socket: see net.ipv4.tcp_mem"
        );
        Ok(seconds)
    })
}

/// How often this namespace has put the kernel's TCP memory under pressure.
fn tcp_memory_shortages() -> Result<u64> {
    let counters = fs::read_to_string("/proc/net/netstat")?;
    let mut lines = counters.lines().filter(|line| line.starts_with("TcpExt:"));
    let [names, values] =
        [lines.next(), lines.next()].map(|line| line.unwrap_or_default().split(' '));
    let counter = names
        .zip(values)
        .find(|(name, _)| *name == "TCPMemoryPressures");
    Ok(counter.context("no TCPMemoryPressures")?.1.parse()?)
}

fn idle(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let request = client::get("/small");
    let open = async |route: &Route, count: usize| -> Result<Vec<Connection>> {
        let mut tunnels = Vec::new();
        for _ in 0..count {
            let mut tunnel = route.open().await?;
            tunnel.fetch(&request, SMALL_BYTES).await?;
            tunnels.push(tunnel);
        }
        Ok(tunnels)
    };
    bench.compare(
        "Memory per idle tunnel, at 5,000",
        "KiB",
        PROXIES,
        |proxy| {
            let proxy = proxy.start(bench, Job::Tunnel)?;
            block_on(async {
                let _warm = open(&proxy.route, 10).await?;
                tokio::time::sleep(SETTLE).await;
                let before = proxy.server.resident_kib()?;
                let tunnels = open(&proxy.route, IDLE_TUNNELS).await?;
                tokio::time::sleep(SETTLE).await;
                let grown = proxy.server.resident_kib()? - before;
                // A proxy that had closed them would look frugal.
                for mut tunnel in tunnels {
                    tunnel.fetch(&request, SMALL_BYTES).await?;
                }
                Ok(grown / IDLE_TUNNELS as f64)
            })
        },
    )
}

fn latency(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let request = plain_request();
    let rows = [
        (
            "Plain request at half of its own peak rate: rate",
            "requests/s",
        ),
        ("Plain request at that rate: median", "ms"),
        ("Plain request at that rate: p99", "ms"),
    ];
    bench.compare_several(rows, PROXIES, |proxy| {
        let proxy = proxy.start(bench, Job::Forward)?;
        let mut clients = FlatOut::new(&proxy.route, &request, Connections::KeptAlive)?;
        clients.burst(WARM_UP)?;
        let start = Instant::now();
        let done = clients.burst(SAMPLE / 2)?;
        let rate = done as f64 / start.elapsed().as_secs_f64() / 2.0;
        proxy.server.cpu_when_idle()?;
        let seconds = load::paced(&proxy.route, &request, rate)?;
        let [median, p99] = [0.5, 0.99].map(|share| quantile(&seconds, share) * 1e3);
        Ok([rate, median, p99])
    })
}

fn big_policy(bench: &Bench) -> Result<()> {
    let folder = bench.folder("big-policy")?;
    let mut random = fastrand::Rng::with_seed(1);
    let names: Vec<String> = (0..POLICY_ENTRIES)
        .map(|number| format!("{:x}.site{number}.example.com", random.u32(..)))
        .collect();
    let policy = format!(
        "version: 1\nnetwork:\n  allow:\n    - {}\n",
        names.join("\n    - ")
    );
    fs::write(folder.join("policy.yaml"), policy)?;
    fs::write(folder.join("names"), names.join("\n"))?;
    let squid = proxies::squid_basics(&folder)
        + "http_port 3128\nacl ok dstdomain -n \"names\"\nhttp_access allow ok\n";
    fs::write(folder.join("squid.conf"), squid)?;
    let last = format!("{}:443", names[POLICY_ENTRIES - 1]);

    let load_with = |program: &str, arguments: &[&str]| {
        let mut command = bench.on_own_core(program);
        process::run(command.args(arguments).current_dir(&folder))
    };
    // Squid takes so long that it is measured once.
    let mut squid_time = None;
    let work = "Loading a policy of 1,000,000 hosts";
    bench.compare(work, "CPU s", &[Proxy::Egressd, Proxy::Squid], |proxy| {
        let time = match (proxy, squid_time) {
            (Proxy::Egressd, _) => {
                // Its status is 0 only if the last entry is allowed.
                let explain = ["policy", "explain", "--policy", "policy.yaml", &last];
                load_with("egressd", &explain)?.cpu
            }
            (_, Some(time)) => time,
            (_, None) => {
                *squid_time.insert(load_with("squid", &["-k", "parse", "-f", "squid.conf"])?.cpu)
            }
        };
        Ok(time.as_secs_f64())
    })
}
