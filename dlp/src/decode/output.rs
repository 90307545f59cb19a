//! What a decoder wrote, and the way back from each of its bytes to their source.

use std::ops::Range;

use crate::engine::Settings;
use crate::layer::{HISTORY, Layer, SHORT};
use crate::text::EDGE;
use crate::{Decoding, Finding};

/// How a run of source symbols turns into output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// Copied bytes that lead up to a first escape. The layer above has judged what ends in them.
    Context,
    /// Copied bytes, and [pairs](Written::pair).
    Copied,
    /// The same, after a colour code that was dropped.
    AfterColour,
    /// Symbols of `width` source bytes, each of which yields `bits`.
    Symbols {
        decoding: Decoding,
        width: u8,
        bits: u8,
    },
}

#[derive(Clone, Copy)]
struct Segment {
    /// Where it starts in the output, in bits, since a base64 line may end inside a byte.
    bit: u64,
    position: u64,
    /// How many pairs were written before it.
    pairs: u64,
    source: Source,
}

/// Nothing is allocated until a decoder first writes.
#[derive(Clone, Default)]
pub(super) struct Output {
    written: Option<Box<Written>>,
    /// Where the stretch that is being written starts in the output.
    open: Option<u64>,
    unscanned: bool,
    used: bool,
}

#[derive(Clone, Default)]
pub(super) struct Written {
    layer: Layer,
    segments: Vec<Segment>,
    /// Where in the output each pair's byte is. JSON has one on every line, and segments cost more.
    pairs: Vec<u64>,
    forgotten_pairs: u64,
    undecided: u64,
}

impl Output {
    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Starts a stretch, unless one is open, and gives the place to write it.
    #[inline]
    pub(super) fn stretch(&mut self) -> &mut Written {
        let written = self.written.get_or_insert_with(Written::boxed);
        self.open.get_or_insert(written.layer.end());
        (self.unscanned, self.used) = (true, true);
        written
    }

    /// Ends the stretch, so that no match runs from it into the next.
    pub(super) fn close(&mut self) {
        self.stretch().write(&[EDGE, b'\n']);
        self.open = None;
    }

    /// Scans what is new, and appends its matches with their source ranges. Returns the first
    /// source position that is held.
    #[inline]
    pub(super) fn scan(
        &mut self,
        settings: &Settings,
        depth: u8,
        last: bool,
        out: &mut Vec<Finding>,
    ) -> Option<u64> {
        if last && self.is_open() {
            self.close();
        }
        let written = self.written.as_mut()?;
        if std::mem::take(&mut self.unscanned) {
            written.scan(settings, depth, last, out);
        }
        let held = written.undecided.max(self.open?);
        (held < written.layer.end()).then(|| written.symbol(held * 8).start)
    }

    pub(super) fn reset(&mut self) {
        if std::mem::take(&mut self.used)
            && let Some(written) = &mut self.written
        {
            written.layer.reset();
            written.segments.clear();
            written.pairs.clear();
            (self.open, written.undecided, written.forgotten_pairs) = (None, 0, 0);
        }
    }
}

impl Written {
    /// Out of line, so that the rest of [`Output::stretch`] is small enough to inline.
    #[cold]
    #[inline(never)]
    fn boxed() -> Box<Self> {
        Box::default()
    }

    /// What is written next comes from `position` on, after `pending` bits of a byte already begun.
    #[inline]
    pub(super) fn segment(&mut self, position: u64, source: Source, pending: u8) {
        let bit = self.layer.end() * 8 + u64::from(pending);
        let segment = Segment {
            bit,
            position,
            pairs: self.forgotten_pairs + self.pairs.len() as u64,
            source,
        };
        match self.segments.last_mut() {
            Some(empty)
                if empty.bit == bit
                    && (empty.source == source || empty.source == Source::Copied) =>
            {
                *empty = segment;
            }
            _ => self.segments.push(segment),
        }
    }

    /// Writes `byte` for a pair: a backslash and one more byte.
    pub(super) fn pair(&mut self, byte: u8) {
        self.pairs.push(self.layer.end());
        self.layer.extend(&[byte]);
    }

    /// The same in a stretch that has begun, after the first `len` bytes of `block`.
    #[inline(always)]
    pub(super) fn pair_after(&mut self, block: &[u8; SHORT], len: usize, byte: u8) {
        self.pairs.push(self.layer.end() + len as u64);
        self.layer.extend_short(block, len, byte);
    }

    #[inline]
    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.layer.extend(bytes);
    }

    fn scan(&mut self, settings: &Settings, depth: u8, last: bool, out: &mut Vec<Finding>) {
        let first = out.len();
        self.undecided = self.layer.advance(settings, depth, last, out);
        let mut index = 0;
        out.retain_mut(|found| {
            index += 1;
            index <= first || self.map_back(found)
        });
        self.layer.forget_before(self.undecided);
        let earliest = self.undecided.saturating_sub(HISTORY);
        let needed = self.segment_at(earliest * 8);
        if needed * 2 > self.segments.len() {
            self.segments.drain(..needed);
        }
        let needed = self.pairs.partition_point(|&pair| pair < earliest);
        if needed * 2 > self.pairs.len() {
            self.pairs.drain(..needed);
            self.forgotten_pairs += needed as u64;
        }
    }

    fn pairs_before(&self, byte: u64) -> u64 {
        self.forgotten_pairs + self.pairs.partition_point(|&pair| pair < byte) as u64
    }

    /// The source bytes of the symbol that yields `bit`.
    fn symbol(&self, bit: u64) -> Range<u64> {
        let segment = &self.segments[self.segment_at(bit)];
        let offset = bit.saturating_sub(segment.bit);
        let Source::Symbols {
            decoding,
            width,
            bits,
        } = segment.source
        else {
            let source = |past| {
                let pairs = self.pairs_before(bit / 8 + past);
                segment.position + offset / 8 + past + pairs.saturating_sub(segment.pairs)
            };
            return source(0)..source(1);
        };
        let start = segment.position + offset / u64::from(bits) * u64::from(width);
        // The zero is left out: in big-endian text it belongs to the next character.
        start..start + u64::from(width) - u64::from(decoding == Decoding::Utf16)
    }

    fn segment_at(&self, bit: u64) -> usize {
        self.segments
            .partition_point(|segment| segment.bit <= bit)
            .saturating_sub(1)
    }

    /// Gives a match its source range. False if it is to be dropped.
    fn map_back(&self, found: &mut Finding) -> bool {
        let (first_bit, last_bit) = (found.range.start * 8, found.range.end * 8 - 1);
        let (first, last) = (self.segment_at(first_bit), self.segment_at(last_bit));
        if self.pairs_before(found.range.start) < self.pairs_before(found.range.end) {
            found.decodings |= Decoding::Json.bit();
        }
        found.range = self.symbol(first_bit).start..self.symbol(last_bit).end;
        for segment in &self.segments[first..=last] {
            found.decodings |= match segment.source {
                Source::Symbols { decoding, .. } => decoding.bit(),
                Source::AfterColour if segment.bit > first_bit => Decoding::Ansi.bit(),
                _ => 0,
            };
        }
        self.segments[self.segment_at(last_bit + 1)].source != Source::Context
            && !found.range.is_empty()
    }
}
