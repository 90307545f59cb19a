//! Hands a gateway's listening sockets to a new process. They stay open throughout, so no connection
//! is refused.
//!
//! The new process gets the same arguments, and a Unix socket as its standard input. The sockets and their
//! names come through that, and one byte goes back once it serves. A short-lived go-between starts it, so
//! that it is systemd's own child from the first: systemd does not wait for another's, nor see it end.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Pid, kill_process};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::Signal;

use super::listeners::Sockets;

/// Each holds the inode of the channel, so that the new process's own children take no notice of it.
const GO_BETWEEN: &str = "EGRESSD_STARTS_SUCCESSOR";
const SUCCESSOR: &str = "EGRESSD_TAKES_OVER";
const MAX_SOCKETS: usize = 16;
/// How long the new process may take to serve. Its credentials' commands may be slow.
const START_LIMIT: Duration = Duration::from_secs(120);

/// The process that this one takes over from.
pub(super) struct Predecessor(UnixStream);

impl Predecessor {
    /// None unless an upgrade has started this process.
    pub(super) fn find() -> Result<Option<(Self, Sockets)>> {
        let Some(channel) = channel_named_by(SUCCESSOR) else {
            return Ok(None);
        };
        rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
        let (mut names, mut rights) = ([0; 1024], RecvAncillaryBuffer::new(&mut space));
        let into = &mut [IoSliceMut::new(&mut names)];
        let received = recvmsg(&channel, into, &mut rights, RecvFlags::CMSG_CLOEXEC);
        let length = received.context("cannot take over the sockets")?.bytes;
        let Some(RecvAncillaryMessage::ScmRights(sockets)) = rights.drain().next() else {
            anyhow::bail!("the old process has passed no sockets");
        };
        let names = String::from_utf8_lossy(&names[..length]);
        let sockets = Sockets(names.split(':').map(String::from).zip(sockets).collect());
        Ok(Some((Self(channel), sockets)))
    }

    /// Tells it that this process serves.
    pub(super) fn relieve(mut self) {
        let _ = self.0.write_all(b"1");
    }
}

fn inode(socket: impl AsFd) -> io::Result<String> {
    Ok(rustix::fs::fstat(socket)?.st_ino.to_string())
}

fn channel_named_by(variable: &str) -> Option<UnixStream> {
    let wanted = std::env::var(variable).ok()?;
    let input = io::stdin().as_fd().try_clone_to_owned().ok()?;
    (inode(&input).ok()? == wanted).then(|| input.into())
}

/// If this process is the go-between, starts the new one and tells the old one its id.
pub(super) fn act_as_go_between() -> Result<bool> {
    let Some(mut channel) = channel_named_by(GO_BETWEEN) else {
        return Ok(false);
    };
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let successor = Command::new(&program)
        .args(arguments)
        .env_remove(GO_BETWEEN)
        .env(SUCCESSOR, inode(&channel)?)
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;
    channel.write_all(&successor.id().to_be_bytes())?;
    Ok(true)
}

/// Kills the new process if it is dropped while that is still starting.
struct Starting(Option<Pid>);

impl Drop for Starting {
    fn drop(&mut self) {
        let _ = self
            .0
            .map(|id| kill_process(id, rustix::process::Signal::KILL));
    }
}

/// Tries an upgrade at each signal. Resolves, to the new process's id, once one has succeeded.
pub(super) async fn at_signal(mut signals: Signal, sockets: Sockets) -> u32 {
    while signals.recv().await.is_some() {
        match start_successor(&sockets).await {
            Ok(id) => return id,
            Err(error) => {
                tracing::error!("the upgrade has failed, so this process goes on: {error:#}")
            }
        }
    }
    std::future::pending().await
}

/// Starts the program that now has this one's path, and gives its process id once it serves.
async fn start_successor(sockets: &Sockets) -> Result<u32> {
    ensure!(
        std::process::id() != 1,
        "a container ends with its first process"
    );
    let (channel, far_end) = UnixStream::pair()?;
    channel.set_nonblocking(true)?;
    let mut channel = tokio::net::UnixStream::from_std(channel)?;
    let mut arguments = std::env::args_os();
    let mut go_between = tokio::process::Command::new("/proc/self/exe")
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(GO_BETWEEN, inode(&far_end)?)
        .stdin(OwnedFd::from(far_end))
        .kill_on_drop(true)
        .spawn()?;
    let mut starting = Starting(None);
    let start = async {
        go_between.wait().await?;
        let id = channel.read_u32().await?;
        starting.0 = Pid::from_raw(id.cast_signed());
        send(sockets, &channel)?;
        channel.read_u8().await.map(|_| id)
    };
    let started = tokio::time::timeout(START_LIMIT, start).await;
    let started = started.context("the new process has not started in time")?;
    // It serves, or it has closed the channel on its way out and may still be saying why.
    starting.0 = None;
    started.ok().context("the new process has failed")
}

fn send(sockets: &Sockets, channel: impl AsFd) -> io::Result<()> {
    let (names, descriptors): (Vec<_>, Vec<_>) = (sockets.0.iter())
        .map(|(name, socket)| (name.as_str(), socket.as_fd()))
        .unzip();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let (names, mut rights) = (names.join(":"), SendAncillaryBuffer::new(&mut space));
    rights.push(SendAncillaryMessage::ScmRights(&descriptors));
    let text = [IoSlice::new(names.as_bytes())];
    sendmsg(channel, &text, &mut rights, SendFlags::NOSIGNAL)?;
    Ok(())
}
