//! The caller's root, working folder and descriptors.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use crate::Call;

/// Opens a place in the file tree, and not what is there.
pub(crate) const PLACE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// Linux 6.9.
const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
/// The ids come early in a status file, though after the list of groups.
const MAX_STATUS_BYTES: usize = 16 << 10;

/// The kernel's ERESTARTSYS: the call is made again, or fails with EINTR, as the handler's flags say.
pub(crate) const INTERRUPTED: Errno = Errno::from_raw_os_error(512);
const SIGNAL_PATIENCE: std::time::Duration = std::time::Duration::from_millis(20);

impl Call {
    /// The caller's root folder, opened with O_PATH. After a chroot it is not the sandbox's.
    pub fn root(&self) -> Result<OwnedFd> {
        self.own("root")
    }

    /// What the caller's descriptor `fd` is open on, or its working folder for AT_FDCWD. It is good
    /// for `fstat` and as the start of a path.
    pub fn place(&self, fd: i32) -> Result<OwnedFd> {
        if fd == libc::AT_FDCWD {
            return self.own("cwd");
        }
        match self.own(&format!("fd/{fd}")) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            // A process that is not dumpable has its list of descriptors closed.
            Err(Errno::ACCESS) => self.descriptor(fd),
            outcome => outcome,
        }
    }

    /// The path of the caller's working folder in the sandbox.
    pub fn folder(&self) -> Result<PathBuf> {
        let target = rustix::fs::readlink(format!("/proc/{}/cwd", self.thread()), Vec::new());
        Ok(OsString::from_vec(self.confirmed(target)?.into_bytes()).into())
    }

    /// A copy of the caller's descriptor, which shares its offset and its flags.
    pub fn descriptor(&self, fd: i32) -> Result<OwnedFd> {
        let open = |id: u32, flags| {
            rustix::process::pidfd_open(Pid::from_raw(id as i32).ok_or(Errno::SRCH)?, flags)
        };
        let caller = match open(self.thread(), PIDFD_THREAD) {
            Err(Errno::INVAL) => open(self.process()?, PidfdFlags::empty()),
            outcome => outcome,
        };
        rustix::process::pidfd_getfd(self.confirmed(caller)?, fd, PidfdGetfdFlags::empty())
    }

    /// The calling process, as this process numbers it.
    pub(crate) fn process(&self) -> Result<u32> {
        self.status()?.id("Tgid", 0).ok_or(Errno::SRCH)
    }

    /// The caller's session, as the sandbox numbers it.
    pub fn session(&self) -> Option<u32> {
        let sessions = self.status().ok()?.ids("NSsid");
        // Any later column is a nested sandbox's.
        sessions.get(1).or(sessions.first()).copied()
    }

    pub fn umask(&self) -> Result<u32> {
        self.status()?.umask()
    }

    /// This process's.
    pub fn own_umask() -> Result<u32> {
        Status::read(CWD, "/proc/thread-self/status")?.umask()
    }

    /// For a call that waits in this process: an error if a signal would have ended its wait.
    pub fn check_signals(&self) -> Result<()> {
        let status = self.status()?;
        let is_shared = status.has_signal("ShdPnd");
        if status.has_signal("SigPnd") || (is_shared && status.id("Threads", 0) == Some(1)) {
            return Err(INTERRUPTED);
        }
        // If no other thread takes it, it is most likely this one's. Only a sure one can be restarted.
        if is_shared {
            std::thread::sleep(SIGNAL_PATIENCE);
            if self.status()?.has_signal("ShdPnd") {
                return Err(Errno::INTR);
            }
        }
        Ok(())
    }

    pub(crate) fn status(&self) -> Result<Status> {
        self.confirmed(Status::read(
            CWD,
            &format!("/proc/{}/status", self.thread()),
        ))
    }

    fn own(&self, name: &str) -> Result<OwnedFd> {
        let path = format!("/proc/{}/{name}", self.thread());
        self.confirmed(rustix::fs::open(path, PLACE, Mode::empty()))
    }
}

/// A thread's `status` file.
pub(crate) struct Status(String);

impl Status {
    pub(crate) fn read(folder: impl AsFd, path: &str) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(folder, path, flags, Mode::empty())?;
        let mut text = vec![0; MAX_STATUS_BYTES];
        let count = rustix::io::read(file, &mut text)?;
        Ok(Self(String::from_utf8_lossy(&text[..count]).into_owned()))
    }

    /// The number in `field`, which for NSpid and NStgid has a column for each PID namespace.
    pub(crate) fn id(&self, field: &str, column: usize) -> Option<u32> {
        let ids = self.field(field)?;
        ids.split_whitespace().nth(column)?.parse().ok()
    }

    /// Every column of `field`.
    pub(crate) fn ids(&self, field: &str) -> Vec<u32> {
        let ids = self.field(field).unwrap_or_default().split_whitespace();
        ids.filter_map(|id| id.parse().ok()).collect()
    }

    /// Whether a signal that this thread does not block is in `set`: SigPnd for the thread's own,
    /// or ShdPnd for those that any thread of the process may take.
    fn has_signal(&self, set: &str) -> bool {
        let signals = |name| u64::from_str_radix(self.field(name)?.trim(), 16).ok();
        signals(set).unwrap_or(0) & !signals("SigBlk").unwrap_or(u64::MAX) != 0
    }

    fn umask(&self) -> Result<u32> {
        let digits = self.field("Umask").ok_or(Errno::SRCH)?;
        u32::from_str_radix(digits.trim(), 8).map_err(|_| Errno::SRCH)
    }

    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}
