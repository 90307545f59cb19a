//! `egressd approve`: lists and answers the questions of every egressd that uses this state folder.

use std::io;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use egressd_approval::Scope;
use egressd_policy::Loader;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::context::Context;
use crate::terminal::{notice, print_json, print_line};
use egressd_runtime::approvals::FLEET_RUN;
use egressd_runtime::approvals::client::{Process, exchange, find_processes};
use egressd_runtime::approvals::wire::{Listed, Request, Ruling, Status};
use egressd_runtime::units::{parse_lifetime, rfc3339};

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
    /// How long the answer holds: once, for what is waiting now; run, until the run, session or gateway
    /// ends; a time, like 30m; or always, which writes it into the policy [default: once for a
    /// question, run for a host]
    #[arg(long = "for", value_name = "HOW_LONG", value_parser = parse_how_long)]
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

/// A scope, and the time after which an answer for the run ends.
type HowLong = (Scope, Option<Duration>);

fn parse_how_long(text: &str) -> Result<HowLong, String> {
    let named = [Scope::Once, Scope::Run, Scope::Always]
        .into_iter()
        .find(|it| it.as_str() == text);
    match named {
        Some(scope) => Ok((scope, None)),
        None => match parse_lifetime(text) {
            Ok(time) => Ok((Scope::Run, Some(time))),
            Err(why) => Err(format!("write once, run or always, or {why}")),
        },
    }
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
    let usual = if is_id { Scope::Once } else { Scope::Run };
    let (scope, time) = flags.scope.unwrap_or((usual, None));
    let until = time.map(|time| SystemTime::now() + time);
    let note = flags.note.clone().unwrap_or_default();
    let ruling = Ruling {
        is_allowed,
        scope,
        note,
        until,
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
            &json!({"run": run, "verdict": verdict, "scope": scope, "until": until.map(rfc3339), "target": target, "answered": answered}),
        )?);
    }
    let how_long = match (scope, until) {
        (Scope::Once, _) => "once".to_owned(),
        (Scope::Run, Some(end)) => format!("until {}", rfc3339(end)),
        (Scope::Run, None) if process.status.is_shared => {
            format!("for {} hours, on every replica", FLEET_RUN.as_secs() / 3600)
        }
        (Scope::Run, None) => format!("for run {run}"),
        (Scope::Always, _) => "for always, and written into the policy".to_owned(),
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
