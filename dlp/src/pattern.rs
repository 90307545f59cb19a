//! The notation in which token formats are written. It is read while matching, so nothing is compiled.
//!
//! A pattern is literal text and runs: `{a36}` is 36 symbols of the alphabet `a`, `{a30-40}` is 30 to 40,
//! and `{a36+}` is 36 or more. Only the last run may be open. A run takes all that it can, and never
//! gives any back. `one_|two_{a36}` has two prefixes. What stands before a `^` must precede the token,
//! and is no part of it.

use crate::alphabet::{
    Alphabet, BASE62, BASE64, BASE64URL, DIGITS, DOTTED, EITHER_BASE64, HEX, LOWER_ALNUM,
    UPPER_ALNUM,
};

/// The alphabet of `{G36}`, which must also have a UUID's hyphens.
pub(crate) static UUID: Alphabet = HEX.with(b"-");

fn alphabet(letter: u8) -> &'static Alphabet {
    static UNDERSCORED: Alphabet = BASE62.with(b"_");
    static HYPHENATED: Alphabet = BASE62.with(b"-");
    static PATH: Alphabet = BASE64URL.with(b"/");
    static PADDED: Alphabet = BASE64.with(b"=");
    static PADDED_URL: Alphabet = BASE64URL.with(b"=");
    static ANY: Alphabet = EITHER_BASE64.with(b"=");
    match letter {
        b'a' => &BASE62,
        b'b' => &BASE64,
        b'B' => &PADDED,
        b'd' => &DIGITS,
        b'e' => &PADDED_URL,
        b'G' => &UUID,
        b'h' => &HEX,
        b'l' => &LOWER_ALNUM,
        b'p' => &PATH,
        b't' => &DOTTED,
        b'u' => &BASE64URL,
        b'U' => &UPPER_ALNUM,
        b'w' => &UNDERSCORED,
        b'x' => &ANY,
        b'y' => &HYPHENATED,
        _ => &Alphabet::EMPTY,
    }
}

/// One pattern, with one of its prefixes.
#[derive(Clone, Copy)]
pub(crate) struct Pattern {
    pub(crate) context: Elements,
    pub(crate) prefix: &'static str,
    pub(crate) body: Elements,
}

impl Pattern {
    pub(crate) fn all_in(text: &'static str) -> impl Iterator<Item = Self> {
        let text = text.as_bytes();
        let start = (text.iter().position(|&byte| byte == b'^')).map_or(0, |mark| mark + 1);
        let (context, rest) = (&text[..start.saturating_sub(1)], &text[start..]);
        let (prefixes, body) = rest.split_at(literal_len(rest));
        prefixes
            .split(|&byte| byte == b'|')
            .map(move |prefix| Self {
                context: Elements(context),
                prefix: std::str::from_utf8(prefix).unwrap_or_default(),
                body: Elements(body),
            })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Element {
    Literal(&'static [u8]),
    Run {
        alphabet: &'static Alphabet,
        min: usize,
        /// None for an open run.
        max: Option<usize>,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Elements(&'static [u8]);

impl Elements {
    pub(crate) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn min_len(self) -> usize {
        self.map(|element| match element {
            Element::Literal(text) => text.len(),
            Element::Run { min, .. } => min,
        })
        .sum()
    }

    /// Whether `text` ends with these elements, each run at its shortest.
    pub(crate) fn end(self, text: &[u8]) -> bool {
        if self.0.last().is_none_or(|last| text.last() != Some(last)) {
            return self.is_empty();
        }
        let mut rest = &text[text.len().saturating_sub(self.min_len())..];
        self.into_iter().all(|element| match element {
            Element::Literal(literal) => rest.split_off(..literal.len()) == Some(literal),
            Element::Run { alphabet, min, .. } => {
                (rest.split_off(..min)).is_some_and(|run| alphabet.has_all(run))
            }
        })
    }

    fn number(&mut self) -> usize {
        let mut number = 0;
        while let [digit @ b'0'..=b'9', rest @ ..] = self.0 {
            (number, self.0) = (number * 10 + usize::from(digit - b'0'), rest);
        }
        number
    }
}

impl Iterator for Elements {
    type Item = Element;

    fn next(&mut self) -> Option<Element> {
        let [b'{', letter, rest @ ..] = self.0 else {
            let literal = self.0.split_off(..literal_len(self.0))?;
            return (!literal.is_empty()).then_some(Element::Literal(literal));
        };
        self.0 = rest;
        let min = self.number();
        let max = match self.0.split_off_first()? {
            b'}' => Some(min),
            sign => {
                let max = self.number();
                self.0.split_off_first()?;
                (*sign == b'-').then_some(max)
            }
        };
        Some(Element::Run {
            alphabet: alphabet(*letter),
            min,
            max,
        })
    }
}

fn literal_len(text: &[u8]) -> usize {
    (text.iter().position(|&byte| byte == b'{')).unwrap_or(text.len())
}
