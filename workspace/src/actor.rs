//! Who makes a change.

use std::os::fd::BorrowedFd;

use egressd_history::Actor;
use rustix::fs::{CWD, Mode, OFlags};

/// A thread of the sandbox's.
#[derive(Clone, Copy)]
pub struct Process<'a> {
    /// The /proc in which it has this id, if not this process's.
    pub(crate) proc: Option<BorrowedFd<'a>>,
    pub(crate) thread: u32,
}

impl Process<'_> {
    fn place(&self, name: &str) -> (BorrowedFd<'_>, String) {
        let (folder, prefix) = self.proc.map_or((CWD, "/proc/"), |proc| (proc, ""));
        (folder, format!("{prefix}{}/{name}", self.thread))
    }

    pub(crate) fn runs_git(&self) -> bool {
        let (folder, path) = self.place("exe");
        rustix::fs::readlinkat(folder, path, Vec::new()).is_ok_and(|path| {
            let name = path.as_bytes().rsplit(|&byte| byte == b'/').next();
            name.is_some_and(|name| name == b"git" || name.starts_with(b"git-"))
        })
    }

    fn is_cleaning(&self) -> bool {
        let ((folder, path), mut line) = (self.place("cmdline"), [0; 4096]);
        let file = rustix::fs::openat(
            folder,
            path,
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let length = file
            .and_then(|file| rustix::io::read(file, &mut line))
            .unwrap_or(0);
        let words: Vec<_> = line[..length].split(|&byte| byte == 0).collect();
        let is_verb =
            |pair: &&[&[u8]]| !pair[1].starts_with(b"-") && !matches!(pair[0], b"-C" | b"-c");
        words
            .windows(2)
            .find(is_verb)
            .is_some_and(|pair| pair[1] == b"clean")
    }
}

impl Actor for Process<'_> {
    /// `git clean` removes whole repositories, which is no housekeeping.
    fn is_git(&self) -> bool {
        self.runs_git() && !self.is_cleaning()
    }
}

/// For a change to a guarded file.
pub(crate) struct Guarded {
    /// Whether it only updates what a tool keeps there for itself.
    pub(crate) is_routine: bool,
}

impl Actor for Guarded {
    fn is_git(&self) -> bool {
        self.is_routine
    }

    fn is_setting(&self) -> bool {
        !self.is_routine
    }
}
