//! The audit log: writing beside unchained SQLite, verifying, and querying ten million events.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use egressd_audit::{Event, Filter, Kind, Log, Options, Reader, Verdict};
use nix::time::{ClockId, clock_gettime};

use crate::harness::{Bench, Workload};
use crate::process;
use crate::table::median;

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "audit-write",
        run: write,
    },
    Workload {
        name: "audit-open",
        run: open,
    },
    Workload {
        name: "audit-query",
        run: query,
    },
];

const EVENTS: u64 = 500_000;
const ROWS_PER_TRANSACTION: u64 = 1000;
const SHORT_RUNS: usize = 200;
const STORED_RUNS: u64 = 1000;
const EVENTS_PER_RUN: u64 = 10_000;
/// One event in this many is a denial, and has a host and a client of its own.
const RARE: u64 = 10_000;

/// Gives `keep` an event like that of a proxied request.
fn with_event<T>(number: u64, keep: impl FnOnce(&Event<'_>) -> T) -> T {
    const PATHS: [&str; 3] = [
        "GET /repos/acme/widgets/pulls/1234/files",
        "POST /v1/messages",
        "GET /simple/left-pad/",
    ];
    let address = SocketAddr::from(([192, 0, 2, number as u8], 443));
    let details = [
        ("door", "http".into()),
        ("address", address.into()),
        ("status", 200u16.into()),
    ];
    let (verdict, host, client) = match number % RARE {
        0 => (Verdict::Deny, "rare.example.com", "rare"),
        _ => (Verdict::Allow, "api.example.com", "builder"),
    };
    let event = Event::new(Kind::Network, verdict)
        .client(client)
        .host(host, 443)
        .target(PATHS[number as usize % 3]);
    keep(
        &event
            .rule("allow:api.example.com")
            .reason("an allow rule covers it")
            .bytes(number % 999, number)
            .details(&details),
    )
}

/// One run, admitted event by event as the proxy does it.
pub(super) fn record(state: &Path, events: u64) -> Result<()> {
    let mut options = Options::default();
    options.max_size = u64::MAX;
    let log = Log::open(state, options)?;
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?
        .block_on(async {
            for number in 0..events {
                let slot = log.recorder().reserve().await?;
                with_event(number, |event| slot.record(event));
            }
            anyhow::Ok(())
        })?;
    Ok(log.close()?)
}

/// The same fields in columns, with no chain, signature or index.
fn insert_plainly(state: &Path) -> Result<()> {
    let db = rusqlite::Connection::open(state.join("plain.db"))?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE events
         (time, kind, verdict, client, host, port, target, rule, reason, up, down, door, address, status)",
    )?;
    let mut insert =
        db.prepare("INSERT INTO events VALUES (?,?,?,?,?,?,?,?,?,?,?,'http',?,200)")?;
    for first in (0..EVENTS).step_by(ROWS_PER_TRANSACTION as usize) {
        db.execute_batch("BEGIN")?;
        for number in first..first + ROWS_PER_TRANSACTION {
            let time = std::time::UNIX_EPOCH.elapsed()?.as_micros() as i64;
            with_event(number, |event| {
                let Event {
                    client,
                    host,
                    port,
                    target,
                    rule,
                    reason,
                    ..
                } = event;
                let (kind, verdict) = (event.kind as u8, event.verdict as u8);
                let (up, down) = (event.bytes_up as i64, event.bytes_down as i64);
                insert.execute((
                    time,
                    kind,
                    verdict,
                    client,
                    host,
                    port,
                    target,
                    rule,
                    reason,
                    up,
                    down,
                    [192, 0, 2, number as u8],
                ))
            })?;
        }
        db.execute_batch("COMMIT")?;
    }
    Ok(())
}

fn own_cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID)?.into())
}

fn egressd(bench: &Bench, state: &Path, words: &str) -> Result<process::Finished> {
    process::run(
        bench
            .on_own_core("egressd")
            .args(words.split(' '))
            .arg("--state")
            .arg(state),
    )
}

