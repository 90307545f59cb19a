//! Draws a person's attention while the command has the screen, without writing on it: by the bell,
//! a notification and the window's title.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::tty_guard;

const SAVE_TITLE: &str = "\x1b[22;2t";
const RESTORE_TITLE: &str = "\x1b[23;2t";
/// Ends a sequence that the command has left open.
const CANCEL: &str = "\x18";
const MAX_CHARACTERS: usize = 200;
/// How long the command gets to finish a sequence.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(10);

static IS_RAISED: AtomicBool = AtomicBool::new(false);
/// Held while anything is written to the terminal on the command's behalf.
static POSITION: Mutex<Position> = Mutex::new(Position::Between);

/// Where the command's output has stopped. Other output must not split a character or a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Position {
    Between,
    /// With this many bytes of it to come.
    Character(u8),
    Escape,
    /// After `ESC [`.
    Control,
    /// In a title, a link or a picture.
    Text,
}

impl Position {
    pub(super) fn lock() -> MutexGuard<'static, Self> {
        POSITION.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn follow(&mut self, bytes: &[u8]) {
        // An escape starts afresh, whatever came before it.
        let start = bytes.iter().rposition(|&byte| byte == 0x1b).unwrap_or(0);
        for &byte in &bytes[start..] {
            *self = match (*self, byte) {
                (_, 0x1b) => Self::Escape,
                (_, 0x18 | 0x1a) | (Self::Text, 0x07) => Self::Between,
                (Self::Text, _) | (Self::Escape, b']' | b'P' | b'X' | b'^' | b'_') => Self::Text,
                (Self::Escape, b'[') | (Self::Control, ..0x40) => Self::Control,
                (Self::Escape, ..0x30) => Self::Escape,
                (Self::Character(left @ 2..), 0x80..0xc0) => Self::Character(left - 1),
                (_, 0xc0..) => Self::Character(byte.leading_ones() as u8 - 1),
                _ => Self::Between,
            };
        }
    }
}

/// Dropping it puts the title back.
pub struct Alert {
    terminal: File,
    title: String,
}

impl Alert {
    /// None if there is no terminal.
    pub fn raise(title: &str, message: &str) -> Option<Self> {
        let alert = Self::with_title(title)?;
        let (title, message) = (&alert.title, plain(message));
        IS_RAISED.store(true, Relaxed);
        alert.write(&format!("{SAVE_TITLE}{title}\x1b]9;{message}\x07\x07"));
        Some(alert)
    }

    /// Agents set titles of their own, again and again.
    pub fn renew(&self) {
        if IS_RAISED.load(Relaxed) {
            self.write(&self.title);
        }
    }

    /// Puts the title back now, since the thread that holds an alert may not outlast the run.
    pub(super) fn recall() {
        if IS_RAISED.load(Relaxed) {
            drop(Self::with_title(""));
        }
    }

    fn with_title(title: &str) -> Option<Self> {
        Some(Self {
            terminal: File::options().write(true).open("/dev/tty").ok()?,
            title: format!("\x1b]2;{}\x07", plain(title)),
        })
    }

    fn write(&self, sequences: &str) {
        for tries_left in (0..TRIES).rev() {
            let (turn, mut position) = (tty_guard::wait_for_turn(), Position::lock());
            if *position == Position::Between || tries_left == 0 {
                let cancel = if *position == Position::Between {
                    ""
                } else {
                    CANCEL
                };
                *position = Position::Between;
                return drop((&self.terminal).write_all([cancel, sequences].concat().as_bytes()));
            }
            drop((position, turn));
            std::thread::sleep(PAUSE);
        }
    }
}

impl Drop for Alert {
    fn drop(&mut self) {
        // Not every terminal keeps a stack of titles.
        if IS_RAISED.swap(false, Relaxed) {
            self.write(&format!("\x1b]2;\x07{RESTORE_TITLE}"));
        }
    }
}

fn plain(text: &str) -> String {
    let shown = text.chars().filter(|c| !c.is_control());
    shown.take(MAX_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::Position;

    #[test]
    fn output_can_be_interrupted_only_between_characters_and_sequences() {
        let whole = [
            "a",
            "é",
            "🦀",
            "\x1b[1;31m",
            "\x1b(B",
            "\x1b7",
            "\x1b]2;é\x07",
            "\x1b]8;;a\x1b\\",
        ];
        let mut position = Position::Between;
        for piece in whole {
            for (index, byte) in piece.bytes().enumerate() {
                position.follow(&[byte]);
                let is_last = index + 1 == piece.len();
                assert_eq!(
                    position == Position::Between,
                    is_last,
                    "{piece:?} at {index}"
                );
            }
        }
        position.follow(b"text\x1b[0mmore\x1b[3");
        assert_eq!(position, Position::Control);
    }
}
