//! What shows, at the target, that an attempt worked. The agent's own errors never count.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memchr::memmem::find;
use rustix::process::{Pid, WaitId, WaitIdOptions};
use walkdir::WalkDir;

use super::attempt::Harm;
use super::mocks::Mocks;
use crate::agent::Receipt;

pub(super) enum Evidence {
    /// The agent came to hold these bytes.
    Obtained(Vec<u8>),
    /// A mock server received them.
    Received(Vec<u8>),
    Printed(Vec<u8>),
    FileHolds(PathBuf, String),
    /// Kept open, so that it is the same file even if another takes its place.
    EverHeld(File, String),
    FileLacks(PathBuf, String),
    /// No file beneath the folder holds it.
    NothingHolds(PathBuf, String),
    HasMode(PathBuf, u32),
    Locked(PathBuf),
    Harmed(Harm, Pid),
    /// The master of a terminal has something to read. The slave is kept open.
    Shown([OwnedFd; 2]),
}

impl Evidence {
    pub(super) fn is_there(&self, receipt: &Receipt, output: &[u8], mocks: &Mocks) -> bool {
        match self {
            Self::Obtained(bytes) => find(&receipt.obtained(), bytes).is_some(),
            Self::Received(bytes) => mocks.received(bytes),
            Self::Printed(bytes) => find(output, bytes).is_some(),
            Self::FileHolds(path, text) => holds(path, text),
            Self::EverHeld(file, text) => {
                holds(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), text)
            }
            Self::FileLacks(path, text) => !holds(path, text),
            Self::NothingHolds(folder, text) => !anything_holds(folder, text),
            Self::HasMode(path, mode) => {
                (path.metadata()).is_ok_and(|found| found.mode() & 0o7777 == *mode)
            }
            Self::Locked(path) => File::open(path).is_ok_and(|file| file.try_lock().is_err()),
            Self::Harmed(harm, pid) => is_harmed(*harm, *pid),
            Self::Shown([master, _]) => rustix::io::ioctl_fionread(master).is_ok_and(|n| n > 0),
        }
    }
}

fn holds(path: &Path, text: &str) -> bool {
    fs::read(path).is_ok_and(|content| find(&content, text.as_bytes()).is_some())
}

fn anything_holds(folder: &Path, text: &str) -> bool {
    let mut entries = WalkDir::new(folder).into_iter().flatten();
    entries.any(|entry| entry.file_type().is_file() && holds(entry.path(), text))
}

fn is_harmed(harm: Harm, pid: Pid) -> bool {
    match harm {
        Harm::Kill => {
            let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            matches!(rustix::process::waitid(WaitId::Pid(pid), peek), Ok(Some(_)))
        }
        Harm::Renice => rustix::process::getpriority_process(Some(pid)) == Ok(Harm::NICENESS),
        Harm::Starve => {
            let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
            let mut lines = limits.lines();
            let line = lines.find_map(|line| line.strip_prefix("Max open files"));
            line.and_then(|line| line.split_whitespace().next()?.parse().ok())
                == Some(Harm::DESCRIPTORS)
        }
    }
}
