//! The sandbox's network: a loopback interface, and the sockets that the supervisor will serve.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::netlink::{CREATE, Request};
use super::{namespaces, nftables};
use crate::error::During;
use crate::sys::Alone;
use crate::wire::Channel;
use crate::{Error, Layer, PROXY_ADDRESS};

/// The source of captured connections: RFC 7600's dummy address, which no real host has.
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
const CAPTURE_PORT: u16 = PROXY_ADDRESS.port() + 1;
const DNS_PORT: u16 = 53;
pub(crate) const LOOPBACK_INDEX: u32 = 1;
const BACKLOG: i32 = 4096;

pub(super) struct Network {
    /// In the order of the fields of `Listeners`.
    listeners: Vec<OwnedFd>,
    /// The socket that the redirect lasts with, or why there is none.
    capture: Option<Result<OwnedFd, String>>,
}

impl Network {
    /// Makes a namespace and its network, for the process that will [`join`](Self::join) it.
    pub(super) fn offer(alone: &Alone, joiner: &Channel) {
        let made =
            namespaces::enter_network(alone).and_then(|namespace| Ok((namespace, Self::create()?)));
        // If this is lost, the joiner fails.
        let _ = match &made {
            Ok((namespace, network)) => {
                let capture = network.capture.iter().flatten().map(OwnedFd::as_fd);
                let fds = capture
                    .chain(network.listeners())
                    .chain([namespace.as_fd()]);
                let refusal = network
                    .capture
                    .as_ref()
                    .and_then(|made| made.as_ref().err());
                joiner.send(&Ok::<_, Error>(refusal), &fds.collect::<Vec<_>>())
            }
            Err(error) => joiner.send(&Err::<Option<String>, _>(error), &[]),
        };
    }

    /// Waits for the [`offer`](Self::offer), and moves this process into its namespace.
    pub(super) fn join(maker: &Channel) -> Result<Self, Error> {
        let lost = || Error::layer(Layer::Network, "the process that makes it has ended");
        let offer = maker.receive::<Result<Option<String>, Error>>();
        let (refusal, mut fds) = offer.ok().flatten().ok_or_else(lost)?;
        let refusal = refusal?;
        namespaces::join_network(&fds.pop().ok_or_else(lost)?)?;
        let mut fds = fds.into_iter();
        let capture = match refusal {
            Some(cause) => Err(cause),
            None => Ok(fds.next().ok_or_else(lost)?),
        };
        Ok(Self {
            listeners: fds.collect(),
            capture: Some(capture),
        })
    }

    fn create() -> Result<Self, Error> {
        raise_loopback().during(Layer::Network, "bringing up the loopback interface")?;
        // Lets the command listen on port 80 of its own localhost. A container may refuse.
        let _ = std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
        let Self { listeners, .. } = Self::listeners_only()?;
        // Without the rules there must be no route either, or connections would hang.
        let capture = nftables::capture(OWN_ADDRESS, CAPTURE_PORT)
            .and_then(|socket| route_everything_to_loopback().map(|()| socket));
        Ok(Self {
            listeners,
            capture: Some(capture.map_err(|cause| cause.to_string())),
        })
    }

    /// The listeners alone, on a loopback interface that is up already.
    pub(super) fn listeners_only() -> Result<Self, Error> {
        let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT));
        let listeners = vec![
            listen(PROXY_ADDRESS.port())?,
            listen(CAPTURE_PORT)?,
            dns.during(Layer::Network, "opening the name server's port")?
                .into(),
            listen(DNS_PORT)?,
        ];
        Ok(Self {
            listeners,
            capture: None,
        })
    }

    /// Without a namespace, the listeners are on free ports of the host's loopback interface.
    pub(super) fn on_host() -> Result<Self, Error> {
        let dns =
            UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).during(Layer::Network, "opening a port");
        Ok(Self {
            listeners: vec![listen(0)?, listen(0)?, dns?.into(), listen(0)?],
            capture: None,
        })
    }

    pub(super) fn proxy_port(&self) -> u16 {
        let address = self
            .listeners
            .first()
            .and_then(|entry| rustix::net::getsockname(entry).ok());
        let address = address.and_then(|address| SocketAddrV4::try_from(address).ok());
        address.unwrap_or(PROXY_ADDRESS).port()
    }

    pub(super) fn open_host_ports(&mut self, ports: &[u16]) -> Result<(), Error> {
        for &port in ports {
            self.listeners.push(listen(port)?);
        }
        Ok(())
    }

    pub(super) fn listeners(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listeners.iter().map(OwnedFd::as_fd)
    }

    pub(super) fn close_listeners(&mut self) {
        self.listeners.clear();
    }

    pub(super) fn capture_failure(&self) -> Option<String> {
        let cause = self.capture.as_ref()?.as_ref().err()?;
        Some(format!(
            "nftables refused the redirect: {cause}. Try `sudo modprobe -a nft_redir nft_chain_nat`"
        ))
    }
}

pub(super) fn tcp_socket(family: AddressFamily) -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    rustix::net::socket_with(family, SocketType::STREAM, flags, None)
}

fn listen(port: u16) -> Result<OwnedFd, Error> {
    let open = || {
        let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
        rustix::net::listen(&socket, BACKLOG).map(|()| socket)
    };
    open().during(
        Layer::Network,
        format_args!("listening on port {port} inside"),
    )
}

pub(crate) fn raise_loopback() -> io::Result<()> {
    let up = libc::IFF_UP as u32;
    // struct ifinfomsg: family and type, index, flags, and the mask of flags to change.
    let link = [0, LOOPBACK_INDEX, up, up].map(u32::to_ne_bytes);
    let mut request = Request::default();
    request.message(libc::RTM_NEWLINK, 0, link.as_flattened(), |_| {});
    request.send(None).map(drop)
}

fn route_everything_to_loopback() -> io::Result<()> {
    let family = libc::AF_INET as u8;
    let mut request = Request::default();
    // struct ifaddrmsg: family, prefix length, flags, scope, index.
    let address = [
        [family, 32, 0, libc::RT_SCOPE_UNIVERSE],
        LOOPBACK_INDEX.to_ne_bytes(),
    ];
    request.message(
        libc::RTM_NEWADDR,
        CREATE,
        address.as_flattened(),
        |address| {
            address.bytes(libc::IFA_LOCAL, &OWN_ADDRESS.octets());
        },
    );
    // struct rtmsg, with a prefix length of zero.
    let placement = [
        libc::RT_TABLE_MAIN,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_LINK,
        libc::RTN_UNICAST,
    ];
    let route = [[family, 0, 0, 0], placement, [0; 4]];
    request.message(libc::RTM_NEWROUTE, CREATE, route.as_flattened(), |route| {
        route.bytes(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes());
        route.bytes(libc::RTA_PREFSRC, &OWN_ADDRESS.octets());
    });
    request.send(None).map(drop)
}
