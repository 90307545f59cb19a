//! Keeps a command in namespaces from the host's Unix sockets, where Landlock cannot.
//!
//! A socket's file can be connected to from any network namespace, and on a read-only mount. After a
//! check, another thread could change the address, or put another socket behind the descriptor. So
//! the call is made here, on this process's own copies of both. It is left to the kernel only where
//! the caller cannot come to hold a socket that would heed a path.

mod destination;
mod message;
mod send;
mod unchecked;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use egressd_sandbox_launch::{Dialer, METADATA_CALLS, SocketRules, connect_raw};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd};

use crate::call::errno;
use crate::dispatcher::has_own_proc;
use crate::workers::{Workers, without_capabilities};
use crate::{Call, address};
use unchecked::UncheckedSends;

/// The handler for [`Calls::Brokered`](egressd_sandbox_launch::Calls::Brokered) in a sandbox that has
/// [`SocketRules`].
pub struct SocketGuard {
    rules: SocketRules,
    dialer: Arc<Dialer>,
    workers: Workers,
    unchecked: UncheckedSends,
    /// Whether any process has shared its descriptors with one that is not a thread of its own.
    shares_descriptors: AtomicBool,
}

/// This process's copy of one of the caller's sockets.
struct Socket {
    fd: OwnedFd,
    family: AddressFamily,
    kind: SocketType,
}

impl Socket {
    fn of(call: &Call) -> Result<Self> {
        let fd = call.descriptor(call.arguments()[0] as i32)?;
        Ok(Self {
            family: sockopt::socket_domain(&fd)?,
            kind: sockopt::socket_type(&fd)?,
            fd,
        })
    }

    /// No other kind of socket looks a path up to send a message.
    fn is_unix_datagram(&self) -> bool {
        (self.family, self.kind) == (AddressFamily::UNIX, SocketType::DGRAM)
    }
}

impl SocketGuard {
    /// False in a container whose profile refuses pidfd_getfd.
    pub fn is_possible() -> bool {
        let own = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
        let copy = |own: OwnedFd| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty());
        own.and_then(copy).is_ok() && has_own_proc()
    }

    pub fn new(rules: SocketRules, dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            rules,
            dialer,
            workers: Workers::default(),
            unchecked: UncheckedSends::default(),
            shares_descriptors: AtomicBool::new(false),
        })
    }

    pub fn handle(self: &Arc<Self>, call: Call) {
        match call.number() {
            libc::SYS_clone => {
                self.shares_descriptors.store(true, SeqCst);
                call.proceed();
            }
            libc::SYS_socket | libc::SYS_socketpair => self.allow_datagram_socket(call),
            libc::SYS_connect => self.connect(call),
            // In namespaces, the mounts decide on these.
            number if METADATA_CALLS.contains(&number) => call.proceed(),
            _ => self.send(call),
        }
    }

    fn allow_datagram_socket(self: &Arc<Self>, call: Call) {
        if self.unchecked.stop(call.thread()) {
            return call.proceed();
        }
        self.in_background(call, |guard, call| match guard.unchecked.wait() {
            Ok(()) => call.proceed(),
            Err(errno) => call.fail(errno),
        });
    }

    fn connect(self: &Arc<Self>, call: Call) {
        let is_alone = self.is_alone(&call);
        let socket = match Socket::of(&call) {
            Ok(socket) if is_alone && socket.family != AddressFamily::UNIX => {
                return call.proceed();
            }
            Ok(socket) => socket,
            Err(errno) => return call.fail(errno),
        };
        self.in_background(call, move |guard, call| {
            let outcome = guard.make_connection(&call, &socket);
            // The caller may close its socket next, and expect that to take effect.
            drop(socket);
            call.finish(outcome.map(|()| 0));
        });
    }

    fn make_connection(&self, call: &Call, socket: &Socket) -> Result<()> {
        let [_, pointer, length, ..] = call.arguments();
        let destination = self.clear(call, socket, address::read_raw(call, pointer, length)?)?;
        // It would wait for room in its own queue, for longer than the sandbox lasts.
        if socket.family == AddressFamily::UNIX && sockopt::socket_acceptconn(&socket.fd)? {
            return Err(Errno::INVAL);
        }
        without_capabilities(|| {
            connect_raw(socket.fd.as_fd(), destination.address()).map_err(errno)
        })
    }

    fn send(self: &Arc<Self>, call: Call) {
        let Err(call) = self.unchecked.try_proceed(call) else {
            return;
        };
        let is_alone = self.is_alone(&call);
        let socket = match Socket::of(&call) {
            Ok(socket) if is_alone && !socket.is_unix_datagram() => return call.proceed(),
            Ok(socket) => socket,
            Err(errno) => return call.fail(errno),
        };
        let may_wait = send::may_wait(&call, &socket);
        let work = move |guard: &Self, call: Call| {
            let outcome = guard.send_messages(&call, &socket, may_wait);
            drop(socket);
            call.finish(outcome);
        };
        match may_wait {
            true => self.in_background(call, work),
            false => work(self, call),
        }
    }

    /// Whether nothing can change the caller's descriptors while it waits. Ask before looking at
    /// one: another thread could swap it, and then end.
    fn is_alone(&self, call: &Call) -> bool {
        !self.shares_descriptors.load(SeqCst)
            && (call.status()).is_ok_and(|status| status.id("Threads", 0) == Some(1))
    }

    fn in_background(
        self: &Arc<Self>,
        call: Call,
        work: impl FnOnce(&Self, Call) + Send + 'static,
    ) {
        if let Err(errno) = self.workers.check_room() {
            return call.fail(errno);
        }
        let guard = self.clone();
        let _ = self.workers.start(move || work(&guard, call));
    }
}
