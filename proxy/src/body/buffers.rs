//! Charges a streaming body for the buffers of its two connections, which hyper does not show.
//!
//! Once a piece has been passed on, the receiver may stall, and the sender's connection then reads ahead as
//! far as it may. When the next piece has to be waited for, nothing has been read ahead. So a stalled
//! download is charged in full, and an idle event stream next to nothing.

use std::sync::Arc;

use hyper::body::{Body, Incoming};

use crate::budget::{Charge, Holder};
use crate::limits;

pub(super) struct Buffers {
    charge: Charge,
    /// The bytes that have come since the last wait. The receiver's connection may still hold them.
    /// None during a wait.
    burst: Option<usize>,
}

/// The most that the connection may have read of `body` before it is asked to.
pub(crate) fn read_ahead(holder: &Holder, body: &Incoming) -> usize {
    let rest = body.size_hint().upper().unwrap_or(u64::MAX);
    rest.min(holder.read_ahead() as u64) as usize
}

impl Buffers {
    pub(super) fn new(holder: &Arc<Holder>, source: &Incoming) -> Self {
        let bytes = read_ahead(holder, source);
        Self {
            charge: holder.memory(rounded(bytes)),
            burst: Some(0),
        }
    }

    /// `kept` is what the body itself keeps of earlier pieces.
    pub(super) fn passed(&mut self, length: usize, source: &Incoming, kept: usize) {
        let burst = (self.burst.unwrap_or_default() + length).min(limits::HTTP_BUFFER_BYTES);
        self.burst = Some(burst);
        let ahead = read_ahead(&self.charge.holder, source);
        self.charge.resize(rounded(ahead + burst + kept));
    }

    pub(super) fn waiting(&mut self, kept: usize) {
        if let Some(burst) = self.burst.take() {
            self.charge.resize(rounded(burst + kept));
        }
    }
}

/// In steps, so that the charge seldom changes. The least covers the state of a request.
fn rounded(bytes: usize) -> usize {
    (bytes + 1).next_multiple_of(limits::UNBUDGETED_BYTES)
}
