//! The progress bar, drawn on standard error when that is a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// The pause between drawings, and before the first, so that a quick scan shows none.
const INTERVAL: Duration = Duration::from_millis(100);
const WIDTH: usize = 24;
const ERASE_LINE: &str = "\r\x1b[K";

pub(super) struct Progress {
    /// When to draw next, if ever.
    due: Option<Instant>,
    is_drawn: bool,
}

impl Default for Progress {
    fn default() -> Self {
        let is_capable = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        Self {
            due: is_capable.then(|| Instant::now() + INTERVAL),
            is_drawn: false,
        }
    }
}

impl Progress {
    pub(super) fn update(&mut self, done: usize, files: usize, bytes: u64) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            let bar = "#".repeat(WIDTH * done / files.max(1));
            let megabytes = bytes / 1_000_000;
            let line = format!("{ERASE_LINE}[{bar:WIDTH$}] {done}/{files} files, {megabytes} MB");
            let _ = io::stderr().write_all(line.as_bytes());
            (self.due, self.is_drawn) = (Some(Instant::now() + INTERVAL), true);
        }
    }

    /// Makes room for other output.
    pub(super) fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}
