//! Base64, base64url and hex. Only what decodes to ASCII is decoded, at whatever alignment the
//! prefilter found it, so images and hashes cost nothing.

use std::ops::RangeInclusive;

use super::output::{Output, Source, Written};
use crate::Decoding;
use crate::alphabet::{Alphabet, EITHER_BASE64, HEX};
use crate::prefilter::{BASE64_LEN, HEX_LEN, Mark};
use crate::text::Text;

/// The widths of lines that are taken to continue on the next.
const WRAP_WIDTHS: RangeInclusive<usize> = 48..=100;
const MAX_INDENT: usize = 32;
/// How many symbols before a mark may still belong to its text.
const REACH_BACK: usize = 48;
/// The same, on the line above. Had there been more, that line would have a mark of its own.
const REACH_ABOVE: usize = 28;
const INVALID: u8 = 0xff;

pub(super) struct Radix {
    decoding: Decoding,
    mark: Mark,
    marked_len: usize,
    alphabet: &'static Alphabet,
    values: [u8; 256],
    bits: u8,
    /// How many symbols make whole bytes.
    group: usize,
    joins_lines: bool,
}

const fn values(alphabets: [&[u8]; 2]) -> [u8; 256] {
    let mut values = [INVALID; 256];
    let mut value = 0;
    while value < alphabets[0].len() {
        values[alphabets[0][value] as usize] = value as u8;
        values[alphabets[1][value] as usize] = value as u8;
        value += 1;
    }
    values
}

const BASE64: Radix = Radix {
    decoding: Decoding::Base64,
    mark: Mark::Base64,
    marked_len: BASE64_LEN,
    alphabet: &EITHER_BASE64,
    values: values([
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
    ]),
    bits: 6,
    group: 4,
    joins_lines: false,
};

const BASE16: Radix = Radix {
    decoding: Decoding::Hex,
    mark: Mark::Hex,
    marked_len: HEX_LEN,
    alphabet: &HEX,
    values: values([b"0123456789abcdef", b"0123456789ABCDEF"]),
    bits: 4,
    group: 2,
    joins_lines: false,
};

/// Lines may be one wrapped text or a list of texts, and only reading them both ways tells.
pub(super) static RADIXES: [Radix; 4] = [
    BASE64,
    BASE16,
    Radix {
        joins_lines: true,
        ..BASE64
    },
    Radix {
        joins_lines: true,
        ..BASE16
    },
];

impl Radix {
    fn source(&self) -> Source {
        Source::Symbols {
            decoding: self.decoding,
            width: 1,
            bits: self.bits,
        }
    }

    fn width_before(&self, text: &Text<'_>, end: usize) -> usize {
        self.alphabet
            .trailing(&text.bytes[..end], WRAP_WIDTHS.end() + 1)
    }

    /// The end of the line above, if only a line break and indentation lie between it and `at`.
    fn wrapped_line_above(&self, text: &Text<'_>, at: usize) -> Option<usize> {
        let before =
            &text.bytes[..text.run_back(&const { Alphabet::EMPTY.with(b" \t") }, at, MAX_INDENT)];
        let line = [&b"\r\n"[..], b"\n", b"\r"]
            .iter()
            .find_map(|line_break| before.strip_suffix(*line_break))?;
        WRAP_WIDTHS
            .contains(&self.width_before(text, line.len()))
            .then_some(line.len())
    }

    /// Where the text that was marked at `marked` starts: back to the first group that is not all
    /// ASCII, which may end with the text's first bytes.
    fn start_of_text(&self, text: &Text<'_>, marked: usize) -> usize {
        let (mut start, mut at, mut group) = (marked, marked, 0u32);
        let mut limit = REACH_BACK;
        for count in 1.. {
            if self.joins_lines
                && count <= self.group
                && let Some(end) = self.wrapped_line_above(text, at)
            {
                (at, limit) = (end, REACH_ABOVE);
            }
            let value = self.values[usize::from(text.bytes[at - 1])];
            if value == INVALID || count > limit {
                break;
            }
            at -= 1;
            group |= u32::from(value) << ((count - 1) % self.group * usize::from(self.bits));
            if count % self.group == 0 {
                start = at;
                if std::mem::take(&mut group) & 0x80_8080 != 0 {
                    break;
                }
            }
        }
        start
    }

    /// Decodes eight symbols at a time, for as long as they yield ASCII. Returns how many it took.
    #[inline]
    fn decode_whole_groups(&self, symbols: &[u8], stretch: &mut Written) -> usize {
        let yielded = usize::from(self.bits);
        let mut buffer = [0; 256];
        let (mut taken, mut filled) = (0, 0);
        for eight in symbols.as_chunks::<8>().0 {
            let values = eight.map(|symbol| self.values[usize::from(symbol)]);
            let bytes = values
                .iter()
                .fold(0, |bits, &value| bits << self.bits | u64::from(value))
                << (64 - 8 * yielded);
            if (bytes | u64::from_ne_bytes(values)) & 0x8080_8080_8080_8080 != 0 {
                break;
            }
            buffer[filled..filled + 8].copy_from_slice(&bytes.to_be_bytes());
            (taken, filled) = (taken + 8, filled + yielded);
            if filled + 8 > buffer.len() {
                stretch.write(&buffer[..std::mem::take(&mut filled)]);
            }
        }
        stretch.write(&buffer[..filled]);
        taken
    }
}

