//! Which bytes of a block are in each set, and which end an anchor.

use fearless_simd::{prelude::*, u8x64, u64x8};

use super::{ANCHOR_LEN, BLOCK, LANES};
use crate::alphabet::{Alphabet, BASE62, HEX, WORD};
use crate::detect::anchor::ANCHORS;

/// A block, after as much of the one before as an anchor can start in.
pub(super) type Window = [u8; ANCHOR_LEN - 1 + BLOCK];

/// The sets, then the zero byte, and then the anchors.
pub(super) const CLASSES: usize = SETS.len() + 2;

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

/// The bit of each high nibble. Beyond ASCII it is all bits, which no entry of a set has.
const HIGH_BIT: Table = {
    let mut table = [0; BLOCK];
    let mut entry = 0;
    while entry < BLOCK {
        table[entry] = if entry % 16 < 8 {
            1 << (entry % 16)
        } else {
            u8::MAX
        };
        entry += 1;
    }
    table
};

/// In base64 of ASCII, three of each four symbols carry a byte's top bit, which is clear.
const SETS: [Table; 8] = [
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

pub(super) const DEL: u8 = 0x7f;

/// One entry for each ASCII byte, in two vectors.
type WideTable = [Table; 2];

/// Bit `set` of a byte's entry says whether it is in that one of [`SETS`].
const WIDE_SETS: WideTable = {
    let mut table = [[0; BLOCK]; 2];
    let mut i = 0;
    while i < 2 * BLOCK * 8 {
        let (byte, set) = (i / 8, i % 8);
        table[byte / BLOCK][byte % BLOCK] |= (SETS[set][byte % 16] >> (byte / 16) & 1) << set;
        i += 1;
    }
    table
};

/// Made from [`ANCHOR_TABLES`], so that every processor marks the same places. Only DEL, which is in
/// no anchor but can pass for one by its nibbles, is left out.
const WIDE_ANCHORS: [WideTable; ANCHOR_LEN] = {
    let mut tables = [[[0; BLOCK]; 2]; ANCHOR_LEN];
    let mut i = 0;
    while i < DEL as usize * ANCHOR_LEN {
        let (byte, place) = (i / ANCHOR_LEN, i % ANCHOR_LEN);
        let [low, high] = &ANCHOR_TABLES[place];
        tables[place][byte / BLOCK][byte % BLOCK] = low[byte % 16] & high[byte / 16];
        i += 1;
    }
    tables
};

/// The classes of one batch's bytes. Aligned for whole vectors.
#[repr(C, align(64))]
pub(super) struct Classes {
    /// For each class and block, one bit for each byte.
    bits: [[u64; LANES]; CLASSES],
    /// With wide tables, each block's entries of [`WIDE_SETS`], in place of those classes' bits.
    entries: [Table; LANES],
}

impl Classes {
    pub(super) const EMPTY: Self = Self {
        bits: [[0; LANES]; CLASSES],
        entries: [[0; BLOCK]; LANES],
    };

    #[inline(always)]
    pub(super) fn set_block<S: Simd>(&mut self, simd: S, lane: usize, window: &Window) {
        let block = u8x64::from_slice(simd, &window[ANCHOR_LEN - 1..]);
        if has_wide_tables::<S>() {
            look_up_wide(simd, &WIDE_SETS, block).store_slice(&mut self.entries[lane]);
        } else {
            let (low, high) = (low_nibbles(block), look_up(simd, &HIGH_BIT, block >> 4));
            let mut set = 0;
            while set < SETS.len() {
                self.bits[set][lane] = (look_up(simd, &SETS[set], low) & high)
                    .simd_eq(high)
                    .to_bitmask();
                set += 1;
            }
        }
        self.bits[SETS.len()][lane] = block.simd_eq(0).to_bitmask();
        self.bits[SETS.len() + 1][lane] = anchors(simd, window);
    }

    /// For each class, one lane for each block.
    #[inline(always)]
    pub(super) fn vectors<S: Simd>(&self, simd: S) -> [u64x8<S>; CLASSES] {
        let mut vectors = [u64x8::splat(simd, 0); CLASSES];
        for (vector, bits) in vectors.iter_mut().zip(&self.bits) {
            *vector = u64x8::from_slice(simd, bits);
        }
        if has_wide_tables::<S>() {
            vectors[..8].copy_from_slice(&bit_planes(simd, &self.entries));
        }
        vectors
    }
}

/// Only AVX-512 has vectors as wide as a block, and looks up 128 entries in one instruction.
const fn has_wide_tables<S: Simd>() -> bool {
    size_of::<S::u8s>() == BLOCK
}

#[inline(always)]
fn anchors<S: Simd>(simd: S, window: &Window) -> u64 {
    let mut groups = u8x64::splat(simd, u8::MAX);
    let mut place = 0;
    while place < ANCHOR_LEN {
        let bytes = u8x64::from_slice(simd, &window[place..place + BLOCK]);
        let [low, high] = &ANCHOR_TABLES[place];
        groups &= match has_wide_tables::<S>() {
            true => look_up_wide(simd, &WIDE_ANCHORS[place], bytes),
            false => look_up(simd, low, low_nibbles(bytes)) & look_up(simd, high, bytes >> 4),
        };
        place += 1;
    }
    nonzero(groups)
}

/// Plane `n` has bit `n` of every byte, in order. This is faster than 64 comparisons.
#[inline(always)]
fn bit_planes<S: Simd>(simd: S, blocks: &[Table; LANES]) -> [u64x8<S>; 8] {
    let mut bytes = [u8x64::splat(simd, 0); 8];
    for (vector, block) in bytes.iter_mut().zip(blocks) {
        *vector = u8x64::from_slice(simd, block);
    }
    // Afterwards vector `n` has every eighth byte, from the `n`th on.
    for _ in 0..3 {
        let mixed = bytes;
        for pair in 0..4 {
            (bytes[pair], bytes[pair + 4]) = mixed[2 * pair].deinterleave(mixed[2 * pair + 1]);
        }
    }
    let mut planes = [u64x8::splat(simd, 0); 8];
    for (plane, vector) in planes.iter_mut().zip(bytes) {
        *plane = vector.bitcast();
    }
    // The bytes at one place in the eight vectors are a square of bits, which is mirrored.
    swap_corners::<S, 4>(&mut planes, 0x0f);
    swap_corners::<S, 2>(&mut planes, 0x33);
    swap_corners::<S, 1>(&mut planes, 0x55);
    planes
}

/// In each square of twice `SIDE`, two opposite quarters change places. `low` has the first columns.
#[inline(always)]
fn swap_corners<S: Simd, const SIDE: usize>(rows: &mut [u64x8<S>; 8], low: u8) {
    let (low, shift) = (u64::from_ne_bytes([low; 8]), SIDE as u32);
    for pair in 0..4 {
        let first = pair / SIDE * 2 * SIDE + pair % SIDE;
        let (one, other) = (rows[first], rows[first + SIDE]);
        rows[first] = one & low | other << shift & !low;
        rows[first + SIDE] = one >> shift & low | other & !low;
    }
}

/// AVX2's look-up ignores the rest of an ASCII byte, and gives zero for any other, which is in no set.
#[inline(always)]
fn low_nibbles<S: Simd>(bytes: u8x64<S>) -> u8x64<S> {
    match cfg!(target_arch = "x86_64") && size_of::<S::u8s>() == 32 {
        true => bytes,
        false => bytes & 15,
    }
}

#[inline(always)]
fn nonzero<S: Simd>(bytes: u8x64<S>) -> u64 {
    !bytes.simd_eq(0).to_bitmask()
}

#[inline(always)]
fn look_up<S: Simd>(simd: S, table: &Table, nibbles: u8x64<S>) -> u8x64<S> {
    u8x64::from_slice(simd, table).swizzle_dyn_within_blocks(nibbles)
}

/// A byte beyond ASCII gets the entry of DEL, which is empty.
#[inline(always)]
fn look_up_wide<S: Simd>(simd: S, [first, second]: &WideTable, bytes: u8x64<S>) -> u8x64<S> {
    u8x64::from_slice(simd, first)
        .concat_swizzle_dyn(u8x64::from_slice(simd, second), bytes.min(DEL))
}
