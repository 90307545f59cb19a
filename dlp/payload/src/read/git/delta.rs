//! git's deltas: lists of instructions to copy from a base, or to insert new bytes.

use std::sync::Arc;

use super::content::Content;
use crate::read::protobuf::varint;
use crate::{Cause, Stop};

const MALFORMED: Cause = Cause::Malformed("git delta");
/// Two sizes of ten bytes each.
const LONGEST_SIZES: usize = 20;

enum Instruction<'a> {
    Copy { from: u64, length: u64 },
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
    let (from, length) = (fields & 0xffff_ffff, fields >> 32);
    let length = if length == 0 { 0x10000 } else { length };
    Some((Instruction::Copy { from, length }, at))
}

/// Applies a delta as it arrives.
pub(super) struct Patch {
    /// Without a base, each copy yields a line break, so only the delta's insertions remain.
    base: Option<Arc<Content>>,
    size: Option<u64>,
    pending: Vec<u8>,
}

impl Patch {
    pub(super) fn new(base: Option<Arc<Content>>) -> Self {
        Self {
            base,
            size: None,
            pending: Vec::new(),
        }
    }

    /// Reads more of the delta. `sink` gets the size of the whole result, and its next bytes.
    pub(super) fn feed(
        &mut self,
        bytes: &[u8],
        mut sink: impl FnMut(u64, &[u8]) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.pending.extend_from_slice(bytes);
        let known = self.size.map(|size| (size, 0));
        let (size, mut at) = match known.or_else(|| sizes(&self.pending)) {
            Some(start) => start,
            None if self.pending.len() < LONGEST_SIZES => return Ok(()),
            None => return Err(MALFORMED.into()),
        };
        self.size = Some(size);
        while let Some((instruction, length)) = instruction(&self.pending[at..]) {
            match (instruction, &self.base) {
                (Instruction::Insert(bytes), _) => sink(size, bytes)?,
                (Instruction::Copy { from, length }, Some(base)) => {
                    base.copy(from, length, |bytes| sink(size, bytes))?;
                }
                (Instruction::Copy { .. }, None) => sink(size, b"\n")?,
            }
            at += length;
        }
        self.pending.drain(..at);
        Ok(())
    }

    /// The bytes so far of an insertion that is not complete.
    pub(super) fn unfinished(&self) -> &[u8] {
        self.pending.get(1..).unwrap_or_default()
    }
}