#[derive(Clone, Default)]
pub(super) struct Cursor {
    pub(super) output: Output,
    pub(super) next: u64,
    stretch: Stretch,
}

#[derive(Clone, Default)]
struct Stretch {
    /// Bits that do not yet make a byte, and how many.
    bits: u32,
    pending: u8,
    /// Where the byte that is being put together starts.
    byte_start: u64,
    /// Up to here, a byte that is not ASCII does not end the stretch.
    marked_end: u64,
    line_start: u64,
    /// The width of the line above. A narrower line is the last.
    width: usize,
    /// Where the line break that is being crossed starts.
    in_break: Option<u64>,
}

impl Cursor {
    /// Returns the index of the first byte held.
    #[inline]
    pub(super) fn advance(&mut self, radix: &Radix, text: &Text<'_>) -> usize {
        let mut at = text.index(self.next);
        loop {
            if self.output.is_open() {
                at = self.decode(radix, text, at);
            }
            let Some(mark) = text.next_mark(radix.mark, at) else {
                break;
            };
            if radix.joins_lines && radix.width_before(text, mark + 1) > *WRAP_WIDTHS.end() {
                at = mark + 1 + radix.alphabet.leading_long(&text.bytes[mark + 1..]);
                continue;
            }
            at = radix.start_of_text(text, mark + 1 - radix.marked_len);
            self.stretch = Stretch {
                marked_end: text.position(mark + 1),
                line_start: text.position(at - radix.width_before(text, at)),
                ..Stretch::default()
            };
            self.output
                .stretch()
                .segment(text.position(at), radix.source(), 0);
        }
        self.next = text.position(text.len());
        let mut held = text.len();
        if self.output.is_open() && self.stretch.pending > 0 {
            held = text.index(self.stretch.byte_start);
        }
        if radix.joins_lines && !text.last {
            // Text that starts near the end of a line is marked only on the next.
            let line = text.run_back(radix.alphabet, text.len(), radix.marked_len + radix.group);
            held = radix
                .wrapped_line_above(text, line)
                .map_or(held, |end| held.min(end - REACH_ABOVE));
        }
        held
    }

    /// Decodes from `at` until the stretch or the text ends, and returns where that is.
    fn decode(&mut self, radix: &Radix, text: &Text<'_>, mut at: usize) -> usize {
        let state = &mut self.stretch;
        let stretch = self.output.stretch();
        let mut try_groups = true;
        while let Some(&symbol) = text.bytes.get(at) {
            let position = text.position(at);
            let value = radix.values[usize::from(symbol)];
            let line_end = if radix.joins_lines {
                text.index(state.line_start + *WRAP_WIDTHS.end() as u64)
            } else {
                usize::MAX
            };
            if value == INVALID {
                let crosses = match (state.in_break, symbol) {
                    (Some(_), b'\n') => {
                        text.bytes[at - 1] == b'\r' && state.in_break == Some(position - 1)
                    }
                    (Some(start), b' ' | b'\t') => position - start < MAX_INDENT as u64 + 2,
                    (None, b'\r' | b'\n') if radix.joins_lines => {
                        let width = (position - state.line_start) as usize;
                        state.in_break = Some(position);
                        width >= std::mem::replace(&mut state.width, width)
                            && WRAP_WIDTHS.contains(&width)
                    }
                    _ => false,
                };
                if !crosses {
                    break;
                }
                at += 1;
                continue;
            }
            if state.in_break.take().is_some() {
                stretch.segment(position, radix.source(), state.pending);
                (state.line_start, try_groups) = (position, true);
                continue;
            }
            if at >= line_end {
                break;
            }
            if state.pending == 0 {
                if std::mem::take(&mut try_groups) {
                    at += radix
                        .decode_whole_groups(&text.bytes[at..line_end.min(text.len())], stretch);
                    continue;
                }
                state.byte_start = position;
                try_groups = position < state.marked_end;
            }
            state.bits = state.bits << radix.bits | u32::from(value);
            state.pending += radix.bits;
            if state.pending >= 8 {
                state.pending -= 8;
                let byte = (state.bits >> state.pending) as u8;
                if !byte.is_ascii() && position >= state.marked_end {
                    break;
                }
                stretch.write(&[byte]);
                state.byte_start = position;
            }
            at += 1;
        }
        if at < text.len() {
            self.output.close();
            return at.max(text.index(self.stretch.marked_end));
        }
        at
    }
}
