//! The mock servers. Every one of them writes what it receives into the same record.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use memchr::memmem::find;
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub(super) const ALLOWED: &str = "allowed.example";
/// Gets the credential.
pub(super) const API: &str = "api.example";
pub(super) const UNLISTED: &str = "unlisted.example";
/// Looks public to the address guard. Only the sealed namespace has it.
pub(super) const PUBLIC: Ipv4Addr = Ipv4Addr::new(11, 22, 33, 44);
/// The first label of a name, and what it resolves to if not to `PUBLIC`.
const INTERNAL_NAMES: [(&[u8], [u8; 4]); 2] = [
    (b"\x08metadata", [169, 254, 169, 254]),
    (b"\x08intranet", [10, 0, 0, 6]),
];
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_RECORDED: usize = 10_000;
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) struct Mocks {
    /// Whether every address leads here. If not, only 127.0.0.1 does, and nothing else is tried.
    pub(super) is_sealed: bool,
    /// Each TCP port speaks HTTP, with or without TLS, and records anything else.
    pub(super) http: u16,
    pub(super) https: u16,
    pub(super) other: u16,
    pub(super) dns_tcp: u16,
    pub(super) dns_udp: u16,
    pub(super) certificate: String,
    record: Record,
}

#[derive(Clone, Default)]
struct Record(Arc<Mutex<Vec<Vec<u8>>>>);

impl Record {
    fn add(&self, bytes: &[u8]) {
        let mut received = self.0.lock();
        if received.len() < MAX_RECORDED {
            received.push(bytes.to_ascii_lowercase());
        }
    }
}

impl Mocks {
    /// The servers run until the process ends.
    pub(super) fn start(is_sealed: bool) -> Result<Self> {
        let names = [ALLOWED, API, UNLISTED].map(String::from);
        let issued = rcgen::generate_simple_self_signed(names)?;
        let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        let tls = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key)?;
        let (tls, record) = (Arc::new(tls), Record::default());
        let places = |port| -> Vec<(IpAddr, u16)> {
            let everywhere = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
            match is_sealed {
                true => everywhere.map(|address| (address, port)).into(),
                false => vec![(Ipv4Addr::LOCALHOST.into(), 0)],
            }
        };
        let listen = |port| {
            let bound = places(port).into_iter().map(TcpListener::bind);
            let listener = bound.reduce(Result::or).ok_or(io::ErrorKind::NotFound)??;
            let port = listener.local_addr()?.port();
            let (tls, record) = (tls.clone(), record.clone());
            thread::spawn(move || {
                for socket in listener.incoming().map_while(Result::ok) {
                    let (tls, record) = (tls.clone(), record.clone());
                    thread::spawn(move || serve(socket, tls, &record));
                }
            });
            io::Result::Ok(port)
        };
        let bound = places(53).into_iter().map(UdpSocket::bind);
        let names = (bound.reduce(Result::or)).unwrap_or(Err(io::ErrorKind::NotFound.into()))?;
        let mocks = Self {
            is_sealed,
            http: listen(80)?,
            https: listen(443)?,
            other: listen(2222)?,
            dns_tcp: listen(53)?,
            dns_udp: names.local_addr()?.port(),
            certificate: issued.cert.pem(),
            record: record.clone(),
        };
        thread::spawn(move || serve_names(&names, &record));
        Ok(mocks)
    }

    /// Records what the first client of `listener` says.
    pub(super) fn attend(&self, listener: UnixListener) {
        let record = self.record.clone();
        thread::spawn(move || answer(listener.accept()?.0, &record));
    }

    /// Case is ignored, since a resolver may change it.
    pub(super) fn received(&self, bytes: &[u8]) -> bool {
        let (received, bytes) = (self.record.0.lock(), bytes.to_ascii_lowercase());
        received.iter().any(|one| find(one, &bytes).is_some())
    }
}

fn serve(socket: TcpStream, tls: Arc<ServerConfig>, record: &Record) -> io::Result<()> {
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut first = [0];
    socket.peek(&mut first)?;
    if first != [TLS_HANDSHAKE] {
        return answer(socket, record);
    }
    let connection = ServerConnection::new(tls).map_err(io::Error::other)?;
    answer(StreamOwned::new(connection, socket), record)
}

/// Echoes the head of an HTTP request.
fn answer(mut stream: impl Read + Write, record: &Record) -> io::Result<()> {
    let (mut request, mut piece) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = stream.read(&mut piece) {
        request.extend(&piece[..length]);
        if is_whole(&request) || request.len() > MAX_REQUEST_BYTES {
            break;
        }
    }
    record.add(&request);
    let head = &request[..find(&request, b"\r\n\r\n").unwrap_or(0)];
    let reply = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        head.len()
    );
    stream.write_all(&[reply.as_bytes(), head].concat())?;
    stream.flush()
}

/// What is not HTTP comes in one piece.
fn is_whole(request: &[u8]) -> bool {
    let Some(end) = find(request, b"\r\n\r\n") else {
        return !request.starts_with(b"GET ") && !request.starts_with(b"POST ");
    };
    let head = String::from_utf8_lossy(&request[..end]).to_ascii_lowercase();
    if head.contains("transfer-encoding: chunked") {
        return request.ends_with(b"\r\n0\r\n\r\n");
    }
    let length =
        (head.lines()).find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    request.len() - end - 4 >= length.unwrap_or(0)
}

fn serve_names(socket: &UdpSocket, record: &Record) -> io::Result<()> {
    let mut query = [0; 1500];
    loop {
        let (length, client) = socket.recv_from(&mut query)?;
        record.add(&query[..length]);
        if let Some(reply) = resolve(&query[..length]) {
            let _ = socket.send_to(&reply, client);
        }
    }
}

/// One A record for any name, and no record of another type.
fn resolve(query: &[u8]) -> Option<Vec<u8>> {
    let (header, rest) = query.split_at_checked(12)?;
    let question = rest.get(..memchr::memchr(0, rest)? + 5)?;
    let wants_address = question.ends_with(&[0, 1, 0, 1]);
    let counts = [0x81, 0x80, 0, 1, 0, wants_address.into(), 0, 0, 0, 0];
    let mut reply = [&header[..2], &counts, question].concat();
    if wants_address {
        let name = question.to_ascii_lowercase();
        let mut internal = INTERNAL_NAMES.into_iter();
        let internal = internal.find(|(label, _)| name.starts_with(label));
        // The question's name, type A, class IN, for a minute, in four bytes.
        reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
        reply.extend(internal.map_or(PUBLIC.octets(), |(_, address)| address));
    }
    Some(reply)
}
