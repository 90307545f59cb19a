//! Finds the running egressd processes of a state folder, and talks to them.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;

use super::socket;
use super::wire::{self, GatewayInfo, Request, Status};
use crate::notices::notice;

pub struct Process {
    pub socket: PathBuf,
    pub status: Status,
}

/// Each `serve` that uses this state folder.
pub fn running_gateways(state: &Path) -> Result<Vec<GatewayInfo>> {
    let processes = find_processes(state)?.into_iter();
    Ok(processes
        .filter_map(|process| process.status.gateway)
        .collect())
}

pub fn socket_of(state: &Path, run: &str) -> PathBuf {
    socket::folder(state).join(format!("{run}.sock"))
}

/// Whether the process of this run has this state folder, and has not ended.
pub fn is_running(state: &Path, run: &str) -> bool {
    // Without waiting, since the process may be stopped.
    let connect = |path: PathBuf| {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        Ok(rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?)
    };
    socket::through(&socket_of(state, run), connect)
        .map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |()| true)
}

pub fn find_processes(state: &Path) -> Result<Vec<Process>> {
    let folder = socket::folder(state);
    let entries = match std::fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    let mut processes = Vec::new();
    for entry in entries {
        let socket = entry?.path();
        match exchange(&socket, &Request::List) {
            Ok(status) => processes.push(Process { socket, status }),
            Err(error) => match error.downcast_ref().map(io::Error::kind) {
                Some(ErrorKind::ConnectionRefused) => socket::remove_if_dead(&socket),
                // It has ended meanwhile.
                Some(
                    ErrorKind::NotFound | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof,
                ) => {}
                _ => notice(format_args!(
                    "{} does not answer: {error:#}",
                    socket.display()
                )),
            },
        }
    }
    processes.sort_by(|one, other| one.status.run.cmp(&other.status.run));
    Ok(processes)
}

pub fn exchange<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T> {
    let stream = socket::through(socket, UnixStream::connect)?;
    // A process that refuses this caller says why without reading.
    let _ = wire::send(&stream, request);
    wire::receive::<Result<T, String>>(&stream)?.map_err(|why| anyhow!(why))
}
