//! The supervisor's side of the commands in a [lasting](crate::Plan::is_lasting) sandbox.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::error::During;
use crate::handle::MAX_START_WAIT;
use crate::poll::{self, readable};
use crate::wire::{Adoption, Channel, Order};
use crate::{Command, Error, Exit, Layer, Usage};

/// For a new process to report, which another command may have stopped.
const MAX_FORK_WAIT: Duration = Duration::from_secs(30);

/// Starts commands, from any thread. Dropping it ends a lasting sandbox.
pub struct Spawner {
    requests: Channel,
    control: Arc<Channel>,
    cgroups: Vec<File>,
    serial: AtomicU64,
}

/// The supervisor's ends of a command's standard streams.
pub struct Streams {
    /// With a terminal, this and `output` are its master.
    pub input: OwnedFd,
    pub output: OwnedFd,
    /// None with a terminal.
    pub error: Option<OwnedFd>,
}

impl Spawner {
    pub(crate) fn new(requests: Channel, control: Channel, cgroups: Vec<File>) -> Self {
        Self {
            requests,
            control: Arc::new(control),
            cgroups,
            serial: AtomicU64::new(0),
        }
    }

    /// No more commands can start, and the process that starts them ends.
    pub fn close(&self) {
        self.requests.hang_up();
    }

    /// Makes the process that will become `command`, with a terminal or with three pipes. At the
    /// command's timeout, only its own process group is ended.
    pub fn prepare<'a>(
        &'a self,
        command: &'a Command,
        has_terminal: bool,
    ) -> Result<(Prepared<'a>, Streams), Error> {
        let gate = open(&self.requests, &())?;
        let (pid, _) = answer(&gate)?;
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        let adoption = Adoption {
            serial,
            pid,
            timeout: command.timeout,
            has_terminal,
        };
        let status = open(&self.control, &Order::Adopt(adoption))?;
        let ((), terminal) = answer(&status)?;
        let connected = match <[_; 2]>::try_from(terminal) {
            Ok([master, slave]) => through_terminal(master, slave),
            Err(_) if has_terminal => Err(io::Error::other("no terminal came")),
            Err(_) => through_pipes(),
        };
        let (streams, stdio) = connected.during(Layer::Launcher, "making the command's streams")?;
        let process = Process {
            signaller: Signaller {
                control: self.control.clone(),
                serial,
            },
            status,
            gate,
        };
        let prepared = Prepared {
            process,
            pid,
            command,
            stdio,
            cgroups: &self.cgroups,
        };
        Ok((prepared, streams))
    }
}

/// Sends `message` with one end of a new channel, and returns the other.
pub(crate) fn open(over: &Channel, message: &impl serde::Serialize) -> Result<Channel, Error> {
    let (ours, theirs) = Channel::pair().during(Layer::Launcher, "making a socket pair")?;
    match over.send(message, &[theirs.as_fd()]) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Err(Error::Ended),
        sent => sent.during(Layer::Launcher, "asking for a process"),
    }?;
    Ok(ours)
}

fn answer<T: DeserializeOwned>(channel: &Channel) -> Result<(T, Vec<OwnedFd>), Error> {
    if let Ok([false]) = poll::ready([readable(channel.as_fd())], Some(MAX_FORK_WAIT)) {
        return Err(Error::layer(Layer::Launcher, "it does not answer"));
    }
    let message = channel.receive::<Result<T, Error>>();
    let message = message.during(Layer::Launcher, "starting the command")?;
    let (outcome, fds) = message.ok_or(Error::Ended)?;
    Ok((outcome?, fds))
}

fn through_terminal(master: OwnedFd, slave: OwnedFd) -> io::Result<(Streams, [OwnedFd; 3])> {
    let streams = Streams {
        input: master.try_clone()?,
        output: master,
        error: None,
    };
    Ok((streams, [slave.try_clone()?, slave.try_clone()?, slave]))
}

fn through_pipes() -> io::Result<(Streams, [OwnedFd; 3])> {
    let (input, output, error) = (io::pipe()?, io::pipe()?, io::pipe()?);
    let streams = Streams {
        input: input.1.into(),
        output: output.0.into(),
        error: Some(error.0.into()),
    };
    Ok((streams, [input.0.into(), output.1.into(), error.1.into()]))
}

/// A process that waits to become its command. Dropping this ends it.
pub struct Prepared<'a> {
    process: Process,
    pid: i32,
    command: &'a Command,
    stdio: [OwnedFd; 3],
    cgroups: &'a [File],
}

impl Prepared<'_> {
    /// The id of the session that the command leads, as the sandbox numbers it.
    pub fn session(&self) -> u32 {
        self.pid.unsigned_abs()
    }

    pub fn signaller(&self) -> Signaller {
        self.process.signaller.clone()
    }

    /// In place of the pipe. The caller has made sure that it is no way out of the sandbox.
    pub fn read_from(&mut self, input: OwnedFd) {
        self.stdio[0] = input;
    }

    /// Sends standard error where standard output goes, so that the two keep their order.
    pub fn merge_output(&mut self) -> io::Result<()> {
        self.stdio[2] = self.stdio[1].try_clone()?;
        Ok(())
    }

    pub fn start(self) -> Result<Process, Error> {
        let (gate, stdio) = (&self.process.gate, self.stdio.iter().map(OwnedFd::as_fd));
        let fds: Vec<_> = stdio.chain(self.cgroups.iter().map(File::as_fd)).collect();
        (gate.send(self.command, &fds)).during(Layer::Launcher, "sending the command")?;
        self.process.check_exec(MAX_START_WAIT)?;
        Ok(self.process)
    }
}

/// A command that has started. Dropping this does not end it.
pub struct Process {
    signaller: Signaller,
    status: Channel,
    gate: Channel,
}

impl Process {
    /// Waits for the command itself, and not for what it has started.
    pub fn wait(self) -> Result<(Exit, Usage), Error> {
        let status = self.status.receive();
        let status = status.during(Layer::Launcher, "waiting for the command")?;
        self.check_exec(Duration::ZERO)?;
        let killed = (Exit::Signal(libc::SIGKILL as u8), Usage::default());
        Ok(status.map_or(killed, |(status, _)| status))
    }

    /// A successful exec closes the gate.
    fn check_exec(&self, patience: Duration) -> Result<(), Error> {
        match poll::ready([readable(self.gate.as_fd())], Some(patience)) {
            Ok([true]) => match self.gate.receive::<Result<i32, Error>>() {
                Ok(Some((Err(error), _))) => Err(error),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }
}

/// Signals one command's process group. It does nothing once the command has ended.
#[derive(Clone)]
pub struct Signaller {
    control: Arc<Channel>,
    serial: u64,
}

impl Signaller {
    pub fn signal(&self, number: i32) {
        let serial = self.serial;
        let _ = (self.control).send(&Order::SignalCommand { serial, number }, &[]);
    }
}
