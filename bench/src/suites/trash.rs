//! What the trash adds to a delete, beside the same sandbox without it.

use std::fmt;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::harness::{Bench, Workload};
use crate::process;

pub(super) const WORKLOADS: &[Workload] = &[Workload {
    name: "delete",
    run: delete,
}];

const FOLDERS: usize = 100;
const FILES_PER_FOLDER: usize = 100;
const DELETES: usize = FOLDERS * (FILES_PER_FOLDER + 1) + 1;
const FILE_BYTES: usize = 1000;
/// The trash has its own file system when the state folder is here.
const OTHER_STATE: &str = "/dev/shm/egressd";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Case {
    Kept,
    Copied,
    Excluded,
    Own,
}

struct Trash(bool);

impl fmt::Display for Trash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0 { "egressd" } else { "no trash" })
    }
}

fn delete(bench: &Bench) -> Result<()> {
    for (case, work) in [
        (Case::Kept, "Deleting a file that is kept"),
        (
            Case::Copied,
            "Deleting a file that is copied to another file system",
        ),
        (Case::Excluded, "Deleting an excluded file"),
        (Case::Own, "Deleting a file that the run made"),
    ] {
        bench.on_all_cores(|| {
            bench.compare(work, "µs", &[Trash(true), Trash(false)], |trash| {
                measure(bench, case, trash.0)
            })
        })?;
    }
    Ok(())
}

/// The clock time of `rm -rf`, taken inside the sandbox, for each name that it removes.
fn measure(bench: &Bench, case: Case, has_trash: bool) -> Result<f64> {
    let (workspace, outside) = (bench.folder("workspace")?, bench.folder("outside")?);
    let policy = outside.join("policy.yaml");
    fs::write(&policy, format!("filesystem: {{trash: {has_trash}}}"))?;
    let state = match case {
        Case::Copied => OTHER_STATE.into(),
        _ => outside.join("state"),
    };
    let egressd = || {
        let mut command = Command::new("egressd");
        command.current_dir(&workspace).env("EGRESSD_STATE", &state);
        command.env("EGRESSD_POLICY", &policy);
        command
    };
    let (made, tree) = match case {
        Case::Excluded => ("node_modules", "node_modules"),
        Case::Own => ("seed", "tree"),
        Case::Kept | Case::Copied => ("tree", "tree"),
    };
    fill(&workspace.join(made))?;
    let script = format!(
        "[ -d {tree} ] || cp -r {made} {tree}; sync --file-system .; \
         start=$(date +%s%N); rm -rf {tree}; echo $(($(date +%s%N) - start))"
    );
    let finished = process::run(egressd().args(["run", "--", "sh", "-c", &script]))?;
    ensure!(!workspace.join(tree).exists(), "the tree is still there");

    let purged = process::run(egressd().args(["trash", "purge", "--json"]))?;
    let (kept, is_kept) = (
        purged.stdout.lines().count(),
        matches!(case, Case::Kept | Case::Copied),
    );
    let expected = if has_trash && is_kept { DELETES } else { 0 };
    ensure!(kept == expected, "{kept} entries were kept, not {expected}");
    Ok(finished.stdout.trim().parse::<f64>()? / 1e3 / DELETES as f64)
}

fn fill(tree: &Path) -> Result<()> {
    for folder in 0..FOLDERS {
        let folder = tree.join(folder.to_string());
        fs::create_dir_all(&folder)?;
        for file in 0..FILES_PER_FOLDER {
            fs::write(folder.join(format!("{file}.txt")), [b'x'; FILE_BYTES])?;
        }
    }
    Ok(())
}
