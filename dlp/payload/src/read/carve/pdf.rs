//! Reads a decoded PDF stream: as a file, and as the text of a page.
//!
//! A typesetter cuts a word wherever it moves two letters closer: `[(gh)-20(p)]TJ`. So the strings
//! of each array are also scanned joined.

use crate::Stop;
use crate::read::lag::Lag;
use crate::read::{Context, Place, Reader, Sniff, Text};

/// A move of this many thousandths of the font's size is a space between words.
const WORD_GAP: u32 = 180;
/// Whether a stream is a page's content is told from this much of its start.
const OPENING: u64 = 16;

#[derive(Clone, Copy)]
enum State {
    Outside,
    /// Between the strings of an array, with the whole part of the number there.
    Array {
        gap: u32,
        in_fraction: bool,
    },
    Literal,
    Escape,
    Octal {
        code: u8,
        digits: u8,
    },
    Hex {
        high: Option<u8>,
    },
}

const ARRAY: State = State::Array {
    gap: 0,
    in_fraction: false,
};

pub(super) struct PdfStream {
    file: Sniff,
    /// None for a picture, a font or other binary data.
    page: Option<Text>,
    state: State,
    lag: Lag,
    fed: u64,
    joined: u64,
}

impl PdfStream {
    pub(super) fn new(place: &Place, cx: &Context<'_>) -> Self {
        Self {
            file: Sniff::new(place.clone()),
            page: Some(Text::new(cx.engine(), place.shallow())),
            state: State::Outside,
            lag: Lag::default(),
            fed: 0,
            joined: 0,
        }
    }
}

fn step(state: State, byte: u8, out: &mut Vec<u8>) -> State {
    let (written, next) = match (state, byte) {
        (State::Outside, b'[') => (None, ARRAY),
        (State::Array { .. }, b']') => (Some(b'\n'), State::Outside),
        (State::Array { gap, .. }, b'(' | b'<') => {
            let hex = State::Hex { high: None };
            let string = if byte == b'(' { State::Literal } else { hex };
            ((gap >= WORD_GAP).then_some(b' '), string)
        }
        (State::Array { gap, in_fraction }, b'.' | b'0'..=b'9') => {
            let in_fraction = in_fraction || byte == b'.';
            let gap = match in_fraction {
                true => gap,
                false => gap.min(WORD_GAP) * 10 + u32::from(byte - b'0'),
            };
            (None, State::Array { gap, in_fraction })
        }
        (State::Outside | State::Array { .. }, _) => (None, state),
        (State::Literal, b')') | (State::Hex { .. }, b'>') => (None, ARRAY),
        (State::Literal, b'\\') => (None, State::Escape),
        (State::Escape, b'0'..=b'7') => {
            return step(State::Octal { code: 0, digits: 0 }, byte, out);
        }
        (State::Literal | State::Escape, _) => (Some(byte), State::Literal),
        (State::Octal { code, digits }, b'0'..=b'7') if digits < 3 => {
            let (code, digits) = (code << 3 | (byte - b'0'), digits + 1);
            (None, State::Octal { code, digits })
        }
        (State::Octal { code, .. }, _) => {
            out.push(code);
            return step(State::Literal, byte, out);
        }
        (State::Hex { high }, _) => match (high, char::from(byte).to_digit(16)) {
            (Some(high), Some(low)) => (Some(high << 4 | low as u8), State::Hex { high: None }),
            (_, digit) => {
                let high = high.or(digit.map(|digit| digit as u8));
                (None, State::Hex { high })
            }
        },
    };
    out.extend(written);
    next
}

impl Reader for PdfStream {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.file.feed(bytes, cx)?;
        let mut opening = bytes.iter().take(OPENING.saturating_sub(self.fed) as usize);
        if !opening.all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
            self.page = None;
        }
        self.fed += bytes.len() as u64;
        if let Some(page) = &mut self.page {
            let mut text = Vec::new();
            self.state =
                (bytes.iter()).fold(self.state, |state, &byte| step(state, byte, &mut text));
            page.feed(&text, cx)?;
            self.joined += text.len() as u64;
            self.lag.mark(self.fed, self.joined, page.cleared());
        }
        Ok(())
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        self.file.end(cx)?;
        self.page.as_mut().map_or(Ok(()), |page| page.end(cx))
    }

    fn cleared(&self) -> u64 {
        let page = self.page.as_ref().map_or(self.fed, |_| self.lag.cleared());
        self.file.cleared().min(page)
    }
}
