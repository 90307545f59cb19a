//! `egressd ps`, `port` and `stop`, and the other verbs for a run that has a name.

mod attach;
pub(crate) mod detach;
mod exec;
mod keyboard;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use egressd_approval::Scope;
use egressd_runtime::approvals::{client, wire};
use egressd_runtime::named::{Named, Request, parse_name};
use egressd_runtime::sandbox::publish::Mapping;
use egressd_runtime::sessions::parse_duration;
use egressd_runtime::units::{exact_moment, moment};
use serde_json::json;

use crate::context::Context;
use crate::terminal::{inert, notice, print_json, print_line};

/// For a run that has been killed to close its log.
const LAST_WORK: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// List the runs that have a name
    Ps,
    /// Run another command in a named run's sandbox, under the same policy
    Exec(exec::Flags),
    /// Connect this terminal to a detached run
    Attach(attach::Flags),
    /// Publish a port of a named run, or open one of the host's to it
    Port(PortFlags),
    /// End a named run
    Stop(StopFlags),
    /// Own the terminal of a detached run
    #[command(hide = true)]
    Hold(detach::HoldFlags),
}

#[derive(Args)]
#[command(group = ArgGroup::new("ports").required(true).multiple(true))]
pub(crate) struct PortFlags {
    /// The run's name
    #[arg(value_parser = parse_name)]
    name: String,
    /// Make a port of the sandbox's localhost reachable on the host's: PORT or HOST_PORT:PORT
    #[arg(long, value_name = "PORT", value_delimiter = ',', group = "ports")]
    publish: Vec<Mapping>,
    /// Make a port of the host's localhost reachable on the sandbox's
    #[arg(long, value_name = "PORT", value_delimiter = ',', group = "ports", value_parser = clap::value_parser!(u16).range(1..))]
    host_port: Vec<u16>,
}

#[derive(Args)]
pub(crate) struct StopFlags {
    /// The run's name
    #[arg(value_parser = parse_name)]
    name: String,
    /// How long its processes have between SIGTERM and SIGKILL
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = |text: &str| parse_duration(text).ok_or("write it like 500ms or 10s"))]
    grace: Duration,
}

pub(crate) fn main(command: Command, context: &Context) -> Result<ExitCode> {
    match command {
        Command::Exec(flags) => return exec::main(flags, context),
        Command::Attach(flags) => return attach::main(&flags, context),
        Command::Hold(flags) => return detach::hold(&flags, context),
        Command::Ps => list(context)?,
        Command::Port(flags) => open_ports(&flags, context)?,
        Command::Stop(flags) => stop(&flags, context)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn find(name: &str, context: &Context) -> Result<Named> {
    Ok(Named::new(&context.state_dir()?, name))
}

fn list(context: &Context) -> Result<()> {
    let all = Named::list(&context.state_dir()?);
    let width = all.iter().map(|(it, _)| it.name.len()).max().unwrap_or(0);
    for (named, run) in &all {
        let is_detached = named.is_detached();
        if context.json {
            print_json(&json!({
                "name": run.name, "run": run.run, "pid": run.pid, "started": exact_moment(run.started),
                "detached": is_detached, "workspace": run.workspace, "command": run.command,
            }))?;
            continue;
        }
        let how = if is_detached { "detached" } else { "in front" };
        let what = inert(&format!("{}  {}", run.workspace, run.command)).to_string();
        print_line(format_args!(
            "{:width$}  {}  {how}  {what}",
            run.name,
            moment(run.started)
        ))?;
    }
    if all.is_empty() && !context.json {
        notice("no run has a name; start one with: egressd run --name NAME -- CMD");
    }
    Ok(())
}

fn open_ports(flags: &PortFlags, context: &Context) -> Result<()> {
    let named = find(&flags.name, context)?;
    let socket = client::socket_of(&context.state_dir()?, &named.describe()?.run);
    for &mapping in &flags.publish {
        let (host, ..): (u16, _, _) = named.ask(&Request::Publish(mapping), &[])?;
        notice(format_args!(
            "its port {} is at 127.0.0.1:{host}",
            mapping.inside
        ));
    }
    for port in &flags.host_port {
        for host in ["localhost", "127.0.0.1"] {
            let request = wire::Request::Host {
                entry: format!("{host}:{port}"),
                client: None,
                ruling: wire::Ruling {
                    until: None,
                    is_allowed: true,
                    scope: Scope::Run,
                    note: String::new(),
                },
            };
            client::exchange::<usize>(&socket, &request)?;
        }
        notice(format_args!("its localhost:{port} now leads to the host's"));
    }
    Ok(())
}

fn stop(flags: &StopFlags, context: &Context) -> Result<()> {
    let named = find(&flags.name, context)?;
    named.describe()?;
    for (kills, patience) in [(false, flags.grace), (true, LAST_WORK)] {
        let _ = named.ask::<()>(&Request::Stop { kills }, &[]);
        if wait_until(patience, || !named.is_running() && !named.is_detached()) {
            // A detached run has had nobody to tell what it refused and changed.
            let screen = named.last().map(|last| last.screen).unwrap_or_default();
            let lines = screen
                .lines()
                .filter_map(|line| Some(line.split_once("egressd: ")?.1));
            lines.for_each(|line| notice(inert(line)));
            return Ok(());
        }
    }
    bail!("the run {} has not ended", flags.name)
}

/// False if the time is up first.
fn wait_until(patience: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}
