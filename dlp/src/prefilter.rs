//! The one pass that reads every byte: it marks, 64 bytes at a time, the few places worth a look.
//!
//! Tokens are not sought by their hundred and more prefixes, which no SIMD searcher takes at once,
//! but by what they share: they open a long word. Likewise encoded text is sought by its shape.
//! Every mark stands on the last byte of what it marks, so it never depends on bytes yet to come.

use std::sync::LazyLock;

use fearless_simd::{Level, dispatch, mask64x8, prelude::*, u8x64, u64x8};

use crate::alphabet::{Alphabet, BASE62, HEX, WORD};
use crate::detect::anchor::ANCHORS;

pub(crate) const BLOCK: usize = 64;
/// The length of the shortest token, and so of the word opening that [`Mark::Token`] marks.
pub(crate) const TOKEN_LEN: usize = 20;
pub(crate) const ANCHOR_LEN: usize = 4;
pub(crate) const BASE64_LEN: usize = 16;
pub(crate) const HEX_LEN: usize = 24;
pub(crate) const UTF16_LEN: usize = 8;

#[derive(Clone, Copy)]
pub(crate) enum Mark {
    /// Word bytes that open with a letter or digit and follow neither.
    Token,
    /// Perhaps one of the [`ANCHORS`].
    Anchor,
    /// A byte that may open an escape.
    Escape,
    /// Four groups of base64 that decode to ASCII.
    Base64,
    /// Twelve pairs of hex digits that decode to ASCII.
    Hex,
    /// Four word bytes, each followed by a zero.
    Utf16,
    /// A byte outside [`WORD`].
    Break,
}

const MARKS: usize = Mark::Break as usize + 1;

/// A 16-entry table, repeated for each 128-bit lane.
type Table = [u8; BLOCK];

/// Entry `low` has bit `high` set if the byte with those nibbles is in the set.
const fn nibbles(set: &Alphabet) -> Table {
    let mut table = [0; BLOCK];
    let mut i = 0;
    while i < BLOCK * 8 {
        let (entry, high) = (i / 8, i % 8);
        table[entry] |= (set.has((high * 16 + entry % 16) as u8) as u8) << high;
        i += 1;
    }
    table
}

const HIGH_BIT: Table = {
    let mut table = [0; BLOCK];
    let mut entry = 0;
    while entry < BLOCK {
        table[entry] = if entry % 16 < 8 { 1 << (entry % 16) } else { 0 };
        entry += 1;
    }
    table
};

/// In base64 of ASCII, three of each four symbols carry a byte's top bit, which is clear.
const SETS: [Table; 9] = [
    nibbles(&WORD),
    nibbles(&BASE62),
    // The first byte is also printable, or a zero, tab, line break or escape.
    nibbles(
        &Alphabet::EMPTY
            .with(b"ACDG")
            .range(b'I', b'Z')
            .range(b'a', b'f'),
    ),
    nibbles(&Alphabet::EMPTY.with(b"ABCDEFGHQRSTUVWXghijklmnwxyz0123")),
    nibbles(&Alphabet::EMPTY.with(b"ABEFIJMNQRUVYZcdghklopstwx014589")),
    nibbles(&HEX),
    nibbles(&Alphabet::EMPTY.with(b"0234567")),
    nibbles(&Alphabet::EMPTY.with(b"%\\\x1b")),
    nibbles(&Alphabet::EMPTY.with(b"\0")),
];

