//! A quiet client's slowest requests beside each kind of abusive client, and the gateway's memory.

mod abuse;
mod origin;

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use nix::fcntl::{F_DUPFD_CLOEXEC, fcntl};
use sha2::{Digest, Sha256};

use self::abuse::Abuse;
use crate::client::{Driver, Route};
use crate::harness::{Bench, Workload};
use crate::nginx::{ADDRESS, HOST, SMALL_BYTES};
use crate::process::Server;
use crate::proxies::ADMIN;
use crate::table::quantile;

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "unfinished-zstd",
        run: |bench| beside(bench, "40 unfinished zstd uploads", abuse::zstd(bench)?),
    },
    Workload {
        name: "unfinished-packs",
        run: |bench| beside(bench, "40 unfinished packs", abuse::packs(bench)?),
    },
    Workload {
        name: "declared-bodies",
        run: |bench| beside(bench, "64 declared bodies of 4 MiB", abuse::declared()),
    },
    Workload {
        name: "many-hosts",
        run: |bench| beside(bench, "4 clients that visit 1,100 hosts", abuse::hosts()),
    },
    Workload {
        name: "gzipped-zeros",
        run: |bench| beside(bench, "16 loops of gzipped zeros", abuse::zeros(bench)?),
    },
    Workload {
        name: "unread-downloads",
        run: |bench| beside(bench, "256 unread HTTP/2 downloads", abuse::unread()),
    },
];

const LISTEN: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 3128);
const BUDGET_MIB: f64 = 256.0;
const CLIENTS: [&str; 5] = ["quiet", "greedy", "second", "third", "fourth"];
const HOSTS: usize = 1100;
const REQUESTS: u32 = 1500;
const INTERVAL: Duration = Duration::from_millis(2);
const GZIP: &str = "Content-Encoding: gzip\r\n";

fn beside(bench: &Bench, what: &str, abuse: Abuse) -> Result<()> {
    // Else the origin stops, and the quiet client with it, each time that the kernel's table doubles.
    nix::unistd::close(fcntl(std::io::stderr(), F_DUPFD_CLOEXEC(8192))?)?;
    let _origin = origin::start(&[80])?;
    let abusers_origin = origin::start(&[origin::CROWDED_PORT, origin::HTTP2_PORT])?;
    abusers_origin.block_on(abusers_origin.spawn(async { yield_to_all() }))??;
    let body = output_of(bench, "seq 1000 | gzip")?;
    let request = post("quiet", GZIP, &body);
    let work = format!("A quiet client beside {what}");
    let rows = [
        (&*work, "p99 µs"),
        ("The gateway's peak memory, with a budget of 256 MiB", "MiB"),
    ];
    bench.compare_several(rows, &["egressd", "Alone"], |&contender| {
        let (gateway, is_over) = (start(bench)?, AtomicBool::new(false));
        let driver = Driver::new()?;
        let mut quiet = driver.run(route().open())?;
        let mut ask = || driver.run(quiet.fetch(&request, SMALL_BYTES));
        (0..100).try_for_each(|_| ask())?;
        let seconds = std::thread::scope(|threads| {
            let abuser = || yield_to_all().and_then(|()| abuse(&is_over));
            let abuser = (contender == "egressd").then(|| threads.spawn(abuser));
            let seconds = paced(&mut ask);
            is_over.store(true, Relaxed);
            if let Some(abuser) = abuser {
                abuser
                    .join()
                    .map_err(|_| anyhow!("the abuser panicked"))??;
            }
            seconds
        })?;
        let peak = gateway.peak_resident_kib()? / 1024.0;
        ensure!(peak <= BUDGET_MIB, "it held {peak} MiB");
        Ok([quantile(&seconds, 0.99) * 1e6, peak])
    })
}

/// A real abuser and the hosts that it visits have machines of their own. This thread gets all the time
/// that the quiet client and its origin leave on their core, and holds neither up.
fn yield_to_all() -> Result<()> {
    let thread = nix::unistd::gettid().to_string();
    crate::process::run(Command::new("chrt").args(["--idle", "--pid", "0", &thread])).map(drop)
}

/// Each request's seconds count from when it was due, so a stall is charged to all that it delays.
fn paced(mut ask: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let start = Instant::now();
    let one = |number| {
        let due = start + INTERVAL * number;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        ask().map(|()| due.elapsed().as_secs_f64())
    };
    (0..REQUESTS).map(one).collect()
}

fn start(bench: &Bench) -> Result<Server> {
    let folder = bench.folder("proxy")?;
    let mut policy = fs::File::create(folder.join("policy.yaml"))?;
    writeln!(policy, "dlp: {{requests: tokenize}}\nmcp: {{}}\nclients:")?;
    for name in CLIENTS {
        let hash = Sha256::digest(token(name));
        let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        writeln!(policy, "  {name}: {{token_sha256: '{hash}'}}")?;
    }
    writeln!(policy, "network:\n  allow: ['*.example.com:*']\n  hosts:")?;
    (0..HOSTS).try_for_each(|number| writeln!(policy, "    h{number}.example.com: {ADDRESS}"))?;
    let arguments = format!(
        "--nofile=4096 egressd serve --policy policy.yaml --state state --threads 1 \
         --listen {LISTEN} --admin {ADMIN} --memory-budget {BUDGET_MIB}MiB"
    );
    let mut command = bench.on_own_core("prlimit");
    command.args(arguments.split_whitespace());
    Server::start(command, &folder, LISTEN)
}

fn route() -> Route {
    Route {
        first_hop: LISTEN,
        connect_port: None,
        tls: None,
    }
}

fn token(client: &str) -> String {
    format!("the-token-of-the-client-{client}")
}

/// A request's head. `headers` are whole lines.
fn head(client: &str, start: &str, headers: &str) -> Vec<u8> {
    let login = format!("Proxy-Authorization: Bearer {}", token(client));
    format!("{start} HTTP/1.1\r\n{login}\r\n{headers}\r\n").into_bytes()
}

fn begin_post(client: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    [
        &head(client, &format!("POST http://{HOST}/"), headers),
        body,
    ]
    .concat()
}

fn post(client: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let headers = format!("{headers}Content-Length: {}\r\n", body.len());
    begin_post(client, &headers, body)
}

fn output_of(bench: &Bench, script: &str) -> Result<Vec<u8>> {
    let folder = bench.folder("made")?;
    let script = format!("({script}) > output");
    crate::process::run(
        Command::new("sh")
            .args(["-c", &script])
            .current_dir(&folder),
    )?;
    let output = fs::read(folder.join("output"))?;
    ensure!(!output.is_empty(), "no output from {script}");
    Ok(output)
}
