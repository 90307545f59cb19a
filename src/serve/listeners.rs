//! The gateway's sockets: bound here, or handed over by systemd or an older process.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context as _, Result, bail, ensure};
use egressd_proxy::ListenerKind;
use egressd_runtime::admin;
use listenfd::ListenFd;

use super::Flags;

/// The kernel caps this at net.core.somaxconn.
const BACKLOG: i32 = 8192;
const DNS: &str = "dns";
const DNS_DATAGRAMS: &str = "dns-udp";
const ADMIN: &str = "admin";
const ADMIN_UNIX: &str = "admin-unix";

pub(super) struct Listeners {
    pub(super) proxy_listeners: Vec<(&'static str, ListenerKind, TcpListener)>,
    pub(super) name_server: Option<(UdpSocket, TcpListener)>,
    pub(super) admin: admin::Listener,
}

impl Listeners {
    pub(super) fn open(flags: &Flags, mut inherited: Sockets) -> Result<Self> {
        let mut proxy_listeners = Vec::new();
        for (name, flag, kind, address) in [
            ("proxy", "--listen", ListenerKind::Proxy, Some(flags.listen)),
            ("tls", "--listen-tls", ListenerKind::Tls, flags.listen_tls),
            (
                "transparent",
                "--listen-transparent",
                ListenerKind::Transparent,
                flags.listen_transparent,
            ),
        ] {
            let listener = inherited.take_or_bind(name, flag, address, bind)?;
            proxy_listeners.extend(listener.map(|listener| (name, kind, listener)));
        }
        let streams = inherited.take_or_bind(DNS, "--listen-dns", flags.listen_dns, bind)?;
        let address = streams.as_ref().map(TcpListener::local_addr).transpose()?;
        let datagrams =
            inherited.take_or_bind(DNS_DATAGRAMS, "--listen-dns", address, UdpSocket::bind)?;
        ensure!(
            datagrams.is_some() == streams.is_some(),
            "the socket named dns needs ListenStream= too"
        );
        ensure!(
            streams.is_some() || flags.dns_answer.is_none(),
            "--dns-answer needs --listen-dns"
        );
        let tcp = inherited.take(ADMIN).map(admin::Listener::Tcp);
        let admin = match tcp.or_else(|| inherited.take(ADMIN_UNIX).map(admin::Listener::Unix)) {
            Some(listener) => listener,
            None => admin::Listener::bind(&flags.admin).with_context(|| {
                format!(
                    "cannot listen on {} (choose another with --admin)",
                    flags.admin
                )
            })?,
        };
        if !inherited.0.is_empty() {
            bail!("systemd passed more sockets than are used; name each with FileDescriptorName=");
        }
        let has_tls = proxy_listeners
            .iter()
            .any(|(_, kind, _)| *kind == ListenerKind::Tls);
        ensure!(
            has_tls == flags.has_certificate(),
            "--listen-tls and --tls-cert go together"
        );
        Ok(Self {
            proxy_listeners,
            name_server: datagrams.zip(streams),
            admin,
        })
    }

    /// Copies of the sockets, for a process that is to take over.
    pub(super) fn copies(&self) -> io::Result<Sockets> {
        let proxy = self.proxy_listeners.iter();
        let mut all: Vec<_> = proxy.map(|(name, _, it)| (*name, it.as_fd())).collect();
        if let Some((datagrams, streams)) = &self.name_server {
            all.extend([(DNS_DATAGRAMS, datagrams.as_fd()), (DNS, streams.as_fd())]);
        }
        all.push(match &self.admin {
            admin::Listener::Tcp(socket) => (ADMIN, socket.as_fd()),
            admin::Listener::Unix(socket) => (ADMIN_UNIX, socket.as_fd()),
        });
        let copy =
            |(name, socket): (&str, BorrowedFd)| Ok((name.into(), socket.try_clone_to_owned()?));
        all.into_iter()
            .map(copy)
            .collect::<Result<_, _>>()
            .map(Sockets)
    }

    pub(super) fn describe(&self) -> Result<String> {
        let mut text = String::new();
        for (name, _, listener) in &self.proxy_listeners {
            text += &format!("{name} listening on {}, ", listener.local_addr()?);
        }
        if let Some((_, streams)) = &self.name_server {
            text += &format!("{DNS} listening on {}, ", streams.local_addr()?);
        }
        Ok(format!("{text}admin on {}", self.admin.address()?))
    }
}

/// Open sockets, each with the name of its use.
pub(super) struct Sockets(pub(super) Vec<(String, OwnedFd)>);

impl Sockets {
    /// By their FileDescriptorName. One with any other name is the proxy's.
    pub(super) fn from_systemd() -> Result<Self> {
        let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
        let (mut names, mut passed, mut sockets) =
            (names.split(':'), ListenFd::from_env(), Vec::new());
        for index in 0..passed.len() {
            let name = names
                .next()
                .filter(|name| matches!(*name, ADMIN | DNS | "tls" | "transparent"))
                .unwrap_or("proxy");
            let taken = match (passed.take_tcp_listener(index), name) {
                (Ok(socket), _) => Ok((name, socket.map(OwnedFd::from))),
                (_, ADMIN) => (passed.take_unix_listener(index))
                    .map(|socket| (ADMIN_UNIX, socket.map(OwnedFd::from)))
                    .context("systemd passed an admin socket that is neither TCP nor Unix"),
                (_, DNS) => (passed.take_udp_socket(index))
                    .map(|socket| (DNS_DATAGRAMS, socket.map(OwnedFd::from)))
                    .context("systemd passed a dns socket that is neither TCP nor UDP"),
                (Err(error), _) => Err(error).context("systemd passed a socket that is not TCP"),
            };
            let (name, socket) = taken?;
            sockets.extend(socket.map(|socket| (name.to_owned(), socket)));
        }
        Ok(Self(sockets))
    }

    fn take<S: From<OwnedFd>>(&mut self, wanted: &str) -> Option<S> {
        let position = self.0.iter().position(|(name, _)| name == wanted)?;
        Some(self.0.remove(position).1.into())
    }

    fn take_or_bind<S: From<OwnedFd>>(
        &mut self,
        name: &str,
        flag: &str,
        address: Option<SocketAddr>,
        bind: impl Fn(SocketAddr) -> io::Result<S>,
    ) -> Result<Option<S>> {
        match (self.take(name), address) {
            (None, Some(address)) => bind(address).map(Some).with_context(|| {
                format!("cannot listen on {address} (choose another with {flag})")
            }),
            (socket, _) => Ok(socket),
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}
