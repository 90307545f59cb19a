//! Scans the strings of MessagePack, CBOR, Thrift and undeclared protobuf apart from their lengths.
//!
//! A length or a tag may read as a letter, and hide where a token begins or ends. The framing is
//! guessed from the first byte, and followed for as long as the input keeps to it. The input is also
//! scanned as it stands, by the [`Text`](super::Text) that owns this.

use std::ops::Range;

use super::protobuf::{self, varint};
use super::{Context, Place};
use crate::{Setting, Stop};

/// A longer string is followed this far, which is enough for the token that it may begin with.
const MAX_STRING: usize = 64 * 1024;
/// A length past this is taken for a sign of other data.
const MAX_LENGTH: u64 = 1 << 30;
/// More than any item's header.
const LONGEST_HEADER: usize = 24;
/// No secret is shorter.
const MIN_STRING: usize = 8;
/// Large protobuf fields inside one another.
const MAX_NESTING: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    MessagePack,
    Cbor,
    Protobuf,
    ThriftBinary,
}

/// One header or number, and the string after it.
#[derive(Default)]
struct Item {
    header: usize,
    length: u64,
    is_utf8: bool,
}

impl Syntax {
    /// The framings in which a map, an array or a message may start with `byte`.
    fn opening_with(byte: u8) -> &'static [Self] {
        match byte {
            0x80 => &[Self::MessagePack, Self::Cbor, Self::ThriftBinary],
            0x81..=0x9f | 0xd9 => &[Self::MessagePack, Self::Cbor],
            0xa0..=0xbf => &[Self::Cbor],
            0xdc..=0xdf => &[Self::MessagePack],
            0x08 | 0x0a | 0x10 | 0x12 | 0x18 | 0x1a => &[Self::Protobuf],
            _ => &[],
        }
    }

    /// The first item. None if its header is cut short or invalid.
    fn item(self, bytes: &[u8]) -> Option<Item> {
        let first = *bytes.first()?;
        let plain = |header| Item {
            header,
            ..Item::default()
        };
        let string = |header, length, is_utf8| Item {
            header,
            length,
            is_utf8,
        };
        // A header whose first byte is followed by a length of `width` bytes.
        let counted = |width: usize, extra: usize, is_utf8| {
            let digits = bytes.get(1..=width)?.iter();
            let length = digits.fold(0, |length, &byte| length << 8 | u64::from(byte));
            Some(string(1 + width + extra, length, is_utf8))
        };
        Some(match self {
            Self::MessagePack => match first {
                0xa0..=0xbf => string(1, (first & 31).into(), true),
                0xc1 => return None,
                0xc4..=0xc6 => counted(1 << (first - 0xc4), 0, false)?,
                0xc7..=0xc9 => counted(1 << (first - 0xc7), 1, false)?,
                0xca..=0xd3 => plain(1 + (1 << (first & 3))),
                0xd4..=0xd8 => plain(2 + (1 << (first - 0xd4))),
                0xd9..=0xdb => counted(1 << (first - 0xd9), 0, true)?,
                0xdc..=0xdf => plain(1 + (2 << (first & 1))),
                _ => plain(1),
            },
            Self::Cbor => match (first >> 5, first & 31) {
                (_, 28..=30) => return None,
                (major @ (2 | 3), length @ 0..24) => string(1, length.into(), major == 3),
                (major @ (2 | 3), width @ 24..28) => counted(1 << (width - 24), 0, major == 3)?,
                (_, width @ 24..28) => plain(1 + (1 << (width - 24))),
                _ => plain(1),
            },
            Self::Protobuf => {
                let mut at = 0;
                match varint(bytes, &mut at).filter(|tag| (8..1 << 32).contains(tag))? & 7 {
                    0 => varint(bytes, &mut at).map(|_| plain(at))?,
                    1 => plain(at + 8),
                    2 => varint(bytes, &mut at).map(|length| string(at, length, false))?,
                    5 => plain(at + 4),
                    _ => return None,
                }
            }
            // Thrift's lists cannot be parsed without following their types, but its strings are easy to
            // recognise: four bytes of length, of which two are zero, and then text.
            Self::ThriftBinary => match *bytes {
                [0, 0, high, low, next, ..] if next.is_ascii_graphic() && (high, low) != (0, 0) => {
                    let length = u16::from_be_bytes([high, low]).into();
                    if high < 32 {
                        string(4, length, false)
                    } else {
                        plain(1)
                    }
                }
                [0] | [0, 0] | [0, 0, _] | [0, 0, _, _] => return None,
                _ => plain(1),
            },
        })
    }
}

/// Whether an input that opens with `bytes` may be in one of the framings.
pub(super) fn may_be_framed(bytes: &[u8]) -> bool {
    (bytes.first()).is_some_and(|&byte| !Syntax::opening_with(byte).is_empty())
}

/// The framings that an input may still be in.
#[derive(Default)]
pub(super) struct Framings(Option<Vec<Framing>>);

