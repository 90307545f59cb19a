//! A command's three streams. Nothing here waits for a client, so a slow one holds up nothing.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use egressd_sandbox_launch::{self as launch, Exit, Filter, Running, Stream};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::command::Command;
use super::job::Order;
use crate::sandbox::{Assembly, output};

const CHUNK_BYTES: usize = 64 << 10;
/// After the end, in case a pipe was passed to something outside that goes on writing.
const LINGER: Duration = Duration::from_secs(5);
/// After this much silence, a stream gets what its filter holds back.
const IDLE: Duration = Duration::from_millis(40);

/// Feeds the command its input and keeps its output, until it and all that it started has ended.
pub(super) fn pump(
    command: &Command,
    order: &Order,
    assembly: &Assembly,
    running: &Running,
    input: PipeWriter,
    sources: [PipeReader; 2],
) -> Result<Exit, launch::Error> {
    let filters = [Stream::Output, Stream::Error].map(|stream| output::filter(assembly, stream));
    let mut streams: Vec<_> = (sources.into_iter().zip(filters).enumerate())
        .map(|(index, (source, filter))| Source {
            index,
            source,
            filter,
            idle_at: None,
            is_open: true,
            is_blocked: false,
        })
        .collect();
    let (mut input, mut unsent) = (Some(input), &order.input[..]);
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut outcome: Option<(_, Instant)> = None;
    loop {
        input = input.filter(|_| !unsent.is_empty() && outcome.is_none());
        let mut watched: Vec<_> = streams
            .iter()
            .map(|stream| PollFd::new(&stream.source, PollFlags::IN))
            .collect();
        watched.extend(
            outcome
                .is_none()
                .then(|| PollFd::new(running, PollFlags::IN)),
        );
        watched.extend(input.iter().map(|input| PollFd::new(input, PollFlags::OUT)));
        // After the end, only what is in the pipes already is read.
        let ended = outcome.as_ref().map(|(_, at)| *at);
        let wake = ended.or(streams.iter().filter_map(|stream| stream.idle_at).min());
        let patience = wake
            .and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let is_quiet = rustix::event::poll(&mut watched, patience.as_ref()) == Ok(0);
        let ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        if let Some((outcome, _)) = outcome.take_if(|(_, at)| is_quiet || at.elapsed() > LINGER) {
            streams.iter_mut().for_each(|stream| stream.finish(command));
            return outcome;
        }
        let mut ready = ready.into_iter();
        for stream in &mut streams {
            let chunk = ready
                .next()
                .is_some_and(|ready| ready)
                .then_some(&mut chunk[..]);
            if !stream.advance(chunk, order.is_streamed, command) {
                running.kill();
            }
        }
        streams.retain(|stream| stream.is_open);
        if outcome.is_none() && ready.next() == Some(true) {
            outcome = match running.next_event() {
                Ok(launch::Event::Exited(exit)) => Some((Ok(exit), Instant::now())),
                Ok(_) => None,
                Err(error) => Some((Err(error), Instant::now())),
            };
        }
        if let Some(input) = input.as_mut().filter(|_| ready.next() == Some(true)) {
            unsent = match input.write(unsent) {
                Ok(sent) => &unsent[sent..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => unsent,
                Err(_) => &[],
            };
        }
    }
}

struct Source {
    index: usize,
    source: PipeReader,
    filter: Box<dyn Filter>,
    idle_at: Option<Instant>,
    is_open: bool,
    /// Its filter has met a secret that ends the command. What follows is dropped.
    is_blocked: bool,
}

impl Source {
    /// Reads into `chunk`, which is given if there is something to read. False if the command
    /// must be killed.
    fn advance(&mut self, chunk: Option<&mut [u8]>, is_streamed: bool, command: &Command) -> bool {
        let mut out = Vec::new();
        let flow = match chunk.map(|chunk| (self.source.read(chunk), chunk)) {
            Some((Ok(0) | Err(_), _)) => {
                self.finish(command);
                ControlFlow::Continue(())
            }
            _ if self.is_blocked => ControlFlow::Continue(()),
            Some((Ok(length), chunk)) => {
                self.idle_at = is_streamed.then(|| Instant::now() + IDLE);
                self.filter.push(&chunk[..length], &mut out)
            }
            None => match self.idle_at.take_if(|at| *at <= Instant::now()) {
                Some(_) => self.filter.idle(&mut out),
                None => ControlFlow::Continue(()),
            },
        };
        command.write(self.index, &out);
        if flow.is_break() {
            (self.is_blocked, self.idle_at) = (true, None);
        }
        flow.is_continue()
    }

    fn finish(&mut self, command: &Command) {
        let mut out = Vec::new();
        if !self.is_blocked {
            let _ = self.filter.finish(&mut out);
        }
        command.write(self.index, &out);
        self.is_open = false;
    }
}
