//! In a lasting sandbox, the confined process becomes no command. It starts a copy of itself for
//! each, so that all of them share one seccomp listener and one Landlock domain.
//!
//! Commands can signal this process, so it decides nothing: each copy is a child of the first
//! process, which keeps its status and its time limit.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use crate::error::During;
use crate::sys::{self, Alone};
use crate::wire::Channel;
use crate::{Command, Error, Layer};

/// Each request brings the gate of one new command.
pub(super) fn serve(alone: &Alone, requests: &Channel, adapt: &dyn Fn(&mut Command)) -> ! {
    sys::block_signals(&(1..=libc::SIGRTMAX()).collect::<Vec<_>>());
    // Each command is a session of its own, so how its host was started is nothing to it.
    sys::heed_all_signals();
    let detached = detach(alone, requests);
    while let Ok(Some(((), mut fds))) = requests.receive() {
        let Some(gate) = fds.pop().map(Channel::from) else {
            continue;
        };
        let forked = match &detached {
            Ok(()) => alone.fork_sibling(),
            Err(cause) => Err(cause.kind().into()),
        };
        match forked.during(Layer::Launcher, "starting the command's process") {
            Ok(Some(_)) => {}
            Ok(None) => {
                let Err(error) = become_command(alone, &gate, adapt);
                let _ = gate.send(&Err::<i32, _>(error), &[]);
                sys::exit(125)
            }
            Err(error) => _ = gate.send(&Err::<i32, _>(error), &[]),
        }
    }
    sys::exit(0)
}

/// No exec closes what this process has inherited: the launcher's sockets and the host's folders.
fn detach(alone: &Alone, requests: &Channel) -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    drop(null);
    alone.close_all_but(requests.as_fd())
}

fn become_command(
    alone: &Alone,
    gate: &Channel,
    adapt: &dyn Fn(&mut Command),
) -> Result<Infallible, Error> {
    let receive = || {
        alone.close_all_but(gate.as_fd())?;
        let session = rustix::process::setsid()?.as_raw_nonzero().get();
        gate.send(&Ok::<_, Error>(session), &[])?;
        gate.receive()?.ok_or(io::Error::other("none came"))
    };
    let (mut command, fds) = receive().during(Layer::Launcher, "reading the command")?;
    if let Some(terminal) = fds.first().filter(|input| rustix::termios::isatty(input)) {
        rustix::process::ioctl_tiocsctty(terminal).during(Layer::Terminal, "taking it")?;
    }
    adapt(&mut command);
    super::command::execute(&command, fds)
}
