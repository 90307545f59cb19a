//! ASCII written as UTF-16. Read one byte late, big-endian text is little-endian, so one decoder does.

use super::output::{Output, Source};
use crate::Decoding;
use crate::alphabet::{Alphabet, GRAPHIC, TEXT, WORD};
use crate::prefilter::{Mark, UTF16_LEN};
use crate::text::{EDGE, Text};

/// How many characters before a mark may still belong to its text.
const REACH_BACK: usize = 16;

static PRINTABLE: Alphabet = GRAPHIC.with(b" ");
/// What is held back even before its zero comes.
static OPENING: Alphabet = WORD.with(b"%\\");

#[derive(Clone, Default)]
pub(super) struct Utf16 {
    pub(super) output: Output,
    pub(super) next: u64,
}

impl Utf16 {
    /// Returns the index of the first byte held.
    #[inline]
    pub(super) fn advance(&mut self, text: &Text<'_>) -> usize {
        let mut at = text.index(self.next);
        loop {
            while self.output.is_open() && at < text.len() {
                match (text.bytes[at], text.get(at + 1)) {
                    (byte, Ok(high @ (0 | EDGE))) if TEXT.has(byte) => {
                        self.output.stretch().write(&[byte]);
                        at += 1 + usize::from(high == 0);
                    }
                    (byte, Err(_)) if TEXT.has(byte) => break,
                    _ => self.output.close(),
                }
            }
            let Some(mark) = text.next_mark(Mark::Utf16, at) else {
                break;
            };
            at = start_of_text(text, mark + 1 - UTF16_LEN, REACH_BACK);
            let source = Source::Symbols {
                decoding: Decoding::Utf16,
                width: 2,
                bits: 8,
            };
            self.output.stretch().segment(text.position(at), source, 0);
        }
        let mut held = if self.output.is_open() {
            at
        } else {
            text.len()
        };
        self.next = text.position(held);
        // Too few characters for a mark, so far.
        let whole = text.len() - usize::from(PRINTABLE.has(text.bytes[text.len() - 1]));
        let start = start_of_text(text, whole, REACH_BACK + UTF16_LEN / 2);
        if start < whole && !text.last {
            held = held.min(start);
        }
        held
    }
}

/// The earliest place to start among the printable characters that lead up to `end`.
#[inline]
fn start_of_text(text: &Text<'_>, end: usize, limit: usize) -> usize {
    let pairs = text.bytes[..end]
        .rchunks_exact(2)
        .take(limit)
        .take_while(|pair| pair[1] == 0 && PRINTABLE.has(pair[0]));
    pairs
        .zip(1..)
        .filter(|(pair, _)| OPENING.has(pair[0]))
        .last()
        .map_or(end, |(_, count)| end - 2 * count)
}
