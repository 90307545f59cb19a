//! Which layers work here. Each is found out by starting a sandbox, not by reading settings.

use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Context as _, Result};
use egressd_sandbox_launch::{Backend, Error, Launcher, Layers, Plan};
use serde::Serialize;
use serde_json::json;

use crate::EXIT_NEGATIVE;
use crate::context::Context;
use crate::terminal::{print_json, print_line};

const APPARMOR_PROFILE: &str = include_str!("../../deploy/apparmor/egressd");
const USUAL_PATHS: &str = "/usr/{,local/}bin/";
const EXIT_NOT_FOUND: i32 = 127;

enum Probe {
    /// Every sandbox has it.
    Always,
    /// The launcher reports it under the layer's name.
    Reported,
    /// `run` starts with this policy.
    Policy(&'static str),
}

/// The name, what it gives, its share of the score, and how to find it.
#[rustfmt::skip]
const LAYERS: [(&str, &str, u8, Probe); 10] = [
    ("namespaces", "own network, processes and mounts; rules inside the workspace", 25, Probe::Reported),
    ("landlock", "the kernel's own check of file access", 20, Probe::Reported),
    ("seccomp", "no mounting, io_uring, keyrings or BPF", 15, Probe::Always),
    ("no-capabilities", "no capabilities, and none to be gained", 10, Probe::Always),
    ("socket-guard", "the host's Unix sockets are shut, later ones too", 10, Probe::Reported),
    ("private-proc", "other processes are out of sight", 5, Probe::Reported),
    ("capture", "programs that ignore HTTP_PROXY work", 5, Probe::Reported),
    ("supervisor", "command rules and the trash", 5, Probe::Policy("commands: {deny: [planted]}")),
    ("cgroups", "limits on memory and processes", 5, Probe::Policy("limits: {memory: 1GiB, pids: 64}")),
    ("fuse", "filesystem.watch", 0, Probe::Policy("filesystem: {watch: true}")),
];

#[derive(Serialize)]
struct Row {
    layer: &'static str,
    gives: &'static str,
    works: bool,
    points: u8,
    /// Why not, and how to get it.
    remedy: Option<String>,
}

pub(super) fn main(context: &Context) -> Result<ExitCode> {
    let usual = launch(false);
    let refusal = usual.as_ref().err().map(Error::to_string);
    let found = usual.or_else(|_| launch(true));
    let row = |(layer, gives, points, probe): (_, _, _, Probe)| {
        let remedy = match (&found, probe) {
            (Err(error), _) => Some(error.to_string()),
            (Ok(_), Probe::Always) => None,
            (Ok(layers), Probe::Reported) => layers.why_not(layer).map(String::from),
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
    let kernel = rustix::system::uname();
    let kernel = kernel.release().to_string_lossy();
    if context.json {
        rows.iter().try_for_each(print_json)?;
        print_json(&json!({
            "score": score,
            "backend": backend,
            "can_run": refusal.is_none(),
            "refusal": refusal,
            "kernel": kernel,
            "landlock_abi": landlock_abi,
        }))?;
    } else {
        print_line(format_args!(
            "Linux {kernel}, Landlock ABI {landlock_abi}, backend: {}",
            backend.unwrap_or("none")
        ))?;
        print_table(&rows)?;
        print_line(format_args!("Protection: {score} of 100."))?;
        match &refusal {
            Some(why) => print_line(format_args!("`egressd run` refuses to start here: {why}"))?,
            None => print_line("To see it proved: egressd doctor --verify")?,
        }
    }
    Ok(ExitCode::from(refusal.map_or(0, |_| EXIT_NEGATIVE)))
}

fn print_table(rows: &[Row]) -> Result<()> {
    print_line("")?;
    for row in rows {
        let Row { layer, gives, .. } = row;
        let state = if row.works { "works" } else { "OFF" };
        print_line(format_args!("{layer:16} {state:6} {gives}"))?;
        if let Some(remedy) = &row.remedy {
            print_line(format_args!("{:24}{remedy}", ""))?;
        }
    }
    Ok(print_line("")?)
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

/// The shipped profile, for the folder that this program is in.
pub(super) fn print_apparmor_profile() -> Result<()> {
    let program = env::current_exe()?;
    let folder = program.parent().and_then(|folder| folder.to_str());
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+".contains(c);
    let folder = (folder.filter(|folder| folder.chars().all(is_plain)))
        .context("AppArmor would misread this program's path; install it in /usr/local/bin")?;
    let profile = APPARMOR_PROFILE.replace(USUAL_PATHS, &format!("{folder}/"));
    Ok(profile.lines().try_for_each(print_line)?)
}
