//! The plain origin: nginx, serving files of three sizes at the namespace's one mock host.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Command;

use anyhow::Result;

use crate::harness::Bench;
use crate::process::Server;

/// bench/inside routes this address and puts this name in /etc/hosts.
pub(crate) const HOST: &str = "origin.example.com";
pub(crate) const ADDRESS: Ipv4Addr = Ipv4Addr::new(11, 22, 33, 44);

/// The sizes of `/small` and `/large`.
pub(crate) const SMALL_BYTES: u64 = 1024;
pub(crate) const LARGE_BYTES: u64 = 64 << 20;
/// The size of `/medium`: more than a narrow connection's buffers take.
const MEDIUM_BYTES: u64 = 384 << 10;

pub(crate) fn start(bench: &Bench) -> Result<Server> {
    let folder = bench.folder("nginx")?;
    fs::write(folder.join("small"), [b'a'; SMALL_BYTES as usize])?;
    File::create(folder.join("medium"))?.set_len(MEDIUM_BYTES)?;
    File::create(folder.join("large"))?.set_len(LARGE_BYTES)?;
    let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temporary;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr;
         events {{ worker_connections 12000; }}
         http {{
             {temporary}
             access_log off; sendfile on; tcp_nopush on; open_file_cache max=10;
             keepalive_requests 1000000000; keepalive_timeout 300s; send_timeout 300s;
             server {{
                 listen {ADDRESS}:80 backlog=8192;
                 root {root};
             }}
         }}",
        root = folder.display()
    );
    fs::write(folder.join("nginx.conf"), config)?;
    let mut nginx = Command::new("nginx");
    nginx.args(["-c", "nginx.conf", "-p"]).arg(&folder);
    Server::start(nginx, &folder, SocketAddrV4::new(ADDRESS, 80))
}
