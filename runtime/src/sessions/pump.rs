//! A command's three streams. Nothing here waits for a client, so a slow one holds up nothing.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use egressd_sandbox_launch::{self as launch, Exit, Running, Stream, copy_filtered};
use rustix::event::{PollFd, PollFlags};

use super::command::Command;
use super::job::Order;
use crate::sandbox::{Assembly, output};

/// After the end, in case a pipe was passed to something outside that goes on writing.
const LINGER: Duration = Duration::from_secs(5);

/// Feeds the command its input and keeps its output, until it and all that it started has ended.
pub(super) fn pump(
    command: &Command,
    order: &Order,
    assembly: &Assembly,
    running: &Running,
    input: PipeWriter,
    sources: [PipeReader; 2],
) -> io::Result<Result<Exit, launch::Error>> {
    let ((ended, end), ended_at) = (io::pipe()?, OnceLock::<Instant>::new());
    let copy = |index: usize, mut filter: Box<dyn launch::Filter>| {
        let keep = |bytes: &[u8]| {
            command.write(index, bytes);
            match ended_at.get().is_some_and(|at| at.elapsed() > LINGER) {
                true => Err(io::ErrorKind::TimedOut.into()),
                false => Ok(()),
            }
        };
        let (source, ended) = (sources[index].as_fd(), Some(ended.as_fd()));
        let copied = copy_filtered(source, ended, order.is_streamed, &mut *filter, keep);
        if let Ok(ControlFlow::Break(last)) = copied {
            running.kill();
            command.write(index, &last);
        }
    };
    thread::scope(|scope| {
        // Closed however this returns, which lets the copying end.
        let _end = end;
        for (index, stream) in [Stream::Output, Stream::Error].into_iter().enumerate() {
            let filter = output::filter(assembly, stream);
            thread::Builder::new().spawn_scoped(scope, move || copy(index, filter))?;
        }
        let outcome = feed_and_wait(running, input, &order.input);
        ended_at.get_or_init(Instant::now);
        Ok(outcome)
    })
}

fn feed_and_wait(
    running: &Running,
    input: PipeWriter,
    mut unsent: &[u8],
) -> Result<Exit, launch::Error> {
    let mut input = Some(input);
    loop {
        input = input.filter(|_| !unsent.is_empty());
        if let Some(input) = &mut input {
            unsent = match input.write(unsent) {
                Ok(sent) => &unsent[sent..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => unsent,
                Err(_) => &[],
            };
            let mut watched = [
                PollFd::new(running, PollFlags::IN),
                PollFd::new(input, PollFlags::OUT),
            ];
            if unsent.is_empty()
                || rustix::event::poll(&mut watched, None).is_err()
                || watched[0].revents().is_empty()
            {
                continue;
            }
        }
        if let launch::Event::Exited(exit) = running.next_event()? {
            return Ok(exit);
        }
    }
}
