//! Tells secrets from placeholders, words and code.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::Fingerprint;
use crate::alphabet::{Alphabet, BASE62, TEXT, WORD};

static KEY: Alphabet = WORD.with(b"=:%\\");

/// What people add to a password, and names do not have.
const SYMBOLS: &[u8] = b"!@#$%^&*";
const MIN_KEY: usize = 16;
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

/// Whether a token's body is a name, however its words are joined.
pub(crate) fn reads_as_words(body: &[u8]) -> bool {
    word_share(body) >= 80
}

pub(crate) fn is_uuid(value: &[u8]) -> bool {
    let fits = |(place, byte): (usize, &u8)| match place {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    value.len() == 36 && value.iter().enumerate().all(fits)
}

/// Whether a value has only small letters and what joins words, so that no label makes it a secret.
#[inline]
pub(crate) fn is_plain(value: &[u8]) -> bool {
    static PLAIN: Alphabet = Alphabet::EMPTY.range(b'a', b'z').with(b"._-");
    static LETTERS: Alphabet = PLAIN.range(b'A', b'Z');
    match value.len() {
        ..MIN_KEY => LETTERS.has_all(value),
        _ => PLAIN.has_all(value) && word_share(value) >= 40,
    }
}

/// Whether the value is meant to be seen: a publishable key, an address on a blockchain, a digest.
pub(crate) fn is_public(value: &[u8]) -> bool {
    const PREFIXES: &str = "pk_live_ pk_test_ pk.eyJ pk-lf- phc_ sb_publishable_ pub-c- sub-c- pubkey- \
        NRJS- FLWPUBK sha256: sha256- sha512- arn: urn: age1 ssh- MIIBIjAN MIGfMA0G MFkwEwYH";
    value.len() == 42 && value.starts_with(b"0x")
        || PREFIXES
            .split(' ')
            .any(|prefix| value.starts_with(prefix.as_bytes()))
}

/// Whether the value names something, as `my-app-tls-v2`, `sha256_crypt` and `keys.Ed25519Key` do.
fn is_name(value: &[u8]) -> bool {
    let is_part = |part: &[u8]| {
        let groups = part.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        BASE62.has_all(part) && Mix::of(part).digits <= 5 && groups.count() <= 3
    };
    let parts = || value.split(|byte| b"-_./:".contains(byte));
    // Digits count as neither word nor noise, or `ed25519` would outweigh what follows it.
    let letters: Vec<u8> = (value.iter())
        .map(|&byte| if byte.is_ascii_digit() { b' ' } else { byte })
        .collect();
    parts().count() > 1 && parts().all(is_part) && word_share(&letters) >= 55
}

/// Whether a value is a name, a path or a few words, rather than a key or a password.
pub(crate) fn is_wordy(value: &[u8]) -> bool {
    !value.iter().any(|byte| SYMBOLS.contains(byte))
        && (is_name(value) || Mix::of(value).digits == 0 && word_share(value) >= 65)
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

/// Whether `text` contains one of the lower-case `words`, in any case.
pub(crate) fn mentions(text: &[u8], words: &[&str]) -> bool {
    let mut letters = 0u64;
    for &byte in text {
        letters |= 1 << (byte % 32);
    }
    words.iter().map(|word| word.as_bytes()).any(|word| {
        word.iter().all(|byte| letters >> (byte % 32) & 1 == 1)
            && text.windows(word.len()).any(|part| {
                part[0].to_ascii_lowercase() == word[0] && part.eq_ignore_ascii_case(word)
            })
    })
}

/// Whether the value is filled in later, or points elsewhere.
pub(crate) fn is_template(value: &[u8]) -> bool {
    match value {
        [b'$', name @ ..] if is_words(name) => true,
        [b'%', b'(' | b's' | b'v', ..]
        | [b'%', .., b'%']
        | [b'{' | b'<' | b'[', .., b'}' | b'>' | b']'] => true,
        _ => value.windows(2).any(|pair| {
            matches!(
                pair,
                b"${" | b"$(" | b"#{" | b"{{" | b"{}" | b"::" | b"->" | b":/" | b"**" | b".."
            )
        }),
    }
}

/// What made-up passwords are made of.
const AMONG_WORDS: [&str; 12] = [
    "pass", "secret", "token", "your", "test", "fake", "foo", "xxx", "abc", "key", "invalid",
    "wrong",
];

/// Whether a password is probably made up, as `newPassword1` is, though someone may really use it.
pub(crate) fn is_doubtful(value: &[u8]) -> bool {
    let is_made_up = |text: &[u8]| mentions(text, &AMONG_WORDS) && word_share(text) >= 50;
    // As in `Basic` authentication.
    let decoded = || {
        BASE64_STANDARD
            .decode(value)
            .ok()
            .filter(|text| TEXT.has_all(text))
    };
    is_made_up(value) || decoded().is_some_and(|text| is_made_up(&text) && word_share(&text) >= 80)
}

/// Whether the value is what people write where a secret would go.
pub(crate) fn is_stand_in(value: &[u8]) -> bool {
    const ANYWHERE: [&str; 11] = [
        "changethis",
        "example",
        "changeme",
        "placeholder",
        "redacted",
        "xxxxx",
        "123456",
        "abcdef",
        "dummy",
        "sample",
        "00000000",
    ];
    let is_plain = || {
        Mix::of(value).digits == 0 && word_share(value) >= 60
            || is_words(value)
            || value.ends_with(b"123")
    };
    mentions(value, &ANYWHERE) || mentions(value, &AMONG_WORDS) && is_plain()
}

/// For each letter, the letters that commonly follow it in English and in identifiers.
const FOLLOWERS: [u32; 26] = {
    let lists: [&[u8]; 26] = [
        b"bcdfgiklmnprstuvwxy",
        b"aeijlorsuy",
        b"acehiklortuy",
        b"adegilorsuy",
        b"abcdefgilmnopqrstvwxy",
        b"aefilortuy",
        b"aeghilnorsu",
        b"aeimortu",
        b"abcdefglmnoprstvxz",
        b"aeosu",
        b"aeins",
        b"adefgilostuvy",
        b"abeilmopsu",
        b"acdefgiklnopstuvy",
        b"abcdefgiklmnoprstuvwx",
        b"aehiloprstuy",
        b"lu",
        b"acdegiklmnoprstuvy",
        b"acehiklmopstuwy",
        b"acehilmoprstuy",
        b"abcdefgilmnprst",
        b"aeio",
        b"aehinors",
        b"aceipt",
        b"elmnopst",
        b"aeio",
    ];
    let mut sets = [0; 26];
    let mut i = 0;
    while i < 26 * 26 {
        if i % 26 < lists[i / 26].len() {
            sets[i / 26] |= 1 << (lists[i / 26][i % 26] - b'a');
        }
        i += 1;
    }
    sets
};

/// What percentage of the value's letters and digits stand in runs that read as words.
fn word_share(value: &[u8]) -> usize {
    let (mut in_words, mut symbols, mut run, mut previous) = (0, 0, 0, 0u8);
    for &byte in value.iter().chain(b" ") {
        let place = |letter: u8| usize::from(letter.to_ascii_lowercase() - b'a');
        let keeps_case = byte.is_ascii_lowercase() && (previous.is_ascii_lowercase() || run == 1)
            || byte.is_ascii_uppercase() && previous.is_ascii_uppercase();
        if run > 0 && keeps_case && FOLLOWERS[place(previous)] >> place(byte) & 1 == 1 {
            run += 1;
        } else {
            in_words += if run >= 3 { run } else { 0 };
            run = usize::from(byte.is_ascii_alphabetic());
        }
        symbols += usize::from(byte.is_ascii_alphanumeric());
        previous = byte;
    }
    in_words * 100 / symbols.max(1)
}

/// A value is judged by this much of it.
const JUDGED: usize = 96;

/// Whether a labelled value looks like a key that a machine made.
pub(crate) fn is_key(value: &[u8]) -> bool {
    let value = &value[..value.len().min(JUDGED)];
    if value.len() < MIN_KEY || !KEY.has_all(value) {
        return false;
    }
    let mix = Mix::of(value);
    // Such as `fs.s3.cse.enabled`.
    let is_dotted_name = value.contains(&b'.')
        && value
            .split(|&byte| byte == b'.')
            .all(|part| part.len() <= 8);
    let is_random = if is_dotted_name {
        false
    } else if mix.digits > 0 {
        word_share(value) < 55
    } else {
        mix.other <= value.len() / 8 && word_share(value) < 40
    };
    is_random
        && mix.distinct >= 9
        && mix.lower + mix.upper > 1
        && !is_name(value)
        && !is_template(value)
        && !is_stand_in(value)
}

/// Whether a value looks like a key even under a label that is often an id's.
pub(crate) fn is_long_key(value: &[u8]) -> bool {
    let mix = Mix::of(value);
    value.len() >= 20
        && mix.digits > 0
        && mix.other <= value.len() / 6
        && word_share(value) < 45
        && !value.iter().any(|byte| b":%\\".contains(byte))
        && !is_uuid(value)
        && is_key(value)
}

/// Whether it is a long draw from letters, digits and symbols, as Django's secret key is.
pub(crate) fn is_key_with_symbols(value: &[u8]) -> bool {
    let value = value.strip_prefix(b"django-insecure-").unwrap_or(value);
    let value = &value[..value.len().min(JUDGED)];
    let mix = Mix::of(value);
    value.len() >= 32
        && mix.distinct >= 20
        && mix.digits > 0
        && value.iter().any(|byte| SYMBOLS.contains(byte))
        && word_share(value) < 55
        && !value.iter().any(|byte| b"{}[]<>/\\".contains(byte))
        && !is_stand_in(value)
}

/// False for the code between two strings, which a label inside the first seems to be followed by.
fn is_balanced(value: &[u8]) -> bool {
    !matches!(
        value,
        [b')' | b';' | b'+' | b'.', ..] | [.., b'(' | b',' | b'+']
    )
}

/// Whether a labelled value looks like someone's password. One that is not certainly a literal
/// must not read as code.
pub(crate) fn is_password(value: &[u8], is_literal: bool) -> bool {
    let value = &value[..value.len().min(JUDGED)];
    let mix = Mix::of(value);
    let has_symbol = value[1..].iter().any(|byte| SYMBOLS.contains(byte));
    let is_mixed = mix.lower + mix.upper >= 3
        && (mix.digits > 0 || has_symbol && mix.lower > 0 && mix.upper > 0);
    let reads_as_code = || {
        // TypeScript and Swift end an expression with `!`.
        let is_field = value.contains(&b'.') && value.strip_suffix(b"!").is_some_and(is_name);
        is_field && !is_literal
            || !has_symbol
                && if is_literal {
                    mix.other > 0 && is_words(value) || is_name(value)
                } else {
                    word_share(value) >= 55
                }
    };
    is_mixed
        && mix.distinct >= 6
        && !reads_as_code()
        && is_balanced(value)
        && !is_template(value)
        && !is_stand_in(value)
        || is_key(value)
}
