//! The shapes that are marked, found in the bits of eight blocks at once.

use fearless_simd::{prelude::*, u64x8};

use super::classify::CLASSES;
use super::{ARMOUR_LEN, BASE64_LEN, BLOCK, HEX_LEN, MARKS, TOKEN_LEN, UTF16_LEN};

/// In each lane, one bit for each byte of a block and of the block before it.
#[derive(Clone, Copy)]
pub(super) struct Bits<S: Simd> {
    pub(super) now: u64x8<S>,
    pub(super) before: u64x8<S>,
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

/// The bits of each [`Mark`](super::Mark), in its order.
#[inline(always)]
pub(super) fn shapes<S: Simd>(sets: &[Bits<S>; CLASSES]) -> [u64x8<S>; MARKS] {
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
        anchors,
    ] = *sets;
    let other = Bits {
        now: !alnum.now,
        before: !alnum.before,
    };
    let opening = alnum.after(other, 1);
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
    let dashes = Bits {
        now: word.now & other.now,
        before: word.before & other.before,
    };
    let armour = alnum
        .after(dashes, ARMOUR_LEN / 2)
        .twice(1)
        .twice(2)
        .twice(1);
    [
        token.now,
        anchors.now,
        armour.now,
        escape.now,
        base64.now,
        hex.now,
        utf16.now,
        !word.now,
    ]
}
