//! The gateway's sockets: bound here, or handed over by systemd.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context as _, Result, bail, ensure};
use egressd_proxy::ListenerKind;
use listenfd::ListenFd;

use super::Flags;
use egressd_runtime::admin;

/// The kernel caps this at net.core.somaxconn.
const BACKLOG: i32 = 8192;

pub(super) struct Listeners {
    pub(super) proxy_listeners: Vec<(&'static str, ListenerKind, TcpListener)>,
    pub(super) admin: admin::Listener,
}

impl Listeners {
    pub(super) fn open(flags: &Flags) -> Result<Self> {
        let mut inherited = Inherited::from_systemd()?;
        let mut open = |name: &str, flag: &str, address: Option<SocketAddr>| match (
            inherited.take(name),
            address,
        ) {
            (None, Some(address)) => bind(address).map(Some).with_context(|| {
                format!("cannot listen on {address} (choose another with {flag})")
            }),
            (listener, _) => Ok(listener),
        };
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
            proxy_listeners
                .extend(open(name, flag, address)?.map(|listener| (name, kind, listener)));
        }
        let admin = match inherited.admin {
            Some(listener) => listener,
            None => admin::Listener::bind(&flags.admin).with_context(|| {
                format!(
                    "cannot listen on {} (choose another with --admin)",
                    flags.admin
                )
            })?,
        };
        if !inherited.proxy_listeners.is_empty() {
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
            admin,
        })
    }

    pub(super) fn describe(&self) -> Result<String> {
        let mut text = String::new();
        for (name, _, listener) in &self.proxy_listeners {
            text += &format!("{name} listening on {}, ", listener.local_addr()?);
        }
        Ok(format!("{text}admin on {}", self.admin.address()?))
    }
}

/// Sockets by their FileDescriptorName. One with any other name is the proxy's.
struct Inherited {
    proxy_listeners: Vec<(String, TcpListener)>,
    admin: Option<admin::Listener>,
}

impl Inherited {
    fn from_systemd() -> Result<Self> {
        let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
        let (mut names, mut passed, mut sockets) =
            (names.split(':'), ListenFd::from_env(), Vec::new());
        let mut admin = None;
        for index in 0..passed.len() {
            let name = names
                .next()
                .filter(|name| matches!(*name, "admin" | "tls" | "transparent"))
                .unwrap_or("proxy");
            if name == "admin" && admin.is_none() {
                admin = match passed.take_unix_listener(index) {
                    Ok(socket) => socket.map(admin::Listener::Unix),
                    Err(_) => passed
                        .take_tcp_listener(index)
                        .context("systemd passed an admin socket that is neither TCP nor Unix")?
                        .map(admin::Listener::Tcp),
                };
                continue;
            }
            let socket = passed
                .take_tcp_listener(index)
                .context("systemd passed a socket that is not TCP")?;
            sockets.extend(socket.map(|socket| (name.to_owned(), socket)));
        }
        Ok(Self {
            proxy_listeners: sockets,
            admin,
        })
    }

    fn take(&mut self, wanted: &str) -> Option<TcpListener> {
        let position = self
            .proxy_listeners
            .iter()
            .position(|(name, _)| name == wanted)?;
        Some(self.proxy_listeners.remove(position).1)
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}
