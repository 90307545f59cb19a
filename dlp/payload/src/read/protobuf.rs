//! Reads one protobuf message, without its schema.
//!
//! Tags and lengths are often letters: a 108-byte key comes after an `l`. They would hide where a
//! token begins, or be masked with it, so the message is also scanned with them blanked out.

use std::ops::Range;

use egressd_dlp::Finding;

use super::carve::{self, Carver};
use super::{Context, Place, Reader, Sniff};
use crate::{Reservation, Setting, Stop, limits};

const MAX_NESTING: u8 = 24;
/// Three bytes of snappy stand for 64 at most.
const SNAPPY_RATIO: usize = 22;
const ARCHIVES: [&[u8]; 3] = [b"\x1f\x8b\x08", b"PK\x03\x04", b"\x28\xb5\x2f\xfd"];

pub(super) fn may_hold_archive(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, ARCHIVES[0]).is_some() || carve::may_hold_packed(bytes)
}

pub(super) struct Protobuf {
    place: Place,
    message: Vec<u8>,
    memory: Reservation,
    /// Takes over from a message that is too large to hold.
    stream: Option<Sniff>,
}

impl Protobuf {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            message: Vec::new(),
            memory: Reservation::default(),
            stream: None,
        }
    }

    fn read_fields(&self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let (message, mut blanked, mut leaves) =
            (&self.message[..], self.message.clone(), Vec::new());
        blank(
            message,
            0..message.len(),
            MAX_NESTING,
            &mut blanked,
            &mut leaves,
        );
        if !self.place.is_shallow && may_hold_archive(message) {
            let mut rest = message.to_vec();
            for leaf in leaves {
                rest[leaf.clone()].fill(0);
                Sniff::guess(self.place.packed()).read_all(&message[leaf], cx)?;
            }
            Carver::new(self.place.clone()).read_all(&rest, cx)?;
        }
        let mut findings = cx.engine().scan(&blanked);
        // A string may only happen to parse as a message, and have been cut up by the blanks.
        let mut others = cx.engine().scan(message);
        others.retain(|other| {
            let next = findings.partition_point(|found| found.range().end <= other.range().start);
            findings
                .get(next)
                .is_none_or(|found| found.range().start >= other.range().end)
        });
        findings.append(&mut others);
        findings.sort_by_key(|found| found.range().start);
        findings
            .iter()
            .try_for_each(|found| self.judge(found, &blanked, cx))
    }

    /// Loki's clients send a snappy block as protobuf, with no Content-Encoding.
    fn read_snappy(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let is_possible = |length: &usize| *length <= SNAPPY_RATIO * self.message.len();
        let length = snap::raw::decompress_len(&self.message).ok();
        let Some(length) = length.filter(is_possible) else {
            return Ok(());
        };
        cx.tally.spend(length)?;
        self.memory.resize(self.message.len() + length)?;
        match snap::raw::Decoder::new().decompress_vec(&self.message) {
            Ok(decoded) => Self::new(self.place.packed().deeper()?).read_all(&decoded, cx),
            Err(_) => Ok(()),
        }
    }

    fn judge(&self, finding: &Finding, blanked: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        let range = finding.range().start as usize..finding.range().end as usize;
        let source = &self.message[range.clone()];
        // A mask over a tag or a length would break the message.
        let setting = if *source == blanked[range] {
            Setting::Text
        } else {
            Setting::Binary
        };
        if let Some(mask) = cx.rule(
            finding,
            source,
            &self.place.placement(cx.engine(), setting, 0),
        )? {
            cx.edit(
                self.place.origin + finding.range().start,
                source.len(),
                mask,
            );
        }
        Ok(())
    }
}

impl Reader for Protobuf {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        if let Some(stream) = &mut self.stream {
            return stream.feed(bytes, cx);
        }
        self.message.extend_from_slice(bytes);
        if self.message.len() <= limits::MESSAGE {
            return Ok(self.memory.resize(self.message.len())?);
        }
        self.memory.resize(0)?;
        self.stream
            .insert(Sniff::new(self.place.binary()))
            .feed(&std::mem::take(&mut self.message), cx)
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        match &mut self.stream {
            Some(stream) => stream.end(cx),
            None if is_message(&self.message, 0..self.message.len()) => self.read_fields(cx),
            None => {
                self.read_snappy(cx)?;
                Sniff::new(self.place.clone()).read_all(&self.message, cx)
            }
        }
    }

    fn cleared(&self) -> u64 {
        self.stream.as_ref().map_or(0, Sniff::cleared)
    }
}

/// Blanks all but the strings of the message at `range`, and lists those that are archives.
fn blank(
    bytes: &[u8],
    range: Range<usize>,
    nesting: u8,
    out: &mut [u8],
    archives: &mut Vec<Range<usize>>,
) {
    let mut at = range.start;
    while let Some(value) = field(&bytes[..range.end], at) {
        out[at..value.start].fill(0);
        at = value.end;
        if ARCHIVES
            .iter()
            .any(|magic| bytes[value.clone()].starts_with(magic))
        {
            archives.push(value);
        } else if nesting > 0 && is_message(bytes, value.clone()) && !is_word(&bytes[value.clone()])
        {
            blank(bytes, value, nesting - 1, out, archives);
        }
    }
}

/// If the value of a field is a message, blanks all but its strings.
pub(super) fn blank_value(bytes: &[u8], value: Range<usize>, out: &mut [u8]) {
    if is_message(bytes, value.clone()) && !is_word(&bytes[value.clone()]) {
        blank(bytes, value, MAX_NESTING, out, &mut Vec::new());
    }
}

/// Printable, and not one field that holds all the rest: more likely a string than a message.
fn is_word(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| matches!(byte, b' '..=b'~'))
        && field(bytes, 0).is_none_or(|value| value.is_empty() || value.end < bytes.len())
}

fn is_message(bytes: &[u8], range: Range<usize>) -> bool {
    let ends = std::iter::successors(Some(range.start), |&at| {
        Some(field(&bytes[..range.end], at)?.end)
    });
    ends.last() == Some(range.end)
}

/// The string of the field at `at`. For a number, the empty range after it.
fn field(bytes: &[u8], mut at: usize) -> Option<Range<usize>> {
    let tag = varint(bytes, &mut at).filter(|tag| (8..1 << 32).contains(tag))?;
    let (skipped, length) = match tag & 7 {
        0 => varint(bytes, &mut at).map(|_| (0, 0))?,
        1 => (8, 0),
        2 => (0, usize::try_from(varint(bytes, &mut at)?).ok()?),
        5 => (4, 0),
        _ => return None,
    };
    Some(at + skipped..(at + skipped).checked_add(length)?).filter(|value| value.end <= bytes.len())
}

/// Seven bits a byte, the lowest first. git's deltas use the same form.
pub(crate) fn varint(bytes: &[u8], at: &mut usize) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
