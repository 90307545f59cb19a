//! This process's terminal and signals, while they stand in for those of a command elsewhere.

use std::os::fd::OwnedFd;

use anyhow::Result;
use egressd_runtime::sandbox::starter::{Size, resize};
use rustix::process::Signal;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, isatty, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

const DEFAULT_SIZE: Size = (24, 80);

pub(super) fn is_terminal() -> bool {
    isatty(stdin()) && isatty(stdout())
}

pub(super) fn size() -> Size {
    let size = tcgetwinsize(stdout())
        .ok()
        .filter(|it| it.ws_row > 0 && it.ws_col > 0);
    size.map_or(DEFAULT_SIZE, |it| (it.ws_row, it.ws_col))
}

/// Every key goes through until this is dropped.
pub(super) struct Raw(Termios);

impl Raw {
    pub(super) fn enter() -> Result<Self> {
        let settings = tcgetattr(stdin())?;
        let mut raw = settings.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(settings))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

/// Runs `work` on a thread. Meanwhile it keeps `terminal` at this one's size, and hands the signals
/// that would end this process to `signalled`.
pub(super) fn attend<T: Send + 'static>(
    terminal: Option<OwnedFd>,
    signalled: impl Fn(Signal),
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    runtime.block_on(async {
        let catch = |it: Signal| signal(SignalKind::from_raw(it.as_raw()));
        let (mut resized, mut interrupted) = (catch(Signal::WINCH)?, catch(Signal::INT)?);
        let (mut terminated, mut hung_up) = (catch(Signal::TERM)?, catch(Signal::HUP)?);
        let mut work = tokio::task::spawn_blocking(work);
        loop {
            tokio::select! {
                outcome = &mut work => return Ok(outcome?),
                _ = resized.recv() => drop(terminal.as_ref().map(|it| resize(it, size()))),
                _ = interrupted.recv() => signalled(Signal::INT),
                _ = terminated.recv() => signalled(Signal::TERM),
                _ = hung_up.recv() => signalled(Signal::HUP),
            }
        }
    })
}
