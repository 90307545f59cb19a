//! The one pass that reads every byte: it marks, 64 bytes at a time, the few places worth a look.
//!
//! Tokens are not sought by their hundred and more prefixes, which no SIMD searcher takes at once,
//! but by what they share: they open a long word. Likewise encoded text is sought by its shape.
//! Every mark stands on the last byte of what it marks, so it never depends on bytes yet to come.

use std::sync::LazyLock;

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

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

/// For each [`Mark`], one bit for each byte of a block.
pub(crate) type Marks = [u64; 7];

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

/// Appends the marks of the blocks of `bytes` that `marks` lacks. `bytes` is whole blocks, and
/// `marks` has two already.
pub(crate) fn mark(bytes: &[u8], marks: &mut Vec<Marks>) {
    dispatch!(*LEVEL, simd => mark_with(simd, bytes, marks));
}

#[inline(always)]
fn mark_with<S: Simd>(simd: S, bytes: &[u8], marks: &mut Vec<Marks>) {
    let first = marks.len();
    marks.resize(bytes.len() / BLOCK, Marks::default());
    let mut before = classify(simd, &bytes[(first - 1) * BLOCK..first * BLOCK]);
    for (block, marks) in marks.iter_mut().enumerate().skip(first) {
        let window = &bytes[block * BLOCK - (ANCHOR_LEN - 1)..][..BLOCK + ANCHOR_LEN - 1];
        let now = classify(simd, &window[ANCHOR_LEN - 1..]);
        *marks = combine(&before, &now, anchors(simd, window));
        before = now;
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

/// Finds the shapes, in the bits of two blocks side by side.
#[inline(always)]
fn combine(before: &[u64; SETS.len()], now: &[u64; SETS.len()], anchors: u64) -> Marks {
    let both = |set: usize| u128::from(before[set]) | u128::from(now[set]) << BLOCK;
    let ends = |bits: u128| (bits >> BLOCK) as u64;
    let twice = |bits: u128, period: usize| bits & bits << period;
    let (word, alnum, zero) = (both(0), both(1), both(8));
    let mut marks = [0, anchors, now[7], 0, 0, 0, !now[0]];

    let long = twice(twice(twice(twice(word, 1), 2), 4), 8);
    marks[Mark::Token as usize] =
        ends(twice(long, TOKEN_LEN - 16) & (alnum & !(alnum << 1)) << (TOKEN_LEN - 1));
    let group = both(2) << 3 & both(3) << 2 & both(4) << 1 & word;
    marks[Mark::Base64 as usize] = ends(twice(twice(group, 4), 8));
    let pair = both(6) << 1 & both(5);
    marks[Mark::Hex as usize] = ends(twice(twice(twice(twice(pair, 2), 4), 8), HEX_LEN - 16));
    if now[8] != 0 {
        marks[Mark::Utf16 as usize] = ends(twice(twice(word << 1 & zero, 2), 4));
    }
    marks
}
