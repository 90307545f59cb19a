//! The cost of a watched workspace, beside the default sandbox and none.

use std::fmt;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::launch::write_c_project;
use crate::harness::{Bench, Workload};
use crate::process;

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "watched-status",
        run: status,
    },
    Workload {
        name: "watched-compile",
        run: compile,
    },
];

const FILES: usize = 10_000;
const FILES_PER_FOLDER: usize = 100;

enum Sandbox {
    Watched,
    Unwatched,
    None,
}

const CONTENDERS: [Sandbox; 3] = [Sandbox::Watched, Sandbox::Unwatched, Sandbox::None];

impl fmt::Display for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Watched => "egressd",
            Self::Unwatched => "unwatched",
            Self::None => "no sandbox",
        })
    }
}

impl Sandbox {
    /// Seconds by the clock, the sandbox's start included.
    fn time(&self, bench: &Bench, workspace: &Path, script: &str) -> Result<f64> {
        let policy = bench.scratch.join("watch.yaml");
        let rules = "filesystem: {watch: {deny: ['**/*.pem']}}";
        fs::write(&policy, rules)?;
        let mut command = Command::new("env");
        match self {
            Self::Watched => command
                .args(["egressd", "run", "--policy"])
                .arg(policy)
                .arg("--"),
            Self::Unwatched => command.args(["egressd", "run", "--"]),
            Self::None => &mut command,
        };
        let finished = process::run(command.args(["sh", "-c", script]).current_dir(workspace))?;
        Ok(finished.wall.as_secs_f64())
    }
}

/// Each run starts with nothing in the kernel's FUSE caches, which is the worst case.
fn status(bench: &Bench) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    for number in 0..FILES {
        let folder = workspace.join(format!("src/{}", number / FILES_PER_FOLDER));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("{number}.txt")), number.to_string())?;
    }
    // Git reads again each file that is as new as its index.
    let commit = "git init -q && sleep 1 && git add . && git -c gc.auto=0 -c user.name=Bench \
        -c user.email=bench@example.com commit -qm all && sync --file-system .";
    Sandbox::None.time(bench, &workspace, commit)?;
    let script = "changes=$(git status --short) && test -z \"$changes\"";
    bench.on_all_cores(|| {
        let work = "Watched: `git status` among 10,000 files";
        bench.compare(work, "ms", &CONTENDERS, |sandbox| {
            Ok(sandbox.time(bench, &workspace, script)? * 1e3)
        })
    })
}

fn compile(bench: &Bench) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    write_c_project(&workspace)?;
    bench.on_all_cores(|| {
        bench.compare(
            "Watched: compiling 30 C files with make",
            "s",
            &CONTENDERS,
            |sandbox| {
                let time = sandbox.time(bench, &workspace, "make --always-make")?;
                ensure!(
                    fs::remove_file(workspace.join("program")).is_ok(),
                    "nothing was built"
                );
                Ok(time)
            },
        )
    })
}
