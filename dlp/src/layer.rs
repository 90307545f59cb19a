//! One level of a stream: the input itself, or what was decoded from the level above.

use std::ops::Range;

use crate::Finding;
use crate::alphabet::WORD;
use crate::decode::Decoders;
use crate::detect::Detectors;
use crate::engine::Settings;
use crate::prefilter::{BATCH, BLOCK, Marks};
use crate::text::{EDGE, Text};

/// The position of a stream's first byte. Padding comes before it, so looking back needs no check.
pub(crate) const ORIGIN: u64 = 2 * BLOCK as u64;
/// How much is kept behind the earliest undecided byte, as context.
pub(crate) const HISTORY: u64 = 5 * 1024;
/// How much of an unfinished word is held back: a marker 76 bytes in can still make it a token.
const TAIL: usize = 96;
pub(crate) const SHORT: usize = 112;

#[derive(Clone, Default)]
pub(crate) struct Layer {
    bytes: Vec<u8>,
    /// The position of `bytes[0]`, a multiple of [`BATCH`].
    base: u64,

    marks: Marks,
    detectors: Detectors,
    decoders: Decoders,
}

impl Layer {
    pub(crate) fn start(&self) -> u64 {
        self.base
    }

    pub(crate) fn end(&self) -> u64 {
        (self.base + self.bytes.len() as u64).max(ORIGIN)
    }

    pub(crate) fn slice(&self, range: Range<u64>) -> &[u8] {
        &self.bytes[(range.start - self.base) as usize..(range.end - self.base) as usize]
    }

    #[inline]
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        if self.bytes.is_empty() {
            self.begin(bytes.len());
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// Adds the first `len` bytes of `block`, and then `last`. Copying all of it takes no call and no branch.
    #[inline(always)]
    pub(crate) fn extend_short(&mut self, block: &[u8; SHORT], len: usize, last: u8) {
        let end = self.bytes.len() + len;
        self.bytes.extend_from_slice(block);
        self.bytes[end] = last;
        self.bytes.truncate(end + 1);
    }

    #[cold]
    fn begin(&mut self, first_len: usize) {
        self.bytes.reserve(ORIGIN as usize + first_len + BLOCK);
        self.bytes.resize(ORIGIN as usize - 1, EDGE);
        self.bytes.push(b'\n');
    }

    /// Scans what was added. Returns the position before which no later match starts.
    pub(crate) fn advance(
        &mut self,
        settings: &Settings,
        depth: u8,
        last: bool,
        out: &mut Vec<Finding>,
    ) -> u64 {
        let len = self.bytes.len();
        self.bytes.resize(len.next_multiple_of(BLOCK), EDGE);
        self.marks.extend(&self.bytes, len);
        self.bytes.truncate(len);

        let mut text = Text {
            bytes: &self.bytes,
            marks: &self.marks,
            base: self.base,
            last,
        };
        let decoding = self.decoders.advance(settings, depth, &mut text, out);
        let mut undecided = decoding.min(self.detectors.advance(settings, &text, out));
        undecided = if last {
            len
        } else {
            undecided.min(text.run_back(&WORD, text.len(), TAIL))
        };

        self.base + undecided as u64
    }

    /// Drops what is no longer needed, given that nothing before `position` is undecided.
    pub(crate) fn forget_before(&mut self, position: u64) {
        let dropped = position.saturating_sub(HISTORY + self.base) as usize / BATCH * BATCH;
        // Moving no more than is dropped keeps the cost linear.
        if dropped * 2 > self.bytes.len() {
            self.bytes.drain(..dropped);
            self.marks.drop_first(dropped);
            self.base += dropped as u64;
        }
    }

    /// Readies the layer for a new stream, keeping its buffers.
    pub(crate) fn reset(&mut self) {
        self.bytes.clear();
        self.marks.reset();
        self.base = 0;
        self.detectors.reset();
        self.decoders.reset();
    }
}
