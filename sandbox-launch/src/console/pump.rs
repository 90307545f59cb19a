//! Copies one stream of the command's output through its filter. Each has a thread, so that a
//! reader that stalls holds up neither the other stream nor the signals.

use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::io::Errno;

use super::alert::Position;
use crate::Running;
use crate::poll::{self, readable, writable};

const CHUNK_BYTES: usize = 64 << 10;
/// After this much silence, what a filter holds back is probably a prompt.
const IDLE: Duration = Duration::from_millis(40);

/// Where output is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stream {
    /// Standard output, when that is a file or a pipe; standard error too if it is the same one.
    Output,
    Error,
    Terminal,
}

/// Rewrites output. Each method appends to `out`; a `Break` kills the command after `out` is written.
pub trait Filter: Send {
    fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> ControlFlow<()>;

    /// The command has been silent for a moment.
    fn idle(&mut self, _out: &mut Vec<u8>) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    fn finish(&mut self, _out: &mut Vec<u8>) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

/// The filter that changes nothing.
pub struct Unfiltered;

impl Filter for Unfiltered {
    fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> ControlFlow<()> {
        out.extend_from_slice(bytes);
        ControlFlow::Continue(())
    }
}

/// What the pumps share with the thread that waits for the command.
pub(super) struct Link {
    pub(super) ended: OwnedFd,
    pub(super) _pumping: OwnedFd,
    pub(super) running: Weak<Running>,
}

pub(super) struct Pump {
    pub(super) stream: Stream,
    pub(super) source: OwnedFd,
    pub(super) sink: BorrowedFd<'static>,
    pub(super) filter: Box<dyn Filter>,
}

impl Pump {
    pub(super) fn spawn(mut self, link: Arc<Link>) -> io::Result<JoinHandle<io::Result<()>>> {
        std::thread::Builder::new()
            .name("output".into())
            .spawn(move || match self.run(&link) {
                // The source closes too, so the command learns of it as it would have by itself.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                outcome => outcome,
            })
    }

    fn run(&mut self, link: &Link) -> io::Result<()> {
        let (stream, sink, ended) = (self.stream, self.sink, link.ended.as_fd());
        let write = |bytes: &[u8]| write(stream, sink, bytes);
        let copied = copy_filtered(
            self.source.as_fd(),
            Some(ended),
            true,
            &mut *self.filter,
            write,
        );
        if let ControlFlow::Break(last) = copied? {
            link.running.upgrade().inspect(|running| running.kill());
            write(&last)?;
            // The source stays open until then, so that the command cannot react to its closing.
            poll::ready([readable(ended)], None)?;
        }
        Ok(())
    }
}

/// Copies until `source` ends, or is empty once `ended` can be read. With `is_live`, a pause lets
/// go of what the filter holds back. If the filter breaks, this gives what came before, unwritten.
pub fn copy_filtered(
    source: BorrowedFd<'_>,
    ended: Option<BorrowedFd<'_>>,
    is_live: bool,
    filter: &mut dyn Filter,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<ControlFlow<Vec<u8>>> {
    let (mut chunk, mut out, mut patience) = (Vec::with_capacity(CHUNK_BYTES), Vec::new(), None);
    loop {
        let watched = [readable(source), ended.and_then(readable)];
        let flow = match poll::ready(watched, patience.take())? {
            [true, _] => {
                chunk.clear();
                patience = is_live.then_some(IDLE);
                match rustix::io::read(source, rustix::buffer::spare_capacity(&mut chunk)) {
                    Err(Errno::AGAIN | Errno::INTR) => continue,
                    Ok(0) | Err(_) => break,
                    Ok(_) => filter.push(&chunk, &mut out),
                }
            }
            [false, true] => break,
            [false, false] => filter.idle(&mut out),
        };
        if flow.is_break() {
            return Ok(ControlFlow::Break(out));
        }
        write(&out)?;
        out.clear();
    }
    match filter.finish(&mut out) {
        ControlFlow::Break(()) => Ok(ControlFlow::Break(out)),
        ControlFlow::Continue(()) => write(&out).map(ControlFlow::Continue),
    }
}

fn write(stream: Stream, sink: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<()> {
    let _turn = (stream == Stream::Terminal && !bytes.is_empty()).then(|| {
        let (turn, mut position) = (super::tty_guard::wait_for_turn(), Position::lock());
        position.follow(bytes);
        (turn, position)
    });
    match write_all(sink, bytes) {
        // The terminal has hung up. Reading must go on, or the command could not end.
        Err(_) if stream == Stream::Terminal => Ok(()),
        outcome => outcome,
    }
}

/// Waits for room, even if another program has made `sink` non-blocking.
pub fn write_all(sink: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(sink, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => drop(poll::ready([writable(sink)], None)?),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
