//! Measures egressd beside its peers, and prints a Markdown table. `bench/run` starts it, sealed
//! and as an ordinary user; docs/benchmarks.md gives the method.

mod chart;
mod client;
mod harness;
mod load;
mod nginx;
mod pki;
mod process;
mod proxies;
mod suites;
mod table;
mod tls_origin;
mod traffic_server;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;

use harness::{Bench, Workload};

#[derive(Parser)]
#[command(
    name = "bench/run",
    bin_name = "bench/run",
    about = "Measures egressd beside its peers",
    after_help = "--binary FILE measures that egressd, and builds none."
)]
struct Arguments {
    /// Suites or single workloads to run [default: all]
    #[arg(value_name = "SUITE|WORKLOAD")]
    chosen: Vec<String>,
    /// How many times to measure each contender
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Leave out a peer, such as `squid`
    #[arg(long, value_name = "PEER")]
    without: Vec<String>,
    /// Print the suites and their workloads
    #[arg(long)]
    list: bool,
    /// Measure nothing, and print a chart of the table in this file, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("bench: {error:#}");
        ExitCode::from(2)
    })
}

fn run(arguments: Arguments) -> Result<ExitCode> {
    if let Some(table) = &arguments.chart {
        print!("{}", chart::draw(&std::fs::read_to_string(table)?)?);
        return Ok(ExitCode::SUCCESS);
    }
    let workloads = choose(&arguments.chosen)?;
    if arguments.list {
        for (suite, workload) in workloads {
            println!("{suite:8} {}", workload.name);
        }
        return Ok(ExitCode::SUCCESS);
    }
    let scratch = std::env::var_os("EGRESSD_BENCH_SCRATCH").context("start it with bench/run")?;
    let bench = Bench::new(PathBuf::from(scratch), arguments.rounds, arguments.without)?;
    let mut status = ExitCode::SUCCESS;
    for (_, workload) in workloads {
        eprintln!("{}", workload.name);
        // One broken workload gives no figure, and does not cost the others theirs.
        if let Err(error) = (workload.run)(&bench) {
            eprintln!("bench: {} FAILED: {error:#}", workload.name);
            status = ExitCode::FAILURE;
        }
    }
    println!("\n{}", bench.report());
    Ok(status)
}

/// The workloads that `names` select, each with its suite's name.
fn choose(names: &[String]) -> Result<Vec<(&'static str, &'static Workload)>> {
    let all = || {
        (suites::ALL.iter())
            .flat_map(|(suite, workloads)| workloads.iter().map(move |work| (*suite, work)))
    };
    let selects =
        |name: &str, (suite, work): &(&str, &Workload)| [*suite, work.name].contains(&name);
    if let Some(unknown) = names.iter().find(|n| !all().any(|w| selects(n, &w))) {
        bail!("no suite or workload is called {unknown:?}; see --list");
    }
    Ok(all()
        .filter(|work| names.is_empty() || names.iter().any(|name| selects(name, work)))
        .collect())
}
