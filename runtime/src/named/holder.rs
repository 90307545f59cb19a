//! The process that owns a detached run's terminal. It keeps a copy of the screen, so that it can
//! redraw it for whoever attaches. The run itself is an ordinary one on that terminal.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::num::NonZeroU16;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use egressd_sandbox_launch::{Unfiltered, copy_filtered};
use parking_lot::Mutex;
use rustix::process::{Pid, PidfdFlags};
use rustix::pty::OpenptFlags;
use serde::{Deserialize, Serialize};

use super::{Named, exchange, receive};
use crate::sandbox::starter::{Size, resize};
use crate::sandbox::summary::EXIT_RUN_FAILED;

/// Beyond so many, the one that came first is let go.
const MAX_VIEWERS: usize = 8;
/// A viewer that takes nothing for so long is let go, so that the run can go on.
const MAX_STALL: Duration = Duration::from_secs(5);
/// Of the copy of the screen, in rows and in columns.
const MAX_LENGTH: u16 = 1000;

/// How a detached run has ended.
#[derive(Serialize, Deserialize)]
pub struct Last {
    pub exit: u8,
    /// As plain text.
    pub screen: String,
}

struct Holder {
    master: File,
    state: Mutex<State>,
}

struct State {
    copy: vt100::Parser,
    viewers: Vec<UnixStream>,
}

/// Runs this program with `arguments` on a new terminal, and gives its exit status.
pub fn hold(named: &Named, size: Size, arguments: &[OsString]) -> Result<u8> {
    let claim = named.claim_socket("tty-lock", "tty")?;
    let _ = fs::remove_file(named.file("last"));
    let (master, slave) = open_terminal(size).context("cannot make a terminal")?;
    let mut run = Command::new("/proc/self/exe");
    std::os::unix::process::CommandExt::arg0(&mut run, "egressd").args(arguments);
    if std::env::var_os("TERM").is_none() {
        run.env("TERM", "xterm-256color");
    }
    run.stdin(slave.try_clone()?)
        .stdout(slave.try_clone()?)
        .stderr(slave);
    let mut child = run.spawn().context("cannot start the run")?;
    drop(run);
    let ended = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    let (rows, columns) = bounded(size);
    let state = State {
        copy: vt100::Parser::new(rows, columns, 0),
        viewers: Vec::new(),
    };
    let holder = Arc::new(Holder {
        master: master.into(),
        state: Mutex::new(state),
    });
    // The thread keeps the terminal open to the end, or its hang-up would kill this process.
    let serving = holder.clone();
    super::serve(&claim, move |stream| serving.admit(stream))?;
    let show = |bytes: &[u8]| {
        holder.show(bytes);
        Ok(())
    };
    copy_filtered(
        holder.master.as_fd(),
        Some(ended.as_fd()),
        false,
        &mut Unfiltered,
        show,
    )
    .map(drop)?;
    let status = child.wait()?;
    let code = status.code().or(status.signal().map(|number| 128 + number));
    let last = Last {
        exit: code.map_or(EXIT_RUN_FAILED, |code| code as u8),
        screen: holder.state.lock().copy.screen().contents(),
    };
    let path = named.file("last");
    crate::keys::draft(&path, &serde_json::to_vec(&last)?, 0o600)?.persist(&path)?;
    Ok(last.exit)
}

/// It becomes that of a new session, which the caller's own terminal can no longer hang up.
fn open_terminal(size: Size) -> std::io::Result<(OwnedFd, OwnedFd)> {
    rustix::process::setsid()?;
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    rustix::process::ioctl_tiocsctty(&slave)?;
    resize(&master, size)?;
    Ok((master, slave))
}

fn bounded((rows, columns): Size) -> (NonZeroU16, NonZeroU16) {
    let bound = |it: u16| NonZeroU16::new(it.min(MAX_LENGTH)).unwrap_or(NonZeroU16::MIN);
    (bound(rows), bound(columns))
}

impl Holder {
    /// Viewers resize the terminal themselves.
    fn update(&self, copy: &mut vt100::Parser, bytes: &[u8]) {
        let size = rustix::termios::tcgetwinsize(&self.master);
        let size = size.map_or(copy.screen().size(), |it| bounded((it.ws_row, it.ws_col)));
        let update = || {
            if copy.screen().size() != size {
                copy.screen_mut().set_size(size.0, size.1);
            }
            copy.process(bytes);
        };
        // The bytes are an agent's, and the run must not end over its copy of them.
        if catch_unwind(AssertUnwindSafe(update)).is_err() {
            *copy = vt100::Parser::new(size.0, size.1, 0);
        }
    }

    fn show(&self, bytes: &[u8]) {
        let State { copy, viewers } = &mut *self.state.lock();
        self.update(copy, bytes);
        viewers.retain_mut(|viewer| viewer.write_all(bytes).is_ok());
        if viewers.is_empty() {
            // Full-screen programs ask these as they start, and some give up without an answer.
            let (row, column) = copy.screen().cursor_position();
            let position = format!("\x1b[{};{}R", row + 1, column + 1);
            for (question, answer) in [("\x1b[6n", &*position), ("\x1b[c", "\x1b[?62c")] {
                if memchr::memmem::find(bytes, question.as_bytes()).is_some() && self.has_room() {
                    let _ = (&self.master).write(answer.as_bytes());
                }
            }
        }
    }

    fn has_room(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        poll(
            &mut [PollFd::new(&self.master, PollFlags::OUT)],
            Some(&Timespec::default()),
        ) == Ok(1)
    }

    fn admit(&self, mut stream: UnixStream) {
        let Some((size, _, channel)) = receive::<Size>(&stream) else {
            return;
        };
        let State { copy, viewers } = &mut *self.state.lock();
        let _ = resize(&self.master, size);
        self.update(copy, b"");
        let screen = copy.screen();
        let mut picture = Vec::from(if screen.alternate_screen() {
            "\x1b[?1049h"
        } else {
            ""
        });
        picture.extend(screen.state_formatted().bytes());
        let greeted = (stream.set_write_timeout(Some(MAX_STALL)))
            .and_then(|()| channel.send(&Ok::<_, String>(()), &[self.master.as_fd()]))
            .and_then(|()| stream.write_all(&picture));
        viewers.extend(greeted.ok().map(|()| stream));
        viewers.drain(..viewers.len().saturating_sub(MAX_VIEWERS));
    }
}

impl Named {
    /// Gives the terminal, for keys and sizes, and a stream of all that it shows.
    pub fn attach(&self, size: Size) -> Result<(OwnedFd, UnixStream)> {
        let stream = self.connect("tty").map_err(|_| match self.is_running() {
            true => anyhow!("the run {0} has a terminal of its own; for a shell beside it: egressd exec {0} -- bash", self.name),
            false => self.missing(),
        })?;
        let answer = exchange::<()>(&stream, &size, &[])?;
        let terminal = answer.and_then(|((), mut fds)| fds.pop());
        Ok((terminal.ok_or_else(|| self.missing())?, stream))
    }

    /// Until the name is used again.
    pub fn last(&self) -> Option<Last> {
        serde_json::from_slice(&fs::read(self.file("last")).ok()?).ok()
    }
}