/// The recording thread and the writer share this process's one core.
fn write(bench: &Bench) -> Result<()> {
    let work = "Recording an audit event";
    let rows = [(work, "CPU µs"), (work, "thousands a second")];
    bench.compare_several(rows, &["egressd", "SQLite, unchained"], |&contender| {
        let state = bench.folder(contender)?;
        let (cpu, start) = (own_cpu()?, Instant::now());
        if contender == "egressd" {
            record(&state, EVENTS)?
        } else {
            insert_plainly(&state)?
        }
        let cpu = (own_cpu()? - cpu).as_secs_f64();
        Ok([
            cpu * 1e6 / EVENTS as f64,
            EVENTS as f64 / start.elapsed().as_secs_f64() / 1e3,
        ])
    })?;
    let state = bench.folder("audit")?;
    record(&state, EVENTS)?;
    bench.compare(
        "Verifying audit events",
        "thousands a second",
        &["egressd"],
        |_| {
            let verified = egressd(bench, &state, "audit verify")?;
            ensure!(
                verified
                    .stdout
                    .starts_with(&format!("intact: {EVENTS} events")),
                "{}",
                verified.stdout
            );
            Ok(EVENTS as f64 / verified.wall.as_secs_f64() / 1e3)
        },
    )
}

/// What the log adds to a short `run`, if none of it overlaps with the launch.
fn open(bench: &Bench) -> Result<()> {
    let state = bench.folder("audit")?;
    let rows =
        ["median ms", "mean ms"].map(|unit| ("Opening the audit log, two events, closing", unit));
    bench.compare_several(rows, &["egressd"], |_| {
        let mut times = Vec::new();
        for _ in 0..SHORT_RUNS {
            let start = Instant::now();
            let log = Log::open(&state, Options::default())?;
            (1..=2).for_each(|number| with_event(number, |event| log.recorder().record(event)));
            log.close()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        Ok([
            median(&times),
            times.iter().sum::<f64>() / SHORT_RUNS as f64,
        ])
    })
}

/// The id of the run in the middle of the log, and the times of its first and last events.
fn middle_run(bench: &Bench, state: &Path) -> Result<(String, String, String)> {
    let mut rare = Filter::default();
    rare.verdicts = vec![Verdict::Deny];
    let mut runs = Vec::new();
    Reader::open(state)?.scan(&rare, 0, |record| {
        runs.push(record.run);
        anyhow::Ok(())
    })?;
    ensure!(
        runs.len() as u64 == STORED_RUNS,
        "the log has {} runs",
        runs.len()
    );
    let run = runs[runs.len() / 2].to_string();
    let csv = egressd(bench, state, &format!("audit log --csv --run {run}"))?.stdout;
    let time = |line: Option<&str>| {
        line.and_then(|line| line.split('"').nth(1))
            .unwrap_or_default()
            .to_owned()
    };
    Ok((run, time(csv.lines().nth(1)), time(csv.lines().last())))
}

fn query(bench: &Bench) -> Result<()> {
    let state = bench.folder("audit")?;
    (0..STORED_RUNS).try_for_each(|_| record(&state, EVENTS_PER_RUN))?;
    let (run, since, until) = middle_run(bench, &state)?;
    for (by, flags, expected) in [
        (
            "time",
            format!("--since {since} --until {until}"),
            EVENTS_PER_RUN * 9 / 10..=EVENTS_PER_RUN,
        ),
        (
            "run",
            format!("--run {run}"),
            EVENTS_PER_RUN..=EVENTS_PER_RUN,
        ),
        (
            "host",
            "--host rare.example.com".into(),
            STORED_RUNS..=STORED_RUNS,
        ),
        (
            "client and verdict",
            "--client rare --verdict deny".into(),
            STORED_RUNS..=STORED_RUNS,
        ),
    ] {
        bench.compare(
            &format!("Querying 10 million audit events by {by}"),
            "s",
            &["egressd"],
            |_| {
                let found = egressd(bench, &state, &format!("audit log --json {flags}"))?;
                let lines = found.stdout.lines().count() as u64;
                ensure!(expected.contains(&lines), "it found {lines} events");
                Ok(found.wall.as_secs_f64())
            },
        )?;
    }
    // Frees its gigabyte and a half.
    bench.folder("audit").map(drop)
}
