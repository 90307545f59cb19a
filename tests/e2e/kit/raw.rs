//! TCP, TLS and UDP servers that speak whatever a test tells them to.

use std::io::Write;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConnection, StreamOwned};

use super::{PATIENCE, World};

pub(crate) struct TcpOrigin {
    pub(crate) address: SocketAddr,
    connections: Arc<AtomicUsize>,
}

impl TcpOrigin {
    /// How many connections were accepted.
    pub(crate) fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

pub(crate) struct UdpOrigin {
    pub(crate) address: SocketAddr,
    datagrams: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl UdpOrigin {
    pub(crate) fn datagrams(&self) -> Vec<Vec<u8>> {
        self.datagrams.lock().unwrap().clone()
    }
}

impl World {
    /// Calls `serve` on a new thread for each connection. `host` is a name or an address.
    pub(crate) fn tcp(
        &self,
        host: &str,
        port: u16,
        serve: impl Fn(TcpStream) + Send + Sync + 'static,
    ) -> TcpOrigin {
        let listener = TcpListener::bind((self.host(host), port)).unwrap();
        // The standard backlog drops connections in a burst.
        rustix::net::listen(&listener, 4096).unwrap();
        let origin = TcpOrigin {
            address: listener.local_addr().unwrap(),
            connections: Arc::default(),
        };
        let (connections, serve) = (Arc::clone(&origin.connections), Arc::new(serve));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                limit_waits(&stream);
                let serve = Arc::clone(&serve);
                thread::spawn(move || serve(stream));
            }
        });
        origin
    }

    /// Sends back all that it reads, and closes its half once the client has.
    pub(crate) fn tcp_echo(&self, host: &str, port: u16) -> TcpOrigin {
        self.tcp(host, port, |stream| {
            let _ = std::io::copy(&mut &stream, &mut &stream);
            let _ = stream.shutdown(Shutdown::Write);
        })
    }

    /// As [`Self::tcp`], inside TLS with a trusted certificate and no ALPN.
    pub(crate) fn tls(
        &self,
        host: &str,
        port: u16,
        serve: impl Fn(&mut StreamOwned<ServerConnection, TcpStream>) + Send + Sync + 'static,
    ) -> TcpOrigin {
        let config = self.ca.server_config(host, &[]);
        self.tcp(host, port, move |stream| {
            let session = ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = StreamOwned::new(session, stream);
            serve(&mut stream);
            stream.conn.send_close_notify();
            let _ = stream.flush();
        })
    }

    /// Records each datagram and sends it back.
    pub(crate) fn udp_echo(&self, host: &str, port: u16) -> UdpOrigin {
        let socket = UdpSocket::bind((self.host(host), port)).unwrap();
        let origin = UdpOrigin {
            address: socket.local_addr().unwrap(),
            datagrams: Arc::default(),
        };
        let datagrams = Arc::clone(&origin.datagrams);
        thread::spawn(move || {
            let mut packet = vec![0; 64 * 1024];
            while let Ok((length, client)) = socket.recv_from(&mut packet) {
                datagrams.lock().unwrap().push(packet[..length].to_vec());
                let _ = socket.send_to(&packet[..length], client);
            }
        });
        origin
    }
}

pub(super) fn limit_waits(stream: &TcpStream) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    let _ = stream.set_nodelay(true);
}
