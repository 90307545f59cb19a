//! A program's own Landlock rules, which would not hold for a call that is made on its behalf.
//!
//! A process that restricts itself gets a number, by which its rulesets are found again. The number
//! is kept in the limit on file locks: Linux ignores that, children inherit it, and none can raise it.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use egressd_history::Stat;
use egressd_sandbox_launch::restrict_thread;
use egressd_supervisor::{Call, by_descriptor};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Resource, Rlimit};

/// Each takes a descriptor. A process whose rules are older than so many can change nothing.
const MAX_REMEMBERED: usize = 256;
/// Numbers count down from here, since a limit can only be lowered.
const FIRST_NUMBER: u64 = 1 << 62;

#[derive(Default)]
pub(super) struct OwnRules(Mutex<BTreeMap<u64, Vec<Arc<OwnedFd>>>>);

impl OwnRules {
    /// For a landlock_restrict_self that is about to go ahead.
    pub(super) fn note(&self, call: &Call) -> Result<()> {
        let (fd, mut known) = (call.arguments()[0] as i32, self.0.lock());
        if fd < 0 {
            return Ok(());
        }
        // As on a kernel without Landlock, so that the program knows.
        let ruleset = call.descriptor(fd).map_err(|errno| {
            if errno == Errno::BADF {
                errno
            } else {
                Errno::OPNOTSUPP
            }
        })?;
        let mut rulesets = rulesets_of(call, &known)?;
        rulesets.push(ruleset.into());
        let number = known
            .first_key_value()
            .map_or(FIRST_NUMBER, |(last, _)| last - 1);
        let limit = Rlimit {
            current: Some(number),
            maximum: Some(number),
        };
        rustix::process::prlimit(Pid::from_raw(call.thread() as i32), Resource::Locks, limit)
            .map_err(|_| Errno::OPNOTSUPP)?;
        known.insert(number, rulesets);
        if known.len() > MAX_REMEMBERED {
            known.pop_last();
        }
        Ok(())
    }

    /// Refuses a change to the file or in the folder `place` if the caller's rules forbid writing there.
    pub(super) fn check(&self, call: &Call, place: impl FnOnce() -> Result<OwnedFd>) -> Result<()> {
        let rulesets = rulesets_of(call, &self.0.lock())?;
        if rulesets.is_empty() {
            return Ok(());
        }
        let place = place()?;
        let flags = match Stat::of(&place)?.is_folder() {
            true => OFlags::WRONLY | OFlags::TMPFILE | OFlags::CLOEXEC,
            false => OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        };
        let probe = || {
            rulesets
                .iter()
                .try_for_each(|ruleset| restrict_thread(ruleset.as_fd()))
                .is_ok()
                && rustix::fs::open(by_descriptor(&place), flags, Mode::empty()).err()
                    != Some(Errno::ACCESS)
        };
        let is_allowed = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, probe);
            thread.is_ok_and(|thread| thread.join().unwrap_or(false))
        });
        is_allowed.then_some(()).ok_or(Errno::ACCESS)
    }
}

fn rulesets_of(call: &Call, known: &BTreeMap<u64, Vec<Arc<OwnedFd>>>) -> Result<Vec<Arc<OwnedFd>>> {
    if known.is_empty() {
        return Ok(Vec::new());
    }
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", call.thread()))
        .map_err(|_| Errno::ACCESS)?;
    let line = limits
        .lines()
        .find_map(|line| line.strip_prefix("Max file locks"));
    match line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()) {
        Some(number) => known.get(&number).cloned().ok_or(Errno::ACCESS),
        None => Ok(Vec::new()),
    }
}
