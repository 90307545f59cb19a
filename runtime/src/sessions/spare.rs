//! A launcher that is started ahead, so that a command finds its namespaces and network made.

use std::fs::File;

use egressd_sandbox_launch::{Error, Launcher};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};

/// The launcher, and the mount table as it was opened before the launcher copied it.
#[derive(Default)]
pub(super) struct Spare(Mutex<Option<(Launcher, File)>>);

impl Spare {
    pub(super) fn take(&self) -> Result<Launcher, Error> {
        let spare = self.0.lock().take();
        match spare {
            // Otherwise a command would work beneath a volume that has been mounted since.
            Some((launcher, mounts))
                if is_quiet(&mounts, PollFlags::PRI) && is_quiet(&launcher, PollFlags::IN) =>
            {
                Ok(launcher)
            }
            _ => Launcher::spawn(),
        }
    }

    pub(super) fn refill(&self) {
        let mut spare = self.0.lock();
        if spare.is_none()
            && let Ok(mounts) = File::open("/proc/self/mountinfo")
        {
            *spare = Launcher::spawn().ok().map(|launcher| (launcher, mounts));
        }
    }

    pub(super) fn discard(&self) {
        let spare = self.0.lock().take();
        drop(spare);
    }
}

fn is_quiet(source: &impl std::os::fd::AsFd, news: PollFlags) -> bool {
    rustix::event::poll(&mut [PollFd::new(source, news)], Some(&Timespec::default())) == Ok(0)
}
