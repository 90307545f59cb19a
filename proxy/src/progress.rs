//! Byte counts that double as idle timers: moving data costs an addition, and never resets a timer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use tokio::time::Instant;

use crate::limits;

/// How often the counts are looked at, and so by how much an idle limit may be overrun.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// From the client towards the origin.
    Up,
    Down,
}

#[derive(Debug)]
pub(crate) struct Progress {
    bytes: [AtomicU64; 2],
    idle_limit_seconds: AtomicU32,
    is_half_closed: AtomicBool,
}

impl Progress {
    pub(crate) fn new(idle_limit: Duration) -> Self {
        let progress = Self {
            bytes: Default::default(),
            idle_limit_seconds: AtomicU32::new(0),
            is_half_closed: AtomicBool::new(false),
        };
        progress.set_idle_limit(idle_limit);
        progress
    }

    pub(crate) fn add(&self, direction: Direction, bytes: usize) {
        self.bytes[direction as usize].fetch_add(bytes as u64, Relaxed);
    }

    /// Up and down.
    pub(crate) fn totals(&self) -> [u64; 2] {
        self.bytes.each_ref().map(|bytes| bytes.load(Relaxed))
    }

    pub(crate) fn set_idle_limit(&self, limit: Duration) {
        self.idle_limit_seconds
            .store(limit.as_secs().try_into().unwrap_or(u32::MAX), Relaxed);
    }

    /// Notes that one direction of a tunnel has ended, and says whether the other had.
    pub(crate) fn close_half(&self) -> bool {
        self.set_idle_limit(limits::HALF_CLOSED_IDLE);
        self.is_half_closed.swap(true, Relaxed)
    }

    /// Resolves once no byte has moved for the idle limit.
    pub(crate) async fn stalled(&self) {
        let (mut seen, mut since) = (self.totals(), Instant::now());
        let limit = || Duration::from_secs(self.idle_limit_seconds.load(Relaxed).into());
        while since.elapsed() < limit() {
            tokio::time::sleep(CHECK_INTERVAL.min(limit())).await;
            if self.totals() != seen {
                (seen, since) = (self.totals(), Instant::now());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stall_is_counted_from_the_last_byte() {
        let progress = Progress::new(Duration::from_mins(5));
        let start = Instant::now();
        let late_byte = async {
            tokio::time::sleep(Duration::from_secs(250)).await;
            progress.add(Direction::Down, 1);
        };
        tokio::join!(progress.stalled(), late_byte);
        assert!(
            (550..=580).contains(&start.elapsed().as_secs()),
            "{:?}",
            start.elapsed()
        );
    }
}
