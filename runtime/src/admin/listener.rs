//! Where the admin side listens: a TCP port or a Unix socket.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use egressd_proxy::Proxy;
use rustix::fs::{Mode, fchmod};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:9128";
const BACKLOG: i32 = 1024;

#[derive(Clone)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.strip_prefix("unix:") {
            Some("") => Err("write it like unix:/run/egressd/admin.sock".into()),
            Some(path) => Ok(Self::Unix(path.into())),
            None => parse_tcp_address(text)
                .map(Self::Tcp)
                .map_err(|_| "write it like 9128, 127.0.0.1:9128, [::]:9128 or unix:PATH".into()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Takes `ADDRESS:PORT`; a port alone, or with `localhost`, means loopback.
pub fn parse_tcp_address(text: &str) -> Result<SocketAddr, String> {
    let port = text
        .strip_prefix("localhost:")
        .unwrap_or(text)
        .parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "write it like 3128, 127.0.0.1:3128, 0.0.0.0:3128 or [::]:3128".into())
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub(super) enum AsyncListener {
    Tcp(tokio::net::TcpListener),
    Unix(tokio::net::UnixListener),
}

impl Listener {
    pub fn bind(address: &Address) -> io::Result<Self> {
        let listener = match address {
            Address::Tcp(address) => TcpListener::bind(address)?,
            Address::Unix(path) => return bind_unix(path).map(Self::Unix),
        };
        rustix::net::listen(&listener, BACKLOG)?;
        Ok(Self::Tcp(listener))
    }

    pub fn address(&self) -> io::Result<Address> {
        Ok(match self {
            Self::Tcp(listener) => Address::Tcp(listener.local_addr()?),
            Self::Unix(listener) => {
                let address = listener.local_addr()?;
                let path = address.as_pathname().ok_or_else(|| {
                    io::Error::other("an abstract socket has no permissions; give it a path")
                })?;
                Address::Unix(path.to_owned())
            }
        })
    }

    /// From now on `proxy` never connects here, whatever its policy allows.
    pub fn hide_from(&self, proxy: &Proxy) -> io::Result<()> {
        if let Address::Tcp(address) = self.address()? {
            proxy.forbid(address);
        }
        Ok(())
    }

    pub(super) fn into_async(self) -> io::Result<AsyncListener> {
        match self {
            Self::Tcp(listener) => {
                listener.set_nonblocking(true)?;
                listener.try_into().map(AsyncListener::Tcp)
            }
            Self::Unix(listener) => {
                listener.set_nonblocking(true)?;
                listener.try_into().map(AsyncListener::Unix)
            }
        }
    }
}

fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).is_err_and(is_refused) {
        fs::remove_file(path)?;
    }
    let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    // The file takes the socket's mode, so it is never open to others, whatever the umask.
    fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
