//! Recorded events, wherever they are kept.

use anyhow::Result;
use egressd_audit::{Filter, Reader, Record};

/// A state folder's log, or a fleet's archive.
pub trait Events {
    /// Visits the events that `filter` lets through, oldest first.
    fn each(self, filter: &Filter, visit: impl FnMut(&Record<'_>) -> Result<()>) -> Result<()>;
}

impl Events for &Reader {
    fn each(self, filter: &Filter, visit: impl FnMut(&Record<'_>) -> Result<()>) -> Result<()> {
        self.scan(filter, 0, visit).map(drop)
    }
}
