//! Decodes the ways of writing bytes as text: base64, ASCII85 and quoted-printable.

use super::Packed;
use crate::Stop;
use crate::read::container::number;
use crate::read::lag::Lag;
use crate::read::{Context, Reader};

/// How much is decoded at once.
const PIECE: usize = 32 * 1024;
const MAX_ESCAPE: usize = 10;
/// Quoted-printable text in a mail ends at the latest with this header of another part.
const NEXT_PART: &[u8] = b"\ncontent-transfer-encoding:";
const NO_SYMBOL: u8 = 0xff;
/// The value of each symbol, in either alphabet.
const BASE64: [u8; 256] = {
    let (mut values, mut byte) = ([NO_SYMBOL; 256], 0u8);
    while byte < 128 {
        values[byte as usize] = match byte {
            b'A'..=b'Z' => byte - b'A',
            b'a'..=b'z' => byte - b'a' + 26,
            b'0'..=b'9' => byte - b'0' + 52,
            b'+' | b'-' => 62,
            b'/' | b'_' => 63,
            _ => NO_SYMBOL,
        };
        byte += 1;
    }
    values
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Alphabet {
    Base64,
    Ascii85,
    QuotedPrintable,
}

pub(super) struct Armor {
    alphabet: Alphabet,
    escape: Vec<u8>,
    /// What has been read of the next bytes: `count` bits of base64, or symbols of ASCII85.
    value: u32,
    count: u8,
    /// Nothing but indentation has come since a line break.
    at_line_start: bool,
    /// How many bytes of [`NEXT_PART`] have just been matched, in a text whose end is not known.
    next_part: Option<usize>,
}

impl Armor {
    fn new(alphabet: Alphabet) -> Self {
        Self {
            alphabet,
            escape: Vec::new(),
            value: 0,
            count: 0,
            at_line_start: false,
            next_part: None,
        }
    }

    /// A base64 decoder that continues after `before`, which is one symbol at most.
    pub(super) fn base64(before: &[u8]) -> Self {
        let mut armor = Self::new(Alphabet::Base64);
        armor.decode(before, &mut Vec::new());
        armor
    }

    pub(super) fn ascii85() -> Self {
        Self::new(Alphabet::Ascii85)
    }

    /// A quoted-printable decoder. It runs until the next part or binary data, and passes unescaped bytes
    /// through.
    pub(super) fn quoted_printable() -> Self {
        Self {
            next_part: Some(0),
            ..Self::new(Alphabet::QuotedPrintable)
        }
    }

    /// If the text ends in `bytes`, says where.
    fn decode(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.alphabet == Alphabet::Base64 && self.count == 0 && self.escape.is_empty() {
                let length = whole_groups(&bytes[at..], out);
                self.at_line_start &= length == 0;
                at += length;
            }
            let byte = *bytes.get(at)?;
            let goes_on = match self.alphabet {
                Alphabet::Base64 => self.take_base64(byte, out),
                Alphabet::Ascii85 => self.take_ascii85(byte, out),
                Alphabet::QuotedPrintable => self.take_quoted(byte, out),
            };
            if !goes_on {
                return Some(at);
            }
            at += 1;
        }
    }

    fn take_base64(&mut self, mut byte: u8, out: &mut Vec<u8>) -> bool {
        if matches!(byte, b'\\' | b'%' | b'&') || !self.escape.is_empty() {
            self.escape.push(byte);
            let code = match &self.escape[..] {
                // A string in a string has its backslashes doubled.
                b"\\\\" => {
                    self.escape.pop();
                    return true;
                }
                b"\\n" | b"\\r" => Some(b'\n'.into()),
                b"\\t" => Some(b'\t'.into()),
                b"\\/" => Some(b'/'.into()),
                [b'\\', b'u', digits @ ..] if digits.len() == 4 => number(digits, 16),
                [b'%', digits @ ..] if digits.len() == 2 => number(digits, 16),
                [b'&', b'#', b'x', digits @ .., b';'] => number(digits, 16),
                [b'&', b'#', digits @ .., b';'] => number(digits, 10),
                [_] | [b'%', _] | [b'\\', b'u', ..] | [b'&', b'#', ..] => {
                    return self.escape.len() < MAX_ESCAPE;
                }
                _ => None,
            };
            self.escape.clear();
            byte = code.and_then(|code| code.try_into().ok()).unwrap_or(0);
        }
        let value = BASE64[usize::from(byte)];
        self.at_line_start = match byte {
            b'\r' | b'\n' => true,
            b' ' | b'\t' => self.at_line_start,
            _ => false,
        };
        if value == NO_SYMBOL {
            return self.at_line_start;
        }
        (self.value, self.count) = (self.value << 6 | u32::from(value), self.count + 6);
        if self.count >= 8 {
            self.count -= 8;
            out.push((self.value >> self.count) as u8);
        }
        true
    }

    fn take_ascii85(&mut self, byte: u8, out: &mut Vec<u8>) -> bool {
        match byte {
            b'!'..=b'u' => {
                self.value = (self.value.wrapping_mul(85)).wrapping_add((byte - b'!').into());
                self.count += 1;
                if self.count == 5 {
                    out.extend(std::mem::take(&mut self.value).to_be_bytes());
                    self.count = 0;
                }
            }
            b'z' => out.extend([0; 4]),
            // A last, short group holds only the end of zlib's checksum.
            _ => return byte.is_ascii_whitespace(),
        }
        true
    }

    fn take_quoted(&mut self, byte: u8, out: &mut Vec<u8>) -> bool {
        if let Some(matched) = &mut self.next_part {
            *matched = match NEXT_PART.get(*matched) == Some(&byte.to_ascii_lowercase()) {
                true => *matched + 1,
                false => usize::from(byte == b'\n'),
            };
            if byte == 0 || *matched == NEXT_PART.len() {
                return false;
            }
        }
        if byte != b'=' && self.escape.is_empty() {
            out.push(byte);
            return true;
        }
        self.escape.push(byte);
        match &self.escape[1..] {
            [] | [b'\r' | b'0'..=b'9' | b'A'..=b'F'] => return true,
            b"\n" | b"\r\n" => {}
            digits => match number(digits, 16).filter(|_| digits.len() == 2) {
                Some(code) => out.push(code as u8),
                None => out.extend(&self.escape),
            },
        }
        self.escape.clear();
        true
    }
}