impl Framings {
    pub(super) fn feed(
        &mut self,
        bytes: &[u8],
        place: &Place,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let Some(&first) = bytes.first() else {
            return Ok(());
        };
        let framings = self.0.get_or_insert_with(|| {
            let syntaxes = Syntax::opening_with(first).iter();
            syntaxes.map(|&syntax| Framing::new(syntax)).collect()
        });
        for framing in framings.iter_mut() {
            framing.read(bytes, place, cx)?;
        }
        framings.retain(|framing| !framing.is_refuted);
        Ok(())
    }

    pub(super) fn cleared(&self) -> u64 {
        let holding = self.0.iter().flatten().filter(|framing| framing.holds());
        holding.map(|framing| framing.at).min().unwrap_or(u64::MAX)
    }
}

struct Framing {
    syntax: Syntax,
    is_refuted: bool,
    /// An item that is not complete, and its offset.
    pending: Vec<u8>,
    at: u64,
    /// The offset of the next item, which lies ahead while a long string passes.
    next: u64,
    /// Where the large protobuf fields that are being read as messages end.
    ends: Vec<u64>,
}

impl Framing {
    fn new(syntax: Syntax) -> Self {
        Self {
            syntax,
            is_refuted: false,
            pending: Vec::new(),
            at: 0,
            next: 0,
            ends: Vec::new(),
        }
    }

    /// Text that opens with a line break reads as protobuf for a while, and must not be stalled.
    fn holds(&self) -> bool {
        let is_binary = |byte: &u8| matches!(byte, 0..=8 | 14..=26);
        self.pending.len() > 5
            && (self.syntax != Syntax::Protobuf || self.pending.iter().any(is_binary))
    }

    fn read(&mut self, more: &[u8], place: &Place, cx: &mut Context<'_>) -> Result<(), Stop> {
        let mut bytes = std::mem::take(&mut self.pending);
        bytes.extend_from_slice(more);
        let mut strings = Vec::new();
        while !self.is_refuted
            && let Some(string) = self.step(&bytes)
        {
            strings.extend((string.len() >= MIN_STRING).then_some(string));
        }
        let mut blanked = vec![0; strings.last().map_or(0, |last| last.end)];
        for string in strings {
            blanked[string.clone()].copy_from_slice(&bytes[string.clone()]);
            if self.syntax == Syntax::Protobuf {
                protobuf::blank_value(&bytes, string, &mut blanked);
            }
        }
        let mut findings = cx.engine().scan(&blanked);
        if self.syntax == Syntax::Protobuf && !findings.is_empty() {
            // It may be text after all, in which a secret that is plain to see can be rewritten.
            let mut plain = cx.engine().scan(&bytes);
            // A secret at the very end is not left to the plain scan, since the next field's tag may still
            // hide it.
            plain.retain(|found| found.range().end < bytes.len() as u64);
            findings.retain(|found| {
                let next = plain.partition_point(|it| it.range().end <= found.range().start);
                (plain.get(next)).is_none_or(|it| it.range().start >= found.range().end)
            });
        }
        for finding in findings {
            let source = &bytes[finding.range().start as usize..finding.range().end as usize];
            cx.rule(
                &finding,
                source,
                &place.placement(cx.engine(), Setting::Binary, 0),
            )?;
        }
        let done = (self.next - self.at).min(bytes.len() as u64);
        self.pending = bytes.split_off(done as usize);
        self.at += done;
        Ok(())
    }

    /// Moves past the next item of `bytes`, and gives its string. None if more input is needed.
    fn step(&mut self, bytes: &[u8]) -> Option<Range<usize>> {
        while self.ends.pop_if(|end| *end <= self.next).is_some() {}
        let start = usize::try_from(self.next - self.at).ok()?;
        let rest = bytes.get(start..)?;
        let room = self.ends.last().map_or(MAX_LENGTH, |end| end - self.next);
        let item = match self.syntax.item(rest) {
            Some(item) if item.length <= room => item,
            None if rest.len() < LONGEST_HEADER => return None,
            _ => return self.give_up(),
        };
        let end = self.next + item.header as u64 + item.length;
        let length = item.length.min(MAX_STRING as u64) as usize;
        let there = rest.get(item.header..)?;
        let is_text = || match str::from_utf8(&there[..length.min(there.len())]) {
            Ok(_) => true,
            Err(error) => error.error_len().is_none(),
        };
        if item.is_utf8 && !is_text() {
            return self.give_up();
        }
        let string = there.get(..length)?;
        let may_nest = self.syntax == Syntax::Protobuf && self.ends.len() < MAX_NESTING;
        if may_nest && length == MAX_STRING && may_be_framed(string) {
            self.ends.push(end);
            self.next += item.header as u64;
            return Some(0..0);
        }
        self.next = end;
        Some(start + item.header..start + item.header + length)
    }

    /// The input is not in this framing, or the large field that is being read is no message.
    fn give_up(&mut self) -> Option<Range<usize>> {
        match self.ends.pop() {
            Some(end) => self.next = end,
            None => self.is_refuted = true,
        }
        Some(0..0)
    }
}
