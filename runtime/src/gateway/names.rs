//! A gateway's name server for VMs and pods, and the keeping of its answers.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::Path;

use anyhow::Result;
use egressd_fleet::{Endpoint, NameKeeper};
use egressd_proxy::{Proxy, ProxyInstance};

pub struct NameServer {
    pub datagrams: UdpSocket,
    pub streams: TcpListener,
    /// The address that every name gets. With none, each name has its own.
    pub answer: Option<Ipv4Addr>,
    /// Where replicas share their answers.
    pub redis: Option<Endpoint>,
}

impl NameServer {
    pub(super) fn start(
        self,
        proxy: &Proxy,
        instance: &ProxyInstance,
        state: &Path,
    ) -> Result<NameKeeper> {
        proxy.protect(self.streams.local_addr()?);
        let requests =
            instance.serve_names_to_machines(self.datagrams, self.streams, self.answer)?;
        Ok(NameKeeper::start(requests, state, self.redis)?)
    }
}
