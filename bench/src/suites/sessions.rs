//! The cost of a command through the session API, beside that of starting a sandbox for it, and
//! the memory of a session that waits.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::client;
use crate::harness::{Bench, Workload};
use crate::process::{self, Server};
use crate::proxies::ADMIN;
use crate::table::median;

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "session",
        run: |bench| exec(bench, "A session's `true`, back to back", Duration::ZERO),
    },
    Workload {
        name: "session-paced",
        run: |bench| exec(bench, "A session's `true`, after a pause", PAUSE),
    },
    Workload {
        name: "idle-sessions",
        run: idle,
    },
];

const COMMANDS: usize = 40;
const IDLE_SESSIONS: usize = 200;
/// An agent thinks between commands, and caches go cold.
const PAUSE: Duration = Duration::from_millis(50);

fn exec(bench: &Bench, work: &str, pause: Duration) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    process::run(Command::new("git").args(["init", "-q"]).arg(&workspace))?;
    bench.on_all_cores(|| {
        let (_server, token) = start_gateway(bench, &workspace)?;
        let session = r#"{"id":"bench","workspace":"."}"#;
        post(&token, "sessions", session, r#""state":"ready""#)?;
        bench.compare(work, "ms", &["egressd", "`egressd run`"], |&contender| {
            let mut times = Vec::new();
            for _ in 0..COMMANDS {
                std::thread::sleep(pause);
                let start = Instant::now();
                if contender == "egressd" {
                    let request = r#"{"command":"/bin/true"}"#;
                    post(&token, "sessions/bench/exec", request, r#""status":"ok""#)?;
                } else {
                    let run = ["run", "--allow", "origin.example.com", "--", "/bin/true"];
                    process::run(Command::new("egressd").args(run).current_dir(&workspace))?;
                }
                times.push(start.elapsed().as_secs_f64() * 1e3);
            }
            Ok(median(&times))
        })?;
        request(&token, "DELETE", "sessions/bench", "", " 204 ")
    })
}

fn start_gateway(bench: &Bench, root: &Path) -> Result<(Server, String)> {
    let mut serve = Command::new("egressd");
    serve
        .args([
            "serve",
            "--allow",
            "origin.example.com",
            "--max-sessions",
            "1000",
        ])
        .args(["--admin", &ADMIN.to_string(), "--sessions"])
        .arg(root);
    let server = Server::start(serve, &bench.folder("proxy")?, ADMIN)?;
    // Once this is answered, the token has been made.
    crate::proxies::metric("egressd_sessions")?;
    let token = process::run(Command::new("egressd").args(["admin", "token"]))?.stdout;
    Ok((server, token))
}

/// The whole machine's, since the launchers' own figures are closed, and the kernel's part counts too.
fn unreclaimable_mib() -> Result<f64> {
    let counted = [
        "AnonPages:",
        "Shmem:",
        "SUnreclaim:",
        "KernelStack:",
        "PageTables:",
        "Percpu:",
    ];
    let text = std::fs::read_to_string("/proc/meminfo")?;
    let size = |line: &str| {
        counted.iter().find_map(|name| {
            line.strip_prefix(name)?
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()
        })
    };
    Ok(text.lines().filter_map(size).sum::<f64>() / 1024.0)
}

fn idle(bench: &Bench) -> Result<()> {
    let (root, work) = (
        bench.folder("workspace")?,
        "Memory per idle session, at 200",
    );
    bench.on_all_cores(|| {
        bench.compare(work, "MiB", &["egressd"], |_| {
            let (_server, token) = start_gateway(bench, &root)?;
            let before = unreclaimable_mib()?;
            for number in 0..IDLE_SESSIONS {
                let session =
                    format!(r#"{{"id":"s{number}","workspace":"s{number}","create":true}}"#);
                post(&token, "sessions", &session, r#""state":"ready""#)?;
                let exec = format!("sessions/s{number}/exec");
                post(
                    &token,
                    &exec,
                    r#"{"command":"/bin/true"}"#,
                    r#""status":"ok""#,
                )?;
            }
            let growth = unreclaimable_mib()? - before;
            for number in 0..IDLE_SESSIONS {
                request(
                    &token,
                    "DELETE",
                    &format!("sessions/s{number}"),
                    "",
                    " 204 ",
                )?;
            }
            // The kernel frees namespaces in the background.
            std::thread::sleep(Duration::from_secs(2));
            Ok(growth / IDLE_SESSIONS as f64)
        })
    })
}

fn post(token: &str, path: &str, body: &str, expected: &str) -> Result<()> {
    request(token, "POST", path, body, expected)
}

/// On a connection of its own.
fn request(token: &str, method: &str, path: &str, body: &str, expected: &str) -> Result<()> {
    let mut stream = client::connect_blocking(ADMIN)?;
    let (token, length) = (token.trim(), body.len());
    let request = format!(
        "{method} /api/v1/{path} HTTP/1.0\r\nX-API-Key: {token}\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    ensure!(response.contains(expected), "{path}: {response}");
    Ok(())
}
