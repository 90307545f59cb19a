//! What the page costs a gateway under full load, and how soon it shows a history of ten million events.

use std::collections::HashMap;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use egressd_audit::{Event, Kind, Log, Options, Verdict};
use serde_json::Value;

use super::fleet::Postgres;
use crate::harness::{Bench, Workload};
use crate::load::{Connections, FlatOut, SAMPLE, WARM_UP};
use crate::process::{self, Server};
use crate::proxies::{ADMIN, Job, Proxy, admin_get};
use crate::{client, nginx};

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "watched",
        run: watched,
    },
    Workload {
        name: "history",
        run: history,
    },
    Workload {
        name: "archive-history",
        run: archive_history,
    },
];

/// As often as the page asks.
const POLL: Duration = Duration::from_secs(1);

const TOKEN: &str = "for-the-benchmark-alone";
const RUNS: u64 = 100;
const EVENTS_PER_RUN: u64 = 100_000;
const CLIENTS: f64 = 1000.0;
const HOSTS: f64 = 2000.0;

fn watched(bench: &Bench) -> Result<()> {
    let _origin = nginx::start(bench)?;
    let request = client::get(&format!("http://{}/small", nginx::HOST));
    let work = "Plain request, with the live page open";
    bench.compare(work, "CPU µs", &["egressd", "no page"], |contender| {
        let proxy = Proxy::Egressd.start(bench, Job::Forward)?;
        let token = proxy.admin_token()?;
        let mut clients = FlatOut::new(&proxy.route, &request, Connections::KeptAlive)?;
        let mut done = clients.burst(WARM_UP)?;
        if *contender == "egressd" {
            whole("", &token)?;
            // The check of the log comes every few seconds, so it would fall in some samples only.
            ensure!(admin_get("/api/v1/live/integrity", &token)?.contains("verifies"));
        }
        let seconds = proxy.cpu_per_unit(|| {
            let (stop, stopped) = channel();
            let page =
                (*contender == "egressd").then(|| thread::spawn(move || watch(&token, &stopped)));
            let measured = clients.burst(SAMPLE)?;
            drop(stop);
            if let Some(page) = page {
                let slowest = page
                    .join()
                    .map_err(|_| anyhow!("the page's thread failed"))??;
                eprintln!("  {measured} requests; the page's slowest answer took {slowest:.0?}");
            }
            done += measured;
            Ok(measured as f64)
        })?;
        proxy.check_recorded(done)?;
        Ok(seconds * 1e6)
    })
}

/// Asks as a page does until it is stopped, and once more. Gives the longest wait.
fn watch(token: &str, stopped: &Receiver<()>) -> Result<Duration> {
    let mut slowest = Duration::ZERO;
    loop {
        let is_last = stopped.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout);
        let asked = Instant::now();
        whole("", token)?;
        slowest = slowest.max(asked.elapsed());
        if is_last {
            return Ok(slowest);
        }
    }
}

fn overview(view: &str, token: &str) -> Result<Value> {
    let answer = admin_get(&format!("/api/v1/live?{view}"), token)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
    ensure!(head.contains(" 200 "), "the page got {answer}");
    Ok(serde_json::from_str(body)?)
}

/// Asks again at once while the answer is partial, as the page does.
fn whole(view: &str, token: &str) -> Result<Value> {
    loop {
        let answer = overview(view, token)?;
        if answer["progress"]["is_whole"] == true {
            return Ok(answer);
        }
    }
}

/// How many events each view chooses.
type Expected = HashMap<String, u64>;

/// A few clients and hosts are busy and most are quiet, and all are mixed at random. One event in a hundred
/// is a denial, and one in twenty has a model's tokens.
fn record(
    state: &Path,
    runs: u64,
    random: &mut fastrand::Rng,
    expected: &mut Expected,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    for _ in 0..runs {
        let mut options = Options::default();
        options.max_size = u64::MAX;
        let log = Log::open(state, options)?;
        for number in 0..EVENTS_PER_RUN {
            let client = format!("agent{}", CLIENTS.powf(random.f64()) as u32);
            let host = format!("host{}.example.com", HOSTS.powf(random.f64()) as u32);
            let target = format!("GET /packages/{}", random.u32(..));
            let details = [
                ("door", "http".into()),
                ("status", 200u16.into()),
                ("model", "large".into()),
                ("input_tokens", random.u32(..200_000).into()),
                ("output_tokens", random.u32(..4000).into()),
            ];
            let (verdict, rule) = match number % 100 {
                0 => (Verdict::Deny, "default"),
                _ => (Verdict::Allow, "allow:*.example.com"),
            };
            let event = Event::new(Kind::Network, verdict)
                .client(&client)
                .host(&host, 443);
            let event = (event.target(&target).rule(rule).reason("a rule covers it"))
                .bytes(random.u64(..100_000), random.u64(..10_000_000))
                .details(&details[..if number % 20 == 1 { 5 } else { 2 }]);
            runtime.block_on(log.recorder().reserve())?.record(&event);
            for view in [format!("client={client}"), format!("host={host}")] {
                *expected.entry(view).or_default() += 1;
            }
        }
        log.close()?;
    }
    for view in ["", "host=*.example.com", "search=/packages/"] {
        *expected.entry(view.into()).or_default() += runs * EVENTS_PER_RUN;
    }
    Ok(())
}

