//! `egressd approve`: lists and answers the questions of every egressd that uses this state folder.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use egressd_approval::Scope;
use egressd_policy::Loader;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::context::Context;
use crate::terminal::{notice, print_json, print_line};
use egressd_runtime::approvals::socket;
use egressd_runtime::approvals::wire::{self, GatewayInfo, Listed, Request, Ruling, Status};

/// A socket that refuses and is older than this was left by a process that was killed.
const STALE_AFTER: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show the questions that are waiting
    List,
    /// Allow what a question asks, or open a host to a run in progress
    Allow(Flags),
    /// Deny what a question asks, or close a host again
    Deny(Flags),
}

#[derive(Args)]
pub(crate) struct Flags {
    /// A question's id, or a host as --allow takes it
    #[arg(value_name = "ID|HOST")]
    subject: String,
    /// How long the answer holds [default: once for a question, run for a host]
    #[arg(long = "for", value_name = "HOW_LONG")]
    scope: Option<HowLong>,
    /// The run that a host is for, where several are in progress; the start of its id will do
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// The gateway's client, or the session, that a host is for [default: all]
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// A remark for the audit log
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum HowLong {
    /// For what is waiting now
    Once,
    /// Until the run, session or gateway ends
    Run,
    /// The same, and write it into the policy
    Always,
}

struct Process {
    socket: PathBuf,
    status: Status,
}

pub(crate) fn main(command: Command, context: &Context) -> Result<ExitCode> {
    ensure!(
        std::env::var_os("EGRESSD_SANDBOX").is_none(),
        "a process in a sandbox cannot answer; ask your operator"
    );
    let processes = find_processes(&context.state_dir()?)?;
    match &command {
        Command::List => list(&processes, context.json)?,
        Command::Allow(flags) => answer(processes, flags, true, context.json)?,
        Command::Deny(flags) => answer(processes, flags, false, context.json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(processes: &[Process], as_json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Line<'l> {
        run: &'l str,
        #[serde(flatten)]
        question: &'l Listed,
    }
    for Status {
        run, what, waiting, ..
    } in processes.iter().map(|process| &process.status)
    {
        if as_json {
            waiting
                .iter()
                .try_for_each(|question| print_json(&Line { run, question }))?;
        } else if !waiting.is_empty() {
            print_line(format_args!("run {run}: {what}"))?;
            waiting.iter().try_for_each(print_question)?;
        }
    }
    if !as_json
        && processes
            .iter()
            .all(|process| process.status.waiting.is_empty())
    {
        notice(format_args!(
            "no question is waiting; runs in progress: {}",
            processes.len()
        ));
    }
    Ok(())
}

fn print_question(question: &Listed) -> io::Result<()> {
    let left = question.expires_at.parse().map_or(0, |end| {
        Timestamp::now().duration_until(end).as_secs().max(0)
    });
    print_line(format_args!(
        "  {}  {} wants to {}",
        question.id,
        question.asker(),
        question.action()
    ))?;
    let mut facts = format!("rule {}; {left} s left", question.rule);
    if question.count > 1 {
        facts += &format!("; asked {} times", question.count);
    }
    if let Some(covers) = question
        .covers
        .as_ref()
        .filter(|covers| **covers != question.target)
    {
        facts += &format!("; a lasting answer covers {covers}");
    }
    print_line(format_args!("{:12}{facts}", ""))
}

fn answer(
    mut processes: Vec<Process>,
    flags: &Flags,
    is_allowed: bool,
    as_json: bool,
) -> Result<()> {
    let subject = flags.subject.trim();
    let is_id = subject.len() == 8 && subject.bytes().all(|byte| byte.is_ascii_hexdigit());
    let scope = match flags.scope {
        Some(HowLong::Always) => Scope::Always,
        Some(HowLong::Run) => Scope::Run,
        None if !is_id => Scope::Run,
        Some(HowLong::Once) | None => Scope::Once,
    };
    let note = flags.note.clone().unwrap_or_default();
    let ruling = Ruling {
        is_allowed,
        scope,
        note,
    };
    processes.retain(|process| {
        flags
            .run
            .as_ref()
            .is_none_or(|run| process.status.run.starts_with(run))
    });
    let (process, target, answered) = if is_id {
        ensure!(
            flags.client.is_none(),
            "--client is for a host; a question has its client already"
        );
        let id = subject.to_ascii_lowercase();
        let has_it = |process: &&Process| {
            process
                .status
                .waiting
                .iter()
                .any(|question| question.id == id)
        };
        let process = processes
            .iter()
            .find(has_it)
            .ok_or(egressd_approval::ReplyError::Unknown)?;
        let question: Listed = exchange(&process.socket, &Request::Answer { id, ruling })?;
        (process, question.target, 1)
    } else {
        Loader::new().allow(subject).load()?;
        let process = only_one(&processes)?;
        let (entry, client) = (subject.to_owned(), flags.client.clone());
        let answered = exchange(
            &process.socket,
            &Request::Host {
                entry,
                client,
                ruling,
            },
        )?;
        (process, subject.to_owned(), answered)
    };
    let (verdict, done) = if is_allowed {
        ("allow", "allowed")
    } else {
        ("deny", "denied")
    };
    let run = &process.status.run;
    if as_json {
        return Ok(print_json(
            &json!({"run": run, "verdict": verdict, "scope": scope, "target": target, "answered": answered}),
        )?);
    }
    let how_long = match scope {
        Scope::Once => "once".to_owned(),
        Scope::Run => format!("for run {run}"),
        Scope::Always => "for always, and written into the policy".to_owned(),
    };
    Ok(print_line(format_args!("{done} {how_long}: {target}"))?)
}

fn only_one(processes: &[Process]) -> Result<&Process> {
    match processes {
        [] => bail!("no such run is in progress with this state folder"),
        [only] => Ok(only),
        several => {
            let line = |process: &Process| {
                format!(
                    "\n  {}  {}",
                    process.status.run,
                    crate::terminal::inert(&process.status.what)
                )
            };
            let lines: String = several.iter().map(line).collect();
            bail!("several runs are in progress; choose one with --run ID:{lines}")
        }
    }
}

/// Each `serve` that uses this state folder.
pub(crate) fn running_gateways(state: &Path) -> Result<Vec<GatewayInfo>> {
    let processes = find_processes(state)?.into_iter();
    Ok(processes
        .filter_map(|process| process.status.gateway)
        .collect())
}

fn find_processes(state: &Path) -> Result<Vec<Process>> {
    let folder = socket::folder(state);
    let entries = match std::fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    let mut processes = Vec::new();
    for entry in entries {
        let socket = entry?.path();
        match exchange(&socket, &Request::List) {
            Ok(status) => processes.push(Process { socket, status }),
            Err(error) => match error.downcast_ref().map(io::Error::kind) {
                Some(ErrorKind::ConnectionRefused) => remove_if_stale(&socket),
                // It has ended meanwhile.
                Some(
                    ErrorKind::NotFound | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof,
                ) => {}
                _ => notice(format_args!(
                    "{} does not answer: {error:#}",
                    socket.display()
                )),
            },
        }
    }
    processes.sort_by(|one, other| one.status.run.cmp(&other.status.run));
    Ok(processes)
}

fn remove_if_stale(socket: &Path) {
    let made = socket.symlink_metadata().and_then(|found| found.modified());
    if made.is_ok_and(|made| made.elapsed().is_ok_and(|age| age > STALE_AFTER)) {
        let _ = std::fs::remove_file(socket);
    }
}

fn exchange<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T> {
    let stream = socket::through(socket, UnixStream::connect)?;
    // A process that refuses this caller says why without reading.
    let _ = wire::send(&stream, request);
    wire::receive::<Result<T, String>>(&stream)?.map_err(|why| anyhow!(why))
}
