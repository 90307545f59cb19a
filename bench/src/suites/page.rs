//! What the live page costs a gateway under full load.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::harness::{Bench, Workload};
use crate::load::{Connections, FlatOut, SAMPLE, WARM_UP};
use crate::proxies::{Job, Proxy, admin_get};
use crate::{client, nginx};

pub(super) const WORKLOADS: &[Workload] = &[Workload {
    name: "watched",
    run: watched,
}];

/// As often as the page asks.
const POLL: Duration = Duration::from_millis(500);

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
            catch_up(&token)?;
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
        catch_up(token)?;
        slowest = slowest.max(asked.elapsed());
        if is_last {
            return Ok(slowest);
        }
    }
}

fn catch_up(token: &str) -> Result<()> {
    loop {
        let answer = admin_get("/api/v1/live", token)?;
        ensure!(
            answer.contains(r#""problem":null"#),
            "the page got {answer}"
        );
        if answer.contains(r#""is_behind":false"#) {
            return Ok(());
        }
    }
}