fn history(bench: &Bench) -> Result<()> {
    let (state, mut expected) = (bench.folder("history")?, Expected::new());
    record(
        &state,
        RUNS,
        &mut fastrand::Rng::with_seed(1),
        &mut expected,
    )?;
    browse(
        bench,
        "a state folder",
        (&state, "audit-index"),
        &[],
        &expected,
    )?;
    // Frees its two gigabytes.
    bench.folder("history").map(drop)
}

/// Two replicas have written half each.
fn archive_history(bench: &Bench) -> Result<()> {
    let postgres = Postgres::start(&bench.folder("postgres")?)?;
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), Expected::new());
    let flags = ["--postgres", Postgres::URL];
    for _ in 0..2 {
        let state = bench.folder("history")?;
        record(&state, RUNS / 2, &mut random, &mut expected)?;
        let mut ship = bench.on_own_core("egressd");
        process::run(
            ship.args(["audit", "ship"])
                .args(flags)
                .arg("--state")
                .arg(state),
        )?;
    }
    let state = bench.folder("history")?;
    browse(
        bench,
        "an archive",
        (&state, "archive-index"),
        &flags,
        &expected,
    )?;
    drop(postgres);
    ["postgres", "history"]
        .iter()
        .try_for_each(|name| bench.folder(name).map(drop))
}

fn browse(
    bench: &Bench,
    source: &str,
    (state, index): (&Path, &str),
    flags: &[&str],
    expected: &Expected,
) -> Result<()> {
    let start = || {
        let mut ui = bench.on_own_core("egressd");
        ui.args(["ui", "--listen", &ADMIN.to_string()]).args(flags);
        ui.arg("--state")
            .arg(state)
            .env("EGRESSD_ADMIN_TOKEN", TOKEN);
        Server::start(ui, state, ADMIN)
    };
    let seconds_for = |view: &str, began: Instant| {
        let answer = whole(view, TOKEN)?;
        let seconds = began.elapsed().as_secs_f64();
        let count = expected.get(view).copied().unwrap_or(0);
        let listed = answer["events"]["items"].as_array().map_or(0, Vec::len) as u64;
        let total = &answer["total"]["sum"]["events"];
        ensure!(
            *total == count && listed == count.min(100),
            "{view} has {total} events, and not {count}"
        );
        Ok(seconds)
    };
    let slowest = |views: &[&str]| {
        (views.iter()).try_fold(0.0, |most: f64, view| {
            anyhow::Ok(most.max(seconds_for(view, Instant::now())?))
        })
    };
    let rows = [
        ("First screen", "s"),
        ("Slowest filter by client", "s"),
        ("Slowest filter by host", "s"),
        ("Search for text", "s"),
        ("First, partial screen with no index", "s"),
        ("Whole first screen with no index", "s"),
        ("Index", "MiB"),
    ];
    let rows = rows.map(|(work, unit)| (format!("{work}, on 10 million events in {source}"), unit));
    bench.compare_several(
        rows.each_ref().map(|(work, unit)| (&**work, *unit)),
        &["egressd"],
        |_| {
            let index = state.join(index);
            if index.exists() {
                std::fs::remove_dir_all(&index)?;
            }
            let began = Instant::now();
            let cold = start()?;
            ensure!(
                overview("", TOKEN)?["events"]["items"][99].is_object(),
                "the first screen lacks events"
            );
            let (partial, indexed) = (began.elapsed().as_secs_f64(), seconds_for("", began)?);
            drop(cold);
            let began = Instant::now();
            let _ui = start()?;
            let first = seconds_for("", began)?;
            let by_client = slowest(&["client=agent1", "client=agent999", "client=nobody"])?;
            let by_host = slowest(&[
                "host=host1.example.com",
                "host=host1999.example.com",
                "host=*.example.com",
            ])?;
            let sizes = index.read_dir()?.map(|file| Ok(file?.metadata()?.len()));
            let mebibytes = sizes.sum::<Result<u64>>()? as f64 / f64::from(1 << 20);
            Ok([
                first,
                by_client,
                by_host,
                slowest(&["search=/packages/"])?,
                partial,
                indexed,
                mebibytes,
            ])
        },
    )
}
