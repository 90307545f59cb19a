//! Fails a test in which a program panicked, whatever the test asserts.
//!
//! A panic on a worker thread changes no exit status, and status 101 passes for a refusal. So all
//! output that the kit collects is searched for the message, a terminal's too. A test must
//! therefore not throw away egressd's standard error.

use std::sync::{Arc, Mutex};

use memchr::memmem::find;

/// What Rust prints at a panic, and at a stack overflow.
const MESSAGES: [&str; 2] = [" panicked at ", " has overflowed its stack"];
/// How much is shown on each side of the message.
const SHOWN_BYTES: usize = 500;

pub(super) type Collected = Arc<Mutex<Vec<u8>>>;

/// The command, its output, and where the message is in that.
static SEEN: Mutex<Vec<(String, Collected, usize)>> = Mutex::new(Vec::new());

/// Looks at the last `new` bytes of a command's output.
pub(super) fn search(command: &str, output: &Collected, new: usize) {
    let found = MESSAGES.iter().find_map(|message| {
        let bytes = output.lock().unwrap();
        let from = (bytes.len() - new).saturating_sub(message.len() - 1);
        Some(from + find(&bytes[from..], message.as_bytes())?)
    });
    let mut seen = SEEN.lock().unwrap();
    seen.extend(found.map(|at| (command.to_owned(), Arc::clone(output), at)));
}

/// Describes each panic since the last call.
pub(crate) fn take_panics() -> Vec<String> {
    let seen = std::mem::take(&mut *SEEN.lock().unwrap());
    let describe = |(command, output, at): (String, Collected, usize)| {
        let bytes = output.lock().unwrap();
        let around = at.saturating_sub(SHOWN_BYTES)..bytes.len().min(at + SHOWN_BYTES);
        format!("{command}\n{}", String::from_utf8_lossy(&bytes[around]))
    };
    seen.into_iter().map(describe).collect()
}
