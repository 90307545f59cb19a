//! One stream of a command's output, after the policy's `dlp.output`.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, ready};

use egressd_sandbox_launch::{Filter, Signaller, copy_filtered};
use rustix::process::Signal;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::unix::pipe;

use super::start_thread;

/// What a command writes, with its secrets masked. It ends once no process in the sandbox holds the
/// stream. After this is dropped the rest is discarded, so a server can go on logging.
///
/// Under `dlp.output: block`, a secret kills the command, and reading ends there with
/// [`PermissionDenied`](io::ErrorKind::PermissionDenied).
pub struct Output {
    pipe: pipe::Receiver,
    is_blocked: Arc<AtomicBool>,
}

impl Output {
    pub(super) fn start(
        source: OwnedFd,
        mut filter: Box<dyn Filter>,
        command: Signaller,
    ) -> io::Result<Self> {
        let (pipe, mut sink) = io::pipe()?;
        let is_blocked = Arc::new(AtomicBool::new(false));
        let output = Self {
            pipe: pipe::Receiver::from_owned_fd(pipe.into())?,
            is_blocked: is_blocked.clone(),
        };
        start_thread("output", move || {
            // With no reader left, findings are still recorded.
            let write = |bytes: &[u8]| sink.write_all(bytes).or(Ok(()));
            if let Ok(ControlFlow::Break(last)) =
                copy_filtered(source.as_fd(), None, true, &mut *filter, write)
            {
                command.signal(Signal::KILL.as_raw());
                is_blocked.store(true, SeqCst);
                let _ = sink.write_all(&last);
            }
        })?;
        Ok(output)
    }
}

impl AsyncRead for Output {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.pipe).poll_read(context, buffer))?;
        if room > 0 && buffer.remaining() == room && self.is_blocked.load(SeqCst) {
            let why = "the output holds a secret, and the policy's dlp.output is `block`";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::PermissionDenied, why)));
        }
        Poll::Ready(Ok(()))
    }
}
