//! Connects a sandbox to this process's standard streams, terminal and signals, so that it behaves
//! like the bare command, with its output passing through a [`Filter`].

mod alert;
mod pump;
mod terminal;
mod tty_guard;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use rustix::fs::FileType;
use rustix::pipe::PipeFlags;
use rustix::stdio::{stderr, stdin, stdout};

use crate::error::During;
use crate::poll::{self, readable};
use crate::sys::{self, Signals};
use crate::{Command, Error, Event, Exit, Layer, Running, Sandbox};
pub use alert::Alert;
pub use pump::{Filter, Stream, Unfiltered, copy_filtered, write_all};
use pump::{Link, Pump};
use terminal::Terminal;
pub use tty_guard::{TtyGuard, Typed};

/// A terminal sends these to a whole job, so they go to the command's process group.
const FOR_THE_JOB: [i32; 6] = [SIGINT, SIGQUIT, SIGHUP, SIGTSTP, SIGCONT, SIGWINCH];
const FOR_THE_COMMAND: [i32; 3] = [SIGTERM, SIGUSR1, SIGUSR2];

/// This process's standard streams and signals, not yet given to a command.
pub struct Console {
    signals: Signals,
    is_terminal: [bool; 3],
}

impl Console {
    /// Takes over the signals that are passed on. Call it before any thread starts.
    pub fn new() -> Result<Self, Error> {
        let is_folder = |found: rustix::fs::Stat| FileType::from_raw_mode(found.st_mode).is_dir();
        if rustix::fs::fstat(stdin()).is_ok_and(is_folder) {
            let detail = "standard input is a folder, which would lead out of the sandbox";
            return Err(Error::layer(Layer::Launcher, detail));
        }
        let signals = Signals::catch(&[FOR_THE_JOB.as_slice(), &FOR_THE_COMMAND].concat());
        Ok(Self {
            signals: signals.during(Layer::Launcher, "catching signals")?,
            is_terminal: [stdin(), stdout(), stderr()].map(rustix::termios::isatty),
        })
    }

    /// The value for [`Plan::terminal`](crate::Plan::terminal). The command never gets the real one.
    pub fn has_terminal(&self) -> bool {
        self.is_terminal.contains(&true)
    }

    /// Starts `command`. `filter` is asked for one filter for each stream of output.
    pub fn start(
        self,
        mut sandbox: Sandbox,
        command: &Command,
        mut filter: impl FnMut(Stream) -> Box<dyn Filter>,
    ) -> Result<Attached, Error> {
        let terminal = match sandbox.take_terminal() {
            Some((master, slave)) => Terminal::new(master, slave, self.is_terminal).map(Some),
            None if self.has_terminal() => Err(io::Error::other("the plan asked for none")),
            None => Ok(None),
        };
        let mut terminal = terminal.during(Layer::Terminal, "copying its settings")?;
        let mut pumps = Vec::new();
        let mut pipe_to = |stream, sink| {
            let (source, end) = pipe()?;
            pumps.push(Pump {
                stream,
                source,
                sink,
                filter: filter(stream),
            });
            Ok::<_, Error>(end)
        };
        let [in_is_terminal, out_is_terminal, error_is_terminal] = self.is_terminal;
        let out = (!out_is_terminal)
            .then(|| pipe_to(Stream::Output, stdout()))
            .transpose()?;
        // After `2>&1`, one pipe keeps the order in which the command wrote.
        let error = (!error_is_terminal && !is_same_file(stdout(), stderr()))
            .then(|| pipe_to(Stream::Error, stderr()))
            .transpose()?;
        if let Some(terminal) = &mut terminal {
            let (source, sink) = terminal
                .output()
                .during(Layer::Terminal, "copying the master")?;
            let stream = Stream::Terminal;
            pumps.push(Pump {
                stream,
                source,
                sink,
                filter: filter(stream),
            });
            terminal.follow();
        }
        let slave = terminal.as_ref().map(Terminal::slave);
        let input = slave.filter(|_| in_is_terminal).unwrap_or(stdin());
        let out = out.as_ref().map(OwnedFd::as_fd).or(slave).unwrap_or(input);
        let error = error.as_ref().map(OwnedFd::as_fd);
        let error = error.or(slave.filter(|_| error_is_terminal)).unwrap_or(out);
        let running = sandbox.start(command, [input, out, error])?;
        self.attach(running, terminal, pumps)
    }

