//! What happens when a reader gives up on its input.

use super::{Context, Place, Reader, Text};
use crate::{Cause, Stop};

/// A reader that falls back on scanning raw bytes, if the judge tolerates what it cannot read.
pub(super) struct Guarded {
    reader: Box<dyn Reader>,
    place: Place,
    is_guess: bool,
    /// The offset at which `reader` took over.
    start: u64,
    /// The input that is not yet cleared, while that is little: the fall-back reads it again.
    recent: Vec<u8>,
    fed: u64,
}

impl Guarded {
    const MAX_RECENT: u64 = 1024;

    pub(super) fn new(
        reader: Result<Box<dyn Reader>, Stop>,
        place: Place,
        cx: &mut Context<'_>,
    ) -> Result<Self, Stop> {
        let reader = reader.or_else(|stop| {
            cx.tolerate(stop, &place)?;
            Ok::<Box<dyn Reader>, Stop>(Box::new(Text::new(cx.engine(), place.binary().shallow())))
        })?;
        Ok(Self {
            reader,
            place,
            is_guess: false,
            start: 0,
            recent: Vec::new(),
            fed: 0,
        })
    }

    /// If the format was a guess, malformed data is simply other data, and no judge is asked.
    pub(super) fn guessed(self, is_guess: bool) -> Self {
        Self { is_guess, ..self }
    }

    fn fall_back(&mut self, stop: Stop, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        let is_malformed =
            matches!(&stop, Stop::Unreadable(what) if matches!(what.cause, Cause::Malformed(_)));
        if !(self.is_guess && is_malformed && !cx.tally.refused) {
            cx.tolerate(stop, &self.place)?;
        }
        // The place is marked as packed, so that this reader makes no edit behind one that the last reader
        // made.
        self.reader = Box::new(Text::new(cx.engine(), self.place.packed().shallow()));
        self.start = self.fed - self.recent.len() as u64;
        self.reader.feed(&self.recent, cx)?;
        self.reader.feed(bytes, cx)
    }
}

impl Reader for Guarded {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.reader
            .feed(bytes, cx)
            .or_else(|stop| self.fall_back(stop, bytes, cx))?;
        self.fed += bytes.len() as u64;
        let kept = (self.fed - self.cleared()).min(Self::MAX_RECENT) as usize;
        self.recent
            .extend_from_slice(&bytes[bytes.len().saturating_sub(kept)..]);
        self.recent.drain(..self.recent.len().saturating_sub(kept));
        Ok(())
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        self.reader.end(cx).or_else(|stop| {
            self.fall_back(stop, &[], cx)?;
            self.reader.end(cx)
        })
    }

    fn cleared(&self) -> u64 {
        self.start + self.reader.cleared()
    }

    fn is_light(&self, next: &[u8]) -> bool {
        self.reader.is_light(next)
    }
}
