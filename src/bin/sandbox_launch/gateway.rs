//! Carries a sandbox's connections to a remote proxy. Names are sent as names, so that the gateway
//! decides on them and resolves them; nothing is looked up here.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use egressd_policy::{Host, Target};
use egressd_proxy::Names;
use egressd_runtime::proxy_url::ProxyUrl;
use egressd_sandbox_launch::{Backlog, Listeners};

/// Each takes two threads. Further ones are closed at once.
const MAX_CONNECTIONS: usize = 1024;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_QUERY_BYTES: usize = 4096;
const MAX_NOTICES: usize = 10;
/// For reaching the gateway, and again for its answer.
const HANDSHAKE: Duration = Duration::from_secs(30);
/// How long what the command sent just before its end has to get out.
const LINGER: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(2);

/// The addresses of a gateway.
#[derive(Clone)]
pub(crate) struct Gateway(Vec<SocketAddr>);

pub(crate) struct Relays {
    gateway: Gateway,
    names: Names,
    backlog: Backlog,
    open: AtomicUsize,
    failures: Mutex<BTreeSet<String>>,
}

impl Gateway {
    pub(crate) fn find(text: &str) -> io::Result<Self> {
        let address = text
            .strip_prefix("http://")
            .unwrap_or(text)
            .trim_end_matches('/');
        if address.contains(['@', '/']) {
            return Err(io::Error::other("write HOST:PORT or http://HOST:PORT"));
        }
        Ok(Self(address.to_socket_addrs()?.collect()))
    }

    /// None from another kind of proxy, or from one that is down, which each connection then reports.
    pub(crate) fn certificates(&self) -> Option<String> {
        let fetch =
            |address: &SocketAddr| ProxyUrl::parse(&address.to_string())?.fetch_certificates();
        self.0.iter().find_map(|address| fetch(address).ok())
    }

    /// Serves the listeners on threads that end with the process.
    pub(crate) fn serve(self, listeners: Listeners) -> io::Result<Arc<Relays>> {
        let relays = Arc::new(Relays {
            gateway: self,
            names: Names::default(),
            backlog: listeners.backlog()?,
            open: AtomicUsize::new(0),
            failures: Mutex::default(),
        });
        relays.accept(listeners.proxy, |relays, client| {
            relay(&client, &relays.dial()?)
        })?;
        relays.accept(listeners.captured, Relays::tunnel)?;
        relays.accept(listeners.dns_tcp, Relays::answer_stream)?;
        let own = relays.clone();
        thread::Builder::new().spawn(move || own.answer_datagrams(&listeners.dns_udp))?;
        Ok(relays)
    }
}

impl Relays {
    /// Lets the last connections end, and says what failed.
    pub(crate) fn finish(&self) -> BTreeSet<String> {
        let start = Instant::now();
        while (!self.backlog.is_empty() || self.open.load(SeqCst) > 0) && start.elapsed() < LINGER {
            thread::sleep(PAUSE);
        }
        self.failures
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn accept(
        self: &Arc<Self>,
        entry: TcpListener,
        serve: fn(&Self, TcpStream) -> io::Result<()>,
    ) -> io::Result<()> {
        let relays = self.clone();
        let accept_one = move || {
            let (client, _) = entry.accept()?;
            let open = Open::count(relays.clone()).ok_or(io::ErrorKind::QuotaExceeded)?;
            thread::Builder::new().spawn(move || serve(&open.0, client))
        };
        let accept_all = move || loop {
            if accept_one().is_err() {
                thread::sleep(PAUSE);
            }
        };
        thread::Builder::new().spawn(accept_all).map(drop)
    }

    fn note(&self, failure: String) {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        if failures.len() < MAX_NOTICES {
            failures.insert(failure);
        }
    }

    fn dial(&self) -> io::Result<TcpStream> {
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in &self.gateway.0 {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, HANDSHAKE));
        }
        outcome.inspect_err(|cause| self.note(format!("cannot reach the gateway: {cause}")))
    }

    fn tunnel(&self, client: TcpStream) -> io::Result<()> {
        // Until there is a tunnel, closing resets: a plain close would read as an empty answer.
        rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?;
        let dialled = rustix::net::sockopt::ip_original_dst(&client)?;
        let address = (*dialled.ip()).into();
        let name = self
            .names
            .spelling_of(address)
            .unwrap_or_else(|| address.to_string().into());
        // The command chose the name, and it is about to stand in a request line.
        let host = Host::parse(&name).map_err(io::Error::other)?;
        let target = Target {
            host,
            port: dialled.port(),
        };

        let mut gateway = self.dial()?;
        gateway.set_read_timeout(Some(HANDSHAKE))?;
        gateway
            .write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes())?;
        let status = read_status(&gateway)?;
        if !(200..300).contains(&status) {
            self.note(format!("the gateway answered {status} for {target}"));
            return Ok(());
        }
        gateway.set_read_timeout(None)?;
        rustix::net::sockopt::set_socket_linger(&client, None)?;
        relay(&client, &gateway)
    }

    fn answer_datagrams(&self, socket: &UdpSocket) {
        let mut query = [0; MAX_QUERY_BYTES];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            if let Some(answer) = self.names.answer(&query[..length]) {
                let _ = socket.send_to(&answer, client);
            }
        }
    }

    fn answer_stream(&self, mut client: TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(HANDSHAKE))?;
        loop {
            let mut length = [0; 2];
            client.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            client.read_exact(&mut query)?;
            let answer = self
                .names
                .answer(&query)
                .ok_or(io::ErrorKind::InvalidData)?;
            client.write_all(&[&(answer.len() as u16).to_be_bytes(), &answer[..]].concat())?;
        }
    }
}

/// One connection's place among the open ones.
struct Open(Arc<Relays>);

impl Open {
    fn count(relays: Arc<Relays>) -> Option<Self> {
        let before = relays.open.fetch_add(1, SeqCst);
        Some(Self(relays)).filter(|_| before < MAX_CONNECTIONS)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, SeqCst);
    }
}

/// Reads byte by byte, since a server that speaks first follows right behind the head.
fn read_status(mut gateway: &TcpStream) -> io::Result<u16> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if head.len() == MAX_HEAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut byte = [0];
        gateway.read_exact(&mut byte)?;
        head.extend(byte);
    }
    let status = String::from_utf8_lossy(&head)
        .split_whitespace()
        .nth(1)
        .and_then(|status| status.parse().ok());
    status.ok_or(io::ErrorKind::InvalidData.into())
}

fn relay(client: &TcpStream, gateway: &TcpStream) -> io::Result<()> {
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        let how = if io::copy(&mut from, &mut to).is_ok() {
            Shutdown::Write
        } else {
            Shutdown::Both
        };
        let _ = to.shutdown(how);
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || copy(client, gateway))?;
        copy(gateway, client);
        Ok(())
    })
}
