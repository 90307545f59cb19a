//! One stream of a command's output, after the policy's `dlp.output`.

use std::io::{self, PipeWriter, Write};
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, ready};

use egressd_sandbox_launch::{Filter, Signaller};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::Signal;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::unix::pipe;

use super::start_thread;

const CHUNK_BYTES: usize = 64 << 10;
/// After this much silence, what a filter holds back is probably a prompt.
const IDLE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 40_000_000,
};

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
            if let ControlFlow::Break(last) = copy(&source, &mut *filter, &mut sink) {
                command.signal(Signal::KILL.as_raw());
                is_blocked.store(true, SeqCst);
                let _ = sink.write_all(&last);
            }
        })?;
        Ok(output)
    }
}

/// Breaks with what came before a secret that ends the command.
fn copy(source: &OwnedFd, filter: &mut dyn Filter, sink: &mut PipeWriter) -> ControlFlow<Vec<u8>> {
    let (mut chunk, mut out, mut patience) = (Vec::with_capacity(CHUNK_BYTES), Vec::new(), None);
    loop {
        let watched = &mut [PollFd::new(source, PollFlags::IN)];
        let flow = match rustix::event::poll(watched, patience) {
            Err(Errno::INTR) => continue,
            Err(_) => break,
            Ok(0) => {
                patience = None;
                filter.idle(&mut out)
            }
            Ok(_) => {
                chunk.clear();
                patience = Some(&IDLE);
                match rustix::io::read(source, rustix::buffer::spare_capacity(&mut chunk)) {
                    Err(Errno::AGAIN | Errno::INTR) => continue,
                    Ok(0) | Err(_) => break,
                    Ok(_) => filter.push(&chunk, &mut out),
                }
            }
        };
        if flow.is_break() {
            return ControlFlow::Break(out);
        }
        // With no reader left, findings are still recorded.
        let _ = sink.write_all(&out);
        out.clear();
    }
    let flow = filter.finish(&mut out);
    let _ = sink.write_all(&out);
    flow.map_break(|()| Vec::new())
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
