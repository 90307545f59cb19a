//! The process that gives up every privilege and then becomes the command.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::process::DumpableBehavior;
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use super::filter::Rule;
use super::{nested, seccomp, spawner};
use crate::error::During;
use crate::layers::UNSUPERVISED;
use crate::sys::Alone;
use crate::wire::Channel;
use crate::{Calls, Command, Error, Gap, Layer, Layers, sys};

/// What a backend does to the command's process.
pub(super) struct Confinement<'a> {
    pub(super) restrict_files: &'a dyn Fn() -> Result<(), Error>,
    /// They come before the rules that every sandbox has.
    pub(super) rules: Vec<Rule>,
    pub(super) supervised: &'a [Calls],
    pub(super) may_go_unsupervised: bool,
    pub(super) adapt: &'a dyn Fn(&mut Command),
    /// Given if the sandbox is to take any number of commands.
    pub(super) lasting: Option<&'a Alone>,
    /// Given if it is to take more commands beside this one.
    pub(super) guests: Option<&'a Alone>,
}

/// Confines this process, says so over `gate` with `fds`, and executes the command that comes back.
pub(super) fn run(
    gate: &Channel,
    confinement: &Confinement,
    terminal: Option<BorrowedFd<'_>>,
    mut layers: Layers,
    fds: &[BorrowedFd<'_>],
) -> ! {
    let report = |confined: Result<(Layers, Option<OwnedFd>), Error>| {
        let (confined, listener) = match confined {
            Ok((layers, listener)) => (Ok(layers), listener),
            Err(error) => (Err(error), None),
        };
        let first = listener.iter().map(AsFd::as_fd);
        let fds: Vec<_> = first.chain(fds.iter().copied()).collect();
        gate.send(&confined, &fds).is_ok() && confined.is_ok()
    };
    let kept = match layers.is_nested {
        true => nested::kept_capabilities(),
        false => CapabilitySet::empty(),
    };
    let restricted = take_foreground(terminal)
        .and_then(|()| (confinement.restrict_files)())
        .and_then(|()| drop_privileges(kept).during(Layer::Privileges, "dropping capabilities"));
    let supervises_sending = layers.socket_rules.is_some();
    let filter = || {
        let listener = restricted.and_then(|()| filter_calls(confinement, &mut layers))?;
        Ok((layers, listener))
    };
    let is_ready = match supervises_sending {
        true => report_unfiltered(filter, report),
        false => report(filter()),
    };
    if is_ready && let Some(alone) = confinement.lasting {
        spawner::serve(alone, gate, confinement.adapt)
    }
    if is_ready
        && let Some(alone) = confinement.guests
        && let Ok(Some(((), mut fds))) = gate.receive()
        && let Some(requests) = fds.pop()
        && let Ok(None) = alone.fork_sibling()
    {
        // Out of the reach of the command's terminal.
        let _ = rustix::process::setsid();
        spawner::serve(alone, &requests.into(), confinement.adapt)
    }
    if is_ready && let Ok(Some((mut command, fds))) = gate.receive() {
        (confinement.adapt)(&mut command);
        let Err(error) = execute(&command, fds);
        let _ = gate.send(&error, &[]);
    }
    sys::exit(125)
}

/// The message that carries the listener would wait for that very listener. So a thread sends it,
/// which starts before the filter is there, and ends before the command comes.
fn report_unfiltered<T: Send>(
    filter: impl FnOnce() -> Result<T, Error>,
    report: impl Fn(Result<T, Error>) -> bool + Sync,
) -> bool {
    let (sender, receiver) = std::sync::mpsc::channel();
    let report = &report;
    std::thread::scope(|scope| {
        let work = move || receiver.recv().is_ok_and(report);
        match std::thread::Builder::new().spawn_scoped(scope, work) {
            Ok(thread) => sender.send(filter()).is_ok() && thread.join().unwrap_or(false),
            Err(cause) => report(Err(Error::layer(Layer::Launcher, cause))),
        }
    })
}

fn filter_calls(confinement: &Confinement, layers: &mut Layers) -> Result<Option<OwnedFd>, Error> {
    let listener = match seccomp::install(&confinement.rules, confinement.supervised) {
        Err(Error::Layer { detail, .. }) if confinement.may_go_unsupervised => {
            layers
                .gaps
                .push(Gap::new("supervisor", UNSUPERVISED, detail));
            seccomp::install(&confinement.rules, &[])?
        }
        listener => listener?,
    };
    layers.has_listener = listener.is_some();
    Ok(listener)
}

/// A process group of its own, under a parent in the same session, is what lets Ctrl-Z stop it.
fn take_foreground(terminal: Option<BorrowedFd<'_>>) -> Result<(), Error> {
    rustix::process::setpgid(None, None).during(Layer::Launcher, "making a process group")?;
    let Some(terminal) = terminal else {
        return Ok(());
    };
    sys::block_signals(&[libc::SIGTTOU]);
    rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())
        .during(Layer::Terminal, "taking the foreground")
}

