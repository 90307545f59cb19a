//! Tells secrets from placeholders, words and code.

use crate::Fingerprint;

/// Under this many bits, a value's fingerprint must not single it out.
const GUESSABLE_BELOW: usize = 80;

/// The kinds of byte that a value has.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mix {
    pub(crate) lower: usize,
    pub(crate) upper: usize,
    pub(crate) digits: usize,
    pub(crate) other: usize,
    pub(crate) distinct: usize,
}

impl Mix {
    pub(crate) fn of(value: &[u8]) -> Self {
        let mut mix = Self::default();
        let mut seen = [0u64; 4];
        for &byte in value {
            mix.lower += usize::from(byte.is_ascii_lowercase());
            mix.upper += usize::from(byte.is_ascii_uppercase());
            mix.digits += usize::from(byte.is_ascii_digit());
            seen[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
        mix.other = value.len() - mix.lower - mix.upper - mix.digits;
        mix.distinct = seen.iter().map(|bits| bits.count_ones() as usize).sum();
        mix
    }
}

/// Whether the body of a token is what a manual prints in place of one.
pub(crate) fn is_placeholder(body: &[u8]) -> bool {
    body.windows(7)
        .any(|seven| matches!(seven, b"EXAMPLE" | b"example" | b"xxxxxxx" | b"XXXXXXX"))
        || body.windows(14).any(|run| run == b"00000000000000")
}

/// Whether the body of a token reads as `words-like-these` or `LIKE_THESE`.
pub(crate) fn is_words(body: &[u8]) -> bool {
    let is_word = |part: &[u8]| match part {
        [first, rest @ ..] if first.is_ascii_alphabetic() && part.len() <= 16 => {
            rest.iter().all(u8::is_ascii_lowercase) || part.iter().all(u8::is_ascii_uppercase)
        }
        _ => part.len() <= 4 && part.iter().all(u8::is_ascii_digit),
    };
    body.split(|byte| !byte.is_ascii_alphanumeric())
        .all(is_word)
}

/// The fingerprint of a value that a person may have chosen.
pub(crate) fn fingerprint(rule: &str, value: &[u8]) -> Fingerprint {
    // Random text changes between letters, capitals and digits every few bytes; words and dates do not.
    let kind = |byte: u8| {
        (
            byte.is_ascii_lowercase(),
            byte.is_ascii_uppercase(),
            byte.is_ascii_digit(),
        )
    };
    let changes = value
        .windows(2)
        .filter(|pair| kind(pair[0]) != kind(pair[1]))
        .count();
    if value.len() < 20
        || value.len() * 2 + changes * 4 < GUESSABLE_BELOW
        || Mix::of(value).distinct < 10
    {
        Fingerprint::of_guessable(rule, value)
    } else {
        Fingerprint::of(value)
    }
}
