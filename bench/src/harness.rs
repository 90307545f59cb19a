//! What a workload is handed: scratch space, two cores, and interleaved rounds of measurement.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::table::{self, Comparison};

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) run: fn(&Bench) -> Result<()>,
}

pub(crate) struct Bench {
    /// Removed after the run. It holds `tools/`, a virtual environment with the peers of
    /// bench/requirements.txt, and `crates/`, the source text of the crates that cargo fetched.
    pub(crate) scratch: PathBuf,
    rounds: u32,
    without: Vec<String>,
    cores: Vec<usize>,
    results: RefCell<Vec<Comparison>>,
}

impl Bench {
    /// Confines this process, and so the load and the origins, to the first core.
    pub(crate) fn new(scratch: PathBuf, rounds: u32, without: Vec<String>) -> Result<Self> {
        let this = Pid::from_raw(0);
        let allowed = sched_getaffinity(this)?;
        let cores: Vec<usize> = (0..CpuSet::count())
            .filter(|core| allowed.is_set(*core) == Ok(true))
            .collect();
        let mut first = CpuSet::new();
        first.set(*cores.first().context("no core to run on")?)?;
        sched_setaffinity(this, &first)?;
        fs::create_dir_all(scratch.join("home"))?;
        Ok(Self {
            scratch,
            rounds,
            without,
            cores,
            results: RefCell::default(),
        })
    }

    /// An empty folder; an earlier one of that name is removed.
    pub(crate) fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.scratch.join("work").join(name);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    pub(crate) fn own_core(&self) -> usize {
        self.cores[self.cores.len() - 1]
    }

    /// A program under measurement, alone on the last core. `egressd` is on PATH.
    pub(crate) fn on_own_core(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("taskset");
        command
            .args(["-c", &self.own_core().to_string()])
            .arg(program);
        command
    }

    /// Lets this thread, and what it starts, use every core during `work`.
    pub(crate) fn on_all_cores<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let this = Pid::from_raw(0);
        let before = sched_getaffinity(this)?;
        let mut all = CpuSet::new();
        self.cores.iter().try_for_each(|core| all.set(*core))?;
        sched_setaffinity(this, &all)?;
        let result = work();
        sched_setaffinity(this, &before)?;
        result
    }

    /// Measures each contender once a round, and adds the medians to the table. The first
    /// contender is egressd. `measure` must fail unless the work really succeeded.
    pub(crate) fn compare<C: Display>(
        &self,
        work: &str,
        unit: &str,
        contenders: &[C],
        mut measure: impl FnMut(&C) -> Result<f64>,
    ) -> Result<()> {
        self.compare_several([(work, unit)], contenders, |c| Ok([measure(c)?]))
    }

    /// As [`Self::compare`], where one run yields a figure for each of several (work, unit) rows.
    pub(crate) fn compare_several<C: Display, const N: usize>(
        &self,
        rows: [(&str, &str); N],
        contenders: &[C],
        mut measure: impl FnMut(&C) -> Result<[f64; N]>,
    ) -> Result<()> {
        let left_out = |name: String| self.without.iter().any(|w| w.eq_ignore_ascii_case(&name));
        let contenders: Vec<&C> = (contenders.iter().enumerate())
            .filter(|(index, contender)| *index == 0 || !left_out(contender.to_string()))
            .map(|(_, contender)| contender)
            .collect();
        let mut comparisons = rows.map(|(work, unit)| Comparison::new(work, unit, &contenders));
        for round in 0..self.rounds as usize {
            // The order rotates, so that none always follows the same neighbour.
            for turn in 0..contenders.len() {
                let index = (turn + round) % contenders.len();
                let contender = contenders[index];
                let figures = measure(contender).with_context(|| contender.to_string())?;
                let shown = figures.map(table::figure).join(", ");
                eprintln!("  round {}: {contender} {shown}", round + 1);
                for (comparison, figure) in comparisons.iter_mut().zip(figures) {
                    comparison.add(index, figure);
                }
            }
        }
        self.results.borrow_mut().extend(comparisons);
        Ok(())
    }

    pub(crate) fn report(&self) -> String {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let processors = read("/proc/cpuinfo");
        let model = (processors.lines())
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
            .map_or("unknown processor", |(_, model)| model);
        format!(
            "Medians of {} rounds, with the lowest and highest. {} cores of {model}, Linux {}.\n\n{}",
            self.rounds,
            self.cores.len(),
            read("/proc/sys/kernel/osrelease").trim(),
            table::markdown(&self.results.borrow())
        )
    }
}
