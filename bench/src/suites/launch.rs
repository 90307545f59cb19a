//! The cost of starting a sandbox, beside bubblewrap and nono, and of working in one, beside none.

use std::fmt;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::harness::{Bench, Workload};
use crate::process;
use crate::table::median;

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "start",
        run: |bench| start(bench, "Running `true`", 0),
    },
    Workload {
        name: "big-workspace",
        run: |bench| start(bench, "Running `true` among 100,000 files", 100_000),
    },
    Workload {
        name: "compile",
        run: compile,
    },
];

const LAUNCHES: usize = 40;
const FILES_PER_FOLDER: usize = 100;
const SOURCE_FILES: usize = 29;

pub(super) enum Sandbox {
    Egressd,
    Landlock,
    Bubblewrap,
    Nono,
    None,
}

impl fmt::Display for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Egressd => "egressd",
            Self::Landlock => "egressd on Landlock",
            Self::Bubblewrap => "bubblewrap",
            Self::Nono => "nono",
            Self::None => "no sandbox",
        })
    }
}

impl Sandbox {
    /// `line` is a program and its arguments, separated by spaces.
    pub(super) fn command(&self, workspace: &Path, line: &str) -> Command {
        let prefix = match self {
            Self::Egressd => "egressd run --allow origin.example.com --",
            Self::Landlock => "egressd run --backend landlock --",
            Self::Bubblewrap => {
                "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc \
                 --die-with-parent --new-session"
            }
            Self::Nono => "nono run --silent --allow-cwd --allow-domain origin.example.com --",
            Self::None => "env",
        };
        let mut words = prefix.split(' ').chain(line.split(' '));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(workspace);
        command
    }
}

fn start(bench: &Bench, work: &str, files: usize) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    // A repository, since the sandbox has more to protect in one.
    process::run(Command::new("git").args(["init", "-q"]).arg(&workspace))?;
    for number in 0..files {
        let folder = workspace.join(format!("src/{}", number / FILES_PER_FOLDER));
        if number % FILES_PER_FOLDER == 0 {
            fs::create_dir_all(&folder)?;
        }
        fs::write(folder.join(format!("{number}.txt")), "")?;
    }
    // Else the first launches wait for these files to reach the disk.
    process::run(Command::new("sync").arg("--file-system").arg(&workspace))?;
    // By the clock: bubblewrap does not wait for its PID 1, whose CPU time is therefore lost.
    bench.on_all_cores(|| {
        bench.compare(
            work,
            "ms",
            &[Sandbox::Egressd, Sandbox::Bubblewrap, Sandbox::Nono],
            |sandbox| {
                let mut times = Vec::new();
                for _ in 0..LAUNCHES {
                    let finished = process::run(&mut sandbox.command(&workspace, "/bin/true"))?;
                    times.push(finished.wall.as_secs_f64() * 1e3);
                }
                Ok(median(&times))
            },
        )
    })
}

/// Small files with many headers: the most starting, opening and reading for the least computing.
pub(super) fn write_c_project(workspace: &Path) -> Result<()> {
    let includes = ["stdio", "stdlib", "string", "math", "pthread", "netdb"]
        .map(|header| format!("#include <{header}.h>\n"))
        .concat();
    for file in 0..SOURCE_FILES {
        let functions = (0..10).map(|number| {
            format!(
                "int f{file}_{number}(char *text) {{ int sum = 0; \
                 for (size_t i = 0; i < strlen(text); i++) sum = sum * {number} + text[i]; \
                 return printf(\"%d\", sum); }}\n"
            )
        });
        let source = includes.clone() + &functions.collect::<String>();
        fs::write(workspace.join(format!("{file}.c")), source)?;
    }
    fs::write(workspace.join("main.c"), "int main(void) { return 0; }\n")?;
    let rules = "CFLAGS = -O2\nprogram: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n";
    Ok(fs::write(workspace.join("Makefile"), rules)?)
}

fn compile(bench: &Bench) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    write_c_project(&workspace)?;
    let work = "Compiling 30 C files with make";
    let contenders = [Sandbox::Egressd, Sandbox::None, Sandbox::Landlock];
    bench.on_all_cores(|| {
        bench.compare_several([(work, "s"), (work, "CPU s")], &contenders, |sandbox| {
            let finished = process::run(&mut sandbox.command(&workspace, "make --always-make"))?;
            let program = workspace.join("program");
            ensure!(program.exists(), "nothing was built");
            fs::remove_file(program)?;
            Ok([finished.wall, finished.cpu].map(|time| time.as_secs_f64()))
        })
    })
}