fn drop_privileges(kept: CapabilitySet) -> rustix::io::Result<()> {
    // Outside a user namespace it may be missing. no_new_privs then keeps exec from giving any back.
    let held = rustix::thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::SETPCAP) {
        shrink_bounding_set(kept)?;
    }
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: kept,
    };
    rustix::thread::set_capabilities(None, sets)?;
    for capability in kept {
        rustix::thread::configure_capability_in_ambient_set(capability, true)?;
    }
    rustix::thread::set_no_new_privs(true)
}

fn shrink_bounding_set(kept: CapabilitySet) -> rustix::io::Result<()> {
    // Otherwise uid 0 would get its capabilities back from exec.
    rustix::thread::set_capabilities_secure_bits(
        CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
    )?;
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|&capability| !kept.contains(capability)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // Past the last one that this kernel has.
            Err(rustix::io::Errno::INVAL) => break,
            outcome => outcome?,
        }
    }
    Ok(())
}

/// `fds` are the three standard streams, and then the cgroups to join.
pub(super) fn execute(command: &Command, fds: Vec<OwnedFd>) -> Result<Infallible, Error> {
    let mut fds = fds.into_iter();
    let ([program, arguments @ ..], Some(stdin), Some(stdout), Some(stderr)) =
        (command.argv.as_slice(), fds.next(), fds.next(), fds.next())
    else {
        return Err(Error::layer(Layer::Launcher, "no command was given"));
    };
    for cgroup in fds {
        rustix::io::write(cgroup, b"0").during(Layer::Limits, "joining a cgroup")?;
    }
    // The supervisor reads the arguments of this exec. No sooner, since other commands may be running.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
        .during(Layer::Seccomp, "opening this process to the supervisor")?;
    let directory = Path::new(&command.directory);
    std::env::set_current_dir(directory)
        .during(Layer::Mounts, format_args!("entering {directory:?}"))?;
    if let Some(mask) = command.umask {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(mask));
    }
    sys::unblock_all_signals();
    let cause = std::process::Command::new(program)
        .arg0(command.name.as_ref().unwrap_or(program))
        .args(arguments)
        .env_clear()
        .envs(command.env.iter().map(|(name, value)| (name, value)))
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .exec();
    let is_missing =
        cause.kind() == io::ErrorKind::NotFound || is_nowhere_on_path(command, program);
    let program = program.to_string_lossy().into_owned();
    Err(match is_missing {
        true => Error::NotFound { program },
        false => Error::NotExecutable {
            program,
            detail: cause.to_string(),
        },
    })
}

/// exec says "permission denied" for a missing program if any folder on PATH cannot be entered.
fn is_nowhere_on_path(command: &Command, program: &OsStr) -> bool {
    let path = command.env.iter().find(|(name, _)| name == "PATH");
    // Without PATH, exec looks there.
    let mut folders =
        std::env::split_paths(path.map_or(OsStr::new("/bin:/usr/bin"), |(_, folders)| folders));
    !program.as_bytes().contains(&b'/') && !folders.any(|folder| folder.join(program).exists())
}
