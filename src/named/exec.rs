//! `egressd exec`.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_runtime::named::{AsShell, Ended, Exec, Named, Request, channel, parse_name};
use egressd_runtime::sandbox::starter::Wiring;
use egressd_sandbox_launch::is_same_file;
use rustix::stdio::{stderr, stdin, stdout};

use super::keyboard::{self, Raw};
use super::{detach, find, wait_until};
use crate::context::Context;
use crate::terminal::{inert, notice};

/// For another command that is starting the same run.
const RIVAL_START: Duration = Duration::from_secs(10);
const EXIT_KILLED: u8 = 137;

#[derive(Args)]
#[command(after_help = "Exits as the command does, or with 125 if the run cannot be reached.")]
pub(crate) struct Flags {
    /// The run's name
    #[arg(value_parser = parse_name)]
    name: String,
    /// The command is a harness's shell: start the run if need be, and pass the variables on
    #[arg(long, hide = true)]
    as_shell: bool,
    /// The workspace of a run that has to be started
    #[arg(long, hide = true, requires = "as_shell")]
    repo: Option<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let named = find(&flags.name, context)?;
    if flags.as_shell
        && !named.is_running()
        && let Some(status) = start_run(&named, &flags, context)?
    {
        return Ok(status);
    }
    let wiring = match (keyboard::is_terminal(), is_same_file(stdout(), stderr())) {
        (true, _) => Wiring::Terminal(keyboard::size()),
        (false, true) => Wiring::OnePipe,
        (false, false) => Wiring::Pipes,
    };
    let is_terminal = matches!(wiring, Wiring::Terminal(_));
    let passes =
        |(name, _): &(OsString, _)| flags.as_shell || name == "TERM" || name == "COLORTERM";
    let real = |path: &Path| path.canonicalize().unwrap_or(path.into()).into();
    let exec = Exec {
        folder: std::env::current_dir().unwrap_or_default().into(),
        shell: flags.as_shell.then(|| AsShell {
            workspace: flags.repo.as_deref().map(real),
            policy: context.policy.as_deref().map(real),
        }),
        umask: egressd_supervisor::Call::own_umask().ok(),
        variables: std::env::vars_os().filter(passes).collect(),
        argv: flags.command.clone(),
        wiring,
    };
    let raw = is_terminal.then(Raw::enter).transpose()?;
    // The command never gets the real terminal. Any other input it reads itself, and no more of it.
    let is_typed = rustix::termios::isatty(stdin());
    let streams = &[stdout(), stderr(), stdin()][..if is_typed { 2 } else { 3 }];
    let ((), mut fds, stream) = named.ask(&Request::Exec(exec), streams)?;
    let input = fds.pop().context("the run gave no input")?;
    let terminal = is_terminal.then(|| input.try_clone()).transpose()?;
    if is_typed {
        let copy = move || io::copy(&mut io::stdin(), &mut File::from(input));
        std::thread::Builder::new().spawn(copy)?;
    }
    let (signals, status) = (channel(&stream)?, channel(&stream)?);
    let pass_on = |signal: rustix::process::Signal| _ = signals.send(&signal.as_raw(), &[]);
    let ended = keyboard::attend(terminal, pass_on, move || status.receive::<Ended>())?;
    drop(raw);
    let gone = || {
        (
            EXIT_KILLED,
            vec![format!("the run {} has ended", named.name)],
        )
    };
    let (exit, said) = ended.ok().flatten().map_or_else(gone, |(ended, _)| ended);
    said.iter().for_each(|line| notice(inert(line)));
    Ok(ExitCode::from(exit))
}

/// Its own command is the shell, which waits. Gives a status if it has failed.
fn start_run(named: &Named, flags: &Flags, context: &Context) -> Result<Option<ExitCode>> {
    let mut arguments = Vec::from(["run", "--name", &named.name].map(OsString::from));
    let places = [
        ("--policy", &context.policy),
        ("--state", &context.state),
        ("--repo", &flags.repo),
    ];
    for (flag, path) in places {
        arguments.extend(path.iter().flat_map(|path| [flag.into(), path.into()]));
    }
    arguments.push("--".into());
    arguments.extend(flags.command.first().cloned());
    arguments.extend(["-c", "while read line; do :; done"].map(OsString::from));
    match detach::start(named, &arguments, Duration::ZERO, context) {
        Ok(last) => Ok(last.as_ref().map(detach::tell)),
        Err(_) if named.is_detached() && wait_until(RIVAL_START, || named.is_running()) => Ok(None),
        Err(error) => Err(error),
    }
}
