//! One command in a sandbox.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc;

use anyhow::Result;
use egressd_sandbox_launch::{self as launch, Exit, Process, Signaller, Stream};
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::sandbox::Live;
use super::{Command, Output, new_id, start_thread};
use crate::Error;
use crate::sandbox::output::filter_for;
use crate::sandbox::starter::resize;

type Outcome = Result<Exit, launch::Error>;

/// A command that has started. Dropping this closes its input and does not end it.
pub struct Child {
    /// Its standard input, or its terminal's keyboard. Dropping a pipe ends the input.
    pub stdin: Option<pipe::Sender>,
    /// Its standard output, or all that its terminal shows.
    pub stdout: Option<Output>,
    /// None with a terminal.
    pub stderr: Option<Output>,
    id: String,
    signaller: Signaller,
    terminal: Option<OwnedFd>,
    outcome: watch::Receiver<Option<Outcome>>,
}

impl Child {
    pub(super) fn start(live: &Live, wanted: Command) -> Result<Self> {
        let (assembly, id) = (&live.assembly, new_id("cmd")?);
        let (journal, workspace) = (
            assembly.journal.for_command(&id),
            assembly.layout.workspace(),
        );
        let (variables, folder) = (assembly.environment.to_vec(), workspace.join(wanted.folder));
        let mut command = launch::Command::new(wanted.argv, variables, folder);
        command.timeout = wanted.timeout;
        let (prepared, streams) = live.spawner.prepare(&command, wanted.terminal.is_some())?;

        let signaller = prepared.signaller();
        let masked = |source, stream| {
            let filter = filter_for(&assembly.policy, journal.clone(), stream, None);
            Output::start(source, filter, signaller.clone())
        };
        let terminal = wanted.terminal.map(|_| streams.input.try_clone());
        let shown = wanted.terminal.map_or(Stream::Output, |_| Stream::Terminal);
        rustix::io::ioctl_fionbio(&streams.input, true)?;
        let (tell_outcome, outcome) = watch::channel(None);
        let child = Self {
            stdin: Some(pipe::Sender::from_owned_fd_unchecked(streams.input)?),
            stdout: Some(masked(streams.output, shown)?),
            stderr: (streams.error.map(|source| masked(source, Stream::Error))).transpose()?,
            id,
            signaller,
            terminal: terminal.transpose()?,
            outcome,
        };
        if let Some((rows, columns)) = wanted.terminal {
            child.resize(rows, columns)?;
        }

        // The thread comes first, so that no command can run without its end being recorded.
        let (hand_over, handed) = mpsc::channel::<Result<Process, launch::Error>>();
        let attribution = journal.attribute(prepared.session());
        let ending = journal.clone();
        let waiter = start_thread("command", move || {
            let Ok(started) = handed.recv() else { return };
            let outcome = started.and_then(Process::wait).map(|(exit, _)| exit);
            drop(attribution);
            ending
                .end((outcome.as_ref()).map_or_else(launch::Error::exit_code, |exit| exit.code()));
            tell_outcome.send_replace(Some(outcome));
        })?;
        let mut waiters = live.waiters.lock();
        waiters.retain(|waiter| !waiter.is_finished());
        waiters.push(waiter);
        drop(waiters);

        let policy = assembly.policy.hash();
        journal.start(&command.argv, policy, &live.layers, workspace);
        let started = prepared.start();
        let failure = started.as_ref().err().cloned();
        let _ = hand_over.send(started);
        failure.map_or(Ok(child), |error| Err(error.into()))
    }

    /// The detail `command_id` of its events.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits for the command itself, and not for what it has left running. A command whose output
    /// is neither read nor dropped stalls once its pipe is full. This can be cancelled and repeated.
    pub async fn wait(&self) -> Result<Exit, Error> {
        let mut receiver = self.outcome.clone();
        let outcome = receiver.wait_for(Option::is_some).await;
        let outcome = outcome.ok().and_then(|outcome| outcome.clone());
        (outcome.ok_or(Error::Ended)?).map_err(Error::from_launch)
    }

    /// Sends a signal, by its number, to the command's process group. It does nothing once the
    /// command has ended.
    pub fn signal(&self, number: i32) {
        self.signaller.signal(number);
    }

    /// Changes the size of its terminal. It is an error if it has none.
    pub fn resize(&self, rows: u16, columns: u16) -> io::Result<()> {
        let terminal = self.terminal.as_ref().ok_or(rustix::io::Errno::NOTTY)?;
        resize(terminal, (rows, columns))
    }
}
