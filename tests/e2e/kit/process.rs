//! A running program, and what it left when it ended.

use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::holds_within;
use super::panics::{self, Collected};

/// How long output may stay open after the program ended, held by something that it started.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
/// How much of each stream a failure shows.
const SHOWN_BYTES: usize = 16 * 1024;

/// Dropping it kills the program's process group.
pub(crate) struct Process {
    child: Child,
    shown: String,
    limit: Duration,
    input: Option<mpsc::Sender<Vec<u8>>>,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    #[track_caller]
    pub(super) fn start(mut command: Command, shown: String, limit: Duration) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {shown}: {error}"));
        let (input, pieces) = mpsc::channel::<Vec<u8>>();
        let mut stdin = child.stdin.take().unwrap();
        thread::spawn(move || pieces.iter().try_for_each(|piece| stdin.write_all(&piece)));
        Self {
            stdout: Capture::start(child.stdout.take().unwrap(), shown.clone()),
            stderr: Capture::start(child.stderr.take().unwrap(), shown.clone()),
            input: Some(input),
            child,
            shown,
            limit,
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Writes to standard input, without waiting for the program to read.
    pub(crate) fn send(&self, input: impl Into<Vec<u8>>) {
        let _ = self.input.as_ref().unwrap().send(input.into());
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Standard output so far.
    pub(crate) fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Standard error so far.
    pub(crate) fn stderr(&self) -> String {
        self.stderr.text()
    }

    #[track_caller]
    pub(crate) fn wait_for_stdout(&self, text: &str) {
        self.wait_for(&self.stdout, text);
    }

    #[track_caller]
    pub(crate) fn wait_for_stderr(&self, text: &str) {
        self.wait_for(&self.stderr, text);
    }

    #[track_caller]
    fn wait_for(&self, stream: &Capture, text: &str) {
        holds_within(self.limit, || {
            stream.reader.is_finished() || stream.text().contains(text)
        });
        assert!(stream.text().contains(text), "no {text:?} from {self:?}");
    }

    /// Closes standard input and waits for the end.
    #[track_caller]
    pub(crate) fn wait(mut self) -> Output {
        self.input = None;
        let ended = holds_within(self.limit, || !self.is_running());
        assert!(ended, "still running after {:?}: {self:?}", self.limit);
        self.drain();
        let status = self.child.wait().unwrap();
        Output {
            code: (status.code()).unwrap_or_else(|| -status.signal().unwrap()),
            stdout: self.stdout(),
            stderr: self.stderr(),
            stdout_bytes: self.stdout.bytes.lock().unwrap().clone(),
            shown: self.shown.clone(),
        }
    }

    fn drain(&self) {
        holds_within(DRAIN_LIMIT, || {
            self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            if thread::panicking() {
                eprintln!("running when the test failed: {self:?}");
            }
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
        // A panic may be in what is still unread. `wait` has closed the input, and read the rest.
        if self.input.is_some() {
            self.drain();
        }
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, &self.shown, &self.stdout(), &self.stderr())
    }
}

/// Collects one output stream as it comes.
struct Capture {
    bytes: Collected,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(mut stream: impl Read + Send + 'static, command: String) -> Self {
        let bytes = Collected::default();
        let collected = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut piece = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = stream.read(&mut piece) {
                collected.lock().unwrap().extend(&piece[..length]);
                panics::search(&command, &collected, length);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// Its `Debug` form shows the command, the status and both streams.
pub(crate) struct Output {
    /// The exit status, or minus the signal that ended the program.
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    pub(crate) stdout_bytes: Vec<u8>,
    shown: String,
}

impl Output {
    /// Requires status 0, and gives standard output without its final newlines.
    #[track_caller]
    pub(crate) fn ok(&self) -> String {
        self.exits(0).stdout.trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub(crate) fn exits(&self, code: i32) -> &Self {
        assert!(self.code == code, "expected status {code}, got {self:?}");
        self
    }

    /// Requires a failure for the stated reason, so that a missing tool does not pass as a refusal.
    #[track_caller]
    pub(crate) fn fails_with(&self, reason: &str) -> &Self {
        assert!(self.code != 0, "expected a failure, got {self:?}");
        self.says(reason)
    }

    /// Requires `text` on either stream.
    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "expected {text:?}, got {self:?}");
        self
    }

    /// Standard error, less the line that counts the changed files.
    pub(crate) fn complaints(&self) -> String {
        let lines = self.stderr.split_inclusive('\n');
        lines
            .filter(|line| !line.contains(" deleted; see egressd diff"))
            .collect()
    }

    /// Requires status 0, and reads standard output as one JSON value a line.
    #[track_caller]
    pub(crate) fn json_lines(&self) -> Vec<serde_json::Value> {
        let values: Result<_, _> = self.ok().lines().map(serde_json::from_str).collect();
        values.unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = format!("status {} from {}", self.code, self.shown);
        show(f, &title, &self.stdout, &self.stderr)
    }
}

fn show(f: &mut fmt::Formatter<'_>, title: &str, stdout: &str, stderr: &str) -> fmt::Result {
    writeln!(f, "{title}")?;
    for (name, text) in [("stdout", stdout), ("stderr", stderr)] {
        let start = text.floor_char_boundary(text.len().saturating_sub(SHOWN_BYTES));
        writeln!(f, "--- {name}\n{}", &text[start..])?;
    }
    Ok(())
}