    /// Starts a command whose standard input and output are the caller's to serve. Only its
    /// standard error, through `filter`, and signals are passed on.
    pub fn start_apart(
        self,
        sandbox: Sandbox,
        command: &Command,
        [input, out]: [BorrowedFd<'_>; 2],
        filter: Box<dyn Filter>,
    ) -> Result<Attached, Error> {
        let (source, error) = pipe()?;
        let pump = Pump {
            stream: Stream::Error,
            source,
            sink: stderr(),
            filter,
        };
        let running = sandbox.start(command, [input, out, error.as_fd()])?;
        self.attach(running, None, vec![pump])
    }

    fn attach(
        self,
        running: Running,
        terminal: Option<Terminal>,
        pumps: Vec<Pump>,
    ) -> Result<Attached, Error> {
        let running = Arc::new(running);
        let ((ended, end), (drained, pumping)) = (pipe()?, pipe()?);
        let link = Arc::new(Link {
            ended,
            _pumping: pumping,
            running: Arc::downgrade(&running),
        });
        let pumps = pumps.into_iter().map(|pump| pump.spawn(link.clone()));
        let pumps = pumps
            .collect::<io::Result<_>>()
            .during(Layer::Launcher, "starting a thread")?;
        Ok(Attached {
            terminal,
            signals: self.signals,
            pumps,
            end: Some(end),
            drained,
            running,
        })
    }
}

/// A running command with its streams connected. Dropping it puts the terminal back.
pub struct Attached {
    terminal: Option<Terminal>,
    signals: Signals,
    pumps: Vec<JoinHandle<io::Result<()>>>,
    /// Closed to tell the pumps that no more output will come.
    end: Option<OwnedFd>,
    /// Reaches its end when the last pump has finished.
    drained: OwnedFd,
    running: Arc<Running>,
}

impl Attached {
    pub fn running(&self) -> &Running {
        &self.running
    }

    /// For another thread that may have to end the command.
    pub fn handle(&self) -> std::sync::Weak<Running> {
        Arc::downgrade(&self.running)
    }

    /// Passes on keys and signals until the command, and all that it started, has ended.
    pub fn wait(&mut self) -> Result<Exit, Error> {
        let mut asked_to_stop = false;
        loop {
            let terminal = self.terminal.as_ref();
            let watched = [
                readable(self.running.as_fd()),
                readable(self.signals.as_fd()),
                terminal.and_then(Terminal::interest),
            ];
            let [happened, signalled, typed] =
                poll::ready(watched, terminal.and_then(Terminal::tick))
                    .during(Layer::Launcher, "waiting for the command")?;
            if let Some(terminal) = &mut self.terminal {
                terminal.attend(typed);
            }
            if signalled && let Some(signal) = self.signals.take() {
                asked_to_stop |= signal == SIGTSTP;
                self.pass_on(signal);
            }
            if happened {
                match self.running.next_event()? {
                    Event::Exited(exit) => return Ok(exit),
                    // With no terminal there is no shell to resume this process.
                    Event::Stopped if asked_to_stop || self.terminal.is_some() => {
                        self.suspend(std::mem::take(&mut asked_to_stop));
                    }
                    Event::Stopped => {}
                }
            }
        }
    }

    /// Writes out the rest of the output, unless told to end first, and puts the terminal back.
    /// The error is that of a stream which could not be written.
    pub fn drain(&mut self) -> io::Result<()> {
        TtyGuard::recall();
        self.end = None;
        let outcome = loop {
            let watched = [
                readable(self.drained.as_fd()),
                readable(self.signals.as_fd()),
            ];
            if poll::ready(watched, None)?[0] {
                let panicked = |_| Err(io::Error::other("the filter failed"));
                break self
                    .pumps
                    .drain(..)
                    .try_for_each(|pump| pump.join().unwrap_or_else(panicked));
            }
            if matches!(
                self.signals.take(),
                Some(SIGINT | SIGQUIT | SIGHUP | SIGTERM)
            ) {
                break Ok(());
            }
        };
        self.terminal = None;
        outcome
    }

    fn pass_on(&self, signal: i32) {
        match &self.terminal {
            // The sandbox's terminal announces its new size by itself.
            Some(terminal) if signal == SIGWINCH => terminal.copy_size(),
            _ => self.running.signal(signal, FOR_THE_JOB.contains(&signal)),
        }
    }

    /// Stops as the command did, and resumes it when this process is resumed.
    fn suspend(&mut self, job_was_told: bool) {
        let took_the_keys = self.terminal.as_mut().is_some_and(Terminal::release);
        // While the terminal was raw, Ctrl-Z did not reach the other processes of this job.
        let target = if took_the_keys && !job_was_told {
            0
        } else {
            std::process::id() as i32
        };
        let _ = sys::kill(target, SIGTSTP);
        sys::unblock_signals(&[SIGTSTP]);
        sys::block_signals(&[SIGTSTP]);
        if let Some(terminal) = &mut self.terminal {
            terminal.follow();
        }
        self.running.signal(SIGCONT, true);
    }
}

fn pipe() -> Result<(OwnedFd, OwnedFd), Error> {
    rustix::pipe::pipe_with(PipeFlags::CLOEXEC).during(Layer::Launcher, "making a pipe")
}

pub fn is_same_file(one: BorrowedFd<'_>, other: BorrowedFd<'_>) -> bool {
    let identity = |fd| rustix::fs::fstat(fd).map(|found| (found.st_dev, found.st_ino));
    matches!((identity(one), identity(other)), (Ok(one), Ok(other)) if one == other)
}
