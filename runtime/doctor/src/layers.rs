//! Which layers work here. Each is found out by starting a sandbox, not by reading settings.

use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context as _, Result};
use egressd_sandbox_launch::{Backend, Error, Launcher, Layers, Plan, Protection};
use serde::Serialize;

const EXIT_NOT_FOUND: i32 = 127;

enum Probe {
    /// Every sandbox has it.
    Always,
    Reported(Protection),
    /// `run` starts with this policy.
    Policy(&'static str),
}

/// The name, what it gives, its share of the score, and how to find it.
#[rustfmt::skip]
const LAYERS: [(&str, &str, u8, Probe); 10] = [
    ("namespaces", "own network, processes and mounts; rules inside the workspace", 25, Probe::Reported(Protection::Namespaces)),
    ("landlock", "the kernel's own check of file access", 20, Probe::Reported(Protection::Landlock)),
    ("seccomp", "no mounting, io_uring, keyrings or BPF", 15, Probe::Always),
    ("no-capabilities", "no capabilities, and none to be gained", 10, Probe::Always),
    ("socket-guard", "the host's Unix sockets are shut, later ones too", 10, Probe::Reported(Protection::SocketGuard)),
    ("private-proc", "other processes are out of sight", 5, Probe::Reported(Protection::PrivateProc)),
    ("capture", "programs that ignore HTTP_PROXY work", 5, Probe::Reported(Protection::Capture)),
    ("supervisor", "command rules and the trash", 5, Probe::Policy("commands: {deny: [planted]}")),
    ("cgroups", "limits on memory and processes", 5, Probe::Policy("limits: {memory: 1GiB, pids: 64}")),
    ("fuse", "filesystem.watch", 0, Probe::Policy("filesystem: {watch: true}")),
];

#[derive(Serialize)]
pub struct Row {
    pub layer: &'static str,
    pub gives: &'static str,
    pub works: bool,
    pub points: u8,
    /// Why not, and how to get it.
    pub remedy: Option<String>,
}

pub struct Survey {
    pub rows: Vec<Row>,
    /// Out of 100.
    pub score: u8,
    pub backend: Option<&'static str>,
    pub landlock_abi: u32,
    /// Why `run` will not start here.
    pub refusal: Option<String>,
}

pub fn survey() -> Result<Survey> {
    let usual = launch(false);
    let refusal = usual.as_ref().err().map(Error::to_string);
    let found = usual.or_else(|_| launch(true));
    let row = |(layer, gives, points, probe): (_, _, _, Probe)| {
        let remedy = match (&found, probe) {
            (Err(error), _) => Some(error.to_string()),
            (Ok(_), Probe::Always) => None,
            (Ok(layers), Probe::Reported(it)) => layers.why_not(it).map(String::from),
            (Ok(_), Probe::Policy(policy)) => refusal_of(policy)?,
        };
        Ok(Row {
            layer,
            gives,
            works: remedy.is_none(),
            points,
            remedy,
        })
    };
    let rows = LAYERS.into_iter().map(row).collect::<Result<Vec<_>>>()?;
    let score: u8 = (rows.iter().filter(|row| row.works).map(|row| row.points)).sum();
    let backend = found.as_ref().ok().map(|layers| match layers.backend {
        Backend::Landlock => "landlock",
        _ => "namespaces",
    });
    let landlock_abi = found.as_ref().map_or(0, |layers| layers.landlock_abi);
    Ok(Survey {
        rows,
        score,
        backend,
        landlock_abi,
        refusal,
    })
}

fn launch(allow_unconfined: bool) -> Result<Layers, Error> {
    let mut plan = Plan::default();
    plan.allow_unconfined = allow_unconfined;
    plan.guards_sockets = egressd_supervisor::SocketGuard::is_possible();
    let (sandbox, _) = Launcher::spawn()?.prepare(&plan)?.ready()?;
    Ok(sandbox.layers().clone())
}

/// What `run` says if it will not start with `policy`. One that starts finds no command.
fn refusal_of(policy: &str) -> Result<Option<String>> {
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let [workspace, state, file] =
        ["work", "state", "policy"].map(|name| scratch.path().join(name));
    fs::create_dir(&workspace)?;
    fs::write(&file, policy)?;
    let mut run = Command::new(env::current_exe()?);
    run.arg("run").arg("--policy").arg(file);
    run.arg("--state").arg(state).args(["--", "./none"]);
    run.current_dir(workspace).env("HOME", scratch.path());
    let output = run.stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    let lines = said
        .lines()
        .map(|line| line.trim_start_matches("egressd: "));
    // Layers that are off have rows of their own.
    let mut lines = lines.filter(|line| !line.starts_with("without "));
    let why = lines.next().unwrap_or("run failed, and gave no reason");
    Ok((output.status.code() != Some(EXIT_NOT_FOUND)).then(|| why.into()))
}
