//! Acts for a command that has no namespaces to hold it, or none that capture its connections.
//!
//! Whatever a boundary depends on is done here, on this process's own copy of the arguments and of
//! the socket or file. A call is left to the kernel only where any arguments would be harmless, or
//! where the one that matters is in a register, which the caller cannot change.

mod address;
mod connect;
mod datagrams;
mod listeners;
mod metadata;
mod processes;
mod recent;
mod sockets;
mod terminal;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use egressd_sandbox_launch::{Brokering, Dialer, METADATA_CALLS};
use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::Call;
use crate::call::errno;
use datagrams::StandIns;
use listeners::OwnListeners;
use sockets::Sockets;

/// Connections that are being made, and stand-ins for UDP sockets. Each takes a thread.
const MAX_THREADS: usize = 512;
const STACK_BYTES: usize = 256 << 10;

/// What a connection was meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Proxy,
    NameServer,
    Dialled(SocketAddr),
}

/// The sandbox's only way out.
pub trait Outlet: Send + Sync {
    /// Takes the far end of one of the command's connections, and must not block.
    fn admit(&self, stream: TcpStream, destination: Destination);
    /// The reply to a DNS query.
    fn answer(&self, query: &[u8]) -> Option<Vec<u8>>;
}

/// The handler for [`Calls::Brokered`](egressd_sandbox_launch::Calls::Brokered).
pub struct Broker {
    brokering: Brokering,
    /// Anyone on the host can connect to it, but only the broker's own connections are taken.
    door: Mutex<TcpListener>,
    host_ports: Vec<u16>,
    dialer: Arc<Dialer>,
    outlet: Box<dyn Outlet>,
    sockets: Mutex<Sockets>,
    listeners: Mutex<OwnListeners>,
    stand_ins: Mutex<StandIns>,
    threads: AtomicUsize,
}

impl Broker {
    /// `door` is the sandbox's listener for captured connections, which nothing else may serve.
    pub fn new(
        brokering: Brokering,
        door: TcpListener,
        host_ports: Vec<u16>,
        dialer: Arc<Dialer>,
        outlet: impl Outlet + 'static,
    ) -> io::Result<Arc<Self>> {
        door.set_nonblocking(true)?;
        Ok(Arc::new(Self {
            brokering,
            door: Mutex::new(door),
            host_ports,
            dialer,
            outlet: Box::new(outlet),
            sockets: Mutex::default(),
            listeners: Mutex::default(),
            stand_ins: Mutex::default(),
            threads: AtomicUsize::new(0),
        }))
    }

    pub fn handle(self: &Arc<Self>, call: Call) {
        let Brokering::OnHost { keeper, mounts } = &self.brokering else {
            return self.capture(call);
        };
        let outcome = match call.number() {
            libc::SYS_connect => return self.connect(call),
            libc::SYS_socket => self.socket(&call),
            libc::SYS_socketpair => datagrams::pair(&call),
            libc::SYS_bind => self.bind(&call),
            libc::SYS_listen => self.listen(&call),
            libc::SYS_sendto | libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_getsockname => {
                self.keep_up_appearance(&call)
            }
            libc::SYS_ioctl => terminal::open_peer(&call),
            number if METADATA_CALLS.contains(&number) => {
                without_capabilities(|| metadata::change(&call, mounts))
            }
            _ => processes::check(&call, *keeper),
        };
        finish(call, outcome);
    }

    /// For work that the command can make wait. It ends soon after the sandbox's sockets close.
    fn in_background(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) -> Result<()> {
        struct Counted(Arc<Broker>);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.threads.fetch_sub(1, SeqCst);
            }
        }
        self.threads.fetch_add(1, SeqCst);
        let counted = Counted(self.clone());
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let started = thread.name("broker".into()).spawn(move || work(&counted.0));
        started.map(drop).map_err(|_| Errno::NOBUFS)
    }

    /// Only the dispatcher starts threads, so the room is still there when it does.
    fn check_room(&self) -> Result<()> {
        match self.threads.load(SeqCst) < MAX_THREADS {
            true => Ok(()),
            false => Err(Errno::NOBUFS),
        }
    }
}

enum Answer {
    Return(i64),
    /// The kernel carries the call out.
    Proceed,
}

fn finish(call: Call, outcome: Result<Answer>) {
    match outcome {
        Ok(Answer::Return(value)) => call.succeed(value),
        Ok(Answer::Proceed) => call.proceed(),
        Err(errno) => call.fail(errno),
    }
}

/// Root's command has no capabilities, so what is done for it must use none.
fn without_capabilities<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    let held = rustix::thread::capabilities(None)?;
    if held.effective.is_empty() {
        return action();
    }
    let effective = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective, ..held })?;
    let outcome = action();
    rustix::thread::set_capabilities(None, held)?;
    outcome
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A field of what /proc says about one of the caller's descriptors.
fn descriptor_field(call: &Call, fd: i32, name: &str) -> Result<Option<String>> {
    let text = std::fs::read(format!("/proc/{}/fdinfo/{fd}", call.thread()));
    let text = call.confirmed(text.map_err(errno))?;
    let text = String::from_utf8_lossy(&text);
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let found = fields.find(|(field, _)| *field == name);
    Ok(found.map(|(_, value)| value.trim().to_owned()))
}
