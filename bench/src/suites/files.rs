//! Jobs that make, change or look at many files, beside no sandbox.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::launch::Sandbox;
use crate::harness::{Bench, Workload};
use crate::process;

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "npm-install",
        run: npm_install,
    },
    Workload {
        name: "script",
        run: script,
    },
    Workload {
        name: "checkout",
        run: checkout,
    },
];

const CONTENDERS: [Sandbox; 3] = [Sandbox::Egressd, Sandbox::None, Sandbox::Landlock];
const FOLDERS: usize = 200;
const FILES_PER_FOLDER: usize = 50;
const LINES_PER_FILE: usize = 100;

fn shell(folder: &Path, script: &str) -> Result<String> {
    Ok(process::run(Command::new("sh").args(["-ec", script]).current_dir(folder))?.stdout)
}

/// Files of about 4 kB, no two alike.
fn fill(top: &Path, word: &str) -> Result<()> {
    for folder in 0..FOLDERS {
        let path = top.join(format!("p{folder}"));
        fs::create_dir_all(&path)?;
        fs::write(
            path.join("package.json"),
            format!(r#"{{"name": "p{folder}", "version": "1.0.0"}}"#),
        )?;
        for file in 1..FILES_PER_FOLDER {
            let line = |line| format!("exports.{word}_{folder}_{file}_{line} = () => {line};\n");
            fs::write(
                path.join(format!("{file}.js")),
                (0..LINES_PER_FILE).map(line).collect::<String>(),
            )?;
        }
    }
    Ok(())
}

/// The clock time of `line`, start-up included, with nothing of earlier rounds left to write out.
fn time(sandbox: &Sandbox, workspace: &Path, line: &str) -> Result<f64> {
    shell(workspace, "egressd trash purge; sync --file-system .")?;
    Ok(process::run(&mut sandbox.command(workspace, line))?
        .wall
        .as_secs_f64())
}

/// Undo is on, as by default.
fn script(bench: &Bench) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    let rounds =
        "for n in $(seq 400); do echo \"round $n\" >a; sed -i s/round/step/ a; mv a b; rm b; done";
    fs::write(
        workspace.join("script"),
        format!("{rounds}; echo \"$n\" >done"),
    )?;
    shell(&workspace, "git init -q")?;
    let work = "A script of 400 rounds of `echo >`, `sed -i`, `mv` and `rm`";
    bench.on_all_cores(|| {
        bench.compare(work, "s", &CONTENDERS, |sandbox| {
            let seconds = time(sandbox, &workspace, "sh -e script")?;
            ensure!(
                shell(&workspace, "cat done; rm done")?.trim() == "400",
                "the script did not finish"
            );
            Ok(seconds)
        })
    })
}

fn npm_install(bench: &Bench) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    fill(&workspace.join("packages"), "one")?;
    shell(
        &workspace.join("packages"),
        "for name in *; do tar -czf $name.tgz $name; rm -r $name; done",
    )?;
    let needs: Vec<_> = (0..FOLDERS)
        .map(|number| format!(r#""p{number}": "file:packages/p{number}.tgz""#))
        .collect();
    fs::write(
        workspace.join("package.json"),
        format!(r#"{{"dependencies": {{{}}}}}"#, needs.join(", ")),
    )?;
    bench.on_all_cores(|| {
        bench.compare(
            "`npm install` of 10,000 files",
            "s",
            &CONTENDERS,
            |sandbox| {
                shell(&workspace, "rm -rf node_modules package-lock.json")?;
                let line = "npm install --offline --no-audit --no-fund --cache node_modules/.cache";
                let seconds = time(sandbox, &workspace, line)?;
                ensure!(
                    workspace.join("node_modules/p0/1.js").exists(),
                    "nothing was installed"
                );
                Ok(seconds)
            },
        )
    })
}

fn checkout(bench: &Bench) -> Result<()> {
    let workspace = bench.folder("workspace")?;
    shell(
        &workspace,
        "git init -q; git config gc.auto 0; git config user.name a; git config user.email a@example.com",
    )?;
    for branch in ["one", "two"] {
        fill(&workspace, branch)?;
        shell(
            &workspace,
            &format!("git checkout -qb {branch}; git add -A; git commit -qm {branch}"),
        )?;
    }
    shell(&workspace, "git gc -q")?;
    bench.on_all_cores(|| {
        bench.compare(
            "`git checkout` that replaces 9,800 files",
            "s",
            &CONTENDERS,
            |sandbox| {
                shell(&workspace, "git checkout -q one")?;
                let seconds = time(sandbox, &workspace, "git checkout -q two")?;
                ensure!(
                    shell(&workspace, "git status -s; grep -c two p0/1.js")?.trim()
                        == LINES_PER_FILE.to_string(),
                    "the checkout is not whole"
                );
                Ok(seconds)
            },
        )?;
        // Git reads every file that is as new as its index.
        shell(&workspace, "sleep 1; touch .git/index; git status")?;
        bench.compare(
            "`git status` of 10,000 files",
            "ms",
            &CONTENDERS,
            |sandbox| Ok(time(sandbox, &workspace, "git status --short")? * 1e3),
        )
    })
}
