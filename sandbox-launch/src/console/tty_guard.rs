//! Lends the real terminal to the supervisor, to put a question to the person there.
//!
//! Meanwhile no key reaches the command, and its output to the terminal waits, so it can neither
//! read the answer nor paint over the question.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError, Weak};
use std::time::{Duration, Instant};

use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, tcgetattr,
    tcsetattr,
};

use crate::poll::{self, readable};
use crate::sys;

/// Keys count only after this much silence. So what was typed for the command answers nothing, and
/// nor does a report that the command has asked the terminal for.
const SETTLING: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(50);
const MAX_LINE_BYTES: usize = 32;
/// Ends an unfinished escape sequence, and resets the colours, the character set and line wrapping.
const RESET: &str = "\x18\x1b\\\x1b[0m\x1b(B\x0f\x1b[?7h\r\n\x1b[J";

/// A process has one terminal. The command's side shares this, and a guard has it alone.
static TURN: RwLock<()> = RwLock::new(());
static IS_RECALLED: AtomicBool = AtomicBool::new(false);
static COMMAND_SIDE: Mutex<Option<(Weak<OwnedFd>, bool)>> = Mutex::new(None);

/// `makes_raw` says that the real terminal is raw on the command's behalf.
pub(super) fn register(slave: &Arc<OwnedFd>, makes_raw: bool) {
    if let Ok(mut side) = COMMAND_SIDE.lock() {
        *side = Some((Arc::downgrade(slave), makes_raw));
    }
}

/// None during a guard.
pub(super) fn try_turn() -> Option<RwLockReadGuard<'static, ()>> {
    match TURN.try_read() {
        Ok(turn) => Some(turn),
        Err(TryLockError::Poisoned(turn)) => Some(turn.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

pub(super) fn wait_for_turn() -> Option<RwLockReadGuard<'static, ()>> {
    TURN.read().ok()
}

/// What came of a question.
#[derive(Debug)]
pub enum Typed {
    Line(String),
    /// Ctrl-C, which the command gets too.
    Interrupt,
    /// The answer is no longer wanted, or the terminal has gone.
    Nothing,
}

/// Dropping it gives the terminal back as it was.
pub struct TtyGuard {
    terminal: File,
    before: Termios,
    _turn: RwLockWriteGuard<'static, ()>,
}

fn edits_lines(terminal: impl AsFd) -> bool {
    let editing = LocalModes::ICANON | LocalModes::ECHO;
    tcgetattr(terminal).is_ok_and(|settings| settings.local_modes.contains(editing))
}

fn command_side() -> Option<(Arc<OwnedFd>, bool)> {
    let (slave, makes_raw) = COMMAND_SIDE.lock().ok()?.clone()?;
    Some((slave.upgrade()?, makes_raw))
}

impl TtyGuard {
    /// Whether the command reads single keys, as a full-screen program or a line editor does.
    pub fn is_owned_by_command() -> bool {
        command_side().is_some_and(|(slave, _)| !edits_lines(slave))
    }

    /// None if this is not the foreground job of a terminal, or if another program owns that.
    pub fn take() -> Option<Self> {
        let terminal = File::options()
            .read(true)
            .write(true)
            .open("/dev/tty")
            .ok()?;
        let turn = TURN.write().ok()?;
        let is_foreground = rustix::termios::tcgetpgrp(&terminal) == Ok(rustix::process::getpgrp());
        let is_ours =
            command_side().is_some_and(|(_, makes_raw)| makes_raw) || edits_lines(&terminal);
        if IS_RECALLED.load(Relaxed) || !is_foreground || !is_ours || Self::is_owned_by_command() {
            return None;
        }
        let before = tcgetattr(&terminal).ok()?;
        let mut settings = before.clone();
        settings.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        settings.input_modes |= InputModes::ICRNL;
        settings.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        settings.special_codes[SpecialCodeIndex::VMIN] = 0;
        settings.special_codes[SpecialCodeIndex::VTIME] = 0;
        tcsetattr(&terminal, OptionalActions::Now, &settings).ok()?;
        let mut tty_guard = Self {
            terminal,
            before,
            _turn: turn,
        };
        tty_guard.say(RESET);
        Some(tty_guard)
    }

    /// Ends a guard, waits until the terminal is as it was, and allows no other.
    pub fn recall() {
        IS_RECALLED.store(true, Relaxed);
        drop(wait_for_turn());
    }

    pub fn say(&mut self, text: &str) {
        let _ = self.terminal.write_all(text.as_bytes());
    }

    /// Shows `text`, and reads a short line for as long as `is_wanted` holds.
    pub fn ask(&mut self, text: &str, is_wanted: impl Fn() -> bool) -> Typed {
        self.say(text);
        let (mut line, mut deaf_until) = (String::new(), Instant::now() + SETTLING);
        while is_wanted() && !IS_RECALLED.load(Relaxed) {
            let mut key = [0];
            match poll::ready([readable(self.terminal.as_fd())], Some(TICK)) {
                Ok([false]) => continue,
                Ok([true]) if matches!(self.terminal.read(&mut key), Ok(1)) => {}
                _ => break,
            }
            match key[0] {
                0x03 => {
                    self.say("^C\n");
                    let _ = sys::kill(0, libc::SIGINT);
                    return Typed::Interrupt;
                }
                _ if Instant::now() < deaf_until => deaf_until = Instant::now() + SETTLING,
                b'\n' => {
                    self.say("\n");
                    return Typed::Line(line);
                }
                0x08 | 0x7F => self.say(line.pop().map_or("", |_| "\x08 \x08")),
                key @ b' '..=b'~' if line.len() < MAX_LINE_BYTES => {
                    line.push(key.into());
                    self.say(&char::from(key).to_string());
                }
                // Every report of a terminal begins with a control character.
                _ => deaf_until = Instant::now() + SETTLING,
            }
        }
        Typed::Nothing
    }
}

impl Drop for TtyGuard {
    fn drop(&mut self) {
        let _ = tcsetattr(&self.terminal, OptionalActions::Now, &self.before);
    }
}
