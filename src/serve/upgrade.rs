//! Hands a gateway's listening sockets to a new process. They stay open throughout, so no connection
//! is refused.
//!
//! The new process gets the same arguments, and a Unix socket as its standard input. The sockets and their
//! names come through that, and one byte goes back once it serves.

use std::io::{IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::Signal;

use super::listeners::Sockets;

/// Holds the old process's id, so that the new one's own children take no notice of it.
const VARIABLE: &str = "EGRESSD_TAKES_OVER_FROM";
const MAX_SOCKETS: usize = 16;
/// How long the new process may take to serve. Its credentials' commands may be slow.
const START_LIMIT: Duration = Duration::from_secs(120);

/// The process that this one takes over from.
pub(super) struct Predecessor(UnixStream);

impl Predecessor {
    /// None unless an upgrade has started this process.
    pub(super) fn find() -> Result<Option<(Self, Sockets)>> {
        let parent = std::os::unix::process::parent_id().to_string();
        if std::env::var(VARIABLE).ok() != Some(parent) {
            return Ok(None);
        }
        let channel = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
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

/// It is killed if it is dropped before it serves.
struct Starting(Option<Child>);

impl Drop for Starting {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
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
    let own_id = std::process::id();
    ensure!(own_id != 1, "a container ends with its first process");
    let (channel, far_end) = UnixStream::pair()?;
    let (names, descriptors): (Vec<_>, Vec<_>) = (sockets.0.iter())
        .map(|(name, socket)| (name.as_str(), socket.as_fd()))
        .unzip();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let (names, mut rights) = (names.join(":"), SendAncillaryBuffer::new(&mut space));
    rights.push(SendAncillaryMessage::ScmRights(&descriptors));
    let text = [IoSlice::new(names.as_bytes())];
    sendmsg(&channel, &text, &mut rights, SendFlags::empty())?;

    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let child = Command::new(&program)
        .args(arguments)
        .env(VARIABLE, own_id.to_string())
        .stdin(OwnedFd::from(far_end))
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;
    let (id, mut starting) = (child.id(), Starting(Some(child)));
    channel.set_nonblocking(true)?;
    let mut channel = tokio::net::UnixStream::from_std(channel)?;
    let served = tokio::time::timeout(START_LIMIT, channel.read_u8()).await;
    let served = served.context("the new process has not started in time")?;
    if served.is_err() {
        // It has closed the channel on its way out, and may still be saying why.
        let has_ended = |child: &mut Child| !matches!(child.try_wait(), Ok(None));
        for _ in 0..100 {
            if starting.0.as_mut().is_none_or(has_ended) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        anyhow::bail!("the new process has failed");
    }
    starting.0 = None;
    Ok(id)
}
