//! Copying a log to an archive elsewhere, and checking and reading the copy.
//!
//! The archive keeps each [`Entry`] and each [`Seal`] unchanged, so the copy proves what the
//! original does.

mod checker;
pub(crate) mod mark;
mod pulse;
mod seal;
mod spool;

pub use checker::Checker;
pub use seal::{Gap, Seal};
pub use spool::{Backlog, Parcel, Position, Spool};

use crate::encoding::Outline;
use crate::error::Error;
use crate::reader::{Filter, Record, with_record};

/// One event, as it is stored and hashed.
#[derive(Clone, Debug)]
pub struct Entry {
    pub id: i64,
    /// Part of the chain's hash after this event.
    pub link: i64,
    pub body: Vec<u8>,
}

impl Entry {
    /// The event's time, if `filter` lets it through. The filter's run is left to the caller.
    pub fn time_if_chosen(&self, filter: &Filter) -> Result<Option<i64>, Error> {
        let outline = Outline::of(&self.body).ok_or(Error::Damaged(self.id))?;
        Ok(filter.admits(&outline).then_some(outline.time))
    }

    /// Shows the event, which `seal` covers, to `visit`.
    pub fn read<T>(&self, seal: &Seal, visit: impl FnOnce(&Record<'_>) -> T) -> Result<T, Error> {
        let place = (self.id, seal.run(), seal.span.seq_of(self.id));
        with_record(place, &self.body, visit)
    }
}
