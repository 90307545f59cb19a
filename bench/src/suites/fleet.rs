//! What many clients cost, in the policy or made at run time, and what the shared stores do.

use std::fs;
use std::io::{Read, Write};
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
        name: "run-time-clients",
        run: run_time_clients,
    },
    Workload {
        name: "stores",
        run: stores,
    },
];

const CLIENTS: usize = 10_000;
const RUN_TIME_CLIENTS: usize = 100_000;
const QUOTAS: &str = "quotas: {requests: 1000000/s, connections: 5000, upload: 100GiB/h}";
const POSTGRES: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 5432);
const REDIS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 6379);

fn token(number: usize) -> String {
    format!("benchmark-client-{number:05}")
}

fn tokens(clients: usize) -> Vec<String> {
    (0..clients).map(token).collect()
}

/// Each client has a token, a rule and quotas of its own. No quota is reached.
fn policy(clients: usize) -> String {
    let client = |number| {
        let hash = Sha256::digest(token(number));
        let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        format!(
            "  agent{number}:\n    token_sha256: '{hash}'\n    network: {{allow: [team{number}.example.com]}}\n    \
             {QUOTAS}\n"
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
    fn apply(self, route: &Route, tokens: &[String], time: Duration, count: usize) -> Result<u64> {
        let line = match self {
            Self::KeptAlive => format!("GET http://{HOST}/small"),
            Self::Tunnels => format!("CONNECT {HOST}:80"),
        };
        let head = |token| {
            format!(
                "{line} HTTP/1.1\r\nHost: {HOST}\r\nProxy-Authorization: Bearer {token}\r\n\r\n"
            )
        };
        let (heads, clients): (Arc<[String]>, _) =
            (tokens.iter().map(head).collect(), tokens.len());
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
    fn cost(self, proxy: &Running, tokens: &[String]) -> Result<(f64, u64)> {
        // A client's state is made at its first visit, which a running gateway has long had.
        let mut done = self.apply(&proxy.route, tokens, WARM_UP, tokens.len().max(CLIENTS))?;
        let seconds = proxy.cpu_per_unit(|| {
            let measured = self.apply(&proxy.route, tokens, SAMPLE, 0)?;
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
        let (plain, _) = Load::KeptAlive.cost(&proxy, &tokens(clients))?;
        let (tunnel, _) = Load::Tunnels.cost(&proxy, &tokens(clients))?;
        Ok([plain, tunnel, proxy.server.resident_kib()? / 1024.0])
    })
}

/// Makes clients through the API, many at once, and gives their tokens.
fn add_clients(proxy: &Running, count: usize) -> Result<Vec<String>> {
    let key = &proxy.admin_token()?;
    let add = |number| -> Result<String> {
        let body = serde_json::json!({"name": format!("vm{number}"), "role": "agent", "allow": [format!("vm{number}.example.com")]});
        let (body, mut admin) = (body.to_string(), client::connect_blocking(proxies::ADMIN)?);
        let head = format!(
            "X-API-Key: {}\r\nContent-Length: {}",
            key.trim(),
            body.len()
        );
        admin.write_all(
            format!("POST /api/v1/clients HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes(),
        )?;
        let mut response = String::new();
        admin.read_to_string(&mut response)?;
        let body = response.split_once("\r\n\r\n").map_or("", |(_, body)| body);
        let made: serde_json::Value = serde_json::from_str(body)?;
        Ok(made["token"]
            .as_str()
            .with_context(|| made.to_string())?
            .into())
    };
    std::thread::scope(|threads| {
        let share = |first| {
            threads.spawn(move || {
                (first..count)
                    .step_by(CONNECTIONS)
                    .map(add)
                    .collect::<Vec<_>>()
            })
        };
        let shares = Vec::from_iter((0..CONNECTIONS).map(share));
        shares
            .into_iter()
            .flat_map(|share| share.join().unwrap_or_default())
            .collect()
    })
}

/// Each gateway starts on a store that was filled once, and knows its clients when it is ready.
fn run_time_clients(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let policy = format!(
        "network: {{allow: [{HOST}], passthrough: [{HOST}]}}\nroles:\n  agent:\n    may_allow: ['*.example.com']\n    {QUOTAS}"
    );
    let fill = |name, count| -> Result<_> {
        let state = bench.folder(name)?;
        let proxy = proxies::start_egressd_on(bench, &policy, "", Some(&state))?;
        Ok((add_clients(&proxy, count)?, state))
    };
    let (many, one) = (fill("many", RUN_TIME_CLIENTS)?, fill("one", 1)?);
    let rows = [
        ("Plain request, among 100,000 run-time clients", "CPU µs"),
        (
            "New tunnel, each of the next of 100,000 run-time clients",
            "CPU µs",
        ),
        ("Memory after that, with 100,000 run-time clients", "MiB"),
    ];
    bench.compare_several(rows, &["egressd", "one client"], |&contender| {
        let (tokens, state) = if contender == "egressd" { &many } else { &one };
        let proxy = proxies::start_egressd_on(bench, &policy, "", Some(state))?;
        let (plain, _) = Load::KeptAlive.cost(&proxy, tokens)?;
        let (tunnel, _) = Load::Tunnels.cost(&proxy, tokens)?;
        Ok([plain, tunnel, proxy.server.resident_kib()? / 1024.0])
    })
}

pub(super) struct Postgres {
    programs: std::path::PathBuf,
    _server: Server,
}

impl Postgres {
    pub(super) const URL: &str = "postgres://bench@127.0.0.1/postgres";

    pub(super) fn start(folder: &Path) -> Result<Self> {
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
        let (plain, requests) = Load::KeptAlive.cost(&proxy, &tokens(CLIENTS))?;
        let (tunnel, tunnels) = Load::Tunnels.cost(&proxy, &tokens(CLIENTS))?;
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
