//! The one pass that reads every byte: it marks, 64 bytes at a time, the few places worth a look.
//!
//! Tokens are not sought by their hundred and more prefixes, which no SIMD searcher takes at once,
//! but by what they share: they open a long word. Likewise encoded text is sought by its shape.
//! Every mark stands on the last byte of what it marks, so it never depends on bytes yet to come.

mod classify;
mod shapes;

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use fearless_simd::{Level, dispatch, mask64x8, prelude::*, u64x8};

use classify::{CLASSES, Classes};
use shapes::{Bits, shapes};

pub(crate) const BLOCK: usize = 64;
/// The length of the shortest token, and so of the word opening that [`Mark::Token`] marks.
pub(crate) const TOKEN_LEN: usize = 20;
pub(crate) const ANCHOR_LEN: usize = 4;
pub(crate) const ARMOUR_LEN: usize = 10;
pub(crate) const BASE64_LEN: usize = 16;
pub(crate) const HEX_LEN: usize = 24;
pub(crate) const UTF16_LEN: usize = 8;

#[derive(Clone, Copy)]
pub(crate) enum Mark {
    /// Word bytes that open with a letter or digit and follow neither.
    Token,
    /// Perhaps one of the [`ANCHORS`](crate::detect::anchor::ANCHORS).
    Anchor,
    /// Five signs and five letters or digits, as in `-----BEGIN`.
    Armour,
    /// A byte that may open an escape.
    Escape,
    /// Four groups of base64 that decode to ASCII.
    Base64,
    /// Twelve pairs of hex digits that decode to ASCII.
    Hex,
    /// Four word bytes, each followed by a zero.
    Utf16,
    /// A byte outside [`WORD`](crate::alphabet::WORD).
    Break,
}

const MARKS: usize = Mark::Break as usize + 1;

static LEVEL: LazyLock<Level> = LazyLock::new(Level::new);

/// How many blocks have their shapes found at once, one in each lane of a vector.
const LANES: usize = 8;
pub(crate) const BATCH: usize = LANES * BLOCK;

#[derive(Clone, Copy, Default)]
struct Batch {
    /// For each [`Mark`] and block, one bit for each byte.
    bits: [[u64; LANES]; MARKS],
    /// For each [`Mark`], one bit for each block that has any.
    summary: [u8; MARKS],
}

/// The marks of a layer.
#[derive(Clone, Default)]
pub(crate) struct Marks {
    /// Those beyond the layer's end are stale, and kept for their memory.
    batches: Vec<Batch>,
    /// How many blocks are marked for good.
    whole: usize,
}

impl Marks {
    /// Marks what is new in `bytes`: two blocks of padding or history, text up to `len`, and
    /// padding to the end of a block.
    pub(crate) fn extend(&mut self, bytes: &[u8], len: usize) {
        let batches = bytes.len().div_ceil(BATCH);
        if self.batches.len() < batches {
            self.batches.resize(batches, Batch::default());
        }
        dispatch!(*LEVEL, simd => self.extend_with(simd, bytes));
        self.whole = len / BLOCK;
    }

    #[inline(always)]
    fn extend_with<S: Simd>(&mut self, simd: S, bytes: &[u8]) {
        // A shape may start in the block before the first new one.
        let (new, blocks) = (self.whole.max(2), bytes.len() / BLOCK);
        let mut block = new - usize::from(new > 2);
        let mut before = [u64x8::splat(simd, 0); CLASSES];
        // Lanes past the last block keep the batch before's bits, and give stale marks.
        let mut classes = Classes::EMPTY;
        while block < blocks {
            let number = block / LANES;
            while block < blocks.min((number + 1) * LANES) {
                let Some(window) = bytes[block * BLOCK - (ANCHOR_LEN - 1)..].first_chunk() else {
                    return;
                };
                classes.set_block(simd, block % LANES, window);
                block += 1;
            }
            let mut sets = [Bits {
                now: before[0],
                before: before[0],
            }; CLASSES];
            for (class, now) in classes.vectors(simd).into_iter().enumerate() {
                sets[class] = Bits {
                    now,
                    before: before[class].slide::<{ LANES - 1 }>(now),
                };
                before[class] = now;
            }
            let batch = &mut self.batches[number];
            let kept = new.saturating_sub(number * LANES);
            for (mark, &shape) in shapes(&sets).iter().enumerate() {
                let mut bits = shape;
                if kept > 0 {
                    let old = u64x8::from_slice(simd, &batch.bits[mark]);
                    bits = mask64x8::from_bitmask(simd, (1 << kept) - 1).select(old, shape);
                }
                bits.store_slice(&mut batch.bits[mark]);
                batch.summary[mark] = !bits.simd_eq(0).to_bitmask() as u8;
            }
        }
    }

    /// The first marked index in `from..end`.
    #[inline]
    pub(crate) fn next(&self, mark: Mark, from: usize, end: usize) -> Option<usize> {
        let batches = &self.batches[..end.div_ceil(BATCH)];
        let (mark, mut number, mut lane) = (mark as usize, from / BATCH, from / BLOCK % LANES);
        let mut batch = batches.get(number)?;
        let mut bits = batch.bits[mark][lane] & (u64::MAX << (from % BLOCK));
        if bits == 0 {
            let mut later = batch.summary[mark] & (0xfe << lane);
            while later == 0 {
                number += 1;
                batch = batches.get(number)?;
                later = batch.summary[mark];
            }
            lane = later.trailing_zeros() as usize % LANES;
            bits = batch.bits[mark][lane];
        }
        Some(number * BATCH + lane * BLOCK + bits.trailing_zeros() as usize)
            .filter(|&index| index < end)
    }

