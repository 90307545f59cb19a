//! PID 1 while the command runs: it reaps, signals, keeps the time limit and repairs mounts. When
//! it returns the process ends, and the kernel kills whatever is left in the namespace. Without
//! namespaces, the keeper does the same for its descendants.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink};
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions};

use super::commands::Commands;
use super::container::Guards;
use super::mounts::View;
use super::network;
use super::on_host::descendants;
use crate::error::During;
use crate::poll::{self, readable};
use crate::sys::{self, Signals};
use crate::wire::{Channel, Errand, Order, Report};
use crate::{Error, Exit, Layer};

/// Between SIGTERM and SIGKILL when the time is up.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// How often hidden paths are looked at. A mount that comes off is noticed at once; a file that
/// appears where there was none is not announced. (Closing an inotify descriptor would add
/// milliseconds to every run.)
const REPAIR_INTERVAL: Duration = Duration::from_millis(200);
/// From PID 1, this id means every other process in the namespace.
const EVERYONE: i32 = -1;

/// What holds the sandbox's processes together.
#[derive(Clone, Copy)]
pub(super) enum Scope<'v> {
    Namespaces(&'v View),
    Container(&'v Guards),
    Host,
}

impl<'v> Scope<'v> {
    fn view(self) -> Option<&'v View> {
        match self {
            Self::Namespaces(view) => Some(view),
            Self::Container(_) | Self::Host => None,
        }
    }

    fn changes(self) -> Option<BorrowedFd<'v>> {
        match self {
            Self::Container(guards) => Some(guards.changes()),
            _ => self.view().map(View::changes),
        }
    }

    fn repair(self, is_thorough: bool) -> Result<(), Error> {
        match self {
            Self::Container(guards) => guards.hold(),
            _ => self.view().map_or(Ok(()), |view| view.repair(is_thorough)),
        }
    }

    fn signal_all(self, signal: i32) {
        match self {
            Self::Namespaces(_) | Self::Container(_) => _ = sys::kill(EVERYONE, signal),
            Self::Host => descendants::signal_all(signal),
        }
    }
}

pub(super) fn supervise(
    command: Pid,
    control: &Channel,
    dialer: Channel,
    children: &Signals,
    scope: Scope,
) -> Result<Exit, Error> {
    let mut commands = Commands::default();
    let outcome = watch(command, &mut commands, control, dialer, children, scope);
    // The supervisor looks at the workspace next, so nothing may still be able to write to it.
    if let Scope::Host = scope {
        descendants::end_all();
        return outcome;
    }
    scope.signal_all(libc::SIGKILL);
    let every_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
    while rustix::io::retry_on_intr(|| rustix::process::wait(every_kind)).is_ok() {}
    outcome
}

