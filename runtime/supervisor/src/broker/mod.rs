//! Acts for a command that has no namespaces to hold it, or none that capture its connections.
//!
//! Whatever a boundary depends on is done here, on this process's own copy of the arguments and of
//! the socket or file. A call is left to the kernel only where any arguments would be harmless, or
//! where the one that matters is in a register, which the caller cannot change.

mod connect;
mod datagrams;
mod processes;
mod recent;
mod sockets;
mod terminal;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use egressd_sandbox_launch::{Brokering, Dialer, METADATA_CALLS};
use rustix::io::Result;

use crate::call::errno;
use crate::workers::{Workers, without_capabilities};
use crate::{Call, Metadata, lock};
use datagrams::StandIns;
use recent::Recent;
use sockets::Sockets;

/// A server that the command started this many servers ago can no longer be reached.
const MAX_LISTENERS: usize = 65_536;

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
    entry: Mutex<TcpListener>,
    host_ports: Mutex<Vec<u16>>,
    dialer: Arc<Dialer>,
    outlet: Box<dyn Outlet>,
    sockets: Mutex<Sockets>,
    listeners: Mutex<Recent<(), MAX_LISTENERS>>,
    stand_ins: Mutex<StandIns>,
    workers: Workers,
}

impl Broker {
    /// `entry` is the sandbox's listener for captured connections, which nothing else may serve.
    pub fn new(
        brokering: Brokering,
        entry: TcpListener,
        host_ports: Vec<u16>,
        dialer: Arc<Dialer>,
        outlet: impl Outlet + 'static,
    ) -> io::Result<Arc<Self>> {
        entry.set_nonblocking(true)?;
        Ok(Arc::new(Self {
            brokering,
            entry: Mutex::new(entry),
            host_ports: Mutex::new(host_ports),
            dialer,
            outlet: Box::new(outlet),
            sockets: Mutex::default(),
            listeners: Mutex::default(),
            stand_ins: Mutex::default(),
            workers: Workers::default(),
        }))
    }

    pub fn open_host_port(&self, port: u16) {
        lock(&self.host_ports).push(port);
    }

    /// Gives back a call that, in a network namespace, needs no broker.
    pub fn handle(self: &Arc<Self>, call: Call) -> Option<Call> {
        let Brokering::OnHost { keeper, mounts } = &self.brokering else {
            return self.capture(call);
        };
        let outcome = match call.number() {
            libc::SYS_connect => {
                self.connect(call);
                return None;
            }
            libc::SYS_socket => self.socket(&call),
            libc::SYS_socketpair => datagrams::pair(&call),
            libc::SYS_bind => self.bind(&call),
            libc::SYS_listen => self.listen(&call),
            libc::SYS_sendto | libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_getsockname => {
                self.keep_up_appearance(&call)
            }
            libc::SYS_ioctl => terminal::open_peer(&call),
            number if METADATA_CALLS.contains(&number) => {
                let change = || Metadata::of(&call)?.apply_if_writable(&call, mounts);
                without_capabilities(change).map(|()| Answer::Return(0))
            }
            _ => processes::check(&call, *keeper),
        };
        finish(call, outcome);
        None
    }

    fn in_background(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) -> Result<()> {
        let broker = self.clone();
        self.workers.start(move || work(&broker))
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

/// A field of what /proc says about one of the caller's descriptors.
fn descriptor_field(call: &Call, fd: i32, name: &str) -> Result<Option<String>> {
    let text = std::fs::read(format!("/proc/{}/fdinfo/{fd}", call.thread()));
    let text = call.confirmed(text.map_err(errno))?;
    let text = String::from_utf8_lossy(&text);
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let found = fields.find(|(field, _)| *field == name);
    Ok(found.map(|(_, value)| value.trim().to_owned()))
}
