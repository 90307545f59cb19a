//! The first process's record of the commands in a lasting sandbox. Each leads a session, so it
//! cannot leave its process group.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use rustix::process::{Pid, WaitId, WaitIdOptions};

use super::init::GRACE;
use super::terminal;
use crate::error::During;
use crate::wire::{Adoption, Channel};
use crate::{Error, Exit, Layer, Usage, sys};

/// That run at one time. Each holds a descriptor of this process.
const MAX_COMMANDS: usize = 512;

#[derive(Default)]
pub(super) struct Commands(Vec<Entry>);

struct Entry {
    serial: u64,
    pid: Pid,
    /// Takes the exit status. Closing it says that the command was killed with the sandbox.
    status: Channel,
    deadline: Option<Instant>,
    timed_out: bool,
}

impl Entry {
    fn signal(&self, number: i32) {
        let _ = sys::kill(-self.pid.as_raw_nonzero().get(), number);
    }
}

impl Commands {
    /// Answers over `status`, with the two ends of a terminal if one is wanted.
    pub(super) fn adopt(&mut self, adoption: &Adoption, status: Channel) {
        let (pid, terminal) = match self.admit(adoption) {
            Ok(admitted) => admitted,
            Err(error) => return drop(status.send(&Err::<(), _>(error), &[])),
        };
        let fds: Vec<_> = terminal.iter().flatten().map(OwnedFd::as_fd).collect();
        let _ = status.send(&Ok::<_, Error>(()), &fds);
        self.0.push(Entry {
            serial: adoption.serial,
            pid,
            status,
            deadline: (adoption.timeout).and_then(|time| Instant::now().checked_add(time)),
            timed_out: false,
        });
    }

    fn admit(&self, adoption: &Adoption) -> Result<(Pid, Option<[OwnedFd; 2]>), Error> {
        if self.0.len() >= MAX_COMMANDS {
            let detail = format_args!("{MAX_COMMANDS} commands are running in it already");
            return Err(Error::layer(Layer::Launcher, detail));
        }
        // Only a child that has not been reaped is sure to keep its id.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let pid = Pid::from_raw(adoption.pid.max(0))
            .ok_or(rustix::io::Errno::CHILD)
            .and_then(|pid| rustix::process::waitid(WaitId::Pid(pid), peek).map(|_| pid))
            .during(Layer::Launcher, "finding the command's process")?;
        let terminal = adoption.has_terminal.then(terminal::open_pair);
        Ok((pid, terminal.transpose()?))
    }

    pub(super) fn signal(&self, serial: u64, number: i32) {
        let found = self.0.iter().find(|entry| entry.serial == serial);
        found.inspect(|entry| entry.signal(number));
    }

    /// For every child that has been reaped, be it a command or not.
    pub(super) fn report(&mut self, pid: Pid, mut exit: Exit, usage: Usage) {
        let Some(index) = self.0.iter().position(|entry| entry.pid == pid) else {
            return;
        };
        let entry = self.0.swap_remove(index);
        if entry.timed_out {
            entry.signal(libc::SIGKILL);
            exit = Exit::TimedOut;
        }
        let _ = entry.status.send(&(exit, usage), &[]);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(|entry| entry.deadline).min()
    }

    pub(super) fn enforce_deadlines(&mut self) {
        for entry in &mut self.0 {
            let now = Instant::now();
            if entry.deadline.take_if(|at| *at <= now).is_none() {
                continue;
            }
            if std::mem::replace(&mut entry.timed_out, true) {
                entry.signal(libc::SIGKILL);
            } else {
                entry.signal(libc::SIGTERM);
                entry.deadline = Some(now + GRACE);
            }
        }
    }

    /// The sandbox's own time is up.
    pub(super) fn time_out_all(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.timed_out = true);
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        for entry in self.0.iter().filter(|entry| entry.timed_out) {
            let _ = entry.status.send(&(Exit::TimedOut, Usage::default()), &[]);
        }
    }
}
