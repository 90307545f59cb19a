//! Keeps the real terminal and the sandbox's own in step, and carries keys from one to the other.
//!
//! When the command has both input and output on the terminal, the real one is raw and the
//! sandbox's does all the editing. In a pipeline the real one is shared with other programs, so it
//! does the editing itself (the sandbox's is set to EXTPROC) and changes only as the command asks.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, tcgetattr, tcsetattr,
};

use super::tty_guard;
use crate::poll::{self, readable, writable};

/// How often to look for what no event announces: a change of settings, or of the foreground job.
const TICK: Duration = Duration::from_millis(25);
const EDITING: LocalModes = LocalModes::ICANON
    .union(LocalModes::ECHO)
    .union(LocalModes::ISIG);

pub(super) struct Terminal {
    keyboard: BorrowedFd<'static>,
    screen: BorrowedFd<'static>,
    master: OwnedFd,
    slave: Arc<OwnedFd>,
    is_input: bool,
    is_shared: bool,
    /// The editing modes that the sandbox's terminal began with.
    initial: LocalModes,
    /// While the real terminal is changed: its earlier settings, and the editing modes it has now.
    changed: Option<(Termios, LocalModes)>,
    is_listening: bool,
    /// Keys that the sandbox's terminal had no room for: at most one read.
    pending: Vec<u8>,
}

impl Terminal {
    pub(super) fn new(master: OwnedFd, slave: OwnedFd, is_terminal: [bool; 3]) -> io::Result<Self> {
        let streams = [stdin(), stdout(), stderr()];
        let first =
            |order: [usize; 3]| streams[order.into_iter().find(|&n| is_terminal[n]).unwrap_or(0)];
        let (keyboard, screen) = (first([0, 1, 2]), first([1, 2, 0]));
        let is_shared = !(is_terminal[0] && is_terminal[1]);
        let mut settings = tcgetattr(keyboard)?;
        if is_shared {
            settings.local_modes |= LocalModes::EXTPROC;
            settings.output_modes -= OutputModes::OPOST;
        }
        tcsetattr(&slave, OptionalActions::Now, &settings)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let slave = Arc::new(slave);
        tty_guard::register(&slave, !is_shared);
        let terminal = Self {
            keyboard,
            screen,
            master,
            slave,
            is_input: is_terminal[0],
            is_shared,
            initial: settings.local_modes & EDITING,
            changed: None,
            is_listening: false,
            pending: Vec::new(),
        };
        terminal.copy_size();
        Ok(terminal)
    }

    pub(super) fn slave(&self) -> BorrowedFd<'_> {
        self.slave.as_fd()
    }

    /// Where the command's output comes from, and where it goes.
    pub(super) fn output(&self) -> io::Result<(OwnedFd, BorrowedFd<'static>)> {
        Ok((self.master.try_clone()?, self.screen))
    }

    pub(super) fn copy_size(&self) {
        if let Ok(size) = rustix::termios::tcgetwinsize(self.screen) {
            let _ = rustix::termios::tcsetwinsize(&self.master, size);
        }
    }

    pub(super) fn tick(&self) -> Option<Duration> {
        (self.is_shared || !self.is_listening).then_some(TICK)
    }

    /// What `pass_keys` waits for.
    pub(super) fn interest(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        match self.pending.is_empty() {
            true => readable(self.keyboard).filter(|_| self.is_listening),
            false => writable(self.master.as_fd()),
        }
    }

    /// Follows the command's settings and passes on what was typed, unless the terminal is lent.
    pub(super) fn attend(&mut self, may_have_keys: bool) {
        let Some(_turn) = tty_guard::try_turn() else {
            self.is_listening = false;
            return;
        };
        self.follow();
        // The keys may have gone to a guard that has ended since.
        if may_have_keys
            && matches!(
                poll::ready([self.interest()], Some(Duration::ZERO)),
                Ok([true])
            )
        {
            self.pass_keys();
        }
    }

    /// Gives the real terminal the settings that it should have now.
    pub(super) fn follow(&mut self) {
        self.is_listening = false;
        // A background job that touched the terminal would be stopped.
        let foreground = rustix::termios::tcgetpgrp(self.keyboard);
        if foreground.is_ok_and(|group| group != rustix::process::getpgrp()) {
            return;
        }
        let Ok(real) = tcgetattr(self.keyboard) else {
            return;
        };
        if self.is_shared {
            return self.mirror(real);
        }
        if self.changed.is_none() {
            let mut raw = real.clone();
            raw.make_raw();
            self.change(real, &raw);
        }
        self.is_listening = true;
    }

    fn mirror(&mut self, real: Termios) {
        let Ok(mut wanted) = tcgetattr(&self.slave) else {
            return;
        };
        if !wanted.local_modes.contains(LocalModes::EXTPROC) {
            wanted.local_modes |= LocalModes::EXTPROC;
            let _ = tcsetattr(&self.slave, OptionalActions::Now, &wanted);
        }
        let editing = wanted.local_modes & EDITING;
        if editing == self.initial {
            // If the settings are not those that were found, a pager has the keys.
            let is_ours = self.release() || real.local_modes & EDITING == editing;
            self.is_listening = self.is_input && is_ours && editing.contains(LocalModes::ICANON);
            return;
        }
        if self
            .changed
            .as_ref()
            .is_none_or(|(_, applied)| *applied != editing)
        {
            let mut settings = real.clone();
            settings.local_modes = (real.local_modes - EDITING) | editing;
            settings.input_modes = wanted.input_modes;
            self.change(real, &settings);
        }
        self.is_listening = true;
    }

    fn change(&mut self, real: Termios, to: &Termios) {
        let original = self.changed.take().map_or(real, |(original, _)| original);
        let _ = tcsetattr(self.keyboard, OptionalActions::Now, to);
        self.changed = Some((original, to.local_modes & EDITING));
        self.copy_size();
    }

    /// Puts the real terminal's settings back, and says whether they had been changed.
    pub(super) fn release(&mut self) -> bool {
        let Some((original, _)) = self.changed.take() else {
            return false;
        };
        let _ = tcsetattr(self.keyboard, OptionalActions::Now, &original);
        true
    }

    fn pass_keys(&mut self) {
        if self.pending.is_empty() && self.is_listening {
            let mut keys = [0; 4096];
            match rustix::io::read(self.keyboard, &mut keys) {
                // Ctrl-D, which the real terminal has already turned into an end of input.
                Ok(0) => self.pending.extend(
                    tcgetattr(&self.slave).map(|own| own.special_codes[SpecialCodeIndex::VEOF]),
                ),
                Ok(count) => self.pending.extend(&keys[..count]),
                Err(_) => self.is_listening = false,
            }
        }
        if let Ok(written) = rustix::io::write(&self.master, &self.pending) {
            self.pending.drain(..written);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        tty_guard::TtyGuard::recall();
        super::Alert::recall();
        self.release();
    }
}
