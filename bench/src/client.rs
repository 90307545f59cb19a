//! A minimal HTTP/1.1 client, cheap enough to outrun the proxies, that checks every response.

use std::net::{SocketAddr, SocketAddrV4};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsConnector;

use crate::nginx::HOST;

/// The longest that one piece of load may take before it counts as hung.
const LOAD_LIMIT: Duration = Duration::from_secs(120);
const HEAD_BYTES: usize = 4096;
const BULK_READ_BYTES: u64 = 512 * 1024;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Runs load on the calling thread. A connection works only with the driver that opened it.
pub(crate) struct Driver(Runtime);

impl Driver {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Builder::new_current_thread().enable_all().build()?))
    }

    pub(crate) fn run<T>(&self, load: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.block_on(async {
            let limited = tokio::time::timeout(LOAD_LIMIT, load).await;
            limited.context("the load hung")?
        })
    }
}

/// Runs `load` with a driver of its own; what it spawned ends with it.
pub(crate) fn block_on<T>(load: impl Future<Output = Result<T>>) -> Result<T> {
    Driver::new()?.run(load)
}

#[allow(clippy::disallowed_methods, reason = "the benchmark plays the client")]
pub(crate) fn connect_blocking(address: SocketAddrV4) -> std::io::Result<std::net::TcpStream> {
    let stream = std::net::TcpStream::connect_timeout(&SocketAddr::V4(address), LOAD_LIMIT)?;
    stream.set_read_timeout(Some(LOAD_LIMIT))?;
    Ok(stream)
}

/// How to reach the origin.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) first_hop: SocketAddrV4,
    /// The origin's port, where the first hop needs a CONNECT.
    pub(crate) connect_port: Option<u16>,
    pub(crate) tls: Option<TlsConnector>,
}

impl Route {
    pub(crate) async fn open(&self) -> Result<Connection> {
        self.open_on(TcpSocket::new_v4()?).await
    }

    /// With a small window and Ethernet's segments. On loopback's own settings, a thousand stalled
    /// connections would hold gigabytes, and the kernel would throttle every socket.
    pub(crate) async fn open_narrow(&self) -> Result<Connection> {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(4096)?;
        setsockopt(&socket, sockopt::TcpMaxSeg, &1460)?;
        self.open_on(socket).await
    }

    #[allow(clippy::disallowed_methods, reason = "the benchmark plays the client")]
    async fn open_on(&self, socket: TcpSocket) -> Result<Connection> {
        let stream = socket.connect(self.first_hop.into()).await?;
        stream.set_nodelay(true)?;
        let mut connection = Connection {
            stream: Box::new(stream),
            buffer: vec![0; HEAD_BYTES],
        };
        if let Some(port) = self.connect_port {
            let connect = format!("CONNECT {HOST}:{port} HTTP/1.1\r\nHost: {HOST}:{port}\r\n\r\n");
            connection.ask(connect.as_bytes()).await?;
        }
        if let Some(tls) = &self.tls {
            connection.stream = Box::new(tls.connect(HOST.try_into()?, connection.stream).await?);
        }
        Ok(connection)
    }
}

pub(crate) struct Connection {
    pub(crate) stream: Box<dyn Stream>,
    buffer: Vec<u8>,
}

/// What is known once a response's head has come.
pub(crate) struct Head {
    content_length: Option<u64>,
    body_bytes_read: u64,
}

impl Connection {
    /// Sends `request`, and requires a 200 with a body of exactly `length` bytes.
    pub(crate) async fn fetch(&mut self, request: &[u8], length: u64) -> Result<()> {
        let head = self.ask(request).await?;
        ensure!(head.content_length == Some(length), "a wrong length");
        let mut read = head.body_bytes_read;
        let room = length.min(BULK_READ_BYTES) as usize;
        self.buffer.resize(room.max(HEAD_BYTES), 0);
        while read < length {
            let count = self.stream.read(&mut self.buffer).await?;
            ensure!(count > 0, "the body ended at {read} of {length} bytes");
            read += count as u64;
        }
        ensure!(read == length, "bytes past the end of the body");
        Ok(())
    }

    /// Sends `request`, and requires a 200, whose body it leaves unread.
    pub(crate) async fn ask(&mut self, request: &[u8]) -> Result<Head> {
        self.stream.write_all(request).await?;
        self.stream.flush().await?;
        let mut filled = 0;
        loop {
            let room = &mut self.buffer[filled..HEAD_BYTES];
            let count = self.stream.read(room).await?;
            ensure!(count > 0, "closed before a whole response head");
            filled += count;
            if let Some(head) = parse_head(&self.buffer[..filled])? {
                return Ok(head);
            }
        }
    }
}

fn parse_head(bytes: &[u8]) -> Result<Option<Head>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(end) = response.parse(bytes)? else {
        return Ok(None);
    };
    ensure!(
        response.code == Some(200),
        "not a 200: {}",
        String::from_utf8_lossy(bytes)
    );
    let content_length = (response.headers.iter())
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))
        .and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
    Ok(Some(Head {
        content_length,
        body_bytes_read: (bytes.len() - end) as u64,
    }))
}

/// A GET with the headers of an ordinary client.
pub(crate) fn get(target: &str) -> Vec<u8> {
    let headers = "User-Agent: bench/1.0\r\nAccept: */*";
    format!("GET {target} HTTP/1.1\r\nHost: {HOST}\r\n{headers}\r\n\r\n").into_bytes()
}
