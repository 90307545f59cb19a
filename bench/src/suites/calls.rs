//! The cost of the system calls that a sandbox hands to its supervisor, beside no sandbox.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::harness::{Bench, Workload};
use crate::process;

pub(super) const WORKLOADS: &[Workload] = &[Workload {
    name: "exec",
    run: exec,
}];

const EXECS: usize = 3000;
const CONTENDERS: [&str; 2] = ["egressd", "no sandbox"];

/// Starts itself again and again, and writes down the mean microseconds. It is linked statically, so
/// that little but the exec is measured.
const SPAWNER: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

int main(int count, char **words) {
    if (count != 2) return 0;
    int times = atoi(words[1]), status;
    double start = now();
    for (int done = 0; done < times; done++) {
        if (vfork() == 0) {
            execl(words[0], words[0], "-O2", "-Wall", "-c", "src/main.c", "-o", "main.o", NULL);
            _exit(1);
        }
        if (wait(&status) < 0 || status != 0) return 1;
    }
    return fprintf(fopen("figure", "w"), "%f", (now() - start) / times) < 0;
}
"#;

fn exec(bench: &Bench) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    fs::write(workspace.join("spawner.c"), SPAWNER)?;
    let compile = ["-O2", "-static", "-o", "spawner", "spawner.c"];
    process::run(Command::new("cc").args(compile).current_dir(&workspace))?;
    let (program, times) = (workspace.join("spawner"), EXECS.to_string());
    let work = "Starting a program, under the `strict` rules and with its audit event";
    bench.on_all_cores(|| {
        bench.compare(work, "µs", &CONTENDERS, |&contender| {
            let state = bench.folder("state")?;
            let is_sandboxed = contender == CONTENDERS[0];
            let mut command = Command::new(if is_sandboxed { "egressd" } else { "env" });
            if is_sandboxed {
                command
                    .args(["run", "--use", "strict", "--state"])
                    .arg(&state)
                    .arg("--");
            }
            process::run(command.arg(&program).arg(&times).current_dir(&workspace))?;
            if is_sandboxed {
                let recorded = events(&state, "command")?;
                ensure!(recorded == EXECS + 1, "{recorded} execs were recorded");
            }
            let figure = fs::read_to_string(workspace.join("figure"))?;
            fs::remove_file(workspace.join("figure"))?;
            figure.parse().context("the spawner gave no figure")
        })
    })
}

fn events(state: &Path, kind: &str) -> Result<usize> {
    let mut command = Command::new("egressd");
    command
        .args(["audit", "log", "--json", "--kind", kind, "--state"])
        .arg(state);
    Ok(String::from_utf8(command.output()?.stdout)?.lines().count())
}
