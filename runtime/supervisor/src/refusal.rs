//! Telling a caller why its call fails, on its own standard error.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags};

use crate::Call;

/// Past this many lines on their way, a call fails without one.
const MAX_WRITERS: usize = 16;
/// How long a full pipe or a stopped terminal is waited for.
const MAX_WAIT: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};
/// What a pipe with any room takes at once.
const MAX_LINE_BYTES: usize = 4095;

/// Fails calls with a line of explanation. Each writer holds a clone of the `Arc`.
#[derive(Default)]
pub struct Refuser(Arc<()>);

impl Refuser {
    /// Never blocks. The line, which must be fit for a terminal, comes before the call returns
    /// EPERM, and so before what the caller says about it.
    pub fn refuse(&self, call: Call, line: &str) {
        self.refuse_with(call, Errno::PERM, line);
    }

    /// As [`Self::refuse`], with another error.
    pub fn refuse_with(&self, call: Call, errno: Errno, line: &str) {
        if Arc::strong_count(&self.0) > MAX_WRITERS {
            return call.fail(errno);
        }
        let line = format!("{}\n", &line[..line.floor_char_boundary(MAX_LINE_BYTES)]);
        let turn = self.0.clone();
        let _ = std::thread::Builder::new()
            .name("refusal".into())
            .spawn(move || {
                let _ = call
                    .descriptor(2)
                    .and_then(|stream| write(&stream, line.as_bytes()));
                call.fail(errno);
                drop(turn);
            });
    }
}

/// The write has this process's rights, so it goes only where rights make no difference.
fn write(stream: &OwnedFd, line: &[u8]) -> rustix::io::Result<usize> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode);
    let is_plain = match kind {
        FileType::Fifo => true,
        FileType::CharacterDevice => rustix::termios::isatty(stream),
        FileType::Socket => rustix::net::sockopt::socket_domain(stream)? == AddressFamily::UNIX,
        // The kernel's own file systems, such as /proc and cgroups, have no size.
        FileType::RegularFile => rustix::fs::fstatfs(stream)?.f_blocks > 0,
        _ => false,
    };
    let mut watched = [PollFd::new(stream, PollFlags::OUT)];
    if !is_plain || rustix::event::poll(&mut watched, Some(&MAX_WAIT))? == 0 {
        return Err(Errno::AGAIN);
    }
    match kind {
        FileType::Socket => {
            rustix::net::send(stream, line, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        }
        _ => rustix::io::write(stream, line),
    }
}
