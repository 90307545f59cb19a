//! Messages and descriptors between the supervisor and the launcher. Both ends are the same
//! executable, so the encoding needs no version.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Exit, LimitHit, Usage};

const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The kernel's SCM_MAX_FD.
const MAX_DESCRIPTORS: usize = 253;

/// From the supervisor to the sandbox's first process.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Signal {
        number: i32,
        whole_group: bool,
    },
    EndAfter(Duration),
    /// The command is only a spawner.
    Last,
    TerminateAll,
    KillAll,
    /// Comes with the channel for the answer, and later for the command's exit status.
    Adopt(Adoption),
    SignalCommand {
        serial: u64,
        number: i32,
    },
}

/// A new command of a lasting sandbox.
#[derive(Serialize, Deserialize)]
pub(crate) struct Adoption {
    /// Unlike a process id, it is never used again.
    pub(crate) serial: u64,
    pub(crate) pid: i32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) has_terminal: bool,
}

/// From the sandbox's first process to the supervisor.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Stopped,
    /// The limits of a container that the command ran into. The last report follows at once.
    Hit(Vec<LimitHit>),
    /// The command has ended, and so has every other process.
    Exited(Exit, Usage),
    Failed(Error),
}

/// What the supervisor wants done in the sandbox's namespaces. The answer is an errno, or 0.
#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    TcpSocket { ipv6: bool },
    DiagnosticsSocket,
    Show { path: OsString, source: OsString },
    Withdraw(OsString),
}

/// Carries values, each with any descriptors, over a Unix socket.
pub struct Channel(UnixStream);

impl Channel {
    pub(crate) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self(ours), theirs.into()))
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
        let length = frame.len() - 4;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let fits = fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds));
        if length > MAX_MESSAGE_BYTES || !fits {
            return Err(io::Error::other("the message is too large"));
        }
        frame[..4].copy_from_slice(&(length as u32).to_le_bytes());
        let mut rest = frame.as_slice();
        while !rest.is_empty() {
            let bytes = [IoSlice::new(rest)];
            let sent = retry_on_intr(|| match fds {
                // Unlike sendmsg, this never waits for the supervisor to read the caller's memory.
                [] => rustix::net::send(&self.0, rest, SendFlags::NOSIGNAL),
                _ => rustix::net::sendmsg(&self.0, &bytes, &mut control, SendFlags::NOSIGNAL),
            })?;
            control.clear();
            rest = &rest[sent..];
        }
        Ok(())
    }

    /// The next message, or `None` when the other end has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut header = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let bytes = &mut [IoSliceMut::new(&mut header)];
            rustix::net::recvmsg(&self.0, bytes, &mut control, RecvFlags::CMSG_CLOEXEC)
        });
        let count = match received {
            Ok(received) if received.bytes > 0 => received.bytes,
            Ok(_) | Err(rustix::io::Errno::CONNRESET) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        (&self.0).read_exact(&mut header[count..])?;
        let length = u32::from_le_bytes(header) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("the message is too large"));
        }
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok(Some((
            postcard::from_bytes(&body).map_err(io::Error::other)?,
            fds,
        )))
    }

    /// Tells the other end that nothing more will come.
    pub fn hang_up(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
