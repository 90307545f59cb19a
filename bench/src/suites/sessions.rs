//! The cost of a command through the session API, beside that of starting a sandbox for it.

use std::io::{Read, Write};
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
];

const COMMANDS: usize = 40;
/// An agent thinks between commands, while the last sandbox goes and the next launcher starts.
const PAUSE: Duration = Duration::from_millis(50);

fn exec(bench: &Bench, work: &str, pause: Duration) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    process::run(Command::new("git").args(["init", "-q"]).arg(&workspace))?;
    let egressd = |verb| {
        let mut command = Command::new("egressd");
        command
            .args([verb, "--allow", "origin.example.com"])
            .current_dir(&workspace);
        command
    };
    bench.on_all_cores(|| {
        let mut serve = egressd("serve");
        serve
            .args(["--admin", &ADMIN.to_string(), "--sessions"])
            .arg(&workspace);
        let _server = Server::start(serve, &bench.folder("proxy")?, ADMIN)?;
        // Once this is answered, the token has been made.
        crate::proxies::metric("egressd_sessions")?;
        let token = process::run(Command::new("egressd").args(["admin", "token"]))?.stdout;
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
                    process::run(egressd("run").args(["--", "/bin/true"]))?;
                }
                times.push(start.elapsed().as_secs_f64() * 1e3);
            }
            Ok(median(&times))
        })
    })
}

/// On a connection of its own.
fn post(token: &str, path: &str, body: &str, expected: &str) -> Result<()> {
    let mut stream = client::connect_blocking(ADMIN)?;
    let (token, length) = (token.trim(), body.len());
    let request = format!(
        "POST /api/v1/{path} HTTP/1.0\r\nX-API-Key: {token}\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    ensure!(response.contains(expected), "{path}: {response}");
    Ok(())
}
