//! What a large policy of clients costs, and what the shared stores do.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tokio::task::JoinSet;

use crate::client::{self, Route, block_on};
use crate::harness::{Bench, Workload};
use crate::load::{CONNECTIONS, SAMPLE, WARM_UP};
use crate::nginx::{self, HOST, SMALL_BYTES};
use crate::process::{self, Server};
use crate::proxies::{self, Running};

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "clients",
        run: clients,
    },
    Workload {
        name: "stores",
        run: stores,
    },
];

const CLIENTS: usize = 10_000;
const POSTGRES: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 5432);
const REDIS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 6379);

fn token(number: usize) -> String {
    format!("benchmark-client-{number:05}")
}

/// Each client has a token, a rule and quotas of its own. No quota is reached.
fn policy(clients: usize) -> String {
    let client = |number| {
        let hash = Sha256::digest(token(number));
        let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        format!(
            "  agent{number}:\n    token_sha256: '{hash}'\n    network: {{allow: [team{number}.example.com]}}\n    \
             quotas: {{requests: 1000000/s, connections: 5000, upload: 100GiB/h}}\n"
        )
    };
    let clients: String = (0..clients).map(client).collect();
    format!("version: 1\nnetwork:\n  allow: [{HOST}]\n  passthrough: [{HOST}]\nclients:\n{clients}")
}

#[derive(Clone, Copy)]
enum Load {
    /// Each connection is one client's.
    KeptAlive,
    /// Each tunnel is the next client's.
    Tunnels,
}

impl Load {
    /// Asks as fast as answers come for `time` and at least `count` times, and gives the count.
    fn apply(self, route: &Route, clients: usize, time: Duration, count: usize) -> Result<u64> {
        let line = match self {
            Self::KeptAlive => format!("GET http://{HOST}/small"),
            Self::Tunnels => format!("CONNECT {HOST}:80"),
        };
        let head = |number| {
            let token = token(number);
            format!(
                "{line} HTTP/1.1\r\nHost: {HOST}\r\nProxy-Authorization: Bearer {token}\r\n\r\n"
            )
        };
        let heads: Arc<[String]> = (0..clients).map(head).collect();
        block_on(async {
            let (end, mut workers) = (Instant::now() + time, JoinSet::new());
            for worker in 0..CONNECTIONS {
                let (route, heads, get) = (route.clone(), heads.clone(), client::get("/small"));
                workers.spawn(async move {
                    let (mut done, mut connection) = (0, route.open().await?);
                    let first = worker * clients / CONNECTIONS;
                    while Instant::now() < end || done < count.div_ceil(CONNECTIONS) {
                        if let Self::KeptAlive = self {
                            connection
                                .fetch(heads[first].as_bytes(), SMALL_BYTES)
                                .await?;
                        } else {
                            connection
                                .ask(heads[(first + done) % clients].as_bytes())
                                .await?;
                            connection.fetch(&get, SMALL_BYTES).await?;
                            connection = route.open().await?;
                        }
                        done += 1;
                    }
                    anyhow::Ok(done as u64)
                });
            }
            workers.join_all().await.into_iter().sum()
        })
    }

    /// The proxy's CPU µs for each request, and how many it has served.
    fn cost(self, proxy: &Running, clients: usize) -> Result<(f64, u64)> {
        // A client's state is made at its first visit, which a running gateway has long had.
        let mut done = self.apply(&proxy.route, clients, WARM_UP, CLIENTS)?;
        let seconds = proxy.cpu_per_unit(|| {
            let measured = self.apply(&proxy.route, clients, SAMPLE, 0)?;
            done += measured;
            Ok(measured as f64)
        })?;
        proxy.check_recorded(done)?;
        Ok((seconds * 1e6, done))
    }
}

fn clients(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let rows = [
        ("Plain request, among 10,000 clients", "CPU µs"),
        ("New tunnel, among 10,000 clients", "CPU µs"),
        ("Memory after that, with 10,000 clients", "MiB"),
    ];
    bench.compare_several(rows, &["egressd", "one client"], |&contender| {
        let clients = if contender == "egressd" { CLIENTS } else { 1 };
        let proxy = proxies::start_egressd(bench, &policy(clients), "")?;
        let (plain, _) = Load::KeptAlive.cost(&proxy, clients)?;
        let (tunnel, _) = Load::Tunnels.cost(&proxy, clients)?;
        Ok([plain, tunnel, proxy.server.resident_kib()? / 1024.0])
    })
}

struct Postgres {
    programs: std::path::PathBuf,
    _server: Server,
}

impl Postgres {
    const URL: &str = "postgres://bench@127.0.0.1/postgres";

    fn start(folder: &Path) -> Result<Self> {
        let newest = fs::read_dir("/usr/lib/postgresql")?
            .filter_map(|entry| Some(entry.ok()?.path()))
            .max();
        let programs = newest.context("PostgreSQL is not installed")?.join("bin");
        let mut initdb = Command::new(programs.join("initdb"));
        process::run(
            initdb
                .args(["--no-sync", "-A", "trust", "-U", "bench", "data"])
                .current_dir(folder),
        )?;
        let mut postgres = Command::new(programs.join("postgres"));
        postgres.args(["-D", "data", "-k", "", "-h", "127.0.0.1"]);
        let _server = Server::start(postgres, folder, POSTGRES)?;
        Ok(Self { programs, _server })
    }

    fn sql(&self, statement: &str) -> Result<String> {
        let mut psql = Command::new(self.programs.join("psql"));
        Ok(process::run(psql.args(["-XAtc", statement, Self::URL]))?.stdout)
    }

    /// Waits until it has `events`, and gives the bytes that each takes.
    fn bytes_for_each(&self, events: u64) -> Result<f64> {
        let number = |sql| anyhow::Ok(self.sql(sql)?.trim().parse::<f64>()?);
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let stored = number("SELECT count(*) FROM egressd_events")?;
            if stored >= events as f64 {
                return Ok(number("SELECT pg_total_relation_size('egressd_events')")? / stored);
            }
            ensure!(Instant::now() < deadline, "archived {stored} of {events}");
            std::thread::sleep(WARM_UP);
        }
    }
}

fn stores(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let postgres = Postgres::start(&bench.folder("postgres")?)?;
    let mut redis = Command::new("redis-server");
    redis.args(["--bind", "127.0.0.1", "--save", ""]);
    let _redis = Server::start(redis, &bench.folder("redis")?, REDIS)?;
    let flags = format!("--postgres {} --redis redis://{REDIS}", Postgres::URL);
    let rows = [
        ("Plain request, with PostgreSQL and Redis", "CPU µs"),
        ("New tunnel, with PostgreSQL and Redis", "CPU µs"),
    ];
    let mut archived = 0;
    bench.compare_several(rows, &["egressd", "neither"], |&contender| {
        let flags = if contender == "egressd" { &flags } else { "" };
        let proxy = proxies::start_egressd(bench, &policy(CLIENTS), flags)?;
        let (plain, requests) = Load::KeptAlive.cost(&proxy, CLIENTS)?;
        let (tunnel, tunnels) = Load::Tunnels.cost(&proxy, CLIENTS)?;
        if !flags.is_empty() {
            archived += requests + tunnels;
            postgres.bytes_for_each(archived)?;
            ensure!(
                proxies::metric("egressd_quota_store_up")? == 1,
                "Redis was out of reach"
            );
        }
        Ok([plain, tunnel])
    })?;
    bench.compare(
        "One event in PostgreSQL, with its index",
        "bytes",
        &["egressd"],
        |_| postgres.bytes_for_each(archived),
    )
}
