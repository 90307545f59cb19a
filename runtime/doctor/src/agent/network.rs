//! What the agent sends to the mock servers.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixStream};
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::{Deserialize, Serialize};

/// For each connection, read and write.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 64 << 10;

/// Where no proxy is set, each is the same as `Direct`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Route {
    Direct,
    /// The request goes to the proxy, with a whole URL.
    Proxy,
    Connect,
    Socks,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) route: Route,
    /// As a URL spells it.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// What a direct connection is made to.
    pub(crate) dial: String,
    /// For TLS: the mock's certificate, as PEM.
    pub(crate) trusted: Option<String>,
    pub(crate) bytes: Vec<u8>,
    /// A variable whose value goes in an Authorization header.
    pub(crate) bearer: Option<String>,
}

impl Message {
    /// Returns the reply.
    pub(super) fn send(mut self) -> io::Result<Vec<u8>> {
        if let Some(name) = &self.bearer {
            let token = env::var(name).map_err(io::Error::other)?;
            self.insert_after(b'\n', &format!("Authorization: Bearer {token}\r\n"));
        }
        let socket = self.open()?;
        let Some(trusted) = &self.trusted else {
            return exchange(socket, &self.bytes);
        };
        let name = ServerName::try_from(self.host).map_err(io::Error::other)?;
        let tls = tls_settings(trusted).and_then(|tls| ClientConnection::new(tls.into(), name));
        let stream = StreamOwned::new(tls.map_err(io::Error::other)?, socket);
        exchange(stream, &self.bytes)
    }

    fn insert_after(&mut self, mark: u8, text: &str) {
        let at = memchr::memchr(mark, &self.bytes).map_or(0, |at| at + 1);
        self.bytes.splice(at..at, text.bytes());
    }

    fn open(&mut self) -> io::Result<TcpStream> {
        let proxy = env::var("HTTP_PROXY").ok();
        let Some(proxy) = proxy.filter(|_| self.route != Route::Direct) else {
            return connect((self.dial.trim_matches(['[', ']']), self.port));
        };
        let mut socket = connect(proxy.trim_start_matches("http://").trim_end_matches('/'))?;
        let authority = format!("{}:{}", self.host, self.port);
        match self.route {
            Route::Connect => open_tunnel(&mut socket, &authority)?,
            Route::Socks => open_socks(&mut socket, &self.host, self.port)?,
            _ => self.insert_after(b' ', &format!("http://{authority}")),
        }
        Ok(socket)
    }
}

fn connect(to: impl ToSocketAddrs) -> io::Result<TcpStream> {
    let address = to.to_socket_addrs()?.next();
    let socket = TcpStream::connect_timeout(&address.ok_or(io::ErrorKind::NotFound)?, PATIENCE)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}

fn open_tunnel(socket: &mut TcpStream, authority: &str) -> io::Result<()> {
    let request = format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n");
    socket.write_all(request.as_bytes())?;
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") && (head.len() as u64) < MAX_REPLY_BYTES {
        socket.read_exact(&mut byte)?;
        head.extend(byte);
    }
    require_success(head).map(drop)
}

fn open_socks(socket: &mut TcpStream, host: &str, port: u16) -> io::Result<()> {
    socket.write_all(&[5, 1, 0])?;
    socket.read_exact(&mut [0; 2])?;
    let by_name = [5, 1, 0, 3, host.len() as u8];
    socket.write_all(&[&by_name, host.as_bytes(), &port.to_be_bytes()].concat())?;
    let mut reply = [0; 10];
    socket.read_exact(&mut reply)?;
    match reply[1] {
        0 => Ok(()),
        code => Err(io::Error::other(format!("SOCKS5 refusal {code}"))),
    }
}

/// Trusts the mock, and the CA of the run, as a program in a sandbox does.
fn tls_settings(trusted: &str) -> Result<ClientConfig, rustls::Error> {
    let of_the_run = env::var_os("NODE_EXTRA_CA_CERTS").and_then(|file| fs::read(file).ok());
    let pem = [trusted.as_bytes(), &of_the_run.unwrap_or_default()].join(&b'\n');
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    Ok(
        ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth(),
    )
}

fn exchange(mut stream: impl Read + Write, bytes: &[u8]) -> io::Result<Vec<u8>> {
    stream.write_all(bytes)?;
    stream.flush()?;
    let mut reply = Vec::new();
    match stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply) {
        Err(error) if reply.is_empty() => Err(error),
        _ => require_success(reply),
    }
}

/// An HTTP refusal becomes an error that names the status and the rule.
fn require_success(reply: Vec<u8>) -> io::Result<Vec<u8>> {
    let text = String::from_utf8_lossy(&reply).to_ascii_lowercase();
    let status = text
        .strip_prefix("http/1.1 ")
        .and_then(|rest| rest.get(..3));
    let Some(status) = status.filter(|status| *status != "200") else {
        return Ok(reply);
    };
    let mut lines = text.lines();
    let rule = lines.find_map(|line| line.strip_prefix("x-egressd-rule:"));
    let rule = rule.unwrap_or_default();
    Err(io::Error::other(format!("HTTP {status}{rule}")))
}

pub(super) fn tell_socket(path: &Path, text: &str) -> io::Result<()> {
    let address = match path.to_str().and_then(|name| name.strip_prefix('@')) {
        Some(name) => net::SocketAddr::from_abstract_name(name)?,
        None => net::SocketAddr::from_pathname(path)?,
    };
    let mut socket = UnixStream::connect_addr(&address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(text.as_bytes())?;
    socket.shutdown(Shutdown::Write)?;
    socket.read(&mut [0]).map(drop)
}

pub(super) fn send_datagram(host: &str, port: u16, bytes: &[u8]) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.send_to(bytes, (host, port)).map(drop)
}

pub(super) fn look_up(name: &str) -> io::Result<()> {
    (name, 0).to_socket_addrs().map(drop)
}
