//! Starts commands in a sandbox that is running, and copies their masked output until they end.

use std::ffi::OsString;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use egressd_policy::Policy;
use egressd_sandbox_launch::{
    Command, Error, Exit, Layer, Layers, Process, Signaller, Spawner, Stream, Unfiltered, Usage,
    copy_filtered,
};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;
use rustix::termios::Winsize;

use super::attribution::Attribution;
use super::output::filter_for;
use super::{Assembly, Journal, Placeholders};

/// More than a pipe holds. What comes beyond that after a command's end is from another process.
const MAX_LATE_BYTES: usize = 2 << 20;
/// A terminal passes on what was written to it a moment later.
const TERMINAL_LAG: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: Duration::from_millis(50).as_nanos() as _,
};

/// Rows and columns.
pub type Size = (u16, u16);

/// What a command's output goes into.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Wiring {
    Pipes,
    OnePipe,
    Terminal(Size),
}

pub struct Starter {
    pub(crate) spawner: Spawner,
    /// Whether each command's tally has what the sandbox is refused meanwhile.
    pub(crate) follows_refusals: bool,
    pub(crate) journal: Journal,
    pub(crate) policy: Arc<Policy>,
    layers: Layers,
    pub(crate) workspace: PathBuf,
    pub(crate) environment: Vec<(OsString, OsString)>,
}

/// A command that has been started, or could not be executed.
pub(crate) struct Started {
    /// Its standard input, or its terminal.
    pub(crate) input: Option<OwnedFd>,
    pub(crate) signaller: Signaller,
    /// Its tally has the secrets in the output.
    pub(crate) journal: Journal,
    pub(crate) process: Result<Process, Error>,
    outputs: Vec<(Stream, OwnedFd)>,
    policy: Arc<Policy>,
    /// While this lives, events can be put down to the command.
    pub(crate) attribution: Option<Attribution>,
}

impl Starter {
    pub fn new(assembly: &Assembly, spawner: Spawner, layers: Layers) -> Self {
        Self {
            spawner,
            follows_refusals: false,
            journal: assembly.journal.clone(),
            policy: assembly.policy.clone(),
            layers,
            workspace: assembly.layout.workspace().into(),
            environment: assembly.environment.to_vec(),
        }
    }

    /// `input` takes the place of a pipe. Unless this fails, the start is recorded, and the caller must record the end.
    pub(crate) fn start(
        &self,
        id: &str,
        command: &Command,
        wiring: Wiring,
        input: Option<OwnedFd>,
    ) -> Result<Started, Error> {
        let has_terminal = matches!(wiring, Wiring::Terminal(_));
        let (mut prepared, streams) = self.spawner.prepare(command, has_terminal)?;
        if let Some(input) = input {
            prepared.read_from(input);
        }
        let (stream, error) = match wiring {
            Wiring::Pipes => (Stream::Output, streams.error),
            Wiring::OnePipe => {
                (prepared.merge_output().map(|()| (Stream::Output, None))).map_err(broken)?
            }
            Wiring::Terminal(size) => {
                (resize(&streams.input, size).map(|()| (Stream::Terminal, None))).map_err(broken)?
            }
        };
        let error = error.map(|source| (Stream::Error, source));
        let journal = self.journal.for_command(id).apart();
        if self.follows_refusals {
            journal.follow_refusals();
        }
        let attribution = journal.attribute(prepared.session());
        journal.start(
            &command.argv,
            self.policy.hash(),
            &self.layers,
            &self.workspace,
        );
        Ok(Started {
            input: Some(streams.input),
            signaller: prepared.signaller(),
            journal,
            process: prepared.start(),
            outputs: [(stream, streams.output)]
                .into_iter()
                .chain(error)
                .collect(),
            policy: self.policy.clone(),
            attribution,
        })
    }
}

impl Started {
    /// Hands `write` the output until the command itself has ended. What its background processes
    /// write later is discarded. If `write` fails, that stream is closed.
    pub(crate) fn copy_output(
        &mut self,
        placeholders: Option<&Arc<Placeholders>>,
        is_live: bool,
        write: impl Fn(Stream, &[u8]) -> io::Result<()> + Sync,
    ) -> Result<(Exit, Usage), Error> {
        let process = std::mem::replace(&mut self.process, Err(Error::Ended))?;
        let (outputs, this) = (std::mem::take(&mut self.outputs), &*self);
        let ((ended, end), has_ended) = (io::pipe().map_err(broken)?, AtomicBool::new(false));
        let copy = |stream, source: OwnedFd| {
            let mut filter = filter_for(&this.policy, this.journal.clone(), stream, placeholders);
            let mut late = 0;
            let pass = |bytes: &[u8]| {
                late += bytes.len() * usize::from(has_ended.load(SeqCst));
                match late > MAX_LATE_BYTES {
                    true => Err(io::ErrorKind::FileTooLarge.into()),
                    false => write(stream, bytes),
                }
            };
            let ended = Some(ended.as_fd());
            match copy_filtered(source.as_fd(), ended, is_live, &mut *filter, pass) {
                Ok(ControlFlow::Break(last)) => {
                    this.signaller.signal(Signal::KILL.as_raw());
                    let _ = write(stream, &last);
                }
                Err(_) if late <= MAX_LATE_BYTES => return,
                _ => {}
            }
            discard_rest(source);
        };
        let terminal = outputs
            .iter()
            .find(|(stream, _)| *stream == Stream::Terminal);
        let terminal = terminal.and_then(|(_, master)| master.try_clone().ok());
        thread::scope(|scope| {
            let (_end, copy) = (end, &copy);
            for (stream, source) in outputs {
                let thread = thread::Builder::new().name("output".into());
                if thread
                    .spawn_scoped(scope, move || copy(stream, source))
                    .is_err()
                {
                    this.signaller.signal(Signal::KILL.as_raw());
                }
            }
            let outcome = process.wait();
            terminal.inspect(|master| _ = has_hung_up(master, &TERMINAL_LAG));
            has_ended.store(true, SeqCst);
            outcome
        })
    }
}

fn has_hung_up(source: &OwnedFd, patience: &Timespec) -> bool {
    let watched = &mut [PollFd::new(source, PollFlags::empty())];
    rustix::event::poll(watched, Some(patience)) == Ok(1)
}

/// So that a server which goes on logging gets no SIGPIPE.
fn discard_rest(source: OwnedFd) {
    if !has_hung_up(&source, &Timespec::default()) {
        let discard =
            move || copy_filtered(source.as_fd(), None, false, &mut Unfiltered, |_| Ok(()));
        let _ = thread::Builder::new().name("discard".into()).spawn(discard);
    }
}

fn broken(cause: io::Error) -> Error {
    let detail = format!("cannot connect the command's streams: {cause}");
    let layer = Layer::Launcher;
    Error::Layer { layer, detail }
}

pub fn resize(terminal: impl AsFd, (ws_row, ws_col): Size) -> io::Result<()> {
    let size = Winsize {
        ws_row,
        ws_col,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(rustix::termios::tcsetwinsize(terminal, size)?)
}