    /// Every marked index in `from..end`. Where marks are many, this is faster than [`Self::next`].
    #[inline]
    pub(crate) fn all(&self, mark: Mark, from: usize, end: usize) -> Marked<'_> {
        let mut marked = Marked {
            batches: &self.batches[..end.div_ceil(BATCH)],
            mark,
            end,
            first_batch: from / BATCH,
            blocks: 0,
            start: from / BLOCK * BLOCK,
            bits: 0,
        };
        if let Some(batch) = marked.batches.get(from / BATCH) {
            let lane = from / BLOCK % LANES;
            marked.bits = batch.bits[mark as usize][lane] & (u64::MAX << (from % BLOCK));
            marked.blocks = marked.summary() & (!1 << lane);
        }
        marked
    }

    /// Forgets the first `dropped` bytes, which are whole batches.
    pub(crate) fn drop_first(&mut self, dropped: usize) {
        self.batches
            .copy_within(dropped / BATCH..self.whole.div_ceil(LANES), 0);
        self.whole -= dropped / BLOCK;
    }

    pub(crate) fn reset(&mut self) {
        self.whole = 0;
        // The padding at the start is never marked again.
        if let Some(first) = self.batches.first_mut() {
            first.bits.iter_mut().for_each(|bits| bits[..2].fill(0));
        }
    }
}

/// Walks the marks of one kind. Whether a block has another cannot be predicted, so it does not
/// branch on that.
pub(crate) struct Marked<'a> {
    batches: &'a [Batch],
    mark: Mark,
    end: usize,
    first_batch: usize,
    /// Which of the 64 blocks from `first_batch` on have marks, and are yet to be walked.
    blocks: u64,
    /// Where the block that is being walked starts, and the marks that are left in it.
    start: usize,
    bits: u64,
}

impl Marked<'_> {
    const BATCHES: usize = u64::BITS as usize / LANES;

    #[inline]
    fn summary(&self) -> u64 {
        let batches = self.batches[self.first_batch..].iter().take(Self::BATCHES);
        batches.rfold(0, |blocks, batch| {
            blocks << LANES | u64::from(batch.summary[self.mark as usize])
        })
    }
}

impl Iterator for Marked<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits | self.blocks == 0 {
            self.first_batch += Self::BATCHES;
            self.batches.get(self.first_batch)?;
            self.blocks = self.summary();
        }
        let block = self.first_batch * LANES + self.blocks.trailing_zeros() as usize % 64;
        let bits = self.batches[block / LANES].bits[self.mark as usize][block % LANES];
        let is_spent = self.bits == 0;
        self.bits = select_unpredictable(is_spent, bits, self.bits);
        self.start = select_unpredictable(is_spent, block * BLOCK, self.start);
        self.blocks &= self.blocks.wrapping_sub(u64::from(is_spent));
        let index = self.start + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits.wrapping_sub(1);
        (index < self.end).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{Encoding, Generator};

    const KINDS: [Mark; MARKS] = [
        Mark::Token,
        Mark::Anchor,
        Mark::Armour,
        Mark::Escape,
        Mark::Base64,
        Mark::Hex,
        Mark::Utf16,
        Mark::Break,
    ];

    /// Has every kind of mark, long stretches with none, and each byte in each place of an anchor.
    fn text() -> Vec<u8> {
        let mut text = vec![0xff; 2 * BLOCK];
        let mut samples = Generator::new(1);
        for rule in crate::Rule::builtin() {
            let sample = samples
                .sample(rule.id())
                .map(|sample| sample.text)
                .unwrap_or_default();
            text.extend(sample.bytes().chain(*b" %\n"));
            text.extend(Encoding::Base64.apply(sample.as_bytes()));
            text.extend(
                sample
                    .bytes()
                    .flat_map(|byte| format!("{byte:x}").into_bytes()),
            );
            text.extend(sample.bytes().flat_map(|byte| [byte, 0]));
        }
        text.extend([b' '; 20 * BATCH]);
        for (place, byte) in
            (0..ANCHOR_LEN).flat_map(|place| (0..=255).map(move |byte| (place, byte)))
        {
            for mut anchor in [*b"key=", *b"pwd:", *b"s://", *b"JQQJ"] {
                anchor[place] = byte;
                text.extend(anchor.into_iter().filter(|&byte| byte != classify::DEL));
            }
        }
        text.truncate(text.len() / BLOCK * BLOCK);
        text
    }

    fn marks(level: Level, text: &[u8]) -> Marks {
        let mut marks = Marks {
            batches: vec![Batch::default(); text.len().div_ceil(BATCH)],
            whole: 0,
        };
        dispatch!(level, simd => marks.extend_with(simd, text));
        marks
    }

    #[test]
    fn the_widest_and_the_narrowest_vectors_mark_the_same_places() {
        let text = text();
        let [wide, narrow] = [Level::new(), Level::baseline()].map(|level| marks(level, &text));
        for kind in KINDS {
            let found: Vec<_> = wide.all(kind, 0, text.len()).collect();
            assert!(!found.is_empty());
            assert!(narrow.all(kind, 0, text.len()).eq(found));
        }
    }

    #[test]
    fn walking_the_marks_finds_what_asking_for_each_finds() {
        let text = text();
        let marks = marks(Level::new(), &text);
        for (kind, from) in KINDS
            .into_iter()
            .cycle()
            .zip((0..text.len() + BATCH).step_by(211))
        {
            let end = text.len().min(from + 30 * BATCH + 7);
            let first = marks.next(kind, from, end);
            let asked = std::iter::successors(first, |mark| marks.next(kind, mark + 1, end));
            assert!(marks.all(kind, from, end).eq(asked), "from {from}");
        }
    }
}
