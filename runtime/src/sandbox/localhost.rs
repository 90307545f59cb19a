//! Which names of loopback are the sandbox's own, and which ports lead to the host's.

use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use egressd_policy::{Host, Network};
use egressd_proxy::Acceptor;
use egressd_sandbox_launch::Dialer;
use egressd_supervisor::Broker;
use tokio::runtime::Handle;

/// Of /etc/hosts, which may be a blocklist of any length. Later names go through the proxy.
const MAX_OWN_NAMES: usize = 64;
const MAX_HOSTS_BYTES: u64 = 16 << 10;
const BACKLOG: i32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// The names for loopback beside `localhost`.
#[derive(Default)]
pub(super) struct LoopbackNames {
    /// Programs must dial these themselves, to reach the sandbox's servers.
    pub(super) own: Vec<String>,
    /// The policy names these, so they must be looked up, and lead to the proxy.
    pub(super) proxied: Vec<String>,
}

impl LoopbackNames {
    pub(super) fn find(network: &Network) -> Self {
        let mut file = Vec::with_capacity(4096);
        let _ =
            File::open("/etc/hosts").and_then(|it| it.take(MAX_HOSTS_BYTES).read_to_end(&mut file));
        if file.len() as u64 == MAX_HOSTS_BYTES {
            file.truncate(file.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
        }
        let (file, system) = (String::from_utf8_lossy(&file), rustix::system::uname());
        let entries = file.lines().filter_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address = words.next()?;
            address
                .parse::<IpAddr>()
                .ok()?
                .is_loopback()
                .then(|| words.chain([address]))
        });
        let machine = system.nodename().to_str().into_iter();
        let mut names = Self::default();
        for word in machine.chain(entries.flatten()) {
            let Ok(host) = Host::parse(word) else {
                continue;
            };
            let list = match network.names(&host) {
                _ if ["localhost", "127.0.0.1", "::1"].contains(&word) => continue,
                true => &mut names.proxied,
                false if names.own.len() < MAX_OWN_NAMES => &mut names.own,
                false => continue,
            };
            if !list.iter().any(|listed| listed == word) {
                list.push(word.into());
            }
        }
        if !network.names_other_loopback() {
            // Python and wget know no ranges, so the usual addresses are spelled out.
            names
                .own
                .extend((2..10).map(|last| format!("127.0.0.{last}")));
            names.own.push("127.0.0.0/8".into());
        }
        names
    }
}

/// A listener at a loopback address inside the sandbox.
pub(super) fn listen_inside(
    dialer: &Dialer,
    address: IpAddr,
    port: u16,
) -> io::Result<TcpListener> {
    let socket = dialer.socket(address.is_ipv6())?;
    rustix::net::bind(&socket, &SocketAddr::new(address, port))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(std::os::fd::OwnedFd::from(socket).into())
}

/// Opens further ports of the host's localhost to a sandbox that is running.
pub enum PortOpener {
    /// With a listener on the sandbox's own localhost.
    Listening(Arc<Dialer>, Arc<Acceptor>, Handle),
    /// The sandbox shares the host's.
    Brokered(Arc<Broker>),
}

impl PortOpener {
    pub(crate) fn open(&self, port: u16) -> io::Result<()> {
        let (dialer, acceptor, runtime) = match self {
            Self::Listening(dialer, acceptor, runtime) => (dialer, acceptor, runtime),
            Self::Brokered(broker) => {
                broker.open_host_port(port);
                return Ok(());
            }
        };
        let _context = runtime.enter();
        let four = listen_inside(dialer, Ipv4Addr::LOCALHOST.into(), port)?;
        // The kernel may have no IPv6.
        let six = listen_inside(dialer, Ipv6Addr::LOCALHOST.into(), port).ok();
        for listener in [four].into_iter().chain(six) {
            let (address, acceptor) = (listener.local_addr()?, acceptor.clone());
            let listener = tokio::net::TcpListener::from_std(listener)?;
            tokio::spawn(async move {
                loop {
                    match (listener.accept().await).and_then(|(stream, _)| stream.into_std()) {
                        Ok(stream) => acceptor.admit(stream, Some(address)),
                        Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                    }
                }
            });
        }
        Ok(())
    }
}
