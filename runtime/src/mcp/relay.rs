//! Moves lines between a client and a server. One thread
//! reads each side. A third takes in a person's answers, so that a held call holds up neither.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use egressd_approval::Answer;
use egressd_mcp::{Conversation, Effect, Lines, Side, Ticket, limits};
use egressd_sandbox_launch::{Filter, Running};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;

use crate::notices::notice_lines;
use crate::sandbox::Journal;

const CHUNK_BYTES: usize = 64 << 10;
/// What is shown of a line of the server's that is no message.
const STRAY_BYTES: usize = 4096;
/// Once the client has closed its end: the wait for answers that are due, then for the server to
/// end by itself, then for it to end after SIGTERM.
const LAST_ANSWERS: Duration = Duration::from_secs(60);
const GRACE: Duration = Duration::from_secs(2);
/// Once the server has ended, how long the client may leave its last messages unread.
const STALL: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(5);

/// The streams to and from one side: pipes, or a socket twice.
pub struct Ends {
    pub from: OwnedFd,
    pub to: OwnedFd,
}

pub struct Relay {
    shared: Arc<Shared>,
    from_server: JoinHandle<()>,
}

struct Shared {
    conversation: Conversation,
    journal: Journal,
    server: Weak<Running>,
    to_server: Mutex<Option<File>>,
    /// Held while a line is written.
    to_client: Mutex<OwnedFd>,
    written: AtomicU64,
    errands: SyncSender<Errand>,
    /// For the server's lines that are no messages, since a key spans several. None once it has blocked.
    strays: Mutex<Option<Box<dyn Filter>>>,
}

enum Errand {
    Answered(Ticket, Answer),
    /// The server's reader must never wait for the server.
    Tell(String),
    /// Comes after the answers that were known at once.
    ClientLeft,
}

impl Relay {
    pub fn start(
        conversation: Conversation,
        journal: Journal,
        [client, server]: [Ends; 2],
        running: Weak<Running>,
        strays: Option<Box<dyn Filter>>,
    ) -> io::Result<Self> {
        let (errands, inbox) = mpsc::sync_channel(limits::PENDING);
        let shared = Arc::new(Shared {
            conversation,
            journal,
            server: running,
            to_server: Mutex::new(Some(server.to.into())),
            to_client: Mutex::new(client.to),
            written: AtomicU64::new(0),
            errands,
            strays: Mutex::new(strays),
        });
        let (up, down, answers) = (shared.clone(), shared.clone(), Arc::downgrade(&shared));
        let named = |name: &str| thread::Builder::new().name(name.into());
        named("mcp-answers").spawn(move || {
            // It must not keep the relay alive, since that holds the other end of `inbox`.
            for (errand, shared) in inbox.iter().map_while(|it| Some((it, answers.upgrade()?))) {
                shared.run_errand(errand);
            }
        })?;
        named("mcp-client").spawn(move || {
            up.read(Side::Client, File::from(client.from));
            up.client_left();
        })?;
        let from_server =
            named("mcp-server").spawn(move || down.read(Side::Server, File::from(server.from)))?;
        Ok(Self {
            shared,
            from_server,
        })
    }

    /// For a server whose end shows only as the end of its output.
    pub(super) fn finish_after_output(self) {
        let _ = self.from_server.join();
        (self.shared).apply(self.shared.conversation.server_ended(), Side::Client);
    }

    /// Once the server has ended: passes on its last messages, and answers what it left open.
    pub fn finish(self) {
        let shared = self.shared.clone();
        let (done, finished) = mpsc::sync_channel::<()>(0);
        let last_words = thread::Builder::new().spawn(move || {
            let _ = self.from_server.join();
            self.shared.show_stray(|filter, out| {
                let _ = filter.finish(out);
                ControlFlow::Continue(())
            });
            (self.shared).apply(self.shared.conversation.server_ended(), Side::Client);
            drop(done);
        });
        let mut written = None;
        while last_words.is_ok()
            && written.replace(shared.written()) != Some(shared.written())
            && finished.recv_timeout(STALL) == Err(mpsc::RecvTimeoutError::Timeout)
        {}
    }
}