/// Decodes base64 up to the first group of four that holds anything else, and says how much.
fn whole_groups(bytes: &[u8], out: &mut Vec<u8>) -> usize {
    let mut length = 0;
    for &[a, b, c, d] in bytes.as_chunks::<4>().0 {
        let (a, b) = (BASE64[a as usize], BASE64[b as usize]);
        let (c, d) = (BASE64[c as usize], BASE64[d as usize]);
        if a | b | c | d == NO_SYMBOL {
            break;
        }
        out.extend_from_slice(&[a << 2 | b >> 4, b << 4 | c >> 2, c << 6 | d]);
        length += 4;
    }
    length
}

/// Text in one of these encodings, and the reader of what it decodes to.
pub(in crate::read) struct Armored {
    armor: Armor,
    inner: Box<dyn Reader>,
    lag: Lag,
    read: u64,
    decoded: u64,
}

impl Armored {
    pub(super) fn new(armor: Armor, inner: Box<dyn Reader>) -> Self {
        Self {
            armor,
            inner,
            lag: Lag::default(),
            read: 0,
            decoded: 0,
        }
    }

    /// The reader of an input that is all quoted-printable.
    pub(in crate::read) fn quoted_printable(inner: Box<dyn Reader>) -> Box<dyn Reader> {
        Box::new(Self::new(Armor::new(Alphabet::QuotedPrintable), inner))
    }
}

impl Packed for Armored {
    fn take(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        let mut out = Vec::new();
        for (number, piece) in bytes.chunks(PIECE).enumerate() {
            out.clear();
            let end = self.armor.decode(piece, &mut out);
            self.inner.feed(&out, cx)?;
            self.read += end.unwrap_or(piece.len()) as u64;
            self.decoded += out.len() as u64;
            let is_partial = self.armor.count > 0 || !self.armor.escape.is_empty();
            let stands_for = self.decoded + u64::from(is_partial);
            self.lag.mark(self.read, stands_for, self.inner.cleared());
            if let Some(end) = end {
                return Ok(Some(number * PIECE + end));
            }
        }
        Ok(None)
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        self.inner.end(cx)
    }

    fn cleared(&self) -> u64 {
        self.lag.cleared()
    }

    fn wasted(&self) -> u64 {
        self.read + PIECE as u64
    }
}

impl Reader for Armored {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.take(bytes, cx).map(drop)
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        Packed::end(self, cx)
    }

    fn cleared(&self) -> u64 {
        Packed::cleared(self)
    }
}
