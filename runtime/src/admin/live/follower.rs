//! Reads new events from the audit log, a bounded number at a time.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use egressd_audit::{Error, Filter, Reader, RunId};

use super::board::Board;

/// The longest that one call reads.
const READ_LIMIT: Duration = Duration::from_millis(200);
/// More events than a log of the default size holds. Older events are skipped.
const MAX_BACKLOG: i64 = 10_000_000;
const EVENTS_PER_LOOK_AT_THE_CLOCK: i64 = 1024;

pub(super) struct Follower {
    state: PathBuf,
    filter: Filter,
    /// The id of the last event that was looked at.
    after: i64,
    pub(super) board: Board,
}

impl Follower {
    pub(super) fn new(state: PathBuf, run: RunId) -> Self {
        let mut filter = Filter::default();
        filter.run = Some(run);
        Self {
            state,
            filter,
            after: 0,
            board: Board::default(),
        }
    }

    /// Returns whether it reached the end of the log.
    pub(super) fn catch_up(&mut self) -> Result<bool, Error> {
        let reader = Reader::open(&self.state)?;
        let (last, started) = (reader.last_id()?, Instant::now());
        if last < self.after {
            // The log was replaced, and its ids start again.
            (self.after, self.board) = (0, Board::default());
        }
        self.after = self.after.max(last.saturating_sub(MAX_BACKLOG));
        let scanned = reader.scan(&self.filter, self.after, |record| {
            self.board.add(record);
            self.after = record.id;
            if record.seq % EVENTS_PER_LOOK_AT_THE_CLOCK == 0 && started.elapsed() > READ_LIMIT {
                // With no error, it only ends the scan.
                return Err(None);
            }
            Ok(())
        });
        match scanned {
            Ok(end) => self.after = end,
            Err(None) => return Ok(false),
            Err(Some(error)) => return Err(error),
        }
        Ok(true)
    }
}
