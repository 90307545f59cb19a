//! Finds the few patterns that a word may match, from its first three bytes.

use std::sync::LazyLock;

use crate::Rule;
use crate::alphabet::HEX;
use crate::pattern::{Element, Pattern};
use crate::prefilter::TOKEN_LEN;
use crate::rules::formats;

const KEY_LEN: usize = 3;
const BUCKETS: usize = 1024;
/// Base64 of `{` and then a quote, space or line break.
const JWT_OPENINGS: [&[u8]; 4] = [b"eyJ", b"eyA", b"ewo", b"ew0"];

pub(super) static INDEX: LazyLock<Index> = LazyLock::new(Index::new);

pub(super) struct Index {
    /// One bit for each hash that some pattern has. Most words get no further.
    known: [u64; BUCKETS],
    /// For each bucket, its first link.
    first: [u16; BUCKETS],
    /// The first is a dummy, so that zero ends a chain.
    links: Vec<Link>,
    patterns: Vec<(&'static Rule, Pattern)>,
    /// The first link of the patterns with no prefix, which all open with a run of small hex digits.
    first_hex: u16,
}

#[derive(Clone, Copy, Default)]
struct Link {
    pattern: u16,
    next: u16,
    /// The prefix's first bytes, and which bits of them there are.
    head: u64,
    mask: u64,
}

#[inline]
fn hash(word: &[u8]) -> usize {
    (u32::from_le_bytes([word[0], word[1], word[2], 0]).wrapping_mul(0x9e37_79b1) >> 16) as usize
}

#[inline]
fn opens_with_hex(word: &[u8; TOKEN_LEN]) -> bool {
    // Eight bytes at once, and roughly: `g` and some signs pass for small hex digits too.
    let [bytes, ones] = [std::array::from_fn(|i| word[i]), [1; 8]].map(u64::from_ne_bytes);
    (!bytes >> 5 | bytes >> 6 & (bytes >> 4 | bytes >> 3)) & ones == 0
}

pub(super) fn opens_jwt(word: &[u8]) -> bool {
    JWT_OPENINGS.contains(&&word[..KEY_LEN])
}

impl Index {
    fn new() -> Self {
        let mut index = Self {
            known: [0; BUCKETS],
            first: [0; BUCKETS],
            links: Vec::with_capacity(BUCKETS),
            patterns: Vec::with_capacity(BUCKETS / 2),
            first_hex: 0,
        };
        index.links.push(Link::default());
        for format in formats::all() {
            (index.patterns).extend(format.patterns().map(|pattern| (&format.rule, pattern)));
        }
        // Each goes to the front of its chain, and the earliest must be tried first.
        for number in (0..index.patterns.len()).rev() {
            let (_, mut pattern) = index.patterns[number];
            match (pattern.prefix.as_bytes(), pattern.body.next()) {
                ([], _) => index.first_hex = index.link(number, index.first_hex),
                (&[one, two], Some(Element::Run { alphabet, .. })) => (b'+'..=b'z')
                    .filter(|&three| alphabet.has(three))
                    .for_each(|three| index.add(&[one, two, three], number)),
                (prefix, _) => index.add(&prefix[..KEY_LEN], number),
            }
        }
        for opening in JWT_OPENINGS {
            index.known[hash(opening) / 64] |= 1 << (hash(opening) % 64);
        }
        index
    }

    fn add(&mut self, key: &[u8], pattern: usize) {
        let hash = hash(key);
        self.known[hash / 64] |= 1 << (hash % 64);
        self.first[hash / 64] = self.link(pattern, self.first[hash / 64]);
    }

    fn link(&mut self, pattern: usize, next: u16) -> u16 {
        let prefix = self.patterns[pattern].1.prefix.as_bytes();
        let known = prefix.len().min(8);
        self.links.push(Link {
            pattern: pattern as u16,
            next,
            head: (prefix[..known].iter()).rfold(0, |head, &byte| head << 8 | u64::from(byte)),
            mask: u64::MAX.unbounded_shr(64 - 8 * known as u32),
        });
        self.links.len() as u16 - 1
    }

    #[inline]
    fn has_prefix(&self, word: &[u8]) -> bool {
        let hash = hash(word);
        self.known[hash / 64] >> (hash % 64) & 1 == 1
    }

    #[inline]
    pub(super) fn may_match(&self, word: &[u8; TOKEN_LEN]) -> bool {
        (self.has_prefix(word) | opens_with_hex(word))
            && (self.candidates(word).next().is_some() || opens_jwt(word))
    }

    /// In the order of the rules, those with a prefix first.
    pub(super) fn candidates(
        &self,
        word: &[u8; TOKEN_LEN],
    ) -> impl Iterator<Item = &(&'static Rule, Pattern)> {
        let mut next = self.first[hash(word) / 64] * u16::from(self.has_prefix(word));
        let mut then = self.first_hex * u16::from(opens_with_hex(word) && HEX.has_all(word));
        let head = u64::from_le_bytes(std::array::from_fn(|i| word[i]));
        let links = std::iter::from_fn(move || {
            if next == 0 {
                next = std::mem::take(&mut then);
            }
            let link = (next > 0).then(|| &self.links[usize::from(next)])?;
            next = link.next;
            Some(link)
        });
        (links.filter(move |link| head & link.mask == link.head))
            .map(|link| &self.patterns[usize::from(link.pattern)])
    }
}