/// In a lasting sandbox, `command` is the spawner of `commands`.
fn watch(
    command: Pid,
    commands: &mut Commands,
    control: &Channel,
    dialer: Channel,
    children: &Signals,
    scope: Scope,
) -> Result<Exit, Error> {
    let id = command.as_raw_nonzero().get();
    let mut dialer = Some(dialer);
    let mut deadline: Option<Instant> = None;
    let (mut timed_out, mut is_new) = (false, true);
    // Once all have been told to end, the command's status waits for the others.
    let (mut is_draining, mut status) = (false, None);
    // While nothing runs in a lasting sandbox, repairs wait for the next command.
    let (mut is_lasting, mut is_stale) = (false, false);
    let mut next_repair = Instant::now() + REPAIR_INTERVAL;
    loop {
        let deadlines = deadline.into_iter().chain(commands.next_deadline());
        let wake = deadlines.fold(next_repair, Instant::min);
        let watched = [
            readable(children.as_fd()),
            readable(control.as_fd()),
            dialer.as_ref().and_then(|dialer| readable(dialer.as_fd())),
            scope.changes().map(|table| (table, PollFlags::PRI)),
        ];
        let [child_changed, ordered, dialled, mounts_changed] = poll::ready(
            watched,
            Some(wake.saturating_duration_since(Instant::now())),
        )
        .during(Layer::Launcher, "waiting")?;
        if mounts_changed && !std::mem::take(&mut is_new) {
            next_repair = Instant::now();
        } else if mounts_changed {
            // The first news is of the launch's own mounts.
            scope.repair(false)?;
        }
        if Instant::now() >= next_repair {
            let start = Instant::now();
            is_stale = is_lasting && is_only_child(command);
            if !is_stale {
                scope.repair(true)?;
            }
            // With thousands of rules a round takes a while; it gets a fiftieth of a core at most.
            let pause = if scope.view().is_some_and(View::is_large) {
                start.elapsed() * 50
            } else {
                Duration::ZERO
            };
            next_repair = Instant::now() + pause.max(REPAIR_INTERVAL);
        }
        if child_changed {
            children.take();
            while let Some(exit) = reap(command, commands, control) {
                status.get_or_insert(if timed_out { Exit::TimedOut } else { exit });
            }
            if let Some(exit) = status.filter(|_| !is_draining || !has_children()) {
                return Ok(exit);
            }
        }
        if ordered {
            match control.receive() {
                Ok(Some((
                    Order::Signal {
                        number,
                        whole_group,
                    },
                    _,
                ))) => {
                    // The command may have left the group that it was given.
                    if !whole_group || sys::kill(-id, number).is_err() {
                        let _ = sys::kill(id, number);
                    }
                }
                Ok(Some((Order::EndAfter(time), _))) => deadline = Instant::now().checked_add(time),
                Ok(Some((Order::Last, _))) => is_lasting = true,
                Ok(Some((Order::Adopt(adoption), mut fds))) => {
                    if std::mem::take(&mut is_stale) {
                        scope.repair(true)?;
                    }
                    if let Some(status) = fds.pop() {
                        commands.adopt(&adoption, status.into());
                    }
                }
                Ok(Some((Order::SignalCommand { serial, number }, _))) => {
                    commands.signal(serial, number);
                }
                Ok(Some((Order::TerminateAll, _))) => {
                    is_draining = true;
                    scope.signal_all(libc::SIGTERM);
                }
                Ok(Some((Order::KillAll, _)) | None) | Err(_) => {
                    return Ok(status.unwrap_or(Exit::Signal(libc::SIGKILL as u8)));
                }
            }
        }
        if dialled {
            dialer = dialer.filter(|dialer| run_errand(dialer, scope));
        }
        commands.enforce_deadlines();
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            if timed_out {
                return Ok(Exit::TimedOut);
            }
            commands.time_out_all();
            scope.signal_all(libc::SIGTERM);
            (timed_out, deadline) = (true, Some(Instant::now() + GRACE));
        }
    }
}

fn is_only_child(pid: Pid) -> bool {
    let children = std::fs::read_to_string("/proc/thread-self/children");
    children.is_ok_and(|list| list.trim().parse() == Ok(pid.as_raw_nonzero().get()))
}

fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::All, peek).is_ok()
}

/// Collects every child that has ended, and says how the command did if it is among them.
fn reap(command: Pid, commands: &mut Commands, control: &Channel) -> Option<Exit> {
    while let Some((pid, status, usage)) = sys::reap() {
        let code = status.code().map(|code| Exit::Code(code as u8));
        let exit = code.or(status.signal().map(|signal| Exit::Signal(signal as u8)));
        if pid != command {
            exit.inspect(|&exit| commands.report(pid, exit, usage));
            continue;
        }
        if exit.is_some() {
            return exit;
        }
        // A command that stops again and again must not fill the channel and block this loop.
        if matches!(
            poll::ready([poll::writable(control.as_fd())], Some(Duration::ZERO)),
            Ok([true])
        ) {
            let _ = control.send(&Report::Stopped, &[]);
        }
    }
    None
}

/// Answers one request of the `Dialer`. False when no more will come.
fn run_errand(dialer: &Channel, scope: Scope) -> bool {
    let Ok(Some((errand, _))) = dialer.receive() else {
        return false;
    };
    let outcome: io::Result<_> = match (errand, scope.view()) {
        (Errand::TcpSocket { ipv6 }, _) => {
            let family = if ipv6 {
                AddressFamily::INET6
            } else {
                AddressFamily::INET
            };
            network::tcp_socket(family).map(Some).map_err(Into::into)
        }
        (Errand::DiagnosticsSocket, _) => {
            let (kind, protocol) = (SocketType::RAW, Some(netlink::SOCK_DIAG));
            let socket = rustix::net::socket_with(
                AddressFamily::NETLINK,
                kind,
                SocketFlags::CLOEXEC,
                protocol,
            );
            socket.map(Some).map_err(Into::into)
        }
        (Errand::Show { path, source }, Some(view)) => {
            view.show(path.as_ref(), source.as_ref()).map(|()| None)
        }
        (Errand::Withdraw(path), Some(_)) => View::withdraw(path.as_ref()).map(|()| None),
        (_, None) => Err(io::ErrorKind::Unsupported.into()),
    };
    let sent = match &outcome {
        Ok(socket) => dialer.send(&0, socket.as_ref().map(AsFd::as_fd).as_slice()),
        Err(error) => dialer.send(&error.raw_os_error().unwrap_or(libc::EIO), &[]),
    };
    sent.is_ok()
}