/// For each byte of an anchor and each of its nibbles, the groups of anchors that allow it there.
const ANCHOR_TABLES: [[Table; 2]; ANCHOR_LEN] = {
    let mut tables = [[[0; BLOCK]; 2]; ANCHOR_LEN];
    let mut i = 0;
    while i < ANCHORS.len() * ANCHOR_LEN {
        let (group, place) = (i / ANCHOR_LEN, i % ANCHOR_LEN);
        let allowed = ANCHORS[group][place];
        let mut j = 0;
        while j < allowed.len() * 4 {
            let (byte, lane) = (allowed[j / 4] as usize, j % 4 * 16);
            tables[place][0][lane + byte % 16] |= 1 << group;
            tables[place][1][lane + byte / 16] |= 1 << group;
            j += 1;
        }
        i += 1;
    }
    tables
};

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
        let mut before = [u64x8::splat(simd, 0); SETS.len()];
        while block < blocks {
            let (number, mut members, mut anchored) =
                (block / LANES, [[0; LANES]; SETS.len()], [0; LANES]);
            while block < blocks.min((number + 1) * LANES) {
                let window = &bytes[block * BLOCK - (ANCHOR_LEN - 1)..][..BLOCK + ANCHOR_LEN - 1];
                let found = classify(simd, &window[ANCHOR_LEN - 1..]);
                for set in 0..SETS.len() {
                    members[set][block % LANES] = found[set];
                }
                anchored[block % LANES] = anchors(simd, window);
                block += 1;
            }
            let mut sets = [Bits {
                now: before[0],
                before: before[0],
            }; SETS.len()];
            for set in 0..SETS.len() {
                let now = u64x8::from_slice(simd, &members[set]);
                sets[set] = Bits {
                    now,
                    before: before[set].slide::<{ LANES - 1 }>(now),
                };
                before[set] = now;
            }
            let batch = &mut self.batches[number];
            let kept = new.saturating_sub(number * LANES);
            for (mark, &shape) in shapes(&sets, u64x8::from_slice(simd, &anchored))
                .iter()
                .enumerate()
            {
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

/// For each of [`SETS`], which of the block's bytes are in it.
#[inline(always)]
fn classify<S: Simd>(simd: S, block: &[u8]) -> [u64; SETS.len()] {
    let bytes = u8x64::from_slice(simd, block);
    let low = bytes & 15;
    let high = look_up(simd, &HIGH_BIT, bytes >> 4);
    let mut members = [0; SETS.len()];
    let mut set = 0;
    while set < SETS.len() {
        members[set] = !(look_up(simd, &SETS[set], low) & high)
            .simd_eq(0)
            .to_bitmask();
        set += 1;
    }
    members
}

#[inline(always)]
fn anchors<S: Simd>(simd: S, window: &[u8]) -> u64 {
    let mut groups = u8x64::splat(simd, u8::MAX);
    let mut place = 0;
    while place < ANCHOR_LEN {
        let bytes = u8x64::from_slice(simd, &window[place..place + BLOCK]);
        let [low, high] = &ANCHOR_TABLES[place];
        groups = groups & look_up(simd, low, bytes & 15) & look_up(simd, high, bytes >> 4);
        place += 1;
    }
    !groups.simd_eq(0).to_bitmask()
}

#[inline(always)]
fn look_up<S: Simd>(simd: S, table: &Table, nibbles: u8x64<S>) -> u8x64<S> {
    u8x64::from_slice(simd, table).swizzle_dyn_within_blocks(nibbles)
}

/// In each lane, one bit for each byte of a block and of the block before it.
#[derive(Clone, Copy)]
struct Bits<S: Simd> {
    now: u64x8<S>,
    before: u64x8<S>,
}

impl<S: Simd> Bits<S> {
    /// Where `self` holds, and `other` held `distance` bytes earlier.
    #[inline(always)]
    fn after(self, other: Self, distance: usize) -> Self {
        let (near, far) = (distance as u32, (BLOCK - distance) as u32);
        Self {
            now: self.now & (other.now << near | other.before >> far),
            before: self.before & other.before << near,
        }
    }

    /// Where `self` holds, and held `distance` bytes earlier too.
    #[inline(always)]
    fn twice(self, distance: usize) -> Self {
        self.after(self, distance)
    }
}

/// The bits of each [`Mark`], in its order.
#[inline(always)]
fn shapes<S: Simd>(sets: &[Bits<S>; SETS.len()], anchors: u64x8<S>) -> [u64x8<S>; MARKS] {
    let [
        word,
        alnum,
        first_symbol,
        second_symbol,
        third_symbol,
        hex,
        first_digit,
        escape,
        zero,
    ] = *sets;
    let opening = alnum.after(
        Bits {
            now: !alnum.now,
            before: !alnum.before,
        },
        1,
    );
    let token = word
        .twice(1)
        .twice(2)
        .twice(4)
        .twice(8)
        .twice(TOKEN_LEN - 16)
        .after(opening, TOKEN_LEN - 1);
    let base64 = word
        .after(third_symbol, 1)
        .after(second_symbol, 2)
        .after(first_symbol, 3)
        .twice(4)
        .twice(BASE64_LEN - 8);
    let hex = hex
        .after(first_digit, 1)
        .twice(2)
        .twice(4)
        .twice(8)
        .twice(HEX_LEN - 16);
    let utf16 = zero.after(word, 1).twice(2).twice(UTF16_LEN - 4);
    [
        token.now, anchors, escape.now, base64.now, hex.now, utf16.now, !word.now,
    ]
}
