//! Percent and backslash escapes, and terminal colour codes. Only the text near one is copied.

use super::output::{Output, Source};
use crate::Decoding;
use crate::alphabet::{DIGITS, HEX, WORD};
use crate::layer::SHORT;
use crate::prefilter::Mark;
use crate::text::{Step, Text, holding};

/// How much of the word that an escape interrupts is taken along.
const WORD_BEFORE: usize = 4096;
/// How much more is taken before that word, for a label.
const CONTEXT_BEFORE: usize = 64;
/// A stretch ends with the first word that ends this far after its last escape.
const CONTEXT_AFTER: u64 = 96;
const MAX_COLOUR_PARAMETERS: usize = 48;
/// The width of `\n` and its like, and of no other escape.
const PAIR: usize = 2;
/// What each byte stands for after a backslash, or zero.
static PAIRS: [u8; 256] = {
    let (letters, meanings) = (br#""\/'nrtbf"#, b"\"\\/'\n\r\t\x08\x0c");
    let (mut pairs, mut at) = ([0; 256], 0);
    while at < letters.len() {
        pairs[letters[at] as usize] = meanings[at];
        at += 1;
    }
    pairs
};

#[derive(Clone, Default)]
pub(super) struct Escapes {
    pub(super) output: Output,
    pub(super) next: u64,
    may_end: u64,
}

struct Escape {
    decoding: Decoding,
    width: usize,
    bytes: [u8; 4],
    len: usize,
}

impl Escapes {
    /// Waits at an escape that is not yet whole.
    pub(super) fn advance(&mut self, text: &Text<'_>) -> Step<()> {
        let mut at = text.index(self.next);
        loop {
            let mark = text.next_mark(Mark::Escape, at);
            let until = mark.unwrap_or(text.len());
            if self.output.is_open() && at < until {
                let may_end = text.index(self.may_end).max(at);
                let end = if may_end < until {
                    text.next_mark(Mark::Break, may_end)
                        .filter(|&end| end < until)
                } else {
                    None
                };
                self.output
                    .stretch()
                    .write(&text.bytes[at..end.map_or(until, |end| end + 1)]);
                if end.is_some() {
                    self.output.close();
                }
            }
            self.next = text.position(until);
            let Some(mark) = mark else { return Ok(()) };
            at = mark + 1;
            match holding(mark, || parse(text, mark))? {
                Some(escape) => {
                    at = mark + escape.width;
                    self.write(text, mark, &escape);
                    if escape.width == PAIR {
                        at = self.write_pairs(text, at);
                    }
                }
                None if self.output.is_open() => self.output.stretch().write(&text.bytes[mark..at]),
                None => {}
            }
        }
    }

    /// A short cut through an open stretch, for as long as pairs follow each other too closely to end it.
    #[inline(never)]
    fn write_pairs(&mut self, text: &Text<'_>, mut at: usize) -> usize {
        let stretch = self.output.stretch();
        for mark in text.marked(Mark::Escape, at) {
            // The second byte of a pair may be a backslash too.
            if mark < at {
                continue;
            }
            let len = mark - at;
            let Some(block) =
                (text.bytes[at..].first_chunk::<SHORT>()).filter(|_| len <= CONTEXT_AFTER as usize)
            else {
                break;
            };
            let byte = PAIRS[usize::from(block[len + 1])];
            if block[len] != b'\\' || byte == 0 {
                break;
            }
            stretch.pair_after(block, len, byte);
            at = mark + PAIR;
        }
        self.may_end = text.position(at) + CONTEXT_AFTER;
        at
    }

    #[inline]
    fn write(&mut self, text: &Text<'_>, at: usize, escape: &Escape) {
        let opens = !self.output.is_open();
        let stretch = self.output.stretch();
        if opens {
            let word = text.run_back(&WORD, at, WORD_BEFORE);
            let context = word.saturating_sub(CONTEXT_BEFORE);
            let start = context + WORD.leading(&text.bytes[context..word]);
            stretch.segment(text.position(start), Source::Context, 0);
            stretch.write(&text.bytes[start..at]);
        }
        let after = text.position(at + escape.width);
        if escape.len == 0 {
            stretch.segment(after, Source::AfterColour, 0);
        } else if escape.width == PAIR {
            if opens {
                stretch.segment(text.position(at), Source::Copied, 0);
            }
            stretch.pair(escape.bytes[0]);
        } else {
            let source = Source::Symbols {
                decoding: escape.decoding,
                width: escape.width as u8,
                bits: escape.len as u8 * 8,
            };
            stretch.segment(text.position(at), source, 0);
            // Nearly always one byte, and a known length is copied without a call.
            match escape.len {
                1 => stretch.write(&escape.bytes[..1]),
                len => stretch.write(&escape.bytes[..len]),
            }
            stretch.segment(after, Source::Copied, 0);
        }
        self.may_end = after + CONTEXT_AFTER;
    }
}

#[inline]
fn parse(text: &Text<'_>, at: usize) -> Step<Option<Escape>> {
    let one = |decoding, width, byte: u8| Escape {
        decoding,
        width,
        bytes: [byte, 0, 0, 0],
        len: 1,
    };
    let colour = |width| Escape {
        decoding: Decoding::Ansi,
        width,
        bytes: [0; 4],
        len: 0,
    };
    Ok(match (text.bytes[at], text.get(at + 1)?) {
        (b'%', _) => hex(text, at + 1, 2)?.map(|byte| one(Decoding::Percent, 3, byte as u8)),
        (b'\\', letter) if PAIRS[usize::from(letter)] != 0 => {
            Some(one(Decoding::Json, PAIR, PAIRS[usize::from(letter)]))
        }
        (b'\\', b'x') => hex(text, at + 2, 2)?.map(|byte| one(Decoding::Json, 4, byte as u8)),
        (b'\\', b'u') => unicode(text, at)?,
        (0x1b, b'(') => (text.get(at + 2)? == b'B').then(|| colour(3)),
        (0x1b, b'[') => {
            let end = text.run(&const { DIGITS.with(b";:") }, at + 2, MAX_COLOUR_PARAMETERS)?;
            text.get(end)?
                .is_ascii_alphabetic()
                .then(|| colour(end + 1 - at))
        }
        _ => None,
    })
}

fn unicode(text: &Text<'_>, at: usize) -> Step<Option<Escape>> {
    let Some(mut code) = hex(text, at + 2, 4)? else {
        return Ok(None);
    };
    let mut width = 6;
    if (0xd800..0xdc00).contains(&code)
        && text.has_at(at + 6, b"\\u")?
        && let Some(low @ 0xdc00..0xe000) = hex(text, at + 8, 4)?
    {
        (code, width) = (0x10000 + ((code - 0xd800) << 10 | (low - 0xdc00)), 12);
    }
    let mut bytes = [0; 4];
    let len = char::from_u32(code)
        .unwrap_or(char::REPLACEMENT_CHARACTER)
        .encode_utf8(&mut bytes)
        .len();
    Ok(Some(Escape {
        decoding: Decoding::Json,
        width,
        bytes,
        len,
    }))
}

#[inline]
fn hex(text: &Text<'_>, from: usize, digits: usize) -> Step<Option<u32>> {
    let mut number = 0;
    for at in from..from + digits {
        let digit = text.get(at)?;
        if !HEX.has(digit) {
            return Ok(None);
        }
        number = number << 4 | u32::from((digit & 15) + (digit >> 6) * 9);
    }
    Ok(Some(number))
}
