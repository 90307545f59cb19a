//! git's deltas: lists of instructions to copy from a base, or to insert new bytes.

use crate::read::container::{Container, Window};
use crate::read::lag::Lag;
use crate::read::protobuf::varint;
use crate::read::{Context, Place, Reader, Text};
use crate::{Cause, Stop, limits};

const MALFORMED: Cause = Cause::Malformed("git delta");
/// Two sizes of ten bytes each.
const LONGEST_SIZES: usize = 20;

enum Instruction<'a> {
    Copy { from: usize, length: usize },
    Insert(&'a [u8]),
}

/// The size of the result, and where the instructions begin.
fn sizes(delta: &[u8]) -> Option<(u64, usize)> {
    let mut at = 0;
    varint(delta, &mut at)?;
    Some((varint(delta, &mut at)?, at))
}

/// The first instruction and its length, if all of it is there.
fn instruction(bytes: &[u8]) -> Option<(Instruction<'_>, usize)> {
    let code = usize::from(*bytes.first()?);
    if code < 0x80 {
        return Some((Instruction::Insert(bytes.get(1..=code)?), 1 + code));
    }
    // Each of seven bits says that one byte of the offset or of the length is present.
    let (mut fields, mut at) = (0u64, 1);
    for bit in (0..7).filter(|bit| code & 1 << bit != 0) {
        fields |= u64::from(*bytes.get(at)?) << (8 * bit);
        at += 1;
    }
    let length = if fields >> 32 == 0 {
        0x10000
    } else {
        (fields >> 32) as usize
    };
    Some((
        Instruction::Copy {
            from: fields as u32 as usize,
            length,
        },
        at,
    ))
}

/// Rebuilds an object, unless it would be larger than [`limits::GIT_OBJECT`].
pub(super) fn apply(base: &[u8], delta: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
    let (size, mut at) = sizes(delta).ok_or(MALFORMED)?;
    if size > limits::GIT_OBJECT as u64 {
        return Ok(None);
    }
    let mut out = Vec::new();
    while at < delta.len() && out.len() as u64 <= size {
        let (instruction, length) = instruction(&delta[at..]).ok_or(MALFORMED)?;
        out.extend_from_slice(match instruction {
            Instruction::Insert(bytes) => bytes,
            Instruction::Copy { from, length } => base
                .get(from..)
                .and_then(|rest| rest.get(..length))
                .ok_or(MALFORMED)?,
        });
        at += length;
    }
    if out.len() as u64 == size {
        Ok(Some(out))
    } else {
        Err(MALFORMED)
    }
}

/// Scans what a delta inserts, for when its base is not at hand. Each copy reads as a line break.
pub(super) struct Insertions {
    text: Text,
    lag: Lag,
    fed: u64,
}

impl Insertions {
    pub(super) fn new(place: Place, cx: &Context<'_>) -> Self {
        Self {
            text: Text::new(cx.engine(), place),
            lag: Lag::default(),
            fed: 0,
        }
    }
}

impl Container for Insertions {
    fn step(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        if window.at == 0 {
            return match sizes(window.bytes) {
                None if window.bytes.len() >= LONGEST_SIZES => Err(MALFORMED.into()),
                sizes => Ok(sizes.map(|(_, length)| length)),
            };
        }
        let (mut inserted, mut at) = (Vec::new(), 0);
        while let Some((instruction, length)) = instruction(&window.bytes[at..]) {
            inserted.extend_from_slice(if let Instruction::Insert(bytes) = instruction {
                bytes
            } else {
                b"\n"
            });
            at += length;
        }
        self.text.feed(&inserted, cx)?;
        self.fed += inserted.len() as u64;
        self.lag
            .mark(window.at + at as u64, self.fed, self.text.cleared());
        Ok((at > 0).then_some(at))
    }

    fn end(&mut self, rest: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.text.read_all(rest.get(1..).unwrap_or_default(), cx)
    }

    fn cleared(&self) -> Option<u64> {
        Some(self.lag.cleared())
    }
}
