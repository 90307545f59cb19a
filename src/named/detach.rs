//! `run --detach`: starts the run under a holder, and returns once its command has started.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use egressd_runtime::named::Named;
use egressd_runtime::named::holder::{self, Last};

use super::{find, keyboard, wait_until};
use crate::context::Context;
use crate::terminal::{inert, notice, print_error_lines};

/// A credential's command may wait for a password manager.
const MAX_START: Duration = Duration::from_secs(120);
/// A command that ends so soon has its status reported.
const FALSE_START: Duration = Duration::from_millis(250);

#[derive(Args)]
pub(crate) struct HoldFlags {
    name: String,
    rows: u16,
    columns: u16,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

pub(super) fn hold(flags: &HoldFlags, context: &Context) -> Result<ExitCode> {
    let (named, size) = (find(&flags.name, context)?, (flags.rows, flags.columns));
    holder::hold(&named, size, &flags.arguments).map(ExitCode::from)
}

pub(crate) fn main(name: &str, context: &Context) -> Result<ExitCode> {
    let named = find(name, context)?;
    ensure!(
        !named.is_running(),
        "a run named {name} is running already; choose another name, or: egressd stop {name}"
    );
    let mut arguments = Vec::from_iter(std::env::args_os().skip(1));
    let flag = arguments.iter().position(|word| word == "--detach");
    arguments.remove(flag.context("--detach takes no value")?);
    let Some(last) = start(&named, &arguments, FALSE_START, context)? else {
        let state = crate::changes::state_flag(context);
        notice(format_args!(
            "{name} is running; to see it: egressd attach {name}{state}"
        ));
        return Ok(ExitCode::SUCCESS);
    };
    Ok(tell(&last))
}

pub(super) fn tell(last: &Last) -> ExitCode {
    let lines = last.screen.lines().map(|line| format!("{}\n", inert(line)));
    print_error_lines(&String::from_iter(lines));
    ExitCode::from(last.exit)
}

/// `arguments` are those of the run. If that ends within `trial` of its start, this says how.
pub(super) fn start(
    named: &Named,
    arguments: &[OsString],
    trial: Duration,
    context: &Context,
) -> Result<Option<Last>> {
    // The run would keep its caller's pipes open, and its locks held.
    for entry in std::fs::read_dir("/proc/self/fd")?.flatten() {
        if let Ok(fd @ 3..) = entry.file_name().to_string_lossy().parse() {
            let _ = egressd_sandbox_launch::close_on_exec(fd);
        }
    }
    let (rows, columns) = keyboard::size();
    let mut holder = Command::new("/proc/self/exe")
        .arg0("egressd")
        .args([
            "hold".as_ref(),
            "--state".as_ref(),
            context.state_dir()?.as_os_str(),
        ])
        .args([&named.name, &rows.to_string(), &columns.to_string(), "--"])
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start the run")?;
    let (id, mut has_ended) = (holder.id(), false);
    let is_settled = wait_until(MAX_START, || {
        has_ended = !matches!(holder.try_wait(), Ok(None));
        has_ended || named.describe().is_ok_and(|run| run.parent == id)
    });
    if !is_settled {
        bail!(
            "the run has not started yet; see: egressd attach {}",
            named.name
        );
    }
    if !has_ended && !wait_until(trial, || !matches!(holder.try_wait(), Ok(None))) {
        return Ok(None);
    }
    let said = holder.wait_with_output()?.stderr;
    let said = String::from_utf8_lossy(&said);
    match named.last().filter(|_| said.is_empty()) {
        Some(last) => Ok(Some(last)),
        None => bail!("{}", said.trim().trim_start_matches("egressd: ")),
    }
}