impl Shared {
    fn read(&self, side: Side, mut source: impl Read + AsFd) {
        let (mut lines, mut chunk) = (Lines::default(), vec![0; CHUNK_BYTES]);
        let take = |line| self.apply(self.conversation.receive(side, line), side);
        loop {
            match source.read(&mut chunk) {
                Ok(length @ 1..) => lines.push(&chunk[..length]).into_iter().for_each(take),
                Err(error) if is_passing(&error, &source, PollFlags::IN) => {}
                _ => return lines.finish().into_iter().for_each(take),
            }
        }
    }

    fn run_errand(&self, errand: Errand) {
        let effects = match errand {
            Errand::Answered(ticket, answer) => self.conversation.answered(ticket, &answer),
            Errand::Tell(line) => vec![Effect::Send(Side::Server, line)],
            Errand::ClientLeft => {
                end_input(self.to_server.lock().take());
                self.conversation.client_left()
            }
        };
        self.apply(effects, Side::Client);
    }

    fn apply(&self, effects: Vec<Effect>, cause: Side) {
        for effect in effects {
            match effect {
                Effect::Send(Side::Server, line) if cause == Side::Server => {
                    // A server that leaves this many unread loses them.
                    let _ = self.errands.try_send(Errand::Tell(line));
                }
                Effect::Send(Side::Server, line) => {
                    if let Some(server) = &mut *self.to_server.lock() {
                        let _ = server.write_all((line + "\n").as_bytes());
                    }
                }
                Effect::Send(Side::Client, line) => self.write_to_client(line + "\n"),
                Effect::Ask(ticket, question) => {
                    let errands = self.errands.clone();
                    self.journal.ask_then(*question, move |answer| {
                        drop(errands.try_send(Errand::Answered(ticket, answer)));
                    });
                }
                Effect::Stray(mut line) => {
                    line.push(b'\n');
                    self.show_stray(|filter, out| filter.push(&line, out));
                }
            }
        }
    }

    fn show_stray(&self, step: impl FnOnce(&mut dyn Filter, &mut Vec<u8>) -> ControlFlow<()>) {
        let (mut strays, mut out) = (self.strays.lock(), Vec::new());
        if strays
            .as_deref_mut()
            .is_some_and(|filter| step(filter, &mut out).is_break())
        {
            *strays = None;
            self.server.upgrade().inspect(|server| server.kill());
        }
        let text = String::from_utf8_lossy(&out);
        notice_lines(&text[..text.floor_char_boundary(STRAY_BYTES)]);
    }

    /// If the client has stopped listening, the server learns of that as the end of its input.
    fn write_to_client(&self, line: String) {
        let (client, mut rest) = (self.to_client.lock(), line.as_bytes());
        while !rest.is_empty() {
            match rustix::io::write(&*client, &rest[..rest.len().min(CHUNK_BYTES)]) {
                Ok(length) => rest = &rest[length..],
                Err(error) if is_passing(&error.into(), &*client, PollFlags::OUT) => {}
                Err(_) => return end_input(self.to_server.try_lock().and_then(|mut it| it.take())),
            }
            self.written.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    /// Ends the server as MCP asks of a client: by closing its input, then SIGTERM, then SIGKILL.
    fn client_left(&self) {
        let _ = self.errands.try_send(Errand::ClientLeft);
        let deadline = Instant::now() + LAST_ANSWERS;
        while self.conversation.unanswered() > 0 && Instant::now() < deadline {
            thread::sleep(TICK);
        }
        thread::sleep(GRACE);
        (self.server.upgrade()).inspect(|server| server.signal(Signal::TERM.as_raw(), true));
        thread::sleep(GRACE);
        self.server.upgrade().inspect(|server| server.kill());
    }
}

/// Closing is enough for a pipe, but a socket is also open for reading.
fn end_input(to_server: Option<File>) {
    let _ = to_server.map(|stream| rustix::net::shutdown(stream, rustix::net::Shutdown::Write));
}

/// Waits out an error that says only "not now". The client may have made its pipes non-blocking.
fn is_passing(error: &io::Error, stream: impl AsFd, ready: PollFlags) -> bool {
    if error.kind() == ErrorKind::WouldBlock {
        let _ = rustix::event::poll(&mut [PollFd::new(&stream, ready)], None);
    }
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
